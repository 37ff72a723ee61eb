#include "src/runtime/rank_group.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "halfstep/error.h"
#include "src/runtime/cuda_status.h"

namespace hs {
namespace {

using Kind = kernels::Collective::Kind;

struct OnEveryRank {};

template <class Exception>
struct Shared final : Exception, OnEveryRank {
  using Exception::Exception;
};

enum class Fault : uint8_t { none, input, memory, divergence, other };

std::pair<Fault, std::string> attempt(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const InputError& error) {
    return {Fault::input, error.what()};
  } catch (const OutOfMemory& error) {
    return {Fault::memory, error.what()};
  } catch (const Divergence& error) {
    return {Fault::divergence, error.what()};
  } catch (const std::exception& error) {
    return {Fault::other, error.what()};
  }
}

[[noreturn]] void raise(Fault fault, const std::string& message) {
  if (fault == Fault::input) throw Shared<InputError>{message};
  if (fault == Fault::memory) throw Shared<OutOfMemory>{message};
  if (fault == Fault::divergence) throw Shared<Divergence>{message};
  throw Shared<Error>{message};
}

/// The `text` of rank `from`: a sum to which the others add zeros.
std::string text_of(const Ranks& ranks, int64_t from, std::string text) {
  if (ranks.rank() != from) text.clear();
  text.resize(gather(ranks, std::ssize(text))[from]);
  std::vector<int32_t> words{text.begin(), text.end()};
  RankGroup::of(ranks)->exchange(Kind::all_reduce, words);
  return {words.begin(), words.end()};
}

}  // namespace

Ranks RankGroup::make(RankGroup group) {
  Ranks ranks;
  ranks.group_ = std::make_shared<const RankGroup>(std::move(group));
  return ranks;
}

void RankGroup::exchange(Kind kind, std::span<int32_t> words) const {
  if (mpi) mpi->run({mpi.get(), kind, words.data(), std::ssize(words), DType::int32}, nullptr);
}

Ranks imagined(const Ranks& ranks) {
  if (!RankGroup::of(ranks)) return ranks;
  RankGroup group = *RankGroup::of(ranks);
  group.mpi = nullptr;
  return RankGroup::make(std::move(group));
}

Device own_gpu(const Ranks& ranks, Device first) {
  // A launcher that binds GPUs shows each rank only its own.
  if (ranks.count() == 1 || count_gpus() <= 1) return first;
  return Device::cuda(first.index + RankGroup::of(ranks)->local_rank);
}

std::vector<int64_t> gather(const Ranks& ranks, int64_t value) {
  std::vector<int64_t> values(ranks.count(), value);
  if (const RankGroup* group = RankGroup::of(ranks)) {
    group->exchange(Kind::all_gather,
                    {reinterpret_cast<int32_t*>(values.data()), 2 * values.size()});
  }
  return values;
}

bool on_any_rank(const Ranks& ranks, bool condition) {
  std::array<int32_t, 1> count{condition ? 1 : 0};
  if (ranks.count() > 1) RankGroup::of(ranks)->exchange(Kind::all_reduce, count);
  return count[0] > 0;
}

void require_same(const Ranks& ranks, int64_t value, const std::string& what) {
  const std::vector<int64_t> values = gather(ranks, value);
  for (size_t rank = 1; rank < values.size(); ++rank) {
    if (values[rank] == values[0]) continue;
    raise(Fault::input, "the ranks differ in " + what + ": it is " + std::to_string(values[0]) +
                            " on rank 0, but " + std::to_string(values[rank]) + " on rank " +
                            std::to_string(rank));
  }
}

void together(const Ranks& ranks, const std::function<void()>& work) {
  if (ranks.count() == 1) {
    work();
    return;
  }
  const auto [fault, message] = attempt(work);
  if (!on_any_rank(ranks, fault != Fault::none)) return;
  const std::vector<int64_t> faults = gather(ranks, static_cast<int64_t>(fault));
  const int64_t first =
      std::ranges::find_if(faults, [](int64_t code) { return code != 0; }) - faults.begin();
  raise(
      static_cast<Fault>(faults[first]),
      (first == 0 ? "" : "rank " + std::to_string(first) + ": ") + text_of(ranks, first, message));
}

bool is_shared(const Ranks& ranks, const std::exception& error) {
  return ranks.count() == 1 || dynamic_cast<const OnEveryRank*>(&error) != nullptr;
}

}  // namespace hs
