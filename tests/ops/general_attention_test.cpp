#include <algorithm>
#include <cfloat>

#include "tests/support/emulation.h"
#include "tests/support/op_test.h"

namespace hs::test {
namespace {

using Ints = std::vector<int32_t>;

constexpr const char* kOnMma = "fused, on mma.sync";

struct Case {
  int64_t batch = 2;
  int64_t queries = 70;
  int64_t keys = 70;
  int64_t heads = 2;
  int64_t kv_heads = heads;
  bool causal = false;
  int64_t window = 0;
  std::optional<float> scale;
  float dropout = 0;
  Ints query_lengths;
  Ints key_lengths;
  Ints documents;
  Ints key_documents;
  std::optional<Shape> bias;

  bool sees(int64_t sequence, int64_t query, int64_t key) const {
    const Ints& of_keys = key_documents.empty() ? documents : key_documents;
    const int64_t level = query + keys - queries;
    return (!causal || key <= level) && (window == 0 || std::abs(key - level) < window) &&
           (query_lengths.empty() || query < query_lengths[sequence]) &&
           (key_lengths.empty() || key < key_lengths[sequence]) &&
           (documents.empty() ||
            documents[sequence * queries + query] == of_keys[sequence * keys + key]);
  }
};

/// Ids that change every `run` tokens.
Ints runs_of(int64_t count, int32_t run) {
  Ints ids(count);
  for (int32_t i = 0; i < count; ++i) ids[i] = i / run;
  return ids;
}

class GeneralAttentionTest : public OpTest {
 protected:
  /// On a GPU in a half type, these go to our Hopper kernels, to cuDNN or our mma.sync kernels, and
  /// to the tiled kernel.
  static constexpr std::array<int64_t, 3> kHeadSizes{64, 16, 5};

  Tensor ints(const Ints& values, const Shape& shape) const {
    return values.empty() ? Tensor{} : Tensor::from_ints(context(), shape, values);
  }

  AttentionMask mask_of(const Case& c, const Tensor& bias = {}) const {
    return {ints(c.query_lengths, {c.batch}), ints(c.key_lengths, {c.batch}),
            ints(c.documents, {c.batch, c.queries}), ints(c.key_documents, {c.batch, c.keys}),
            bias};
  }

  static AttentionOptions options_of(const Case& c) {
    return {.heads = c.heads,
            .causal = c.causal,
            .dropout = c.dropout,
            .scale = c.scale,
            .window = c.window};
  }

  void check_case(const Case& c, int64_t head_size, const std::vector<double>& dropout = {}) {
    SCOPED_TRACE("head size " + std::to_string(head_size));
    const Shape of_keys{c.batch, c.keys, c.kv_heads * head_size};
    std::vector<Shape> shapes{{c.batch, c.queries, c.heads * head_size}, of_keys, of_keys};
    if (c.bias) shapes.push_back(*c.bias);
    const ref::GeneralAttention problem{
        c.batch,
        c.queries,
        c.keys,
        c.heads,
        c.kv_heads,
        head_size,
        c.scale.value_or(1 / std::sqrt(static_cast<double>(head_size))),
        [&](int64_t sequence, int64_t query, int64_t key) { return c.sees(sequence, query, key); }};
    check({shapes,
           [&](const Tensors& x) {
             return Tensors{scaled_dot_product_attention(x[0], x[1], x[2], options_of(c),
                                                         mask_of(c, c.bias ? x[3] : Tensor{}))};
           },
           [&](const Arrays& x) {
             const ref::Array bias =
                 c.bias ? ref::broadcast(x[3], *c.bias, {c.batch, c.heads, c.queries, c.keys})
                        : ref::Array{};
             return Arrays{ref::attention(x[0], x[1], x[2], problem, bias, dropout)};
           }});
  }

  void check_head_sizes(const Case& c) {
    for (const int64_t head_size : kHeadSizes) check_case(c, head_size);
  }

