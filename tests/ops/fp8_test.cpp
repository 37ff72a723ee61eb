// The reference rounds to a format's significant bits and knows nothing of scales, since a power
// of two changes no rounding unless a value is far too large or too small for it.
#include <gmock/gmock.h>

#include <cmath>

#include "src/ops/product.h"
#include "tests/support/emulation.h"
#include "tests/support/op_test.h"

namespace hs::test {
namespace {

using kernels::Fp8Format;
using enum Fp8Format;
using testing::Each;

constexpr Amp kAllInFp8{Precision::fp8, OptLevel::O1, {.small_layers = true}};
/// A few values lie so near a tie that they are rounded the other way. Not rounding at all, or to
/// the other format, would be off by over 0.03.
constexpr double kTolerance = 0.01;

double with_bits(double value, int bits) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, bits)), exponent - bits);
}

int bits_of(Fp8Format format) { return format == e4m3 ? 4 : 3; }

double decoded(uint8_t code, Fp8Format format) {
  const int steps = 1 << (bits_of(format) - 1);
  const int exponent = code % 128 / steps;
  const double fraction = static_cast<double>(code % steps) / steps + (exponent > 0 ? 1 : 0);
  return std::ldexp(code < 128 ? fraction : -fraction,
                    std::max(exponent, 1) - (format == e4m3 ? 7 : 15));
}

struct Matrix {
  Matrix(int64_t height, int64_t width) : rows(height), columns(width), values(height * width) {}
  explicit Matrix(const Tensor& x) : Matrix(x.size() / x.dim(-1), x.dim(-1)) {
    std::ranges::copy(x.to_floats(), values.begin());
  }

  double& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }

  Matrix rounded(Fp8Format format) const {
    Matrix result = *this;
    for (double& value : result.values) value = with_bits(value, bits_of(format));
    return result;
  }

  Matrix transposed() const {
    Matrix result{columns, rows};
    for (int64_t i = 0; i < rows * columns; ++i) result(i % columns, i / columns) = values[i];
    return result;
  }

  /// this other' + bias
  Matrix times(const Matrix& other, const Tensor& bias = {}) const {
    Matrix result{rows, other.rows};
    const std::vector<float> added = bias ? bias.to_floats() : std::vector<float>(other.rows);
    for (int64_t i = 0; i < rows * other.rows; ++i) {
      const double* a = &values[i / other.rows * columns];
      const double* b = &other.values[i % other.rows * columns];
      double sum = added[i % other.rows];
      for (int64_t k = 0; k < columns; ++k) sum += a[k] * b[k];
      result.values[i] = sum;
    }
    return result;
  }

  Matrix column_sums() const {
    Matrix result{1, columns};
    for (int64_t i = 0; i < rows * columns; ++i) result.values[i % columns] += values[i];
    return result;
  }

  int64_t rows;
  int64_t columns;
  std::vector<double> values;
};

/// NaN if there is one.
double error_of(const Tensor& actual, const Matrix& expected) {
  const std::vector<float> values = actual.to_floats();
  double errors = values.size() == expected.values.size() ? 0 : NAN;
  double squares = 0;
  for (size_t i = 0; i < std::min(values.size(), expected.values.size()); ++i) {
    errors += std::pow(values[i] - expected.values[i], 2);
    squares += std::pow(expected.values[i], 2);
  }
  return std::sqrt(errors / squares);
}

/// A layer by the recipe, in float64.
struct Layer {
  Matrix forward(const Matrix& x) const {
    return x.rounded(e4m3).times(Matrix{weight}.rounded(e4m3), bias);
  }

  /// Checks the parameters' gradients, and returns that of `x`.
  Matrix backward(const Matrix& x, const Matrix& exact_dy) const {
    const Matrix dy = exact_dy.rounded(e5m2);
    EXPECT_LT(error_of(weight.grad(), dy.transposed().times(x.rounded(e4m3).transposed())),
              kTolerance);
    if (bias) {
      EXPECT_LT(error_of(bias.grad(), dy.column_sums()), kTolerance);
    }
    return dy.times(Matrix{weight}.rounded(e4m3).transposed());
  }

