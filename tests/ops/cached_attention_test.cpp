// Attention to a cache of keys and values, as in generation.
#include <algorithm>

#include "tests/support/qk_transform.h"

namespace hs::test {
namespace {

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

  /// After `past` tokens of three texts, the rest come in rows of 16, all in one call. The second
  /// text stops where the third, whose start is cached, goes on: only their pages tell them apart.
  void check_page_rows(const ref::AttentionShape& s, int32_t past, int64_t window) {
    constexpr int32_t kPage = 16;
    const auto width = static_cast<int32_t>((s.length + kPage - 1) / kPage);
    const Tensor qkv = random({s.batch, s.length, s.packed_width()}, dtype());
    const Tensor expected = whole_pass(ref::variables(qkv.to_floats()), s, {}, window);
    AttentionOptions options = options_of(s);
    options.window = window;
    const Tensor stored = Tensor::full(
        context(), {s.batch * width, kPage, 2 * s.kv_heads * s.head_size}, NAN, dtype());
    const auto attend = [&](const std::vector<std::pair<int32_t, int32_t>>& rows, int32_t count) {
      Tensors inputs;
      Tensors wanted;
      std::vector<int32_t> starts;
      std::vector<int32_t> pages;
      for (const auto& [text, start] : rows) {
        inputs.push_back(rows_from(slice(qkv, text, text + 1), {start}, count));
        wanted.push_back(rows_from(slice(expected, text, text + 1), {start}, count));
        starts.push_back(start);
        for (int32_t i = width - 1; i >= 0; --i) pages.push_back((3 * i) + text);
      }
      const AttentionCache cache{stored, 0,
                                 Tensor::from_ints(context(), {std::ssize(rows)}, starts),
                                 Tensor::from_ints(context(), {std::ssize(rows), width}, pages)};
      expect_close(cached_attention(concat(inputs), cache, options), concat(wanted));
    };
    const int32_t later = past + (2 * kPage);
    attend({{2, 0}}, later);
    if (past > 0) attend({{0, 0}, {1, 0}}, past);
    std::vector<std::pair<int32_t, int32_t>> rows;
    for (int32_t start = past; start < s.length; start += kPage) rows.emplace_back(0, start);
    for (int32_t start = past; start < later; start += kPage) rows.emplace_back(1, start);
    for (int32_t start = later; start < s.length; start += kPage) rows.emplace_back(2, start);
    attend(rows, kPage);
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

TEST_P(CachedAttentionOp, PagesOfPromptsAsRowsEqualAWholePass) {
  check_page_rows({3, 160, 2, 64, true, 1}, 0, 0);
  check_page_rows({3, 144, 6, 96, true, 2}, 0, 70);
  check_page_rows({3, 144, 2, 256, true, 1}, 0, 0);
  // Each row then ends in the middle of a page, and the last is followed by NaN.
  check_page_rows({3, 85, 1, 32, true, 1}, 5, 0);
  check_page_rows({3, 91, 2, 128, true, 1}, 11, 20);
  EXPECT_EQ(
      std::ranges::count(context().implementations(), "prompts on wgmma", &Implementation::name),
      fused() && uses_wgmma() ? 1 : 0);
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
