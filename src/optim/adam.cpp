#include "halfstep/adam.h"

namespace hs {

FusedAdam::FusedAdam(const Parameters& parameters, const AdamOptions& options)
    : Optimizer(
          parameters,
          UpdateRule::adam({options.betas, options.eps, options.mode, options.bias_correction}),
          {.lr = options.lr,
           .weight_decay = options.weight_decay,
           .decay = options.decay,
           .clip_norm = options.clip_norm,
           .schedule = options.schedule,
           .groups = options.groups,
           .parallel = options.parallel}) {}

}  // namespace hs
