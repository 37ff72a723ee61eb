#include <utility>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "src/autograd/state.h"
#include "src/tensor/precision.h"

namespace hs {

NoGrad::NoGrad(Context context)
    : context_(std::move(context)),
      was_recording_(std::exchange(modes_of(context_).record_gradients, false)) {}

NoGrad::~NoGrad() { modes_of(context_).record_gradients = was_recording_; }

Inference::Inference(const Context& context)
    : context_(context),
      no_grad_(context),
      had_dropout_(std::exchange(modes_of(context).dropout, false)) {}

Inference::~Inference() { modes_of(context_).dropout = had_dropout_; }

Autocast::Autocast(Context context, Amp amp)
    : context_(std::move(context)), outer_(modes_of(context_).autocast) {
  require_supported(context_, amp.precision());
  modes_of(context_).autocast = amp;
}

Autocast::~Autocast() { modes_of(context_).autocast = outer_; }

}  // namespace hs
