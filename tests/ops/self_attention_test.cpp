// Attention whose queries and keys are transformed first, with and without a cache.
#include <algorithm>

#include "tests/support/op_test.h"

namespace hs::test {
namespace {

constexpr float kNormEps = 0.01F;
constexpr float kRopeBase = 500;

struct TransformParts {
  bool q_norm = true;
  bool k_norm = true;
  bool rope = true;
  bool zero_centered = false;
};

QkTransform transform_of(TransformParts has, const Tensor& q_gains, const Tensor& k_gains,
                         const Tensor& positions = {}) {
  const auto weight = [&](const Tensor& gains) {
    return has.zero_centered ? add_scalar(gains, -1) : gains;
  };
  return {.q_norm = has.q_norm ? weight(q_gains) : Tensor{},
          .k_norm = has.k_norm ? weight(k_gains) : Tensor{},
          .norm_eps = kNormEps,
          .rope = has.rope ? std::optional{RopeOptions{.base = kRopeBase}} : std::nullopt,
          .positions = positions,
          .zero_centered = has.zero_centered};
}

ref::Array reference_transform(ref::Array qkv, const ref::AttentionShape& s, TransformParts has,
                               const ref::Array& q_norm, const ref::Array& k_norm,
                               const std::vector<int32_t>& positions = {}) {
  qkv = ref::qk_norm(qkv, s, has.q_norm ? q_norm : ref::Array{}, has.k_norm ? k_norm : ref::Array{},
                     kNormEps);
  return has.rope ? ref::rope(qkv, s, kRopeBase, 0, positions) : qkv;
}

/// A norm's weights, in fp32 as a model's are: the reference would not round them. Larger ones
/// would make the softmax magnify the rounding of its scores.
Tensor norm_weight(const Tensor& x) {
  return add_scalar(scale(cast(x, DType::fp32), 0.125F), 0.5F);
}
ref::Array norm_weight(const ref::Array& x) {
  return ref::map(x, [](ref::Real value) { return value * 0.125 + 0.5; });
}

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

class CachedAttentionTest : public OpTest {
 protected:
  static AttentionOptions options_of(const ref::AttentionShape& s) {
    return {.heads = s.heads, .kv_heads = s.kv_heads, .scale = kScale};
  }

  /// Full of NaN, which a kernel that read too far would show.
  Tensor empty_cache(const ref::AttentionShape& s, DType type) const {
    return Tensor::full(context(), {s.batch, s.length, 2 * s.kv_heads * s.head_size}, NAN, type);
  }

  /// `count` tokens of each row of `x`, from that row's own start on.
  static Tensor rows_from(const Tensor& x, const std::vector<int32_t>& starts, int64_t count) {
    Tensors rows;
    for (const int32_t start : starts) {
      const int64_t row = std::ssize(rows);
      rows.push_back(slice_axis(slice(x, row, row + 1), 1, start, start + count));
    }
    return concat(rows);
  }

  /// Causal attention over the whole of `qkv`, in float64. `bias` is [batch, heads, query, key].
  Tensor whole_pass(const ref::Array& qkv, const ref::AttentionShape& s,
                    const ref::Array& bias = {}, int64_t window = 0) const {
    const auto part = [&](int64_t first_head, int64_t heads) {
      const int64_t tokens = s.batch * s.length;
      return ref::pick(
          qkv, {tokens, s.packed_width()}, {tokens, heads * s.head_size},
          [&](ref::Index at) { return ref::Index{at[0], at[1] + first_head * s.head_size}; });
    };
    const std::vector<double> y = ref::values_of(ref::attention(
        part(0, s.heads), part(s.heads, s.kv_heads), part(s.heads + s.kv_heads, s.kv_heads),
        {s.batch, s.length, s.length, s.heads, s.kv_heads, s.head_size, kScale,
         [=](int64_t, int64_t query, int64_t key) {
           return key <= query && (window == 0 || key > query - window);
         }},
        bias));
    ref::Trace::get().clear();
    return reshape(floats({y.begin(), y.end()}), {s.batch, s.length, -1});
  }

