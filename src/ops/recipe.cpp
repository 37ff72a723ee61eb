// The rule for FP8 goes by the shapes alone, so the CPU rounds the same layers as a GPU.
#include "src/ops/recipe.h"

#include "kernels/cpu/processor.h"
#include "src/ops/product.h"
#include "src/tensor/precision.h"

namespace hs {
namespace {

// What is saved and spent, as the bytes that a GPU moves in that time.
constexpr double kSavedForAMultiplication = 0.0106;  // in all three products
constexpr double kSpentForAnActivation = 4;
constexpr double kSpentForAWeight = 6;
constexpr double kSpentForALayer = 35e6;  // on launches

constexpr int64_t kLargestSize = 1 << 29;

/// One layer, or several in a row.
struct Layers {
  const char* kind;
  std::vector<int64_t> widths;
  int64_t weights;
};

std::string_view why_not(int64_t row_count, const Layers& layers, Fp8Options options) {
  const auto is_awkward = [](int64_t width) {
    return width == 0 || width % kernels::kFp8Alignment != 0;
  };
  if (std::ranges::any_of(layers.widths, is_awkward)) {
    return "FP8 needs widths that are multiples of 16";
  }
  if (std::max(row_count, std::ranges::max(layers.widths)) > kLargestSize) {
    return "FP8 takes at most 2^29 rows and columns";
  }
  const auto rows = static_cast<double>(row_count);
  const auto weights = static_cast<double>(layers.weights);
  // Only the first input and the last gradient take a pass of their own to be rounded.
  const auto cast_width = static_cast<double>(layers.widths.front() + layers.widths.back());
  const double spent = kSpentForAnActivation * rows * cast_width + kSpentForAWeight * weights +
                       kSpentForALayer * static_cast<double>(layers.widths.size() - 1);
  const bool gains = kSavedForAMultiplication * rows * weights > spent;
  return gains || options.small_layers ? "" : "too small to gain from FP8 at this batch size";
}

Recipe choose_recipe(const Tensor& x, const Layers& layers, std::string_view obstacle = "") {
  const Context& context = x.context();
  const Recipe plain = plain_recipe(context, x.dtype());
  if (!trains_in_fp8(context) || leading_size(x) == 0) return plain;
  if (obstacle.empty())
    obstacle = why_not(leading_size(x), layers, modes_of(context).autocast.fp8());
  std::string name = concatenate(layers.kind, ' ', layers.widths[0]);
  for (size_t i = 1; i < layers.widths.size(); ++i) name += concatenate(" -> ", layers.widths[i]);
  state_of(context).log.note(name, obstacle.empty() ? "fp8" : "bf16", obstacle);
  return obstacle.empty() ? Recipe{Rounding::e4m3, Rounding::e5m2} : plain;
}

}  // namespace

bool trains_in_fp8(const Context& context) {
  const Modes& modes = modes_of(context);
  return modes.autocast.precision() == Precision::fp8 && modes.record_gradients;
}

Recipe plain_recipe(const Context& context, DType dtype) {
  if (dtype == DType::bf16) require_supported(context, Precision::bf16);
  const bool tf32 =
      dtype == DType::fp32 && modes_of(context).autocast.precision() == Precision::tf32;
  ImplementationLog& log = state_of(context).log;
  if (context.device().is_cuda()) {
    log.note("matmul", tf32 ? "cuBLASLt, tf32" : concatenate("cuBLASLt, ", dtype));
  } else {
    const auto [name, reason] = kernels::cpu::matmul_choice(dtype, tf32);
    log.note("matmul", name, reason);
  }
  return tf32 ? Recipe{Rounding::tf32, Rounding::tf32} : Recipe{};
}

Recipe linear_recipe(const Tensor& x, const Tensor& weight) {
  return choose_recipe(x, {"linear", {weight.dim(1), weight.dim(0)}, weight.size()});
}

Recipe mlp_recipe(const Tensor& x, const Tensor& up, const Tensor& down) {
  return choose_recipe(x, {"mlp", {up.dim(1), down.dim(1), down.dim(0)}, up.size() + down.size()});
}

Recipe head_recipe(const Tensor& x, const Tensor& weight) {
  return choose_recipe(x, {"head", {weight.dim(1), weight.dim(0)}, weight.size()},
                       modes_of(x.context()).autocast.fp8().head ? "" : "as configured");
}

}  // namespace hs