  Tensor weight;
  Tensor bias;
};

class Fp8Test : public DeviceTest {
 protected:
  /// An fp32 leaf that holds bf16 values.
  Tensor leaf(const Shape& shape, float deviation = 1) {
    return variable(cast(scale(random(shape, DType::bf16), deviation), DType::fp32));
  }

  void check_linear(int64_t rows, int64_t inputs, int64_t outputs) {
    const Tensor x = leaf({rows, inputs});
    const Layer one = layer(inputs, outputs);
    const Tensor dy = scale(random({rows, outputs}, DType::bf16), 0x1p-30F);
    const Tensor y = in_fp8([&] { return linear(x, one.weight, one.bias); });
    backward(y, dy);
    EXPECT_LT(error_of(y, one.forward(Matrix{x})), 0x1p-8);
    EXPECT_LT(error_of(x.grad(), one.backward(Matrix{x}, Matrix{dy})), 1e-3);
  }

  Layer layer(int64_t inputs, int64_t outputs, bool with_bias = true) {
    return {leaf({outputs, inputs}, 1 / std::sqrt(static_cast<float>(inputs))),
            with_bias ? leaf({outputs}) : Tensor{}};
  }

  Tensor in_fp8(const std::function<Tensor()>& op, Amp amp = kAllInFp8) const {
    const Autocast autocast{context(), amp};
    return op();
  }

  /// Random rows, of which the last is `spike` times as large.
  Tensor with_spike(int64_t rows, int64_t columns, float spike) {
    std::vector<float> values = random_values(rows * columns);
    for (int64_t i = 1; i <= columns; ++i) values[rows * columns - i] *= spike;
    return Tensor::from_floats(context(), {rows, columns}, values, DType::bf16);
  }

  /// Other GPUs run each product in cuBLASLt, and keep what lies between them in bf16.
  bool has_fp8_epilogues() const { return !device().is_cuda() || is_hopper(); }

  void check_cast(const Tensor& x, Fp8Format format) const;
  void check_head(int64_t max_logit_bytes);
  void check_mlp(const Tensor& x, int64_t width, Activation activation, const Tensor& dy);

  /// `op` gives its result and then its leaves, on this device and on the CPU.
  void expect_as_on_the_cpu(const Tensors& inputs, const std::function<Tensor(const Tensors&)>& op,
                            double of_result = kTolerance) const {
    const auto outcome = [&](const Context& where) {
      Tensors leaves;
      for (const Tensor& x : inputs) {
        leaves.push_back(variable(Tensor::from_floats(where, x.shape(), x.to_floats())));
      }
      const Autocast autocast{where, kAllInFp8};
      Tensors results{op(leaves)};
      backward(results[0], results[0].detach());
      for (const Tensor& x : leaves) {
        if (x.grad()) results.push_back(x.grad());
      }
      results[0] = reshape(results[0], {1, -1});
      return results;
    };
    const Tensors expected = outcome(Context{Device::cpu(), {.log = nullptr}});
    const Tensors actual = outcome(context());
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      // The two round to bf16 at different places, which moves more values across a tie.
      EXPECT_LT(error_of(actual[i], Matrix{expected[i]}), i == 0 ? of_result : 0.04) << i;
    }
  }
};

