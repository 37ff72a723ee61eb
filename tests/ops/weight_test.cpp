// Each kind of weight with each epilogue.
#include <algorithm>

#include "tests/support/op_test.h"

namespace hs::test {
namespace {

using enum Activation;

constexpr float kAdapterScale = 0.125F;
constexpr int64_t kSecondRank = 11;

ref::Array times(const ref::Array& x, double factor) {
  return ref::map(x, [&](ref::Real value) { return value * factor; });
}

/// FP8 for the reference, whose gradients come from a trace of its forward pass. A gradient is
/// rounded by a factor, which is found from the pass before.
class Fp8Reference {
 public:
  static double round_to(double value, int bits) {
    int exponent = 0;
    const double fraction = std::frexp(value, &exponent);
    return std::ldexp(std::nearbyint(std::ldexp(fraction, bits)), exponent - bits);
  }

  static ref::Array e4m3(const ref::Array& x) {
    return ref::map(x, [](ref::Real v) { return chain(v, round_to(round_to(v.value, 8), 4), 1); });
  }

  ref::Array with_e5m2_gradient(const ref::Array& y) {
    return ref::map(y, [&](ref::Real v) {
      const double factor = results_.size() < factors_.size() ? factors_[results_.size()] : 1;
      return results_.emplace_back(chain(v, v.value, factor));
    });
  }

  void end_pass(const std::vector<double>& derivatives) {
    factors_ = ref::gradient_of(std::exchange(results_, {}), derivatives);
    for (double& dy : factors_) dy = dy == 0 ? 1 : round_to(round_to(dy, 8), 3) / dy;
  }

 private:
  ref::Array results_;
  std::vector<double> factors_;
};

/// A layer whose tensors are a case's inputs from `first` on. Its two adapters, if it has any,
/// leave out some rows and overlap in others.
struct TestLayer {
  std::vector<Shape> shapes() const {
    if (rank == 0) return {{outputs, inputs}, {outputs}};
    return {{outputs, inputs},     {outputs},
            {rank, inputs},        {outputs / 2, rank},
            {kSecondRank, inputs}, {outputs / 2, kSecondRank}};
  }

  /// A power of two, which keeps the products under 1. Larger ones would make a softmax too
  /// sharp for a half type.
  float factor() const {
    return std::exp2(-std::ceil(std::log2(static_cast<float>(inputs)) / 2) - 1);
  }

  Weight weight(const Tensors& x) const {
    Weight result{scale(x[first], factor()), scale(x[first + 1], factor())};
    for (int64_t i = 0; rank > 0 && i < 2; ++i) {
      result.adapters.push_back({scale(x[first + 2 + 2 * i], factor()), x[first + 3 + 2 * i],
                                 i * (outputs / 4), kAdapterScale});
    }
    return result;
  }

  ref::Array operator()(const Arrays& x, const ref::Array& input, Fp8Reference* fp8) const {
    const ref::Array values = times(x[first], factor());
    const ref::Array bias = times(x[first + 1], factor());
    ref::Array y = fp8 ? fp8->with_e5m2_gradient(ref::linear(
                             Fp8Reference::e4m3(input), Fp8Reference::e4m3(values), bias, inputs))
                       : ref::linear(input, values, bias, inputs);
    for (int64_t i = 0; rank > 0 && i < 2; ++i) {
      const ref::Array thin = ref::linear(input, times(x[first + 2 + 2 * i], factor()), {}, inputs);
      const ref::Array update =
          ref::linear(thin, x[first + 3 + 2 * i], {}, i == 0 ? rank : kSecondRank);
      for (int64_t at = 0; at < std::ssize(update); ++at) {
        y[at / (outputs / 2) * outputs + i * (outputs / 4) + at % (outputs / 2)] +=
            update[at] * kAdapterScale;
      }
    }
    return y;
  }

  size_t first;
  int64_t inputs;
  int64_t outputs;
  int64_t rank;
};

class WeightTest : public OpTest {
 protected:
  static bool in_fp8() { return precision() == Precision::fp8; }

  /// Adds the layer's tensors to `inputs`.
  static TestLayer add_layer(std::vector<Shape>& inputs, int64_t from, int64_t to, int64_t rank) {
    const TestLayer layer{inputs.size(), from, to, rank};
    std::ranges::copy(layer.shapes(), std::back_inserter(inputs));
    return layer;
  }

  using Reference = std::function<ref::Array(const Arrays&, Fp8Reference*)>;

  void check_any(const std::vector<Shape>& inputs, const std::function<Tensor(const Tensors&)>& op,
                 const Reference& reference) {
    if (in_fp8()) return check_in_fp8(inputs, op, reference);
    check({inputs, [&](const Tensors& x) { return Tensors{op(x)}; },
           [&](const Arrays& x) { return Arrays{reference(x, nullptr)}; }});
  }

