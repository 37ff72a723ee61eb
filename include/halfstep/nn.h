// Layers: each adds NAME.weight and NAME.bias to a scope or a `Parameters`, and calls one op.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "halfstep/ops.h"
#include "halfstep/scope.h"

namespace [[gnu::visibility("default")]] hs {

struct LinearOptions {
  bool bias = true;
  /// Weights start normal with this deviation; the bias starts at zero.
  float init_deviation = 0.02F;
};

struct Embedding;

struct Linear {
  Linear(const Scope& scope, const std::string& name, int64_t inputs, int64_t outputs,
         const LinearOptions& options = {});
  /// Over another layer's weight.
  explicit Linear(Tensor shared_weight) : weight(std::move(shared_weight)) {}
  /// A tied head, which also shares the rows that LoRA trains.
  explicit Linear(const Embedding& table);

  Tensor operator()(const Tensor& x) const;
  /// The mean cross-entropy of its outputs, as `linear_cross_entropy` computes it.
  Tensor loss(const Tensor& x, const Tensor& targets) const;
  /// What its ops take: the tensors below, and the adapters that LoRA has attached to the layer.
  Weight operands() const;

  Tensor weight;
  Tensor bias;
  std::vector<LoraAdapter> adapters;

 private:
  std::shared_ptr<const std::vector<LoraAdapter>> attached_;
};

struct MlpOptions {
  Activation activation = Activation::gelu;
  LinearOptions up{};
  LinearOptions down{};
  /// The rate of a `dropout` on what the activation gives, as in T5.
  float dropout = 0;
  /// What that is multiplied by, so that a large result fits in fp16.
  float hidden_scale = 1;
  /// Whether LoRA by default gives the gates and the values one adapter, as peft does for Phi-3.
  bool one_adapter = false;
};

/// The layers NAME.up and NAME.down, with an activation between them, which run as one op.
struct Mlp {
  Mlp(const Scope& scope, const std::string& name, int64_t width, int64_t hidden_width,
      const MlpOptions& options = {});

  Tensor operator()(const Tensor& x) const;

  Linear up;
  Linear down;
  Activation activation;
  float dropout = 0;
  float hidden_scale = 1;
};

struct Embedding {
  Embedding(const Scope& scope, const std::string& name, int64_t rows, int64_t width,
            float init_deviation = 0.02F);

  Tensor operator()(const Tensor& ids, const Tensor& positions = {}) const;

  Tensor weight;

 private:
  friend struct Linear;

  std::shared_ptr<const std::vector<LoraAdapter>> attached_;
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
  /// As in NormOptions. The weight then starts at 0, and decays towards a gain of 1.
  bool zero_centered = false;
};

/// Either norm, for a model that chooses at run time.
class FusedNorm {
 public:
  FusedNorm(NormKind kind, const Scope& scope, const std::string& name, int64_t width,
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
  FusedLayerNorm(const Scope& scope, const std::string& name, int64_t width,
                 const FusedNormOptions& options = {})
      : FusedNorm(NormKind::layernorm, scope, name, width, options) {}
};

struct FusedRMSNorm : FusedNorm {
  FusedRMSNorm(const Scope& scope, const std::string& name, int64_t width,
               const FusedNormOptions& options = {})
      : FusedNorm(NormKind::rmsnorm, scope, name, width, options) {}
};

}  // namespace hs
