// An op with several GPU kernels lists them in a table, fastest first. Its header declares each
// folder's entries and a `kernels_for` overload that returns their addresses. So a folder for
// another GPU adds its entries to those tables, and touches no other folder.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "kernels/kernel.h"

namespace hs::kernels {

/// Why a kernel declines a problem, as a clause for the log, or nothing if it takes it. The reason
/// is empty if a later entry is no slower there, so that the log has nothing to warn of.
using Refusal = std::optional<std::string>;

/// The major compute capability that an entry is compiled for. Other GPUs never consider it.
enum class Generation : uint8_t { any = 0, hopper = 9 };

template <class Args>
struct Launcher {
  void (*run)(const Cuda&, const Args&);
  int64_t (*workspace_bytes)(const Cuda&, const Args&) = nullptr;
};

/// The entry of most tables. One for an op of several launches has the same first three members.
template <class Args>
struct Kernel {
  const char* name;
  Generation generation;
  /// Null if it takes every problem.
  Refusal (*refusal)(const Cuda&, const Args&);
  Launcher<Args> launcher;
};

template <class Entry>
struct Choice {
  /// Null if no entry takes the problem.
  const Entry* kernel = nullptr;
  /// Why the faster entries declined.
  std::string reason;
};

/// The first entry of the problem's table that takes it. `more` goes to each `refusal` too.
template <class Problem, class... More>
auto choose(const Cuda& cuda, const Problem& problem, const More&... more) {
  const auto table = kernels_for(problem);
  Choice<std::remove_cvref_t<decltype(*table[0])>> choice;
  for (const auto* entry : table) {
    const auto generation = static_cast<int>(entry->generation);
    if (entry->generation != Generation::any && generation != cuda.architecture / 10) continue;
    const Refusal refusal = entry->refusal ? entry->refusal(cuda, problem, more...) : std::nullopt;
    if (!refusal) {
      choice.kernel = entry;
      break;
    }
    if (choice.reason.find(*refusal) != std::string::npos) continue;
    choice.reason += (choice.reason.empty() ? "" : "; ") + *refusal;
  }
  return choice;
}

/// Arguments with the launcher that was chosen for them, which is a kernel like any other.
template <class Args>
struct Chosen {
  Launcher<Args> launcher;
  Args args;

  friend int64_t workspace_bytes(const Cuda& cuda, const Chosen& chosen) {
    const auto bytes = chosen.launcher.workspace_bytes;
    return bytes ? bytes(cuda, chosen.args) : 0;
  }
  friend void run(const Cuda& cuda, const Chosen& chosen) {
    chosen.launcher.run(cuda, chosen.args);
  }
  friend Description describe(const Chosen& chosen) { return describe(chosen.args); }
};

}  // namespace hs::kernels