  void check_in_fp8(const std::vector<Shape>& inputs,
                    const std::function<Tensor(const Tensors&)>& op, const Reference& reference);
  void check_mlp(const Shape& sizes, int64_t rank, const FeedForwardOptions& options);
  void check_qkv(const ref::AttentionShape& s, int64_t width, int64_t rank, bool has_norm);

  bool ran(const std::string& op, const std::string& name) const {
    return std::ranges::any_of(context().implementations(), [&](const Implementation& one) {
      return one.op == op && one.name.starts_with(name);
    });
  }
};

double relative_error(const Tensor& actual, const std::vector<double>& expected) {
  const std::vector<float> values = actual.to_floats();
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(values.at(i) - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

void WeightTest::check_in_fp8(const std::vector<Shape>& inputs,
                              const std::function<Tensor(const Tensors&)>& op,
                              const Reference& reference) {
  // bf16's own errors move some values across a tie. Rounding no gradient would be off by 0.05 or
  // more.
  constexpr double kAcrossTies = 0.045;
  Tensors leaves;
  for (const Shape& shape : inputs) {
    leaves.push_back(variable(cast(random(shape, DType::bf16), DType::fp32)));
  }
  context().set_seed(0);
  const Autocast autocast{context(), {Precision::fp8, OptLevel::O1, {.small_layers = true}}};
  const Tensor y = op(leaves);
  const Tensor dy = random(y.shape(), DType::bf16);
  backward(y, dy);

  // Each pass settles the rounding of one more layer's gradient, and there are at most two.
  Fp8Reference fp8;
  for (int pass = 0; pass < 3; ++pass) {
    ref::Trace::get().clear();
    Arrays exact;
    for (const Tensor& leaf : leaves) exact.push_back(ref::variables(leaf.to_floats()));
    const ref::Array result = reference(exact, &fp8);
    const ref::Real total = ref::linear(result, ref::variables(dy.to_floats()), {}, y.size())[0];
    const std::vector<double> derivatives = ref::Trace::get().derivatives(total.id);
    fp8.end_pass(derivatives);
    if (pass < 2) continue;
    EXPECT_LT(relative_error(y, ref::values_of(result)), kAcrossTies / 2);
    for (size_t i = 0; i < leaves.size(); ++i) {
      EXPECT_LT(relative_error(leaves[i].grad(), ref::gradient_of(exact[i], derivatives)),
                kAcrossTies)
          << "gradient " << i;
    }
  }
}

/// `sizes` are the rows, the width and the hidden width.
void WeightTest::check_mlp(const Shape& sizes, int64_t rank, const FeedForwardOptions& options) {
  SCOPED_TRACE(testing::Message() << to_string(sizes) << ", activation "
                                  << static_cast<int>(options.activation));
  const int64_t hidden = sizes[2];
  const int64_t parts = is_gated(options.activation) ? 2 : 1;
  std::vector<Shape> inputs{{sizes[0], sizes[1]}};
  const TestLayer up = add_layer(inputs, sizes[1], parts * hidden, rank);
  const TestLayer down = add_layer(inputs, hidden, sizes[1], rank);
  context().set_seed(0);
  const std::vector<float> mask =
      dropout(Tensor::full(context(), {sizes[0], hidden}, options.hidden_scale), options.dropout)
          .to_floats();
  // These keep the products well to one side of ReLU's kink or the other.
  std::vector<float> offsets(parts * hidden);
  for (int64_t i = 0; options.activation == relu && i < hidden; ++i)
    offsets[i] = (i % 3 ? 3.0F : -3.0F) / up.factor();
  check_any(
      inputs,
      [&](Tensors x) {
        x[2] = add(x[2], floats(offsets, x[2].dtype()));
        return feed_forward(x[0], up.weight(x), down.weight(x), options);
      },
      [&](Arrays x, Fp8Reference* fp8) {
        x[2] = ref::add(x[2], ref::variables(offsets));
        const ref::Array values = ref::activate(options.activation, up(x, x[0], fp8), hidden);
        return down(x, ref::zip(values, ref::variables(mask), std::multiplies{}), fp8);
      });
}

void WeightTest::check_qkv(const ref::AttentionShape& s, int64_t width, int64_t rank,
                           bool has_norm) {
  SCOPED_TRACE(testing::Message() << "heads of " << s.head_size << ", norm " << has_norm);
  std::vector<Shape> inputs{{s.batch, s.length, width}};
  const TestLayer qkv = add_layer(inputs, width, s.packed_width(), rank);
  const size_t norms = inputs.size();
  if (has_norm) inputs.insert(inputs.end(), 2, {s.head_size});
  check_any(
      inputs,
      [&](const Tensors& x) {
        QkTransform transform{.rope = RopeOptions{}};
        if (has_norm) transform.q_norm = scale(x[norms], 0.5F);
        if (has_norm) transform.k_norm = x[norms + 1];
        return self_attention(x[0], qkv.weight(x), transform, {s.heads, s.causal, 0, s.kv_heads});
      },
      [&](const Arrays& x, Fp8Reference* fp8) {
        ref::Array packed = qkv(x, x[0], fp8);
        if (has_norm) packed = ref::qk_norm(packed, s, times(x[norms], 0.5), x[norms + 1], 1e-5);
        return ref::attention(ref::rope(packed, s, 10000), s);
      });
}

std::vector<TestTarget> every_recipe() {
  std::vector<TestTarget> targets = kBackendsAndTypes;
  targets.insert(targets.end(), {{Device::cpu(), Precision::fp8},
                                 {Device::cuda(), Precision::fp8},
                                 {Device::cpu(), Precision::fp32, KernelChoice::reference}});
  return targets;
}

HS_SUITE(WeightOp, WeightTest, every_recipe());

TEST_P(WeightOp, AnMlpWithAdaptersAndEachActivation) {
  for (const Activation activation : {relu, gelu, gelu_tanh, swiglu, geglu, geglu_erf}) {
    check_mlp({37, 32, 48}, 9, {activation});
  }
  EXPECT_EQ(ran("feed_forward", "activation inside"), uses_wgmma());
  check_mlp({131, 32, 48}, 9, {swiglu});
}

TEST_P(WeightOp, AnMlpWithARankOfSeveralStages) { check_mlp({50, 16, 80}, 70, {swiglu}); }

TEST_P(WeightOp, AnMlpWithDropoutOrAScale) {
  for (const Activation activation : {gelu, geglu}) {
    check_mlp({19, 16, 80}, 0, {activation, 0, 0.25F});
    check_mlp({19, 16, 80}, 0, {activation, 0.25F, 1});
    check_mlp({19, 16, 80}, 9, {activation, 0.5F, 0.25F});
  }
  // Only the pointers that are off by one element miss the fused kernels.
  for (const Implementation& one : context().implementations()) {
    if (one.op != "feed_forward" || !uses_wgmma()) continue;
    EXPECT_TRUE(one.name.starts_with("activation inside") ||
                one.reason.ends_with("aligned tensors"))
        << one.reason;
  }
}

TEST_P(WeightOp, QkvWithAdaptersRopeAndNorm) {
  for (const int64_t head_size : {32, 64, 128}) {
    for (const bool has_norm : {false, true}) {
      check_qkv({2, 9, 2, head_size, true, 1}, 16, 9, has_norm);
    }
  }
  check_qkv({1, 21, 2, 64, true, 1}, 16, 0, true);
  EXPECT_EQ(ran("rope", "inside the matmul"), uses_wgmma());
  EXPECT_EQ(ran("qk_norm", "inside the matmul"), uses_wgmma());
}

TEST_P(WeightOp, AdaptersWithDropoutSayWhyNothingIsFused) {
  const Tensor x = random({1, 4, 96}, dtype());
  const Weight weight{random({96, 96}, dtype()),
                      {},
                      {{random({2, 96}, dtype()), random({96, 2}, dtype()), 0, 1, 0.5F}}};
  feed_forward(x, weight, weight, {});
  self_attention(x, weight, {.rope = RopeOptions{}}, {});
  for (const char* op : {"feed_forward", "rope"}) {
    EXPECT_EQ(chosen_for(op).reason.starts_with("with dropout"), uses_wgmma()) << op;
  }
}

TEST_P(WeightOp, AdaptersThatShareAMatrixBothAddToItsGradient) {
  const Tensor x = random({5, 16}, dtype());
  const Tensor weight = random({32, 16}, dtype());
  const Tensor values = random({4, 16}, dtype());
  const Tensor upper = random({16, 4}, dtype());
  const Tensor lower = random({16, 4}, dtype());
  const auto run = [&](const Tensor& first, const Tensor& second) {
    backward(sum(linear(x, {weight, {}, {{first, upper}, {second, lower, 16}}})));
  };
  const Tensors a{variable(values), variable(values), variable(values)};
  run(a[0], a[1]);
  run(a[2], a[2]);
  EXPECT_TRUE(close(a[2].grad(), doubles(add(a[0].grad(), a[1].grad())), tolerance_of(dtype())));
}

TEST_P(WeightOp, AGateNeedsAnEvenNumberOfRows) {
  const Tensor x = random({3, 8}, dtype());
  EXPECT_TRUE(throws([&] { feed_forward(x, {x}, {x}, {swiglu}); }, "has 3 rows"));
}

}  // namespace
}  // namespace hs::test
