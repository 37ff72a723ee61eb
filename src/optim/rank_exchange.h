#pragma once

#include "halfstep/optimizer.h"
#include "kernels/gradient_norm.h"
#include "src/nn/parameter_store.h"
#include "src/optim/partition.h"
#include "src/tensor/device_array.h"

namespace hs {

/// What one optimizer sends between the ranks. An arena's buckets go from its end to its start, the
/// order in which backward usually finishes them, whatever order it has on this rank.
class RankExchange {
 public:
  RankExchange(const Parameters& parameters, const ParallelOptions& options);

  void add(const Arena& arena, const Partition& partition);
  /// Gives every rank the weights of rank 0, the frozen ones too.
  void broadcast_weights() const;

  /// A backward pass that sums each bucket over the ranks as soon as it is done with it.
  void backward_and_sum(const Tensor& loss, const Tensor& gradient) const;
  /// For gradients that are complete already.
  void average() const;

  /// If sharded, turns a report on this rank's slices into one on all.
  void merge(const DeviceArray<kernels::GradientReport>& report) const;
  /// If sharded, gives every rank the slices that the others have updated.
  void share_weights() const;

 private:
  struct Bucket : Range {
    const Arena* arena;
    Range own_slice;
    std::vector<Arena::Member> members;  // that lie in it, if only in part
  };

  std::vector<Bucket> buckets_to_sum() const;
  void sum(const Bucket& bucket, float factor) const;
  static void send_weights(kernels::Collective::Kind kind, const std::vector<Bucket>& buckets);
  void agree_on_gradients() const;

  const Tensor& parameter(size_t index) const { return parameters_.all()[index].tensor; }

  Parameters parameters_;
  Context context_;
  ParallelOptions options_;
  std::vector<Bucket> buckets_;
  Tensor narrowed_;  // the largest bucket, if gradients travel in a half type
};

}  // namespace hs
