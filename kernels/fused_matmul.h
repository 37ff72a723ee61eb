// Matmuls of our own. Their epilogues do to a result, while it is still on the chip, what would
// otherwise take another pass through memory. Each takes factors of a half type or of FP8.
#pragma once

#include <vector>

#include "kernels/glu.h"
#include "kernels/matmul.h"
#include "kernels/random.h"
#include "kernels/rope.h"
#include "kernels/table.h"

namespace hs::kernels {

/// Forward multiplies by the weight's transpose, and backward by the weight.
enum class Pass : uint8_t { forward, backward };

/// The thin factors of LoRA adapters, in a half type. `a` is [m, rank]. `b` is [n, rank] in a
/// forward pass, and [rank, n] in a backward pass.
struct LowRankUpdate {
  Input a;
  Input b;
  int64_t rank = 0;  // 0 for no update
};

/// A product to which that of the update's factors is added, before the epilogue.
struct AdaptedMatmul : Matmul {
  LowRankUpdate update;
};

/// Such a product with no epilogue.
struct AdaptedLinear {
  AdaptedMatmul product;
  Pass pass;
};

/// What comes between the two layers of an MLP. A gated first layer's rows are the gates and then
/// the values, and it gives f(gate) * value.
struct HiddenActivation {
  bool is_gated = false;
  Nonlinearity f{};     // if it is not gated
  GateFunction gate{};  // if it is
  float dropout = 0;
  float scale = 1;
  const RandomKey* dropout_key = nullptr;

  HS_HOST_DEVICE int parts() const { return is_gated ? 2 : 1; }
  HS_HOST_DEVICE bool is_masked() const { return dropout > 0 || scale != 1; }
};

/// Forward, an MLP's first layer and its activation. Backward, the gradient of the second layer's
/// input times the activation's derivative, which after a gate makes c twice as wide.
struct ActivatedLinear {
  AdaptedMatmul product;
  HiddenActivation activation;
  Pass pass = Pass::forward;
  bool is_training = false;
  /// From forward for backward: a plain activation's derivative, or the gate and the value. In bf16
  /// backward is given the result in place of the value, since it has the range to divide that.
  void* saved[2]{};
  /// If this has a scale, the result goes here and not to c. That takes FP8 factors, no update and
  /// no mask. It saves the derivatives by each part, in e4m3, in the back end's own order.
  Fp8Output rounded{};

  /// Whether the epilogue is a gate and no more, with nothing kept for backward.
  bool only_gates() const {
    return activation.is_gated && !activation.is_masked() && !is_training &&
           product.update.rank == 0;
  }
};

/// A linear layer that gives packed Q, K and V, and then the transform of its Q and K.
struct QkvLinear {
  AdaptedMatmul product;
  QkvShape shape;
  QkTransform transform;
  /// For the norm's backward, if wanted: each token's Q and K before the transform.
  Output raw{};
};

/// A head in bf16 and its cross-entropy, with no pass over the logits. A row of c, if c is wanted,
/// is softmax - one_hot divided by the row's factor.
struct LinearLoss {
  Matmul product;
  const int32_t* targets;
  int64_t classes;  // the columns past these are padding
  int32_t ignored_target;
  float* row_losses;
  float* row_factors;
  BadIndex* bad_target;
};

/// A linear layer's gradients: c = a' b, and the sums of a's columns.
struct LayerGradients {
  Matmul product;
  Output dbias;
};

/// Those of several layers in one launch. A small layer's alone would leave most of the GPU idle.
struct GroupedGemm {
  std::vector<LayerGradients> layers;
};

struct GroupedGemmKernel {
  const char* name;
  Generation generation;
  Refusal (*refusal)(const Cuda&, const LayerGradients&);
  bool (*has_room)(const Cuda&, const GroupedGemm&, const LayerGradients& next);
  /// Against cuBLASLt and a sum for each layer, which cut a long k into parts.
  bool (*is_faster)(const Cuda&, const GroupedGemm&);
  Launcher<GroupedGemm> launcher;
};

/// The elements of a weight that are worth prefetching for a product of few rows. With a larger
/// one, cuBLASLt is the faster from two rows on.
inline constexpr int64_t kCachedWeights = 1 << 23;

namespace cuda {
// These take a few rows, or one, as in generation, in as long as reading the weight takes.
extern const Kernel<Matmul> kFewRows;
extern const Kernel<ActivatedLinear> kGatedFewRows;
extern const Kernel<Matmul> kMatrixVector;
extern const Kernel<ActivatedLinear> kGatedMatrixVector;
}  // namespace cuda

namespace hopper {
extern const Kernel<AdaptedLinear> kAdaptedLinear;
extern const Kernel<ActivatedLinear> kActivatedLinear;
extern const Kernel<QkvLinear> kQkvLinear;
extern const Kernel<LinearLoss> kLinearLoss;
extern const GroupedGemmKernel kGroupedGemm;
}  // namespace hopper

inline auto kernels_for(const AdaptedLinear& /*args*/) {
  return std::array{&hopper::kAdaptedLinear};
}
inline auto kernels_for(const ActivatedLinear& /*args*/) {
  return std::array{&cuda::kGatedMatrixVector, &cuda::kGatedFewRows, &hopper::kActivatedLinear};
}
inline auto kernels_for(const QkvLinear& /*args*/) { return std::array{&hopper::kQkvLinear}; }
inline auto kernels_for(const LinearLoss& /*args*/) { return std::array{&hopper::kLinearLoss}; }
inline auto kernels_for(const Matmul& /*args*/) {
  return std::array{&cuda::kMatrixVector, &cuda::kFewRows};
}
inline auto kernels_for(const LayerGradients& /*args*/) {
  return std::array{&hopper::kGroupedGemm};
}

// The CPU has only the forms that round to FP8, since those change the result.
int64_t workspace_bytes(const Cpu&, const ActivatedLinear&);
void run(const Cpu&, const ActivatedLinear&);

/// Of one part's derivatives for a `rounded` result. The CPU stores them as bf16, and a GPU in
/// whole tiles with a byte of scale for every 32.
inline int64_t derivative_bytes(const Cpu& /*cpu*/, int64_t rows, int64_t columns) {
  return 2 * rows * columns;
}
constexpr int64_t derivative_bytes(const Cuda& /*cuda*/, int64_t rows, int64_t columns) {
  return round_up(rows, 64) * round_up(columns, 64) / 32 * 33;
}

inline Description describe(const AdaptedMatmul& args) {
  Description description = describe(static_cast<const Matmul&>(args));
  description.flops += 2 * static_cast<double>(args.shape.m * args.shape.n * args.update.rank);
  return description;
}

inline Description describe(const AdaptedLinear& args) { return describe(args.product); }
inline Description describe(const ActivatedLinear& args) { return describe(args.product); }
inline Description describe(const QkvLinear& args) { return describe(args.product); }
inline Description describe(const LinearLoss& args) { return describe(args.product); }

inline Description describe(const GroupedGemm& args) {
  Description all{"matmul"};
  for (const LayerGradients& layer : args.layers) all.flops += describe(layer.product).flops;
  return all;
}

}  // namespace hs::kernels
