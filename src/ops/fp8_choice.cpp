// The rule goes by the shapes alone, so the CPU rounds the same layers as a GPU.
#include "src/ops/fp8_choice.h"

#include "kernels/fp8.h"
#include "src/ops/op.h"

namespace hs {
namespace {

// What is saved and spent, as the bytes that a GPU moves in that time.
constexpr double kSavedForAMultiplication = 0.0106;  // in all three products
constexpr double kSpentForAnActivation = 4;
constexpr double kSpentForAWeight = 6;
constexpr double kSpentForALayer = 35e6;  // on launches

constexpr int64_t kLargestSize = 1 << 29;

struct Layers {
  std::string name;
  int64_t rows;
  std::vector<int64_t> widths;
  int64_t weights;
  int count;
  /// Of the inputs and gradients that take a pass of their own to be rounded.
  int64_t cast_width;
};

std::string_view why_not(const Layers& layers, Fp8Options options) {
  const auto is_awkward = [](int64_t width) {
    return width == 0 || width % kernels::kFp8Alignment != 0;
  };
  if (std::ranges::any_of(layers.widths, is_awkward)) {
    return "FP8 needs widths that are multiples of 16";
  }
  if (std::max(layers.rows, std::ranges::max(layers.widths)) > kLargestSize) {
    return "FP8 takes at most 2^29 rows and columns";
  }
  const auto rows = static_cast<double>(layers.rows);
  const auto weights = static_cast<double>(layers.weights);
  const double spent = kSpentForAnActivation * rows * static_cast<double>(layers.cast_width) +
                       kSpentForAWeight * weights + kSpentForALayer * layers.count;
  const bool gains = kSavedForAMultiplication * rows * weights > spent;
  return gains || options.small_layers ? "" : "too small to gain from FP8 at this batch size";
}

bool choose(const Context& context, const Layers& layers, std::string_view obstacle = "") {
  if (layers.rows == 0) return false;
  if (obstacle.empty()) obstacle = why_not(layers, modes_of(context).autocast.fp8());
  state_of(context).log.note(layers.name, obstacle.empty() ? "fp8" : "bf16", obstacle);
  return obstacle.empty();
}

int64_t rows_of(const Tensor& x) {
  return count_elements({x.shape().begin(), x.shape().end() - 1});
}

Layers one_layer(const char* kind, const Tensor& x, const Tensor& weight, int64_t cast_width) {
  return {concatenate(kind, ' ', weight.dim(1), " -> ", weight.dim(0)),
          rows_of(x),
          weight.shape(),
          weight.size(),
          1,
          cast_width};
}

}  // namespace

bool trains_in_fp8(const Context& context) {
  const Modes& modes = modes_of(context);
  return modes.autocast.precision() == Precision::fp8 && modes.record_gradients;
}

bool linear_takes_fp8(const Tensor& x, const Tensor& weight) {
  return trains_in_fp8(x.context()) &&
         choose(x.context(), one_layer("linear", x, weight, weight.dim(0) + weight.dim(1)));
}

bool mlp_takes_fp8(const Tensor& x, const Tensor& up_weight, const Tensor& down_weight) {
  if (!trains_in_fp8(x.context())) return false;
  const int64_t inputs = up_weight.dim(1);
  const int64_t hidden = down_weight.dim(1);
  const int64_t outputs = down_weight.dim(0);
  return choose(x.context(), {concatenate("mlp ", inputs, " -> ", hidden, " -> ", outputs),
                              rows_of(x),
                              {inputs, hidden, outputs},
                              up_weight.size() + down_weight.size(),
                              2,
                              inputs + outputs});
}

bool head_takes_fp8(const Tensor& x, const Tensor& weight) {
  return trains_in_fp8(x.context()) &&
         choose(x.context(), one_layer("head", x, weight, weight.dim(0) + weight.dim(1)),
                modes_of(x.context()).autocast.fp8().head ? "" : "as configured");
}

}  // namespace hs