void Fp8Test::check_cast(const Tensor& x, Fp8Format format) const {
  const auto matrix = hs::Matrix::of(x, format == e4m3 ? Rounding::e4m3 : Rounding::e5m2,
                                     {true, true, format == e5m2});
  const auto codes_of = [&](const Factor& factor) {
    std::vector<uint8_t> codes(factor.rows * factor.depth);
    state_of(context()).host.download(codes.data(), address_of(factor.values), std::ssize(codes));
    return codes;
  };
  const double scale = matrix.plain.scale.item();
  const double smallest_step = decoded(1, format) * scale;
  const std::vector<uint8_t> plain = codes_of(matrix.plain);
  const std::vector<uint8_t> transposed = codes_of(matrix.transposed);
  const int64_t depth = matrix.transposed.depth;
  Matrix exact{x};
  Matrix stored = exact;
  int64_t wrong = 0;
  for (int64_t row = 0; row < depth; ++row) {
    for (int64_t column = 0; column < exact.columns; ++column) {
      const uint8_t code = row < exact.rows ? plain[row * exact.columns + column] : 0;
      wrong += transposed[column * depth + row] != code;
      if (row >= exact.rows) continue;
      const double value = exact(row, column);
      const bool is_normal = std::abs(value) >= std::ldexp(smallest_step, bits_of(format) - 1);
      stored(row, column) = decoded(code, format) * scale;
      wrong += stored(row, column) != (is_normal
                                           ? with_bits(value, bits_of(format))
                                           : std::nearbyint(value / smallest_step) * smallest_step);
    }
  }
  EXPECT_EQ(wrong, 0) << to_string(x.shape());
  EXPECT_LT(error_of(x, stored), format == e4m3 ? 0.04 : 0.08);
  if (!matrix.column_sums) return;
  EXPECT_LT(error_of(reshape(matmul(Tensor::full(context(), {1, matrix.column_sums.dim(0)}, 1),
                                    matrix.column_sums),
                             {-1}),
                     stored.column_sums()),
            1e-3);
}

const std::vector<TestTarget> kFp8Backends{{Device::cpu(), Precision::fp8},
                                           {Device::cuda(), Precision::fp8}};
HS_SUITE(Fp8Op, Fp8Test, kFp8Backends);

TEST_P(Fp8Op, EachValueBecomesTheNearestInBothLayouts) {
  for (const Fp8Format format : {e4m3, e5m2}) {
    for (const Shape& shape : {Shape{1, 16}, {65, 272}, {1100, 144}, {17, 1040}}) {
      check_cast(random(shape, DType::bf16), format);
    }
  }
}

TEST_P(Fp8Op, ASpikeIsNeverClipped) {
  for (const Fp8Format format : {e4m3, e5m2}) {
    for (const float spike : {1e3F, 1e9F}) {
      std::vector<float> values = random_values(300 * 144);
      values[12345] = spike;
      check_cast(Tensor::from_floats(context(), {300, 144}, values, DType::bf16), format);
    }
    std::vector<float> sparse(300 * 144);
    sparse[777] = 0.5F;
    check_cast(Tensor::from_floats(context(), {300, 144}, sparse, DType::bf16), format);
  }
}

TEST_P(Fp8Op, ScalesStayFiniteAtTheEndsOfTheRange) {
  const Tensor weight = Tensor::full(context(), {16, 16}, 0.0625F);
  for (const float value : {0.0F, 0x1p-123F, 0x1p126F}) {
    const Tensor x = variable(Tensor::full(context(), {3, 16}, value));
    EXPECT_THAT(in_fp8([&] { return linear(x, weight); }).to_floats(),
                Each(testing::FloatNear(value, 0x1p-123F)));
  }
}

TEST_P(Fp8Op, WhatIsNotFiniteShowsInTheResult) {
  const Layer up = layer(16, 32);
  const Layer down = layer(32, 16);
  for (const float value : {INFINITY, NAN}) {
    std::vector<float> values = random_values(300 * 16);
    values.back() = value;
    const Tensor x = Tensor::from_floats(context(), {300, 16}, values);
    EXPECT_TRUE(std::isnan(in_fp8([&] { return linear(x, up.weight); }).to_floats().back()));
    const Tensor y = in_fp8([&] {
      return feed_forward(leaf({300, 16}), {up.weight, {}, down.weight}, Activation::gelu);
    });
    backward(y, cast(x, DType::bf16));
    EXPECT_TRUE(std::isnan(up.weight.grad().to_floats().back()));
  }
}

TEST_P(Fp8Op, LinearRoundsTheFactorsOfAllThreeProducts) {
  check_linear(1, 16, 16);
  check_linear(65, 272, 48);
  EXPECT_EQ(chosen_for("linear 272 -> 48").name, "fp8");
}

