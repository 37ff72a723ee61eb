#pragma once

#include "halfstep/generate.h"
#include "src/base/host_random.h"

namespace hs {

/// Draws tokens where their logits are, so that only the token comes back to the host.
class Sampler {
 public:
  /// `options` must outlive it.
  explicit Sampler(const GenerateOptions& options);

  /// An int32 [1] on the device, from logits [vocabulary]. It does not wait for them.
  Tensor draw(const Tensor& logits);
  /// Waits for what `draw` gave.
  static int32_t read(const Tensor& token);

 private:
  const GenerateOptions& options_;
  HostRandom random_;
};

}  // namespace hs
