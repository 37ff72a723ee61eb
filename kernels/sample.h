#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// Draws a class: temperature, then top-k, then top-p, as transformers does. Of equal logits, the
/// lower class counts as the likelier.
struct Sample {
  const float* logits;
  int32_t classes;
  float temperature;
  int32_t top_k;  // from 1 to `classes`
  float top_p;
  double fraction;  // the random number
  int32_t* drawn;   // -1 if a logit is not finite
};

int64_t workspace_bytes(const Cpu&, const Sample&);
void run(const Cpu&, const Sample&);
void run(const Cuda&, const Sample&);

}  // namespace hs::kernels
