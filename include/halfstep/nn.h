// Layers: each adds its tensors to `parameters` as NAME.weight and NAME.bias, and calls one op.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "halfstep/ops.h"
#include "halfstep/parameters.h"

namespace hs {

#pragma GCC visibility push(default)

struct LinearOptions {
  bool bias = true;
  /// Weights start normal with this deviation; the bias starts at zero.
  float init_deviation = 0.02F;
};

struct Linear {
  Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
         const LinearOptions& options = {});
  /// Over another layer's weight, as a tied head is.
  explicit Linear(Tensor shared_weight) : weight(std::move(shared_weight)) {}

  Tensor operator()(const Tensor& x) const;
  /// The mean cross-entropy of its outputs, as `linear_cross_entropy` computes it.
  Tensor loss(const Tensor& x, const Tensor& targets) const;

  Tensor weight;
  Tensor bias;
  std::vector<LoraAdapter> adapters;
};

struct MlpOptions {
  Activation activation = Activation::gelu;
  LinearOptions up{};
  LinearOptions down{};
  /// The rate of a `dropout` on what the activation gives, as in T5.
  float dropout = 0;
  /// What that is multiplied by, so that a large result fits in fp16.
  float hidden_scale = 1;
};

/// The layers NAME.up and NAME.down, with an activation between them. Without adapters or
/// a scale they run as one op.
struct Mlp {
  Mlp(Parameters& parameters, const std::string& name, int64_t width, int64_t hidden_width,
      const MlpOptions& options = {});

  Tensor operator()(const Tensor& x) const;

  Linear up;
  Linear down;
  Activation activation;
  float dropout = 0;
  float hidden_scale = 1;
};

struct Embedding {
  Embedding(Parameters& parameters, const std::string& name, int64_t rows, int64_t width,
            float init_deviation = 0.02F);

  Tensor operator()(const Tensor& ids) const { return embedding(ids, weight); }

  Tensor weight;
};

enum class NormKind : uint8_t { layernorm, rmsnorm };

struct FusedNormOptions {
  float eps = 1e-5F;
  bool weight = true;
  /// RMSNorm never has one.
  bool bias = true;
  /// As in NormOptions.
  bool feeds_matmul = false;
  bool also_for_matmul = false;
};

/// Either norm, for a model that chooses at run time.
class FusedNorm {
 public:
  FusedNorm(NormKind kind, Parameters& parameters, const std::string& name, int64_t width,
            const FusedNormOptions& options = {});

  Tensor operator()(const Tensor& x) const { return (*this)(x, {}).normalized; }
  /// x + dropout(branch) and its norm, from one kernel. `branch` may be absent.
  Residual operator()(const Tensor& x, const Tensor& branch, float branch_dropout = 0) const;

  Tensor weight;
  Tensor bias;

 private:
  NormKind kind_;
  NormOptions options_;
};

struct FusedLayerNorm : FusedNorm {
  FusedLayerNorm(Parameters& parameters, const std::string& name, int64_t width,
                 const FusedNormOptions& options = {})
      : FusedNorm(NormKind::layernorm, parameters, name, width, options) {}
};

struct FusedRMSNorm : FusedNorm {
  FusedRMSNorm(Parameters& parameters, const std::string& name, int64_t width,
               const FusedNormOptions& options = {})
      : FusedNorm(NormKind::rmsnorm, parameters, name, width, options) {}
};

#pragma GCC visibility pop

}  // namespace hs