TEST_P(Fp8Op, LinearStaysAccurateOverLongSums) {
  check_linear(5000, 16, 32);
  check_linear(9, 8208, 16);
}

TEST_P(Fp8Op, GradientsAddUpAndFrozenInputsGetNone) {
  const Tensor x = random({70, 32}, DType::bf16);
  const Layer one = layer(32, 48);
  const Tensor dy = random({70, 48}, DType::bf16);
  for (int i = 0; i < 2; ++i) backward(in_fp8([&] { return linear(x, one.weight, one.bias); }), dy);
  one.backward(Matrix{x}, Matrix{scale(dy, 2)});
}

ref::Real activated(Activation activation, ref::Real x) {
  if (activation == Activation::swiglu) return ref::swiglu({x, 1}, 1)[0];
  if (activation == Activation::relu) return ref::relu(x);
  return activation == Activation::gelu ? ref::gelu(x) : ref::gelu_tanh(x);
}

void Fp8Test::check_mlp(const Tensor& x, int64_t width, Activation activation, const Tensor& dy) {
  const int parts = is_gated(activation) ? 2 : 1;
  const Layer up = layer(x.dim(1), parts * width);
  const Layer down = layer(width, dy.dim(1));
  const Tensor y = in_fp8(
      [&] { return feed_forward(x, {up.weight, up.bias, down.weight, down.bias}, activation); });
  backward(y, dy);

  Matrix product = up.forward(Matrix{x});
  Matrix hidden{product.rows, width};
  const auto round_apart = [&](Matrix& stored) {
    for (double& value : stored.values) value = has_fp8_epilogues() ? value : with_bits(value, 8);
  };
  round_apart(product);
  Matrix slopes = product;
  const auto f = [&](double at) { return activated(activation, at).value; };
  for (int64_t row = 0; row < hidden.rows; ++row) {
    for (int64_t i = 0; i < width; ++i) {
      const double gate = product(row, i);
      const double value = parts == 2 ? product(row, width + i) : 1;
      hidden(row, i) = f(gate) * value;
      slopes(row, i) = (f(gate + 1e-7) - f(gate - 1e-7)) / 2e-7 * value;
      if (parts == 2) slopes(row, width + i) = f(gate);
    }
  }
  round_apart(hidden);
  EXPECT_LT(error_of(y, down.forward(hidden)), kTolerance);
  Matrix dhidden = down.backward(hidden, Matrix{dy});
  round_apart(dhidden);
  Matrix dproduct = has_fp8_epilogues() ? slopes.rounded(e4m3) : slopes;
  for (int64_t row = 0; row < hidden.rows; ++row) {
    for (int64_t i = 0; i < parts * width; ++i) dproduct(row, i) *= dhidden(row, i % width);
  }
  round_apart(dproduct);
  EXPECT_LT(error_of(x.grad(), up.backward(Matrix{x}, dproduct)), kTolerance);
}

TEST_P(Fp8Op, AnMlpKeepsItsHiddenValuesAndSlopesInFp8) {
  using enum Activation;
  if (!has_fp8_epilogues()) GTEST_SKIP() << "this GPU keeps them in bf16";
  for (const Activation activation : {relu, gelu, gelu_tanh, swiglu, geglu}) {
    SCOPED_TRACE(static_cast<int>(activation));
    check_mlp(leaf({67, 144}), 80, activation, random({67, 16}, DType::bf16));
  }
  check_mlp(leaf({800, 16}), 272, swiglu, random({800, 16}, DType::bf16));
  EXPECT_EQ(chosen_for("feed_forward").name, "activation inside the FP8 matmuls");
}

TEST_P(Fp8Op, ASpikeInsideAnMlpIsNeverClipped) {
  // A GPU's sample does not reach the last rows.
  const Tensor x = variable(cast(with_spike(800, 16, 200), DType::fp32));
  check_mlp(x, 80, Activation::swiglu, random({800, 16}, DType::bf16));
  check_mlp(leaf({800, 16}), 144, Activation::relu, with_spike(800, 16, 1e6F));
}