  static void expect_close(const Tensor& actual, const Tensor& expected) {
    const std::vector<float> values = expected.to_floats();
    EXPECT_TRUE(close(actual, {values.begin(), values.end()}, tolerance_of(dtype())));
  }

  /// Fills the cache from `past`, and then goes back to put each row at a position of its own.
  void check_rows(const ref::AttentionShape& s, TransformParts has, DType cache_type) {
    const Tensor qkv = random({s.batch, s.length, s.packed_width()}, dtype());
    const Tensor q_norm = norm_weight(random({s.head_size}));
    const Tensor k_norm = norm_weight(random({s.head_size}));
    const Tensor expected = whole_pass(
        reference_transform(ref::variables(qkv.to_floats()), s, has,
                            ref::variables(q_norm.to_floats()), ref::variables(k_norm.to_floats())),
        s);
    QkTransform transform = transform_of(has, q_norm, k_norm);
    AttentionCache cache{empty_cache(s, cache_type)};
    for (const int64_t end : {int64_t{1}, s.length - 4, s.length - 3, s.length}) {
      expect_close(
          cached_attention(slice_axis(qkv, 1, cache.past, end), cache, options_of(s), transform),
          slice_axis(expected, 1, cache.past, end));
      cache.past = end;
    }
    for (const int64_t count : {1, 3}) {
      std::vector<int32_t> starts = random_ids(s.batch, static_cast<int32_t>(s.length - count));
      starts[0] = static_cast<int32_t>(s.length - count);
      const AttentionCache at{cache.keys_and_values, 0,
                              Tensor::from_ints(context(), {s.batch}, starts)};
      const Tensor places = broadcast_to(arange(context(), s.length), {s.batch, s.length});
      for (const Tensor& positions : {Tensor{}, rows_from(places, starts, count)}) {
        transform.positions = positions;
        expect_close(cached_attention(rows_from(qkv, starts, count), at, options_of(s), transform),
                     rows_from(expected, starts, count));
      }
    }
  }

