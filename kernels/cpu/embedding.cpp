#include "kernels/embedding.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <span>

#include "kernels/copy.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/stored.h"

namespace hs::kernels {

using namespace cpu;

void run(const Cpu& cpu, const EmbeddingForward& args) {
  const Lookup& lookup = args.lookup;
  parallel_for(cpu, lookup.count, lookup.width, [&](int64_t i) {
    const int32_t id = lookup.ids[i];
    const bool valid = id >= 0 && id < lookup.table_rows;
    Run scratch;
    if (!valid) {
      std::atomic_ref{*args.bad_id}.store({id, static_cast<int32_t>(lookup.table_rows - 1)});
      scratch.fill(NAN);
    }
    for (int64_t column = 0; column < lookup.width; column += kRunSize) {
      const int64_t count = std::min(kRunSize, lookup.width - column);
      const float* values =
          valid ? decode(args.table, id * lookup.width + column, count, scratch.data())
                : scratch.data();
      Run sums;
      if (args.positions.values) {
        const float* own =
            decode(args.positions, (i % args.length * lookup.width) + column, count, sums.data());
        each(count, [&](int64_t j) { sums[j] = values[j] + own[j]; });
        values = sums.data();
      }
      store(args.y, i * lookup.width + column, count, values);
    }
  });
}

int64_t workspace_bytes(const Cpu& /*cpu*/, const EmbeddingBackward& args) {
  return args.lookup.count * int64_t{sizeof(int64_t)};
}

// Positions are sorted by id, so that each row of the table is summed in fp32 by one thread.
void run(const Cpu& cpu, const EmbeddingBackward& args) {
  const Lookup& lookup = args.lookup;
  const int32_t* ids = lookup.ids;
  const std::span order{reinterpret_cast<int64_t*>(cpu.workspace),
                        static_cast<size_t>(lookup.count)};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair{ids[i], i}; });

  if (!args.dtable.accumulate) run(cpu, Fill{args.dtable, lookup.table_rows * lookup.width, 0});
  parallel_for(cpu, lookup.count, lookup.width, [&](int64_t first) {
    const int32_t id = ids[order[first]];
    if (id < 0 || id >= lookup.table_rows || (first > 0 && ids[order[first - 1]] == id)) return;
    for (int64_t column = 0; column < lookup.width; column += kRunSize) {
      const int64_t count = std::min(kRunSize, lookup.width - column);
      Run scratch;
      Run total{};
      for (int64_t i = first; i < lookup.count && ids[order[i]] == id; ++i) {
        const float* dy = load(args.dy, order[i] * lookup.width + column, count, scratch.data());
        for (int64_t j = 0; j < count; ++j) total[j] += dy[j];
      }
      store(args.dtable, id * lookup.width + column, count, total.data());
    }
  });
}

}  // namespace hs::kernels