void Fp8Test::check_head(int64_t max_logit_bytes) {
  constexpr int64_t kRows = 70;
  constexpr int32_t kClasses = 250;
  const Tensor x = leaf({kRows, 32});
  const Layer head = layer(32, kClasses, false);
  std::vector<int32_t> targets = random_ids(kRows, kClasses);
  targets[3] = kIgnoredTarget;
  const Tensor loss = in_fp8([&] {
    return linear_cross_entropy(x, head.weight, {}, Tensor::from_ints(context(), {kRows}, targets),
                                {.reduction = Reduction::sum, .max_logit_bytes = max_logit_bytes});
  });
  backward(loss);

  Matrix dlogits = head.forward(Matrix{x});
  double expected = 0;
  for (int64_t row = 0; row < kRows; ++row) {
    const std::span logits{&dlogits(row, 0), kClasses};
    const int32_t target = targets[row];
    double sum = 0;
    for (double& logit : logits) sum += logit = std::exp(with_bits(logit, 8));
    if (target != kIgnoredTarget) expected -= std::log(logits[target] / sum);
    for (int32_t i = 0; i < kClasses; ++i) {
      logits[i] = target == kIgnoredTarget ? 0 : with_bits(logits[i] / sum - (i == target), 8);
    }
  }
  EXPECT_NEAR(loss.item(), expected, 1e-4 * expected);
  EXPECT_LT(error_of(x.grad(), head.backward(Matrix{x}, dlogits)), kTolerance);
}

TEST_P(Fp8Op, TheHeadRoundsTheFinishedSoftmaxInChunksAndPadded) {
  check_head(1 << 20);
  check_head(16 << 10);
  EXPECT_EQ(chosen_for("head 32 -> 256").name, "fp8");
}

TEST_P(Fp8Op, AdaptersAreNotRoundedWithTheWeight) {
  const Tensor x = leaf({300, 32});
  const Tensor weight = random({48, 32}, DType::bf16);
  const LoraAdapter adapter{leaf({4, 32}), leaf({48, 4})};
  const Tensor dy = random({300, 48}, DType::bf16);
  const Tensor y = in_fp8([&] { return linear(x, {weight, {}, {adapter}}); });
  backward(y, dy);
  const auto plus = [](Matrix sum, const Matrix& more) {
    std::ranges::transform(sum.values, more.values, sum.values.begin(), std::plus{});
    return sum;
  };
  const Matrix update = Matrix{adapter.b}.times(Matrix{adapter.a}.transposed());
  const Matrix frozen = Matrix{weight}.rounded(e4m3);
  EXPECT_LT(error_of(y, plus(Matrix{x}.rounded(e4m3).times(frozen), Matrix{x}.times(update))),
            kTolerance);
  EXPECT_LT(error_of(x.grad(), plus(Matrix{dy}.rounded(e5m2).times(frozen.transposed()),
                                    Matrix{dy}.times(update.transposed()))),
            kTolerance);
  const Matrix thin = Matrix{x}.times(Matrix{adapter.a});
  EXPECT_LT(error_of(adapter.b.grad(), Matrix{dy}.transposed().times(thin.transposed())),
            kTolerance);
}

