#include <algorithm>

#include "kernels/cuda/cudnn_hazards.h"
#include "tests/support/op_test.h"

namespace hs::test {
namespace {

using kernels::cudnn_hazard;
using ref::AttentionShape;

class AttentionTest : public OpTest {
 protected:
  static Shape qkv_shape(const AttentionShape& s) { return {s.batch, s.length, s.packed_width()}; }

  /// The fused kernel that a GPU runs for heads that are too narrow for Hopper's.
  std::string for_narrow_heads() const {
    if (!is_half(dtype())) return "tiled fp32 kernel";
    return architecture() < 80 ? "fused, on mma.sync" : "cuDNN";
  }

  void check_attention(const AttentionShape& s, float rate = 0,
                       const std::vector<double>& mask = {}) {
    check({{qkv_shape(s)},
           [&](const Tensors& x) {
             return Tensors{attention(x[0], {s.heads, s.causal, rate, s.kv_heads})};
           },
           [&](const Arrays& x) { return Arrays{ref::attention(x[0], s, mask)}; }});
  }

  /// With equal scores and one-hot values, the output is the weights: zero where they were dropped.
  /// It shows those of `head_size` keys, from `first` on.
  std::vector<float> weights_from(const AttentionShape& s, float rate, int64_t first) const {
    std::vector<float> qkv(s.batch * s.length * s.packed_width());
    for (int64_t token = 0; token < s.batch * s.length; ++token) {
      const int64_t hot = token % s.length - first;
      for (int64_t head = 1; head <= s.kv_heads && hot >= 0 && hot < s.head_size; ++head) {
        qkv[(token + 1) * s.packed_width() - head * s.head_size + hot] = 1;
      }
    }
    context().set_seed(0);
    // A variable, since needing a backward can change the kernel, and so the mask.
    const Tensor input = variable(Tensor::from_floats(context(), qkv_shape(s), qkv, dtype()));
    return attention(input, {s.heads, s.causal, rate, s.kv_heads}).to_floats();
  }