  bool uses_tensor_cores() const { return fused() && device().is_cuda() && is_half(dtype()); }

  bool ran(std::string_view name) const {
    return std::ranges::count(context().implementations(), name, &Implementation::name) > 0;
  }

  /// With equal scores and one-hot values, the output is zero where a weight was dropped.
  std::vector<double> reveal_dropout(const Case& c, int64_t head_size) const {
    std::vector<float> one_hot(c.batch * c.keys * c.kv_heads * head_size);
    for (int64_t i = 0; i < c.batch * c.keys * c.kv_heads; ++i) {
      one_hot[i * head_size + i / c.kv_heads % c.keys] = 1;
    }
    const Tensor v =
        Tensor::from_floats(context(), {c.batch, c.keys, c.kv_heads * head_size}, one_hot, dtype());
    const Tensor q = Tensor::zeros(context(), {c.batch, c.queries, c.heads * head_size}, dtype());
    context().set_seed(0);
    // A variable, since needing a backward can change the kernel, and so the mask.
    const Tensor y = scaled_dot_product_attention(variable(q), v, v, options_of(c), mask_of(c));
    const Tensor by_head = transpose(reshape(y, {c.batch, c.queries, c.heads, head_size}), 1, 2);
    std::vector<double> mask;
    for (const float weight : slice_axis(by_head, -1, 0, c.keys).to_floats()) {
      mask.push_back(weight == 0 ? 0 : 1 / (1.0 - c.dropout));
    }
    return mask;
  }
};

HS_SUITE(GeneralAttentionOp, GeneralAttentionTest, both_implementations());

TEST_P(GeneralAttentionOp, TwoLengthsAScaleAndGroups) {
  check_head_sizes(
      {.batch = 1, .queries = 37, .keys = 128, .heads = 4, .kv_heads = 2, .scale = 0.2F});
  EXPECT_EQ(ran("fused, on wgmma"), fused() && uses_wgmma());
  EXPECT_EQ(ran(architecture() < 80 ? kOnMma : "cuDNN"), uses_tensor_cores());
  check_head_sizes({.queries = 131, .keys = 9, .heads = 1});
  check_head_sizes({.queries = 1, .keys = 20});
}

TEST_P(GeneralAttentionOp, ACausalMaskEndsLevelWithTheLastKey) {
  check_head_sizes({.batch = 1, .queries = 50, .keys = 128, .causal = true});
  check_head_sizes({.batch = 1, .queries = 140, .keys = 66, .heads = 1, .causal = true});
  check_head_sizes(
      {.queries = 20, .keys = 70, .heads = 1, .causal = true, .key_lengths = {70, 55}});
}

TEST_P(GeneralAttentionOp, Lengths) {
  check_head_sizes(
      {.batch = 3, .queries = 30, .keys = 135, .heads = 1, .key_lengths = {135, 0, 61}});
  EXPECT_EQ(ran("fused, on wgmma"), fused() && uses_wgmma());
  EXPECT_EQ(ran(architecture() < 80 ? kOnMma : "cuDNN"), uses_tensor_cores());
  check_head_sizes(
      {.kv_heads = 1, .causal = true, .query_lengths = {1, 66}, .key_lengths = {1, 66}});
  check_head_sizes(
      {.batch = 3, .queries = 130, .keys = 12, .heads = 1, .query_lengths = {0, 64, 129}});
}

TEST_P(GeneralAttentionOp, Documents) {
  check_head_sizes(
      {.queries = 128, .keys = 128, .heads = 1, .causal = true, .documents = runs_of(256, 75)});
  EXPECT_EQ(ran("fused, on wgmma"), fused() && uses_wgmma());
  EXPECT_EQ(ran(kOnMma), uses_tensor_cores());
  check_case({.batch = 1,
              .queries = 16,
              .keys = 128,
              .heads = 1,
              .documents = runs_of(16, 7),
              .key_documents = runs_of(128, 50)},
             136);
  // The last queries' document has no keys.
  check_head_sizes({.batch = 1,
                    .queries = 24,
                    .keys = 256,
                    .documents = runs_of(24, 5),
                    .key_documents = runs_of(256, 70)});
  // Whole tiles of keys are of other documents, before a query's own and after it.
  for (const bool causal : {true, false}) {
    check_head_sizes({.batch = 1,
                      .queries = 200,
                      .keys = 200,
                      .heads = 2,
                      .kv_heads = 1,
                      .causal = causal,
                      .documents = runs_of(200, 64),
                      .bias = Shape{200, 200}});
  }
}

TEST_P(GeneralAttentionOp, DocumentsInAnyOrderAndALargeScale) {
  Ints documents = random_ids(70, 9);
  for (int32_t& id : documents) id -= 4;
  Ints key_documents = documents;
  std::ranges::replace(key_documents, documents[0], 9);  // so some queries see no key
  for (const int64_t head_size : {32, 5}) {
    check_case({.batch = 1,
                .heads = 1,
                .scale = 1.25F,
                .documents = documents,
                .key_documents = key_documents},
               head_size);
  }
}

TEST_P(GeneralAttentionOp, AWindowOnOneSideOrBoth) {
  for (const bool causal : {true, false}) {
    // Whole tiles lie outside the window, and with 129 one lies wholly inside it.
    for (const int64_t window : {2, 20, 129}) {
      check_head_sizes({.batch = 1,
                        .queries = 210,
                        .keys = 210,
                        .heads = 1,
                        .causal = causal,
                        .window = window});
    }
    check_head_sizes({.batch = 1, .queries = 30, .keys = 150, .causal = causal, .window = 9});
    check_head_sizes({.batch = 1, .queries = 150, .keys = 30, .causal = causal, .window = 9});
  }
  EXPECT_EQ(ran("fused, on wgmma"), fused() && uses_wgmma());
  EXPECT_EQ(ran(kOnMma), uses_tensor_cores());
}

TEST_P(GeneralAttentionOp, AWindowWithDocumentsLengthsAndABias) {
  for (const bool causal : {true, false}) {
    const Case c{.queries = 260,
                 .keys = 260,
                 .kv_heads = 1,
                 .causal = causal,
                 .window = 7,
                 .query_lengths = {260, 100},
                 .key_lengths = {260, 100},
                 .documents = runs_of(520, 90),
                 .bias = Shape{2, 1, 260}};
    for (const int64_t head_size : {128, 64, 16, 5}) check_case(c, head_size);
  }
  for (const int64_t head_size : {128, 101}) {
    const Case c{
        .batch = 1, .queries = 100, .keys = 100, .heads = 1, .window = 5, .dropout = 0.25F};
    check_case(c, head_size, reveal_dropout(c, head_size));
  }
}

TEST_P(GeneralAttentionOp, HeadsOf256WithAWindowAndDocuments) {
  Case c{.batch = 1,
         .queries = 140,
         .keys = 140,
         .kv_heads = 1,
         .causal = true,
         .window = 12,
         .documents = runs_of(140, 100)};
  check_case(c, 256);
  EXPECT_EQ(ran(uses_wgmma() ? "fused, on wgmma" : kOnMma), uses_tensor_cores());
  c.bias = Shape{140, 140};
  check_case(c, 256);
  EXPECT_EQ(ran(kOnMma), uses_tensor_cores());
}

TEST_P(GeneralAttentionOp, ABiasOfAnyBroadcastShape) {
  for (const Shape& bias : {Shape{2, 2, 16, 128}, {2, 16, 128}, {2, 1, 1, 128}, {16, 128}}) {
    check_head_sizes({.queries = 16, .keys = 128, .bias = bias});
  }
  EXPECT_EQ(ran("fused, on wgmma"), fused() && uses_wgmma());
  check_head_sizes(
      {.batch = 1, .queries = 67, .keys = 67, .causal = true, .bias = Shape{2, 67, 67}});
}

TEST_P(GeneralAttentionOp, EverythingAtOnce) {
  check_head_sizes({.queries = 72,
                    .keys = 72,
                    .heads = 2,
                    .kv_heads = 1,
                    .causal = true,
                    .scale = 0.15F,
                    .query_lengths = {72, 30},
                    .key_lengths = {69, 30},
                    .documents = runs_of(144, 50),
                    .bias = Shape{1, 2, 72, 72}});
}

TEST_P(GeneralAttentionOp, DropoutUsesOneMaskInBothPasses) {
  for (const int64_t head_size : {64, 32, 25}) {
    const Case c{.queries = 70, .keys = 24, .dropout = 0.25F, .key_lengths = {24, 17}};
    check_case(c, head_size, reveal_dropout(c, head_size));
  }
}

TEST_P(GeneralAttentionOp, APackedTensorGivesTheSame) {
  const Case c{.heads = 4,
               .kv_heads = 2,
               .causal = true,
               .key_lengths = {70, 9},
               .documents = runs_of(140, 30)};
  for (const int64_t head_size : kHeadSizes) {
    const Tensor qkv = variable(random({2, 70, 8 * head_size}, dtype()));
    const Tensor apart = variable(qkv.detach());
    const Tensors x = split(apart, {4 * head_size, 2 * head_size, 2 * head_size}, -1);
    const Tensor expected =
        scaled_dot_product_attention(x[0], x[1], x[2], options_of(c), mask_of(c));
    const Tensor y = masked_attention(qkv, {.heads = 4, .causal = true, .kv_heads = 2}, mask_of(c));
    const Tensor dy = random(y.shape(), dtype());
    backward(y, dy);
    backward(expected, dy);
    EXPECT_TRUE(same_bits(y.to_floats(), expected.to_floats()));
    const std::vector<float> gradient = apart.grad().to_floats();
    EXPECT_TRUE(close(qkv.grad(), {gradient.begin(), gradient.end()}, tolerance_of(dtype())));
  }
}

TEST_P(GeneralAttentionOp, ARowOfMinusInfinityGivesZerosAndHugeBiasesStayFinite) {
  for (const int64_t head_size : kHeadSizes) {
    const Tensor x = variable(random({1, 128, head_size}, dtype()));
    std::vector<float> per_query(128);
    per_query[3] = -INFINITY;
    per_query[70] = -1e9F;
    per_query[71] = -FLT_MAX;
    const Autocast autocast{context(), precision()};
    const Tensor y =
        scaled_dot_product_attention(x, x, x, {}, {.bias = reshape(floats(per_query), {128, 1})});
    backward(y, random(y.shape(), dtype()));
    EXPECT_EQ(slice_axis(y, 1, 3, 4).to_floats(), std::vector<float>(head_size)) << head_size;
    EXPECT_TRUE(std::isfinite(sum(y).item())) << head_size;
    EXPECT_TRUE(std::isfinite(sum(x.grad()).item())) << head_size;
  }
}

TEST_P(GeneralAttentionOp, OneGraphServesEveryMask) {
  for (const int64_t head_size : kHeadSizes) {
    const Tensor x = random({2, 80, head_size}, dtype());
    const AttentionMask mask =
        mask_of({.queries = 80, .keys = 80, .key_lengths = {80, 80}, .documents = Ints(160)});
    const auto attend = [&] { return scaled_dot_product_attention(x, x, x, {}, mask); };
    Tensor y;
    const Graph graph{context(), [&] { y = attend(); }};
    mask.key_lengths.copy_from(ints({7, 66}, {2}));
    mask.documents.copy_from(ints(runs_of(160, 25), {2, 80}));
    graph.replay();
    EXPECT_TRUE(same_bits(y.to_floats(), attend().to_floats()));
  }
}

TEST_P(GeneralAttentionOp, NoKeysGiveZeros) {
  const Tensor q = variable(random({2, 3, 8}, dtype()));
  const Tensor none = Tensor::zeros(context(), {2, 0, 8}, dtype());
  const Tensor y = scaled_dot_product_attention(q, none, none, {});
  backward(sum(y));
  EXPECT_EQ(y.to_floats(), std::vector<float>(48));
  EXPECT_EQ(q.grad().to_floats(), std::vector<float>(48));
}

TEST_P(GeneralAttentionOp, RopeAtPositions) {
  const ref::AttentionShape s{2, 9, 4, 22, false, 2};
  const Ints each = random_ids(18, 40);
  Ints shared{each.begin(), each.begin() + 9};
  const Tensor row = ints(shared, {9});
  shared.insert(shared.end(), each.begin(), each.begin() + 9);
  check({{{2, 9, s.packed_width()}},
         [&](const Tensors& x) { return Tensors{rope(x[0], {4, 2, 500, 3}, ints(each, {2, 9}))}; },
         [&](const Arrays& x) { return Arrays{ref::rope(x[0], s, 500, 3, each)}; }});
  check({{{2, 9, 3 * 16}},
         [&](const Tensors& x) { return Tensors{rope(x[0], {.heads = 3, .packed = false}, row)}; },
         [&](const Arrays& x) {
           return Arrays{ref::rope(x[0], {2, 9, 3, 16, false, 0}, 10000, 0, shared)};
         }});
}

/// Documents send a problem to our mma.sync kernels on any GPU that does not use Hopper's.
using MmaAttentionTest = HopperEmulating<80, GeneralAttentionTest>;

HS_SUITE(MmaAttention, MmaAttentionTest,
         (std::vector<TestTarget>{{Device::cuda(), Precision::fp16},
                                  {Device::cuda(), Precision::bf16}}));

TEST_P(MmaAttention, EachWidthTakesEveryMask) {
  for (const int64_t head_size : {8, 32, 40, 64, 72, 128, 200}) {
    check_case({.queries = 67,
                .keys = 83,
                .kv_heads = 1,
                .causal = true,
                .query_lengths = {67, 30},
                .key_lengths = {81, 40},
                .documents = runs_of(134, 67),
                .key_documents = runs_of(166, 83),
                .bias = Shape{2, 67, 83}},
               head_size);
  }
  EXPECT_EQ(chosen_for("attention").name, kOnMma);
}

TEST_P(MmaAttention, DropoutUsesOneMaskInBothPasses) {
  for (const int64_t head_size : {32, 64, 128}) {
    const int64_t keys = std::min<int64_t>(head_size, 70);
    const Case c{.batch = 1,
                 .keys = keys,
                 .kv_heads = 1,
                 .dropout = 0.22F,
                 .documents = Ints(70),
                 .key_documents = Ints(keys)};
    const std::vector<double> mask = reveal_dropout(c, head_size);
    const auto dropped = static_cast<double>(std::ranges::count(mask, 0));
    EXPECT_NEAR(dropped / static_cast<double>(mask.size()), c.dropout, 0.02);
    check_case(c, head_size, mask);
  }
  EXPECT_EQ(chosen_for("attention").name, kOnMma);
}

TEST_P(MmaAttention, ALongSequenceRepeatsItsBitsInLinearMemory) {
  constexpr int64_t kLength = 16384;
  const Context counted = fresh_context();
  const Tensor qkv = randn(counted, {1, kLength, 384}, 1, dtype());
  const AttentionMask mask{.documents =
                               Tensor::from_ints(counted, {1, kLength}, runs_of(kLength, 5000))};
  const auto gradient = [&] {
    const Tensor x = variable(qkv);
    const Tensor y = attention(x, {.heads = 4, .causal = true, .kv_heads = 1}, mask);
    backward(y, y.detach());
    return x.grad().to_floats();
  };
  EXPECT_TRUE(same_bits(gradient(), gradient()));
  // The scores of one head alone would take 43 times as much as Q, K and V.
  EXPECT_LT(counted.memory().peak_bytes, 10 * qkv.size() * size_of(dtype()));
}

HS_SUITE(GeneralAttentionValues, GeneralAttentionTest, kBackends);

TEST_P(GeneralAttentionValues, AScaleOfOneLeavesTheScoresAsTheyAre) {
  const Tensor k = reshape(floats({2, 2, 0, 0}), {1, 2, 2});
  const Tensor y = scaled_dot_product_attention(reshape(floats({1, 1}), {1, 1, 2}), k,
                                                scale(k, 0.5F), {.scale = 1});
  EXPECT_TRUE(close(y, {0.9820138, 0.9820138}, 1e-6));
}

TEST_P(GeneralAttentionValues, AWindowShowsJustItsKeys) {
  constexpr int64_t kLength = 300;
  const auto first_and_last = [&](const AttentionOptions& options, int64_t query) {
    const Tensor places = arange(context(), kLength);
    const Tensor one_hot = reshape(eq(reshape(places, {-1, 1}), places), {1, kLength, kLength});
    const Tensor y = scaled_dot_product_attention(scale(one_hot, 0), one_hot, one_hot, options);
    const std::vector<float> weights = slice_axis(y, 1, query, query + 1).to_floats();
    const int64_t first = std::ranges::max_element(weights) - weights.begin();
    return std::pair{first, first + kLength - std::ranges::count(weights, 0) - 1};
  };
  EXPECT_EQ(first_and_last({.causal = true, .window = 4}, 9), std::pair(6L, 9L));
  EXPECT_EQ(first_and_last({.window = 1}, 64), std::pair(64L, 64L));
  EXPECT_EQ(first_and_last({.window = 65}, 200), std::pair(136L, 264L));
}

TEST_P(GeneralAttentionValues, BadArgumentsAreNamed) {
  const Tensor q = random({2, 3, 8});
  const Tensor k = random({2, 5, 4});
  const auto refuses = [&](const AttentionOptions& options, const AttentionMask& mask,
                           const std::string& cause) {
    return throws([&] { scaled_dot_product_attention(q, k, k, options, mask).to_floats(); }, cause);
  };
  EXPECT_TRUE(
      refuses({.heads = 1}, {}, "k has shape [2, 5, 4], but must be [2, keys, kv_heads * 8]"));
  EXPECT_TRUE(refuses({.heads = 2, .kv_heads = 2}, {}, "kv_heads is 2, but k has 1 heads of 4"));
  EXPECT_TRUE(refuses({.heads = 2, .scale = 0}, {}, "scale is 0"));
  EXPECT_TRUE(refuses({.heads = 2, .window = -1}, {}, "window is -1"));
  EXPECT_TRUE(
      refuses({2}, {.key_lengths = ints({5, 6}, {2})}, "length 6 is outside the range 0 to 5"));
  EXPECT_TRUE(
      refuses({2}, {.query_lengths = ints({-1, 0}, {2})}, "length -1 is outside the range 0 to 3"));
  EXPECT_TRUE(refuses({2}, {.key_lengths = floats({1, 1})}, "key_lengths must be an int32 tensor"));
  EXPECT_TRUE(refuses({2}, {.documents = ints(Ints(6), {2, 3})}, "needs key_documents too"));
  EXPECT_TRUE(refuses({2}, {.bias = random({5, 3})},
                      "does not broadcast to [batch, heads, queries, keys]"));
  EXPECT_TRUE(throws([&] { scaled_dot_product_attention(random({2, 2, 3, 4}), k, k, {2}); },
                     "must be [batch, length, heads * head size]"));
  EXPECT_TRUE(
      throws([&] { rope(q, {.packed = false}, ints({0, 1}, {2})); }, "positions has shape [2]"));
}

}  // namespace
}  // namespace hs::test
