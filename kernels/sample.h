#pragma once

#include "kernels/kernel.h"

namespace hs::kernels {

/// Draws a class for each row: temperature, then top-k, then top-p, as transformers does. Of equal
/// logits, the lower class counts as the likelier.
struct Sample {
  Input logits;  // [rows, width], of which only the first `classes` of each row count
  int64_t rows;
  int64_t width;
  int32_t classes;
  float temperature;
  int32_t top_k;  // from 1 to `classes`
  float top_p;
  int32_t* drawn;   // [rows]; -1 if a logit is not finite
  double fraction;  // the random number
  /// If not null, one for each row in its place.
  const double* fractions = nullptr;

  HS_HOST_DEVICE double fraction_of(int64_t row) const {
    return fractions ? fractions[row] : fraction;
  }
};

int64_t workspace_bytes(const Cpu&, const Sample&);
void run(const Cpu&, const Sample&);
void run(const Cuda&, const Sample&);

}  // namespace hs::kernels
