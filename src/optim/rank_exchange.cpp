#include "src/optim/rank_exchange.h"

#include <algorithm>
#include <ranges>

#include "kernels/copy.h"
#include "src/autograd/backward.h"
#include "src/autograd/tape.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

using Kind = kernels::Collective::Kind;

Tensor part_of(const Tensor& arena, const Stretch& stretch) {
  return view_of(arena, {stretch.size}, stretch.begin);
}

}  // namespace

RankExchange::RankExchange(const Parameters& parameters, const ParallelOptions& options,
                           const Partition& partition)
    : parameters_(parameters),
      context_(parameters.context()),
      arenas_(&store_of(parameters).arenas()),
      partition_(partition),
      sharded_(options.shard_optimizer) {
  const std::vector<Stretch> stretches = partition.buckets();
  require_same(context_.ranks(), parameters.count(), "the size of the model");
  require_same(context_.ranks(), std::ssize(stretches), "the number of gradient buckets");
  for (const Stretch& stretch : std::views::reverse(stretches)) {
    Bucket& bucket = buckets_.emplace_back(Bucket{stretch});
    for (size_t i = 0; i < arenas_->offsets.size(); ++i) {
      const int64_t begin = arenas_->offsets[i];
      if (begin < bucket.end() && begin + parameter(i).size() > bucket.begin) {
        bucket.parameters.push_back(i);
      }
    }
  }
  if (is_half(options.gradient_dtype) && !stretches.empty()) {
    narrowed_ = uninitialized(context_, {stretches.front().size}, options.gradient_dtype);
  }
  send_weights(Kind::broadcast, buckets_);
  runtime_of(context_).note(
      "gradients",
      concatenate(context_.device().is_cuda() ? "NCCL " : "MPI ",
                  sharded_ ? "reduce-scatter" : "all-reduce", " in ", options.gradient_dtype, ", ",
                  buckets_.size(), buckets_.size() == 1 ? " bucket" : " buckets"));
}

std::vector<RankExchange::Bucket> RankExchange::buckets_to_sum() const {
  std::vector<Bucket> wanted;
  std::ranges::copy_if(buckets_, std::back_inserter(wanted), [&](const Bucket& bucket) {
    return std::ranges::any_of(bucket.parameters,
                               [&](size_t index) { return parameter(index).requires_grad(); });
  });
  return wanted;
}

void RankExchange::backward_and_sum(const Tensor& loss, const Tensor& gradient) const {
  std::vector<Milestone> milestones;
  for (const Bucket& bucket : buckets_to_sum()) {
    Milestone& milestone = milestones.emplace_back();
    for (const size_t index : bucket.parameters) milestone.leaves.push_back(parameter(index));
    milestone.reached = [this, bucket] { sum(bucket, 1); };
  }
  backward(loss, gradient, milestones);
  agree_on_gradients();
}

void RankExchange::average() const {
  const float share = 1 / static_cast<float>(context_.ranks().count());
  for (const Bucket& bucket : buckets_to_sum()) sum(bucket, share);
  agree_on_gradients();
}

void RankExchange::sum(const Bucket& bucket, float factor) const {
  const OnNetworkLane lane{context_};
  for (const size_t index : bucket.parameters) {
    if (parameter(index).grad()) continue;  // or else what lies there is stale
    const int64_t begin = std::max(bucket.begin, arenas_->offsets[index]);
    const int64_t end = std::min(bucket.end(), arenas_->offsets[index] + parameter(index).size());
    launch(context_, kernels::Fill{advance(out(arenas_->gradients), begin), end - begin, 0});
  }
  const Tensor gradients = part_of(arenas_->gradients, bucket);
  const Tensor sent = narrowed_ ? view_of(narrowed_, {bucket.size}) : gradients;
  if (narrowed_ || factor != 1) {
    launch(context_, kernels::Convert{in(gradients), out(sent), bucket.size, factor});
  }
  exchange(sharded_ ? Kind::reduce_scatter : Kind::all_reduce, sent);
  if (!narrowed_) return;
  const Stretch own = partition_.slice_of(bucket);
  part_of(arenas_->gradients, own).copy_from(view_of(sent, {own.size}, own.begin - bucket.begin));
}

/// A parameter has a gradient if it got one on any rank.
void RankExchange::agree_on_gradients() const {
  Runtime& runtime = runtime_of(context_);
  runtime.join_network();
  std::vector<int32_t> reached;
  for (const NamedTensor& named : parameters_.all()) reached.push_back(named.tensor.grad() ? 1 : 0);
  RankGroup::of(context_.ranks())->exchange(Kind::all_reduce, reached);
  for (size_t i = 0; i < reached.size(); ++i) {
    if (reached[i] == 0 || parameter(i).grad()) continue;
    runtime.host_effect([slot = TensorParts::slot(parameter(i))] { slot->filled = true; });
  }
}

void RankExchange::merge(const DeviceArray<kernels::GradientReport>& report) const {
  if (!sharded_) return;
  using Report = kernels::GradientReport;
  constexpr int64_t kWords = sizeof(Report) / 4;
  const Ranks& ranks = context_.ranks();
  const Tensor all = uninitialized(context_, {ranks.count(), kWords}, DType::int32);
  launch(context_,
         kernels::CopyBytes{report.data(), data<Report>(all) + ranks.rank(), sizeof(Report)});
  exchange(Kind::all_gather, all);
  launch(context_, kernels::MergeReports{data<Report>(all), ranks.count(), report.data()});
}

void RankExchange::share_weights() const {
  if (sharded_) send_weights(Kind::all_gather, buckets_to_sum());
}

void RankExchange::send_weights(Kind kind, const std::vector<Bucket>& buckets) const {
  for (const Bucket& bucket : buckets) {
    const Tensor weights = part_of(arenas_->weights, bucket);
    exchange(kind, weights);
    if (arenas_->shadows) part_of(arenas_->shadows, bucket).copy_from(weights);
  }
}

}  // namespace hs
