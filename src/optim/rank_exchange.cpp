#include "src/optim/rank_exchange.h"

#include <algorithm>
#include <ranges>

#include "kernels/copy.h"
#include "src/autograd/backward.h"
#include "src/autograd/tape.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/distributed/agreement.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

using Kind = kernels::Collective::Kind;

Tensor part_of(const Tensor& arena, const Range& range) {
  return view_of(arena, {range.size}, range.begin);
}

}  // namespace

RankExchange::RankExchange(const Parameters& parameters, const ParallelOptions& options)
    : parameters_(parameters), context_(parameters.context()), options_(options) {}

void RankExchange::add(const Arena& arena, const Partition& partition) {
  const std::vector<Range> ranges = partition.buckets();
  if (is_half(options_.gradient_dtype) && !ranges.empty() &&
      (!narrowed_ || narrowed_.size() < ranges.front().size)) {
    narrowed_ = uninitialized(context_, {ranges.front().size}, options_.gradient_dtype);
  }
  for (const Range& range : std::views::reverse(ranges)) {
    Bucket& bucket = buckets_.emplace_back(Bucket{range, &arena, partition.slice_of(range)});
    std::ranges::copy_if(arena.members, std::back_inserter(bucket.members),
                         [&](const Arena::Member& member) {
                           return member.begin < range.end() && member.end() > range.begin;
                         });
  }
}

void RankExchange::broadcast_weights() const {
  const std::vector<Tensor> frozen = ParameterStore::of(parameters_).frozen();
  int64_t frozen_size = 0;
  for (const Tensor& array : frozen) frozen_size += array.size();
  require_same(context_.ranks(), parameters_.count(), "the size of the model");
  require_same(context_.ranks(), frozen_size, "the size of what is frozen");
  require_same(context_.ranks(), std::ssize(buckets_), "the number of gradient buckets");

  send_weights(Kind::broadcast, buckets_);
  constexpr int64_t kMostAtOnce = 1 << 28;  // MPI counts elements in 32 bits
  for (const Tensor& array : frozen) {
    for (int64_t begin = 0; begin < array.size(); begin += kMostAtOnce) {
      exchange(Kind::broadcast,
               part_of(array, {begin, std::min(kMostAtOnce, array.size() - begin)}));
    }
  }
  state_of(context_).log.note(
      "gradients",
      concatenate(context_.device().is_cuda() ? "NCCL " : "MPI ",
                  options_.shard_optimizer ? "reduce-scatter" : "all-reduce", " in ",
                  options_.gradient_dtype, ", ", quantity(std::ssize(buckets_), "bucket")));
}

std::vector<RankExchange::Bucket> RankExchange::buckets_to_sum() const {
  std::vector<Bucket> wanted;
  std::ranges::copy_if(buckets_, std::back_inserter(wanted), [&](const Bucket& bucket) {
    return std::ranges::any_of(bucket.members, [&](const Arena::Member& member) {
      return parameter(member.parameter).requires_grad();
    });
  });
  return wanted;
}

void RankExchange::backward_and_sum(const Tensor& loss, const Tensor& gradient) const {
  std::vector<GradientHook> hooks;
  for (const Bucket& bucket : buckets_to_sum()) {
    GradientHook& hook = hooks.emplace_back();
    for (const Arena::Member& member : bucket.members)
      hook.leaves.push_back(parameter(member.parameter));
    hook.on_ready = [this, bucket] { sum(bucket, 1); };
  }
  backward(loss, gradient, hooks);
  agree_on_gradients();
}

void RankExchange::average() const {
  const float share = 1 / static_cast<float>(context_.ranks().count());
  for (const Bucket& bucket : buckets_to_sum()) sum(bucket, share);
  agree_on_gradients();
}

void RankExchange::sum(const Bucket& bucket, float factor) const {
  const TransferStream transfer{state_of(context_).streams};
  const Tensor& all = bucket.arena->gradients;
  for (const Arena::Member& member : bucket.members) {
    if (parameter(member.parameter).grad()) continue;  // or else what lies there is stale
    const int64_t begin = std::max(bucket.begin, member.begin);
    const int64_t end = std::min(bucket.end(), member.end());
    launch(context_, kernels::Fill{advance(out(all), begin), end - begin, 0});
  }

  const Tensor gradients = part_of(all, bucket);
  const Tensor sent = narrowed_ ? view_of(narrowed_, {bucket.size}) : gradients;
  if (narrowed_ || factor != 1) {
    launch(context_, kernels::Convert{in(gradients), out(sent), bucket.size, factor});
  }
  exchange(options_.shard_optimizer ? Kind::reduce_scatter : Kind::all_reduce, sent);
  if (!narrowed_) return;
  const Range& own = bucket.own_slice;
  copy_elements(view_of(sent, {own.size}, own.begin - bucket.begin), part_of(all, own));
}

/// A parameter has a gradient if it got one on any rank.
void RankExchange::agree_on_gradients() const {
  ContextState& state = state_of(context_);
  state.streams.join_transfers();
  std::vector<int32_t> reached;
  for (const NamedTensor& named : parameters_.all()) reached.push_back(named.tensor.grad() ? 1 : 0);
  RankGroup::of(context_.ranks())->exchange(Kind::all_reduce, reached);
  for (size_t i = 0; i < reached.size(); ++i) {
    if (reached[i] == 0 || parameter(i).grad()) continue;
    state.recorder.host_effect([slot = TensorParts::slot(parameter(i))] {
      slot->filled = true;
      slot->scaled_at_version.reset();
    });
  }
}

void RankExchange::merge(const DeviceArray<kernels::GradientReport>& report) const {
  if (!options_.shard_optimizer) return;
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
  if (options_.shard_optimizer) send_weights(Kind::all_gather, buckets_to_sum());
}

void RankExchange::send_weights(Kind kind, const std::vector<Bucket>& buckets) {
  for (const Bucket& bucket : buckets) {
    const Tensor weights = part_of(bucket.arena->weights, bucket);
    exchange(kind, weights);
    if (bucket.arena->shadows) copy_elements(weights, part_of(bucket.arena->shadows, bucket));
  }
}

}  // namespace hs
