#pragma once

#include <functional>
#include <vector>

#include "halfstep/context.h"

namespace hs {

/// Seconds a call, over several timed blocks.
struct Timing {
  double median = 0;
  double fastest = 0;
  double slowest = 0;
  std::vector<double> blocks{};  // in the order that they ran
};

Timing timing_of(std::vector<double> blocks);

/// How many times as fast `work` is as `base`, when their blocks were taken in turns. It is the
/// median of each round's ratio, which a machine that slows down for a while does not move.
double speedup_in_turns(const Timing& work, const Timing& base);

/// Times blocks of calls that each take about `seconds`. The clock is read only with the device
/// idle, so work that is merely started does not pass for done.
class BlockTimer {
 public:
  /// Warms `work` up.
  BlockTimer(Context context, std::function<void()> work, double seconds);

  /// Runs one more block, and returns its seconds a call.
  double time_block() const;

 private:
  Context context_;
  std::function<void()> work_;
  int64_t calls_ = 1;
};

/// Warms `work` up, then times seven blocks of calls that together take about `seconds`.
Timing time_calls(const Context& context, const std::function<void()>& work, double seconds);

/// Keeps something ready to run, and takes one more measurement of it at each call.
using Contender = std::function<void()>;

/// Calls each of several contenders once a round, so that whatever else the machine is doing
/// weighs on all alike. Every other round goes backwards. Unless `fit_together`, only one exists at
/// a time, and each is made again for each turn.
inline void take_turns(const std::vector<std::function<Contender()>>& makers, int rounds,
                       bool fit_together) {
  std::vector<Contender> contenders(makers.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < makers.size(); ++turn) {
      const size_t i = round % 2 == 0 ? turn : makers.size() - 1 - turn;
      if (!contenders[i]) contenders[i] = makers[i]();
      contenders[i]();
      if (!fit_together) contenders[i] = nullptr;
    }
  }
}

}  // namespace hs