  static constexpr float kScale = 0.15F;
};

HS_SUITE(CachedAttentionOp, CachedAttentionTest, both_implementations());

TEST_P(CachedAttentionOp, EachRowAtItsOwnPositionEqualsAWholePass) {
  // The first cache is long enough to be split among blocks, and the last head takes two.
  check_rows({2, 400, 2, 8, true, 1}, {false, false, true}, dtype());
  check_rows({3, 30, 4, 64, true, 2}, {}, DType::fp32);
  check_rows({2, 9, 3, 5, true}, {true, false, false}, dtype());
  check_rows({2, 9, 3, 5, true}, {false, false, false}, dtype());
  check_rows({1, 6, 1, 262, true}, {}, dtype());
}

TEST_P(CachedAttentionOp, GroupsOfHeadsOfEverySizeThatTensorCoresTake) {
  check_rows({2, 290, 3, 16, true, 1}, {}, dtype());
  check_rows({3, 37, 6, 64, true, 2}, {}, dtype());
  check_rows({2, 20, 20, 32, true, 1}, {false, false, true}, dtype());
  check_rows({2, 19, 2, 96, true, 2}, {true, true, false}, dtype());
  check_rows({2, 35, 4, 128, true, 2}, {}, dtype());
  check_rows({1, 21, 2, 256, true, 1}, {.zero_centered = true}, dtype());
}

TEST_P(CachedAttentionOp, AWindowShowsAQueryItselfAndTheKeysJustBefore) {
  const ref::AttentionShape s{2, 70, 4, 32, true, 2};
  const Tensor qkv = random({s.batch, s.length, s.packed_width()}, dtype());
  for (const int64_t window : {1, 4, 33}) {
    const Tensor expected = whole_pass(ref::variables(qkv.to_floats()), s, {}, window);
    AttentionOptions options = options_of(s);
    options.window = window;
    AttentionCache cache{empty_cache(s, dtype())};
    for (const int64_t end : {9, 10, 68, 69, 70}) {
      expect_close(cached_attention(slice_axis(qkv, 1, cache.past, end), cache, options),
                   slice_axis(expected, 1, cache.past, end));
      cache.past = end;
    }
  }
}

TEST_P(CachedAttentionOp, RowsReadAndWriteThePagesOfTheirTable) {
  const ref::AttentionShape s{2, 40, 4, 32, true, 2};
  const Tensor start =
      broadcast_to(random({1, 16, s.packed_width()}, dtype()), {2, 16, s.packed_width()});
  const Tensor qkv = concat({start, random({2, 24, s.packed_width()}, dtype())}, 1);
  const Tensor expected = whole_pass(ref::variables(qkv.to_floats()), s);
  const auto table = [&](const std::vector<int32_t>& pages) {
    return Tensor::from_ints(context(), {std::ssize(pages) / 3, 3}, pages);
  };
  const Tensor stored = Tensor::full(context(), {6, 16, 128}, NAN, dtype());
  cached_attention(slice(start, 0, 1), {stored, 0, {}, table({4, 0, 0})}, options_of(s));
  AttentionCache cache{stored, 16, {}, table({4, 1, 5, 4, 3, 2})};
  for (const int64_t end : {17, 35, 36, 40}) {
    expect_close(cached_attention(slice_axis(qkv, 1, cache.past, end), cache, options_of(s)),
                 slice_axis(expected, 1, cache.past, end));
    cache.past = end;
  }
  cache.pages = table({4, 1, 5, 4, 6, 2});
  EXPECT_TRUE(
      throws([&] { cached_attention(slice_axis(qkv, 1, 0, 1), cache, options_of(s)).to_floats(); },
             "page 6 is outside the range 0 to 5"));
}

TEST_P(CachedAttentionOp, ABiasBroadcastsAndCanHideEveryKey) {
  const ref::AttentionShape s{2, 11, 4, 16, true, 2};
  const Tensor qkv = random({s.batch, s.length, s.packed_width()}, dtype());
  for (const Shape& shape : {Shape{1, 4, 11, 11}, Shape{2, 1, 11, 11}}) {
    const Tensor bias = random(shape, dtype());
    const Tensor expected =
        whole_pass(ref::variables(qkv.to_floats()), s,
                   ref::broadcast(ref::variables(bias.to_floats()), shape, {2, 4, 11, 11}));
    AttentionCache cache{empty_cache(s, shape[0] == 1 ? dtype() : DType::fp32)};
    for (const int64_t end : {7, 8, 11}) {
      expect_close(cached_attention(slice_axis(qkv, 1, cache.past, end), cache, options_of(s), {},
                                    slice_axis(bias, 2, cache.past, end)),
                   slice_axis(expected, 1, cache.past, end));
      cache.past = end;
    }
  }
  const Tensor y =
      cached_attention(qkv, {empty_cache(s, dtype())}, options_of(s), {}, floats({-INFINITY}));
  EXPECT_EQ(y.to_floats(), std::vector<float>(y.size()));
}

TEST_P(CachedAttentionOp, BadArgumentsAreNamed) {
  const ref::AttentionShape s{2, 5, 1, 8, true};
  const Tensor qkv = random({2, 2, 24}, dtype());
  const Tensor stored = empty_cache(s, dtype());
  const auto refuses = [&](const AttentionCache& cache, const std::string& cause) {
    return throws([&] { cached_attention(qkv, cache, {}).to_floats(); }, cause);
  };
  const auto at = [&](const std::vector<int32_t>& positions) {
    return Tensor::from_ints(context(), {std::ssize(positions)}, positions);
  };
  EXPECT_TRUE(refuses({stored, 4}, "cannot put 2 tokens after 4 in a cache for 5"));
  EXPECT_TRUE(refuses({stored, 0, at({0, 4})}, "4 is outside the range 0 to 3"));
  EXPECT_TRUE(refuses({stored, 0, at({-1, 0})}, "-1 is outside the range 0 to 3"));
  EXPECT_TRUE(refuses({stored, 0, at({0})}, "one for each of its 2 rows"));
  EXPECT_TRUE(refuses({stored, 1, at({0, 0})}, "in place of past"));
  EXPECT_TRUE(throws([&] { cached_attention(variable(qkv), {stored}, {}); }, "has no backward"));
}

}  // namespace
}  // namespace hs::test
