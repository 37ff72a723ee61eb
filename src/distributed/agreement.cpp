#include "src/distributed/agreement.h"

#include <algorithm>
#include <array>

#include "halfstep/error.h"
#include "src/base/require.h"
#include "src/distributed/rank_group.h"

namespace hs {
namespace {

using Kind = kernels::Collective::Kind;

template <class Exception>
struct Collective final : Exception, CollectiveError {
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
  if (fault == Fault::input) throw Collective<InputError>{message};
  if (fault == Fault::memory) throw Collective<OutOfMemory>{message};
  if (fault == Fault::divergence) throw Collective<Divergence>{message};
  throw Collective<Error>{message};
}

}  // namespace

std::vector<int64_t> all_gather(const Ranks& ranks, int64_t value) {
  std::vector<int64_t> values(ranks.count(), value);
  if (const RankGroup* group = RankGroup::of(ranks)) {
    group->exchange(Kind::all_gather,
                    {reinterpret_cast<int32_t*>(values.data()), 2 * values.size()});
  }
  return values;
}

std::string broadcast(const Ranks& ranks, int64_t root, std::string text) {
  if (ranks.count() == 1) return text;
  // A sum to which the others add zeros.
  if (ranks.rank() != root) text.clear();
  text.resize(all_gather(ranks, std::ssize(text))[root]);
  std::vector<int32_t> words{text.begin(), text.end()};
  RankGroup::of(ranks)->exchange(Kind::all_reduce, words);
  return {words.begin(), words.end()};
}

bool on_any_rank(const Ranks& ranks, bool condition) {
  std::array<int32_t, 1> count{condition ? 1 : 0};
  if (ranks.count() > 1) RankGroup::of(ranks)->exchange(Kind::all_reduce, count);
  return count[0] > 0;
}

void require_same(const Ranks& ranks, int64_t value, const std::string& what) {
  const std::vector<int64_t> values = all_gather(ranks, value);
  for (size_t rank = 1; rank < values.size(); ++rank) {
    if (values[rank] == values[0]) continue;
    raise(Fault::input, concatenate("the ranks differ in ", what, ": it is ", values[0],
                                    " on rank 0, but ", values[rank], " on rank ", rank));
  }
}

void run_collectively(const Ranks& ranks, const std::function<void()>& work) {
  if (ranks.count() == 1) {
    work();
    return;
  }
  const auto [fault, message] = attempt(work);
  if (!on_any_rank(ranks, fault != Fault::none)) return;
  const std::vector<int64_t> faults = all_gather(ranks, static_cast<int64_t>(fault));
  const int64_t first =
      std::ranges::find_if(faults, [](int64_t code) { return code != 0; }) - faults.begin();
  raise(static_cast<Fault>(faults[first]),
        (first == 0 ? "" : "rank " + std::to_string(first) + ": ") +
            broadcast(ranks, first, message));
}

}  // namespace hs
