#include <utility>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "src/runtime/runtime.h"

namespace hs {

NoGrad::NoGrad(Context context)
    : context_(std::move(context)),
      was_recording_(std::exchange(runtime_of(context_).modes.record_gradients, false)) {}

NoGrad::~NoGrad() { runtime_of(context_).modes.record_gradients = was_recording_; }

Inference::Inference(const Context& context)
    : context_(context),
      no_grad_(context),
      had_dropout_(std::exchange(runtime_of(context).modes.dropout, false)) {}

Inference::~Inference() { runtime_of(context_).modes.dropout = had_dropout_; }

Autocast::Autocast(Context context, Amp amp)
    : context_(std::move(context)),
      outer_(std::exchange(runtime_of(context_).modes.autocast, amp)) {}

Autocast::~Autocast() { runtime_of(context_).modes.autocast = outer_; }

}  // namespace hs
