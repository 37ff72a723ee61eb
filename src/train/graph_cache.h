#pragma once

#include <list>

#include "halfstep/batch.h"
#include "src/tensor/captured_graph.h"

namespace hs {

/// Replays some work on each batch, with one graph for each layout of batch that comes up. The
/// graphs share their memory, and the one that was used longest ago makes room for a new one.
class GraphCache {
 public:
  using Work = std::function<void(const Batch&)>;

  /// `ranks` are those that run the work together.
  GraphCache(Context context, Ranks ranks, int64_t capacity, Work work);

  /// `variant` stands for all else that the work depends on. Every rank calls it. It returns the
  /// work's FLOPs.
  double run(const Batch& batch, const std::string& variant = {});

 private:
  struct Entry {
    /// A hash of each rank's layout, since NCCL needs all to replay graphs that they captured at
    /// the same time.
    std::vector<int64_t> key;
    Batch batch;  // that the graph reads
    CapturedGraph graph;
    double flops;
  };

  /// The largest batch so far cannot use the blocks of smaller ones, though they can use its
  /// blocks.
  /// So if memory is short, their graphs go, and are captured again when they next come up.
  bool would_crowd_the_device(const Batch& batch) const;
  void add(const std::vector<int64_t>& key, const Batch& batch);
  Entry capture(std::vector<int64_t> key, const Batch& batch);
  void note_recapturing(const std::string& reason) const;

  Context context_;
  Ranks ranks_;
  int64_t capacity_;
  Work work_;
  std::shared_ptr<Pool> pool_;

  std::list<Entry> entries_;  // the latest first
};

}  // namespace hs