TEST_P(Fp8Op, AFrozenParameterIsRoundedOnceAndAgainIfItIsOverwritten) {
  Parameters parameters{context(), kAllInFp8};
  const Tensor weight = parameters.add("frozen", random({48, 32}, DType::bf16));
  parameters.add("trained", random({1}));
  parameters.freeze("frozen");
  const FusedAdam adam{parameters, {}};
  const Tensor x = leaf({70, 32});
  const Tensor dy = random({70, 48}, DType::bf16);
  const auto results = [&](const Tensor& values) {
    const Tensor input = variable(x);
    const Tensor y = in_fp8([&] { return linear(input, values); });
    backward(y, dy);
    return concat({cast(y.detach(), DType::fp32), input.grad()}, 1);
  };
  const auto launches_with = [&](const Tensor& values) {
    int launches = 0;
    state_of(context()).executor.observe_launches([&](const auto*) { ++launches; });
    results(values);
    state_of(context()).executor.observe_launches(nullptr);
    return launches;
  };
  Tensor replayed;
  const Graph graph{context(), [&] { replayed = results(weight); }};
  for (int i = 0; i < 2; ++i) {
    const Tensor values = random({48, 32}, DType::bf16);
    weight.copy_from(values);
    if (i == 0) graph.replay();
    EXPECT_TRUE(
        same_bits((i == 0 ? replayed : results(weight)).to_floats(), results(values).to_floats()));
    EXPECT_LT(launches_with(weight), launches_with(values));
  }

  const Tensor before = in_fp8([&] { return linear(x, weight); });
  weight.copy_from(random({48, 32}));
  results(weight);
  EXPECT_TRUE(throws([&] { backward(before, dy); }, "overwritten after the forward pass"));
}

TEST_P(Fp8Op, ALayerThatStaysInBf16SaysWhy) {
  const auto expect_bf16 = [&](const std::function<Tensor()>& op, Amp amp) {
    EXPECT_TRUE(same_bits(in_fp8(op, amp).to_floats(), in_fp8(op, Precision::bf16).to_floats()));
  };
  const Tensor x = leaf({5, 253});
  const Layer awkward = layer(253, 65);
  expect_bf16([&] { return linear(x, awkward.weight); }, kAllInFp8);
  EXPECT_EQ(to_string(chosen_for("linear 253 -> 65")),
            "bf16 (FP8 needs widths that are multiples of 16)");

  const Tensor narrow = leaf({5, 16});
  const Layer small = layer(16, 32);
  expect_bf16([&] { return linear(narrow, small.weight); }, Precision::fp8);
  EXPECT_THAT(chosen_for("linear 16 -> 32").reason, testing::HasSubstr("too small"));

  const Tensor targets = Tensor::from_ints(context(), {5}, random_ids(5, 32));
  expect_bf16([&] { return linear_cross_entropy(narrow, small.weight, {}, targets); },
              {Precision::fp8, OptLevel::O1, {.head = false, .small_layers = true}});
  EXPECT_EQ(to_string(chosen_for("head 16 -> 32")), "bf16 (as configured)");

  const NoGrad no_grad{context()};
  expect_bf16([&] { return linear(narrow, small.weight); }, kAllInFp8);
}

// These have kernels that only a GPU has, or sizes that make its blocks take several pieces each.
class Fp8OnHopperTest : public Fp8Test {
 protected:
  void SetUp() override {
    Fp8Test::SetUp();
    if (!IsSkipped() && !is_hopper()) GTEST_SKIP() << "these kernels need Hopper";
  }
};

const std::vector<TestTarget> kGpuInFp8{{Device::cuda(), Precision::fp8}};
HS_SUITE(Fp8OnGpu, Fp8OnHopperTest, kGpuInFp8);

TEST_P(Fp8OnGpu, ManyTiles) {
  check_cast(with_spike(3001, 4112, 1e4F), e4m3);
  for (const Activation activation : {Activation::gelu, Activation::swiglu}) {
    const Layer up = layer(912, is_gated(activation) ? 4128 : 2064);
    const Layer down = layer(2064, 912);
    expect_as_on_the_cpu(
        {leaf({3001, 912}), up.weight, up.bias, down.weight, down.bias},
        [&](const Tensors& x) { return feed_forward(x[0], {x[1], x[2], x[3], x[4]}, activation); });
  }
}

TEST_P(Fp8OnGpu, RopeInsideTheMatmul) {
  const Layer qkv = layer(144, 384);
  expect_as_on_the_cpu({leaf({2, 150, 144}, 0.5F), qkv.weight, qkv.bias}, [](const Tensors& x) {
    return self_attention(x[0], {x[1], x[2]}, {.rope = RopeOptions{}}, {4, true, 0, 1});
  });
  EXPECT_EQ(chosen_for("rope").name, "inside the matmul");
}

