#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace hs {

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
