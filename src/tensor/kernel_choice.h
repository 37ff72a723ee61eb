// How an op takes a kernel from its table, and launches it.
#pragma once

#include "kernels/table.h"
#include "src/tensor/context_state.h"

namespace hs {

/// `kernels::choose` for the context's GPU. The CPU has no tables, so there it finds no kernel.
template <class Problem, class... More>
auto choose_kernel(const Context& context, const Problem& problem, const More&... more) {
  kernels::Choice<std::remove_cvref_t<decltype(*kernels_for(problem)[0])>> choice;
  state_of(context).executor.ask_gpu([&](const auto& gpu) {
    choice = choose(gpu, problem, more...);
    return true;
  });
  return choice;
}

template <class Args>
void launch(const Context& context, const kernels::Launcher<Args>& launcher, const Args& args) {
  state_of(context).executor.launch_on_gpu(kernels::Chosen<Args>{launcher, args});
}

/// For an op whose `run` overloads take any problem: they get what its table declines.
template <class Args>
void launch_fastest(const Context& context, std::string_view op, const Args& args) {
  const auto [kernel, reason] = choose_kernel(context, args);
  if (!reason.empty()) {
    state_of(context).log.note(op, kernel ? kernel->name : "the general kernel", reason);
  }
  kernel ? launch(context, kernel->launcher, args) : launch(context, args);
}

}  // namespace hs
