#include "run/training/stop_signals.h"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace hs {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGPIPE};

// Handlers belong to the process, so runs in several threads share these.
std::atomic<int> noted{0};
std::mutex mutex;
int holders = 0;
std::array<struct sigaction, kSignals.size()> earlier_actions{};

}  // namespace

StopSignals::StopSignals() {
  const std::scoped_lock lock{mutex};
  if (holders++ > 0) return;
  noted = 0;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &earlier_actions[i]);
    const bool under_nohup = kSignals[i] == SIGHUP && earlier_actions[i].sa_handler == SIG_IGN;
    struct sigaction action{};
    action.sa_handler = SIG_IGN;
    if (kSignals[i] != SIGPIPE && !under_nohup) {
      action.sa_handler = [](int signal) { noted = signal; };
      action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    }
    sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  const std::scoped_lock lock{mutex};
  if (--holders > 0) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &earlier_actions[i], nullptr);
}

int StopSignals::caught() { return noted; }

}  // namespace hs
