// Attention whose queries and keys are transformed first.
#include <algorithm>

#include "tests/support/qk_transform.h"

namespace hs::test {
namespace {

class SelfAttentionTest : public OpTest {
 protected:
  /// With several sequences, their positions are random.
  void check_self_attention(const ref::AttentionShape& s, TransformParts has) {
    const std::vector<int32_t> ids =
        s.batch > 1 ? random_ids(s.batch * s.length, 90) : std::vector<int32_t>{};
    const Tensor positions =
        ids.empty() ? Tensor{} : Tensor::from_ints(context(), {s.batch, s.length}, ids);
    std::vector<Shape> inputs{{s.batch, s.length, 8}, {s.packed_width(), 8}, {s.packed_width()}};
    inputs.insert(inputs.end(), int{has.q_norm} + int{has.k_norm}, {s.head_size});
    const size_t q_norm = has.q_norm ? 3 : 0;
    // A large bias is a part that all keys and values share. The norms' gradients would magnify
    // the rounding of attention's result by it, since a GPU's backward pass reads that result.
    const float bias = inputs.size() > 3 ? 0.125F : 1;
    check({inputs,
           [&](const Tensors& x) {
             return Tensors{self_attention(
                 scale(x[0], 0.25F), {x[1], scale(x[2], bias)},
                 transform_of(has, norm_weight(x[q_norm]), norm_weight(x.back()), positions),
                 {s.heads, s.causal, 0, s.kv_heads})};
           },
           [&](const Arrays& x) {
             const ref::Array scaled = ref::map(x[0], [](ref::Real value) { return value * 0.25; });
             const ref::Array qkv = ref::linear(
                 scaled, x[1], ref::map(x[2], [&](ref::Real value) { return value * bias; }), 8);
             return Arrays{ref::attention(reference_transform(qkv, s, has, norm_weight(x[q_norm]),
                                                              norm_weight(x.back()), ids),
                                          s)};
           }});
  }
};

HS_SUITE(SelfAttentionOp, SelfAttentionTest, both_implementations());

TEST_P(SelfAttentionOp, WithRope) {
  for (const ref::AttentionShape s : {ref::AttentionShape{2, 19, 3, 32, true, 1},
                                      {1, 67, 2, 64, true, 1},
                                      {2, 5, 1, 128, false},
                                      {1, 9, 2, 256, true, 1},
                                      {1, 9, 2, 80, true},
                                      {1, 5, 2, 6, true}}) {
    check_self_attention(s, {false, false, true});
  }
  const auto is_fused = [](const Implementation& one) {
    return one.op == "rope" && one.name == "inside the matmul";
  };
  EXPECT_EQ(std::ranges::any_of(context().implementations(), is_fused), fused() && uses_wgmma());
}

TEST_P(SelfAttentionOp, WithQkNormAndRope) {
  for (const ref::AttentionShape s : {ref::AttentionShape{2, 19, 6, 32, true, 2},
                                      {1, 67, 2, 64, true, 1},
                                      {2, 5, 1, 128, false},
                                      {1, 9, 2, 256, true, 1},
                                      {1, 24, 2, 80, true},
                                      {1, 12, 1, 600, true},
                                      {33, 16, 1, 22, true}}) {
    check_self_attention(s, {});
  }
}

TEST_P(SelfAttentionOp, WithZeroCenteredNorms) {
  for (const int64_t head_size : {22, 128, 256}) {
    check_self_attention({1, 9, 2, head_size, true, 1}, {.zero_centered = true});
  }
}

/// With LongRoPE's factors of 2 for a short sequence, and of 8 for one of over 6 tokens.
TEST_P(SelfAttentionOp, PartialLongRopeFollowsEachPackedSequencesLength) {
  const std::vector<int32_t> places{0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2};
  const Tensor positions = Tensor::from_ints(context(), {1, 16}, places);
  for (const auto& sizes : {std::pair<int64_t, int64_t>{64, 48}, {32, 32}, {23, 10}}) {
    const int64_t size = sizes.first;
    const int64_t pairs = sizes.second / 2;
    const ref::AttentionShape s{1, 16, 2, size, true, 1};
    const RopeOptions rope{.base = kRopeBase,
                           .scaling = {.kind = RopeScaling::Kind::longrope,
                                       .original_length = 6,
                                       .attention_factor = 1.25F,
                                       .short_factors = std::vector<float>(pairs, 2),
                                       .long_factors = std::vector<float>(pairs, 8)},
                           .width = 2 * pairs};
    const auto rotated = [&](const ref::Array& qkv) {
      ref::Array y = qkv;
      for (int64_t i = 0; i < s.length * 3 * pairs; ++i) {
        const int64_t token = i / (3 * pairs);
        const int64_t at = (token * s.packed_width()) + (i / pairs % 3 * size) + (i % pairs);
        const double angle =
            places[token] / (token >= 6 && token < 13 ? 8.0 : 2.0) *
            std::pow(kRopeBase, -static_cast<double>(i % pairs) / static_cast<double>(pairs));
        y[at] = (qkv[at] * std::cos(angle) - qkv[at + pairs] * std::sin(angle)) * 1.25;
        y[at + pairs] = (qkv[at] * std::sin(angle) + qkv[at + pairs] * std::cos(angle)) * 1.25;
      }
      return y;
    };
    check({{{1, 16, 8}, {s.packed_width(), 8}, {size}},
           [&](const Tensors& x) {
             const Tensor norm = norm_weight(x[2]);
             return Tensors{self_attention(scale(x[0], 0.25F), {x[1]},
                                           {norm, norm, kNormEps, rope, positions},
                                           {2, true, 0, 1})};
           },
           [&](const Arrays& x) {
             const ref::Array scaled = ref::map(x[0], [](ref::Real value) { return value * 0.25; });
             const ref::Array norm = norm_weight(x[2]);
             return Arrays{ref::attention(
                 rotated(ref::qk_norm(ref::linear(scaled, x[1], {}, 8), s, norm, norm, kNormEps)),
                 s)};
           }});
  }
}

TEST_P(SelfAttentionOp, AnyPartMayBeAbsent) {
  for (const TransformParts has : {TransformParts{true, false, true},
                                   {false, true, true},
                                   {true, true, false},
                                   {false, false, false}}) {
    check_self_attention({2, 7, 2, 32, true, 1}, has);
  }
  check_self_attention({1, 6, 5, 19, false}, {.rope = false});
}

TEST_P(SelfAttentionOp, AFrozenWeightWithAnAdapterAndFrozenNorms) {
  const ref::AttentionShape s{1, 21, 2, 64, true, 1};
  const Tensor weight = scale(random({s.packed_width(), 8}, dtype()), 0.25F);
  const Tensor norm = norm_weight(random({s.head_size}, dtype()));
  check({{{1, s.length, 8}, {2, 8}, {s.packed_width(), 2}},
         [&](const Tensors& x) {
           const Weight adapted{.values = weight, .adapters = {{x[1], x[2], 0, 0.125F}}};
           return Tensors{
               self_attention(x[0], adapted, transform_of({}, norm, norm), {2, true, 0, 1})};
         },
         [&](const Arrays& x) {
           const ref::Array update =
               ref::map(ref::linear(ref::linear(x[0], x[1], {}, 8), x[2], {}, 2),
                        [](ref::Real value) { return value * 0.125; });
           const ref::Array qkv =
               ref::add(ref::linear(x[0], ref::variables(weight.to_floats()), {}, 8), update);
           const ref::Array exact = ref::variables(norm.to_floats());
           return Arrays{ref::attention(reference_transform(qkv, s, {}, exact, exact), s)};
         }});
}

TEST_P(SelfAttentionOp, EmptyAndBadArguments) {
  const Tensor weight = random({24, 8}, dtype());
  const Tensor norm = variable(random({4}, dtype()));
  backward(sum(self_attention(Tensor::zeros(context(), {0, 3, 8}, dtype()), {weight},
                              transform_of({}, norm, norm), {2})));
  EXPECT_EQ(norm.grad().to_floats(), std::vector<float>(4));

  const auto refuses = [&](const QkTransform& transform, int64_t heads, const std::string& cause) {
    return throws([&] { self_attention(random({1, 3, 8}, dtype()), {weight}, transform, {heads}); },
                  cause);
  };
  EXPECT_TRUE(refuses({.k_norm = norm}, 1, "k_norm has shape [4], but the head size is 8"));
  EXPECT_TRUE(refuses({.q_norm = norm, .norm_eps = -1}, 2, "norm_eps is -1"));
  EXPECT_TRUE(refuses({.rope = RopeOptions{}}, 8, "the head size is 1, but must be even"));
  EXPECT_TRUE(refuses({}, 5, "heads = 5"));
}

}  // namespace
}  // namespace hs::test
