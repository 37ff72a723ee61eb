#pragma once

#include "halfstep/amp.h"
#include "src/autograd/tape.h"
#include "src/tensor/context_state.h"

namespace hs {

class FixedAdapters;
class GradientLoans;

/// What NoGrad, Inference, Autocast and `recompute` switch.
struct Modes {
  bool record_gradients = true;
  bool dropout = true;
  Amp autocast;
  bool recomputes = false;
};

/// Autograd's part of a context.
struct AutogradState {
  static AutogradState& of(const Context& context) {
    std::shared_ptr<AutogradState>& state = state_of(context).autograd;
    if (!state) state = std::make_shared<AutogradState>();
    return *state;
  }

  Modes modes;
  std::shared_ptr<Tape> tape = std::make_shared<Tape>();
  GradientLoans* loans = nullptr;
  FixedAdapters* fixed_adapters = nullptr;
};

inline Modes& modes_of(const Context& context) { return AutogradState::of(context).modes; }

inline Tape& tape_of(const Context& context) { return *AutogradState::of(context).tape; }

}  // namespace hs