TEST_P(Fp8OnGpu, EachRowsLossInChunks) {
  const std::vector<int32_t> targets = random_ids(300, 1001);
  expect_as_on_the_cpu({leaf({300, 144}), leaf({1001, 144}, 0.125F)}, [&](const Tensors& x) {
    return linear_cross_entropy(x[0], Weight{x[1]},
                                Tensor::from_ints(x[0].context(), {300}, targets),
                                {.reduction = Reduction::none, .max_logit_bytes = 500'000});
  });
}

TEST_P(Fp8OnGpu, AdaptersInsideEachEpilogue) {
  const auto weight = [](const Tensors& x, size_t at) {
    return Weight{x[at].detach(), {}, {{x[at + 1], x[at + 2], 0, 0.5F}}};
  };
  const auto add_layer = [&](Tensors& all, int64_t inputs, int64_t outputs) {
    all.insert(all.end(), {layer(inputs, outputs).weight, layer(inputs, 16).weight,
                           layer(16, outputs).weight});
  };
  Tensors mlp{leaf({1000, 528})};
  add_layer(mlp, 528, 9248);
  add_layer(mlp, 4624, 528);
  // The CPU rounds the gates and values to bf16 twice, and the GPU not at all, which moves about
  // one hidden value in thirty across a tie.
  constexpr double kWithHiddenTies = 0.02;
  expect_as_on_the_cpu(
      mlp,
      [&](const Tensors& x) {
        return feed_forward(x[0], weight(x, 1), weight(x, 4), {Activation::swiglu});
      },
      kWithHiddenTies);

  Tensors qkv{leaf({10, 100, 528}), leaf({128}, 0.5F)};
  add_layer(qkv, 528, 36 * 128);
  expect_as_on_the_cpu(qkv, [&](const Tensors& x) {
    return self_attention(x[0], weight(x, 2), {x[1], x[1], 1e-6F, RopeOptions{}}, {24, true, 0, 6});
  });
  EXPECT_EQ(to_string(chosen_for("feed_forward")), "activation inside the FP8 matmuls");
  EXPECT_EQ(to_string(chosen_for("qk_norm")), "inside the matmul");
}

TEST_P(Fp8OnGpu, AdaptersOfALayerWithNoEpilogue) {
  const Layer one = layer(1008, 2000);
  expect_as_on_the_cpu(
      {leaf({8150, 1008}), one.weight, one.bias, layer(1008, 16).weight, layer(16, 2000).weight},
      [](const Tensors& x) {
        return linear(x[0], {x[1].detach(), x[2], {{x[3], x[4], 0, 0.5F}}});
      });
}

TEST_P(Fp8OnGpu, TheLossInsideTheMatmul) {
  std::vector<int32_t> targets = random_ids(1500, 9001);
  targets[7] = kIgnoredTarget;
  expect_as_on_the_cpu({leaf({1500, 144}), leaf({9001, 144}, 0.125F)}, [&](const Tensors& x) {
    return linear_cross_entropy(x[0], x[1], {}, Tensor::from_ints(x[0].context(), {1500}, targets),
                                {.max_logit_bytes = 10 << 20});
  });
  EXPECT_EQ(chosen_for("linear_cross_entropy").name, "inside the FP8 matmul");
}

/// Hopper takes the paths of Ada and Blackwell under emulation.
using Fp8AsAdaTest = HopperEmulating<89, Fp8Test>;

HS_SUITE(Fp8AsAda, Fp8AsAdaTest, kGpuInFp8);

TEST_P(Fp8AsAda, EachKindOfLayerMultipliesInCublasLt) {
  check_cast(with_spike(301, 144, 1e4F), e4m3);
  check_linear(67, 144, 80);
  check_mlp(leaf({67, 144}), 80, Activation::swiglu, random({67, 16}, DType::bf16));
  check_head(16 << 10);
  EXPECT_EQ(chosen_for("mlp 144 -> 80 -> 16").name, "fp8");
  EXPECT_EQ(chosen_for("feed_forward").name, "activation between the matmuls");
}

}  // namespace
}  // namespace hs::test