  std::vector<double> reveal_mask(const AttentionShape& s, float rate) const {
    std::vector<std::vector<float>> weights;
    for (int64_t first = 0; first < s.length; first += s.head_size) {
      weights.push_back(weights_from(s, rate, first));
    }
    std::vector<double> mask(s.batch * s.heads * s.length * s.length);
    for (int64_t i = 0; i < std::ssize(mask); ++i) {
      const int64_t head = i / (s.length * s.length);
      const int64_t token = head / s.heads * s.length + i / s.length % s.length;
      const int64_t key = i % s.length;
      const int64_t at = (token * s.heads + head % s.heads) * s.head_size + key % s.head_size;
      mask[i] = weights[key / s.head_size][at] == 0 ? 0 : 1 / (1.0 - rate);
    }
    return mask;
  }
};

HS_SUITE(AttentionOp, AttentionTest, both_implementations());

TEST_P(AttentionOp, HeadSizesThatCudnnTakes) {
  for (const bool causal : {false, true}) check_attention({1, 128, 2, 24, causal});
  if (device().is_cuda() && fused()) {
    EXPECT_EQ(context().implementations().size(), 1);
    EXPECT_EQ(chosen_for("attention").name, for_narrow_heads()) << chosen_for("attention").reason;
  }
}

TEST_P(AttentionOp, HeadsOfLessOrMoreThanATile) {
  check_attention({1, 128, 2, 32, false});
  check_attention({1, 70, 2, 80, true, 1});
  check_attention({1, 67, 1, 128, false});
  check_attention({1, 67, 1, 200, false});
  check_attention({1, 70, 2, 256, true, 1});
  EXPECT_EQ(chosen_for("attention").name == "fused, on wgmma", fused() && uses_wgmma());
}

TEST_P(AttentionOp, HeadsOf64) {
  for (const bool causal : {false, true}) {
    check_attention({1, 128, 2, 64, causal});
    check_attention({1, 197, 1, 64, causal});
    check_attention({2, 67, 4, 64, causal, 2});
    check_attention({3, 2, 1, 64, causal});
  }
  EXPECT_EQ(chosen_for("attention").name == "fused, on wgmma", fused() && uses_wgmma());
}

TEST_P(AttentionOp, AnOddLength) {
  for (const bool causal : {false, true}) check_attention({2, 37, 3, 16, causal});
}

TEST_P(AttentionOp, HeadSizesThatCudnnRefuses) {
  for (const bool causal : {false, true}) {
    check_attention({2, 131, 2, 5, causal});
    check_attention({1, 70, 1, 67, causal});
    check_attention({1, 9, 2, 264, causal});
  }
  EXPECT_EQ(chosen_for("attention").reason.empty(), fused() && !device().is_cuda());
}

TEST_P(AttentionOp, GroupedQueries) {
  check_attention({2, 128, 4, 16, true, 2});
  if (device().is_cuda() && fused()) {
    EXPECT_EQ(chosen_for("attention").name, for_narrow_heads()) << chosen_for("attention").reason;
  }
  check_attention({2, 70, 6, 5, true, 2});
  check_attention({2, 19, 3, 8, false, 1});
}

TEST_P(AttentionOp, OneToken) { check_attention({3, 1, 2, 8, true}); }

TEST_P(AttentionOp, DropoutUsesOneMaskInBothPasses) {
  // Halfway between two multiples of 1/16, to which some of cuDNN's kernels would round it.
  constexpr float kRate = 0.22F;
  for (const AttentionShape s : {AttentionShape{2, 48, 2, 64, false},
                                 {1, 64, 2, 64, true},
                                 {1, 133, 2, 64, false, 1},
                                 {1, 69, 2, 70, false},
                                 {2, 32, 4, 16, true, 2},
                                 {1, 128, 1, 16, false},
                                 {1, 70, 1, 128, true}}) {
    const std::vector<double> mask = reveal_mask(s, kRate);
    if (!s.causal) {
      const auto dropped = static_cast<double>(std::ranges::count(mask, 0));
      EXPECT_NEAR(dropped / static_cast<double>(mask.size()), kRate, 0.02);
    }
    check_attention(s, kRate, mask);
  }
  const AttentionShape for_cudnn{2, 32, 4, 16, true, 2};
  check_attention(for_cudnn, 0.25F, reveal_mask(for_cudnn, 0.25F));
  const Tensor qkv = random({2, 48, 384}, dtype());
  EXPECT_NE(attention(qkv, {2, false, kRate}).to_floats(),
            attention(qkv, {2, false, kRate}).to_floats());
}

TEST_P(AttentionOp, EmptyBatch) {
  const Tensor qkv = variable(Tensor::zeros(context(), {0, 4, 24}, dtype()));
  backward(sum(attention(qkv, {.heads = 1})));
  EXPECT_EQ(qkv.grad().shape(), qkv.shape());
}

TEST_P(AttentionOp, Rope) {
  for (const AttentionShape s : {AttentionShape{2, 37, 3, 64},
                                 {3, 5, 6, 6, false, 2},
                                 {1, 9, 1, 22},
                                 {1, 3, 2, 2},
                                 {1, 2, 1, 4100}}) {
    for (const RopeOptions& o : {RopeOptions{s.heads, s.kv_heads}, {s.heads, s.kv_heads, 500, 7}}) {
      check(
          {{qkv_shape(s)},
           [&](const Tensors& x) { return Tensors{rope(x[0], o)}; },
           [&](const Arrays& x) { return Arrays{ref::rope(x[0], s, o.base, o.first_position)}; }});
    }
  }
  EXPECT_TRUE(throws([&] { rope(random({1, 2, 9}), {}); }, "head size is 3, but must be even"));
  EXPECT_TRUE(throws([&] { rope(random({1, 2, 28}), {3, 2}); }, "does not divide heads (3)"));
}

HS_SUITE(VeryLowScores, AttentionTest, kBackendsAndTypes);

// Every log-sum-exp is near -115, at which cuDNN's backward pass overflows in a tile's padding.
TEST_P(VeryLowScores, GiveFiniteGradientsAtALengthOf64Modulo128) {
  constexpr int64_t kLength = 192;
  for (const int64_t head_size : {16, 128}) {
    std::vector<float> values = random_values(kLength * 3 * head_size);
    for (float& value : values) value /= 10;
    for (int64_t token = 0; token < kLength; ++token) {
      values[token * 3 * head_size] = 8;
      values[(token * 3 + 1) * head_size] = -15 * std::sqrt(static_cast<float>(head_size));
    }
    const Tensor bias = Tensor::zeros(context(), {kLength, kLength});
    const Tensor lengths = Tensor::from_ints(context(), {1}, {kLength});
    for (const bool causal : {false, true}) {
      for (const AttentionMask& mask :
           {AttentionMask{}, {.bias = bias}, {.key_lengths = lengths}}) {
        const Tensor qkv =
            variable(Tensor::from_floats(context(), {1, kLength, 3 * head_size}, values, dtype()));
        const Tensor y = attention(qkv, {.heads = 1, .causal = causal}, mask);
        backward(y, random(y.shape(), y.dtype()));
        EXPECT_TRUE(
            std::ranges::all_of(qkv.grad().to_floats(), [](float x) { return std::isfinite(x); }))
            << "head size " << head_size << (causal ? ", causal" : "")
            << (mask.bias ? ", bias" : "") << (mask.key_lengths ? ", lengths" : "");
      }
    }
  }
}

TEST(CudnnHazards, OnHopperAreLengthsWhosePaddingNoCausalMaskCovers) {
  const auto hazard = [](const kernels::AttentionProblem& problem) {
    EXPECT_FALSE(cudnn_hazard(problem, false, 90, 91900));
    EXPECT_FALSE(cudnn_hazard(problem, true, 80, 91900));
    return cudnn_hazard(problem, true, 90, 91900).value_or("");
  };
  EXPECT_TRUE(hazard({.queries = 192, .keys = 192}).ends_with("this is 192, and 256 would do"));
  EXPECT_NE(hazard({.queries = 64, .keys = 64, .causal = true, .has_documents = true}), "");
  EXPECT_NE(hazard({.queries = 9, .keys = 64, .causal = true}), "");
  EXPECT_NE(hazard({.queries = 1, .keys = 128}), "");
  EXPECT_EQ(hazard({.queries = 192, .keys = 192, .causal = true}), "");
  EXPECT_EQ(hazard({.queries = 192, .keys = 256}), "");
}

TEST(CudnnHazards, IncludeADropoutThatItWouldRound) {
  const auto takes = [](float dropout) {
    return !cudnn_hazard({.queries = 128, .keys = 128, .dropout = dropout}, false, 80, 91900);
  };
  EXPECT_TRUE(takes(0) && takes(0.0625F) && takes(0.25F));
  EXPECT_FALSE(takes(0.1F) || takes(0.01F) || takes(0.2F));
}

TEST(CudnnHazards, IncludeASingleQueryOnSomeBlackwells) {
  const auto takes = [](int64_t queries, int architecture, int64_t version) {
    return !cudnn_hazard({.queries = queries, .keys = 128}, false, architecture, version);
  };
  EXPECT_FALSE(takes(1, 100, 91900) || takes(1, 110, 92500));
  EXPECT_TRUE(takes(1, 100, 91801) && takes(1, 100, 92501));
  EXPECT_TRUE(takes(2, 100, 91900) && takes(1, 120, 91900));
}

TEST(CudnnHazards, IncludeDeterministicTrainingWhereItDoesNotRepeat) {
  const auto takes = [](bool deterministic, int architecture, int64_t version) {
    return !cudnn_hazard({.queries = 128, .keys = 128, .deterministic = deterministic}, true,
                         architecture, version);
  };
  for (const int architecture : {80, 86, 89, 120, 121}) {
    EXPECT_FALSE(takes(true, architecture, 91900)) << architecture;
    EXPECT_TRUE(takes(false, architecture, 91900)) << architecture;
  }
  EXPECT_TRUE(takes(true, 90, 90100));
  EXPECT_TRUE(takes(true, 100, 91801));
  EXPECT_FALSE(takes(true, 100, 91700));
  EXPECT_FALSE(takes(false, 120, 91800));
  EXPECT_FALSE(takes(false, 75, 91900));
}

TEST_P(AttentionOp, ScaledRopeSlowsThePairsThatItShould) {
  // A pair that starts as (1, 0) holds the sine of its angle in its second element.
  constexpr int64_t kPairs = 32;
  const auto frequency = [&](const RopeScaling& scaling, int64_t pair, int64_t position) {
    std::vector<float> head(2 * kPairs);
    std::fill_n(head.begin(), kPairs, 1);
    const Tensor turned =
        rope(Tensor::from_floats(context(), {1, 1, 2 * kPairs}, head),
             {.base = 5e5F, .first_position = position, .scaling = scaling, .packed = false});
    return std::asin(turned.to_floats()[kPairs + pair]) / static_cast<double>(position);
  };
  // One pair is slowed by the whole factor, one by a blend, and one not at all.
  const RopeScaling llama3{RopeScaling::Kind::llama3, 32};
  EXPECT_NEAR(frequency(llama3, 31, 100'000), 9.418e-8, 1e-11);
  EXPECT_NEAR(frequency(llama3, 16, 100), 4.29557e-04, 1e-8);
  EXPECT_NEAR(frequency(llama3, 0, 1), 1, 1e-5);
  EXPECT_NEAR(frequency({RopeScaling::Kind::linear, 4}, 0, 1), 0.25, 1e-6);
  EXPECT_TRUE(throws([&] { frequency({RopeScaling::Kind::linear, 0}, 0, 1); }, "positive factor"));
}

}  // namespace
}  // namespace hs::test
