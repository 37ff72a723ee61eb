// Cached attention for a batch in which each row is a page of a prompt. A warpgroup takes four
// consecutive rows, one for each warp. Rows that continue one another form a run, which reads its
// keys once. A block streams its runs' tiles of keys one after another, and each row hides the
// rest.
#include <utility>

#include "kernels/cached_attention.h"
#include "kernels/hopper/attention_forward.cuh"

namespace hs::kernels::hopper {

using namespace cuda;

namespace {

constexpr int kPage = kKeysOfATile;
constexpr int kPagesOfATile = kTile / kPage;
static_assert(kPage == kWarpRows);

struct Problem {
  CachedAttention args;
  CUtensorMap q;
  CUtensorMap pages;  // whose heads are those of the keys, and then those of the values
  Heads heads;        // of all the rows as one sequence
  HeadsOutput y;
  Divisor blocks_of_a_group;
};

/// Where a row's keys lie in its block's stream.
struct RowKeys {
  __device__ bool exists() const { return past >= 0; }
  __device__ int end() const { return past + kPage; }
  __device__ int first_key(int step) const { return step * kTile + shift; }

  int past;        // negative if the row does not exist, or the cache has no room for it
  int first_step;  // of its run
  int shift;
};

/// Whether a row's tokens are the next after those of the row before it, in the same pages. The
/// whole warp must call it.
__device__ bool continues(const CachePages& cache, int row, const RowKeys& before, int past) {
  if (!before.exists() || before.end() != past) return false;
  const int32_t* table = cache.table + int64_t{row} * cache.table_width;
  bool differs = false;
  for (auto slot = static_cast<int>(threadIdx.x % kWarp); slot * kPage < past; slot += kWarp) {
    differs |= table[slot] != table[slot - cache.table_width];
  }
  return !__any_sync(0xFFFFFFFF, differs);
}

/// The keys of a block's rows. Every thread finds the same.
struct Runs {
  __device__ Runs(const CachedAttention& args, int tile) : first_row(tile * kPagesOfATile) {
#pragma unroll
    for (int i = 0; i < kPagesOfATile; ++i) {
      const bool is_in_batch = first_row + i < args.problem.batch;
      rows[i].past = is_in_batch ? args.cache.length_of(first_row + i, kPage) : -1;
    }
#pragma unroll
    for (int i = 0; i < kPagesOfATile; ++i) {
      const int past = rows[i].past;
      if (past < 0) continue;
      if (i > 0 && continues(args.cache, first_row + i, rows[i - 1], past)) {
        rows[i] = {past, rows[i - 1].first_step, rows[i - 1].shift};
      } else {
        rows[i] = {past, steps, (args.seen_by(0, past).first / kTile - steps) * kTile};
      }
      steps = (rows[i].end() - rows[i].shift + kTile - 1) / kTile;
    }
  }

  /// The last row of the run that has this step. It sees all the keys that the others see.
  __device__ int last_row_at(int step) const {
    int last = 0;
#pragma unroll
    for (int i = 1; i < kPagesOfATile; ++i) {
      if (rows[i].exists() && rows[i].first_step <= step) last = i;
    }
    return last;
  }

  __device__ int keys_at(int step) const {
    const RowKeys& row = rows[last_row_at(step)];
    return min(row.end() - row.first_key(step), kTile);
  }

  RowKeys rows[kPagesOfATile]{};
  int first_row;
  int steps = 0;
};

template <class T>
struct Shared : ForwardTiles<T> {
  Runs runs;
};

/// The places in the stream that a thread's two queries see.
struct PromptTile {
  __device__ PromptTile(const Problem& p, const Runs& runs) : h(p.heads) {
    const RowKeys own = runs.rows[threadIdx.x % kWarpgroup / kWarp];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const KeyRange keys = p.args.seen_by(Scores::row(side) % kPage, own.past);
      seen[side] =
          own.exists() ? KeyRange{keys.first - own.shift, keys.end - own.shift} : KeyRange{};
    }
  }

  __device__ void mask(int step, Scores& scores) const {
    const int first = step * kTile;
    if (__all_sync(0xFFFFFFFF, seen[1].first <= first && seen[0].end >= first + kTile)) return;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const KeyRange keys = seen[Scores::side(i)];
      const int place = first + Scores::column(i);
      if (place < keys.first || place >= keys.end) scores[i] = -INFINITY;
    }
  }

  const Heads& h;
  KeyRange seen[2];
};

