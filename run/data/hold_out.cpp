#include "run/data/hold_out.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace hs {
namespace {

/// The indices of examples that stay together.
using Group = std::vector<size_t>;

int32_t label_of(const Example& example) { return example.label.value_or(0); }

std::vector<size_t> hash_order(const ExampleSet& set) {
  std::vector<size_t> order(set.examples.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::tuple{set.contents[i], label_of(set.examples[i]), i};
  });
  return order;
}

/// For each label, in the order in which they are offered. Copies of a text are one group, whatever
/// their labels, or the model would be validated on what it has seen.
std::map<int32_t, std::vector<Group>> groups_by_label(const ExampleSet& set, Split split) {
  std::vector<Group> groups;
  if (split == Split::tail) {
    for (size_t i = set.examples.size(); i-- > 0;) groups.push_back({i});
  } else {
    for (const size_t i : hash_order(set)) {
      if (groups.empty() || set.contents[groups.back().front()] != set.contents[i])
        groups.emplace_back();
      groups.back().push_back(i);
    }
  }
  std::map<int32_t, std::vector<Group>> by_label;
  for (Group& group : groups)
    by_label[label_of(set.examples[group.front()])].push_back(std::move(group));
  return by_label;
}

std::vector<bool> choose_held_out(const ExampleSet& set, const DataConfig& data) {
  const auto share_of = [&](int64_t size) {
    return std::llround(static_cast<double>(size) * data.val_fraction);
  };
  std::map<int32_t, int64_t> left;
  for (const Example& example : set.examples) ++left[label_of(example)];
  const auto take_from_left = [&](const Group& group, int64_t each) {
    bool leaves_some = true;
    for (const size_t i : group) leaves_some &= (left[label_of(set.examples[i])] -= each) > 0;
    return leaves_some;
  };
  std::vector<bool> is_held(set.examples.size());
  int64_t offered = 0;
  int64_t held = 0;
  for (const auto& [label, groups] : groups_by_label(set, data.split)) {
    // With whole groups a label may miss its share, and the next makes up for that.
    if (data.split == Split::tail) held = share_of(offered);
    for (const Group& group : groups) offered += std::ssize(group);
    for (const Group& group : groups) {
      if (std::ssize(group) > 2 * (share_of(offered) - held)) continue;
      if (!take_from_left(group, 1)) {
        take_from_left(group, -1);
        continue;
      }
      held += std::ssize(group);
      for (const size_t i : group) is_held[i] = true;
    }
  }
  return is_held;
}

}  // namespace

std::vector<Example> hold_out(ExampleSet& set, const DataConfig& data, const Logger& log) {
  const std::vector<bool> is_held = choose_held_out(set, data);
  ExampleSet kept;
  ExampleSet held;
  for (size_t i = 0; i < is_held.size(); ++i) {
    ExampleSet& side = is_held[i] ? held : kept;
    side.examples.push_back(std::move(set.examples[i]));
    side.contents.push_back(set.contents[i]);
  }
  if (held.examples.empty() && data.val_fraction > 0) {
    const size_t distinct = std::set(set.contents.begin(), set.contents.end()).size();
    const bool has_copies = data.split == Split::hash && distinct < is_held.size();
    warn(log, "data.val_fraction holds out none of the ", is_held.size(), " records",
         has_copies ? concatenate(", which are copies of only ", distinct) : "",
         ", so there is no validation");
  }
  set.examples = std::move(kept.examples);
  set.contents = std::move(kept.contents);
  return data.split == Split::hash ? in_mixed_order(std::move(held)) : std::move(held.examples);
}

std::vector<Example> in_mixed_order(ExampleSet set) {
  // Each label's held-out records are those with its lowest hashes, which must not set the order.
  for (uint64_t& content : set.contents) content = std::rotl(content, 32);
  std::vector<Example> mixed;
  for (const size_t i : hash_order(set)) mixed.push_back(std::move(set.examples[i]));
  return mixed;
}

}  // namespace hs
