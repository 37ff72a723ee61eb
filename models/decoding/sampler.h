#pragma once

#include <vector>

#include "halfstep/generate.h"
#include "src/base/host_random.h"

namespace hs {

/// Draws tokens from logits: temperature, then top-k, then top-p, as transformers does.
class Sampler {
 public:
  /// `options` must outlive it.
  explicit Sampler(const GenerateOptions& options);

  int32_t operator()(std::vector<float> logits);

 private:
  const GenerateOptions& options_;
  HostRandom random_;
};

}  // namespace hs
