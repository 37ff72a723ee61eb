#pragma once

#include "halfstep/generate.h"
#include "src/base/host_random.h"

namespace hs {

/// Draws tokens where their logits are, so that only the token comes back to the host.
class Sampler {
 public:
  struct Token {
    int32_t id = 0;
    Tensor on_device{};  // int32 [1]
  };

  /// `options` must outlive it.
  explicit Sampler(const GenerateOptions& options);

  /// From logits [vocabulary].
  Token draw(const Tensor& logits);

 private:
  const GenerateOptions& options_;
  HostRandom random_;
};

}  // namespace hs