/// The rest of a page that is not full may hold NaN, which a weight of 0 would not hide. The whole
/// block must call it.
template <int Tiles>
__device__ void clear_rest_of_page(Tile (&values)[Tiles], int keys) {
  if (keys % kPage == 0) return;
  const auto row = static_cast<int>(threadIdx.x / 8);
  if (row >= keys % kPage && row < kPage) {
    for (Tile& tile : values) tile.packs[keys / kPage * kPage + row][threadIdx.x % 8] = {};
  }
  fence_async_proxy();
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kForwardTuning<T>.threads(), kForwardTuning<T>.blocks)
    attend_to_prompts(const __grid_constant__ Problem p) {
  constexpr Tuning kTuning = kForwardTuning<T>;
  auto& shared = shared_as<Shared<T>>();
  const Heads& h = p.heads;
  const int group = static_cast<int>(blockIdx.x) / p.blocks_of_a_group;
  const int tile = group / h.kv_heads;
  const int kv_head = group % h.kv_heads;
  // A block's warpgroups take heads of one group. One that is left over repeats the last.
  const int warpgroup = kTuning.warpgroups > 1 ? own_warpgroup() : 0;
  const int member =
      static_cast<int>(blockIdx.x) % p.blocks_of_a_group * kTuning.warpgroups + warpgroup;
  const int head = kv_head * h.group + min(member, h.group - 1);
  open_ring(shared.ring, kTuning);
  auto& queries = shared.queries[warpgroup];
  if (leads_warpgroup()) {
    shared.ring.owned.arrive_and_expect(sizeof queries);
    load_head(queries, shared.ring.owned, p.q, 0, head, tile);
  }
  if (threadIdx.x < kWarp) {
    const Runs runs{p.args, tile};
    if (threadIdx.x == 0) shared.runs = runs;
  }
  __syncthreads();

  const auto load_step = [&](KeysAndValues<T>& stage, Barrier& filled, int step) {
    const int last = shared.runs.last_row_at(step);
    const RowKeys row = shared.runs.rows[last];
    const int first = row.first_key(step);
    filled.arrive_and_expect(sizeof stage);
#pragma unroll 1
    for (int key = first; key < first + kTile; key += kPage) {
      constexpr int kNoPage = -1;  // for which TMA gives zeros
      const int page = key < row.end()
                           ? p.args.cache.page_at(shared.runs.first_row + last, key / kPage)
                           : kNoPage;
      load_head(stage.keys, filled, p.pages, page, kv_head, 0, key - first);
      load_head(stage.values, filled, p.pages, page, h.kv_heads + kv_head, 0, key - first);
    }
  };
  const TileStream keys{shared.ring, kTuning, shared.runs.steps, load_step};

  const PromptTile own{p, shared.runs};
  shared.ring.owned.wait(0);
  ForwardWork<T, PromptTile> work{own, queries};
  keys.for_each({0, shared.runs.steps}, [&](const KeysAndValues<T>& stage, int step) {
    const unsigned slot = static_cast<unsigned>(step) % kTuning.stages;
    clear_rest_of_page(shared.ring.stages[slot].values, uniform(shared.runs.keys_at(step)));
    work.meet(stage, step);
  });
  work.normalize();
  if (member < h.group) p.y.store<T::kType>(work.mixed, queries[0], 0, head, tile);
}

/// The kernel on mma.sync takes the rest, and gives the reason if it cannot.
Refusal refusal(const Cuda& /*cuda*/, const CachedAttention& args) {
  const AttentionProblem& p = args.problem;
  const bool has_page_rows =
      p.causal && p.queries == kPage && args.cache.table && args.cache.page_size == kPage;
  const bool takes = has_page_rows && !p.has_bias() && has_traits(p) &&
                     are_whole_packs_of(p.dtype, p.head_size,
                                        {args.q, as_input(args.cache.data), as_input(args.y)});
  return takes ? Refusal{} : "";
}

void start_attending(const Cuda& cuda, const CachedAttention& args) {
  AttentionProblem p = args.problem;
  p.queries *= std::exchange(p.batch, 1);
  p.has_lengths = true;
  specialize(p, [&]<class T>(T /*traits*/) {
    if constexpr (T::kMasked && !T::kBiased && !T::kDropout) {
      constexpr Tuning kTuning = kForwardTuning<T>;
      const CachePages& cache = args.cache;
      const Problem problem{args,
                            map_part(p, Part::queries, args.q),
                            map_heads(cache.data.data, cache.pages, kPage, 2 * p.kv_heads,
                                      p.head_size, cache.token_stride, kPage),
                            {p, nullptr},
                            {p, Part::mixed, args.y},
                            Divisor{ceil_div(p.group(), kTuning.warpgroups)}};
      const int64_t blocks = ceil_div(p.queries, kTile) * p.kv_heads * problem.blocks_of_a_group;
      start(cuda, "prompt attention", attend_to_prompts<T>,
            {static_cast<unsigned>(blocks), kTuning.threads(), sizeof(Shared<T>)}, problem);
    }
  });
}

}  // namespace

const Kernel<CachedAttention> kPromptAttention{
    "prompts on wgmma", Generation::hopper, refusal, {start_attending}};

}  // namespace hs::kernels::hopper
