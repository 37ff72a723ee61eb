#pragma once

#include "src/optim/partition.h"
#include "src/optim/rule.h"

namespace hs {

/// One state of one parameter, of which this rank may hold only pieces.
struct StateTensor {
  std::string name;  // such as first_moment.head.weight
  size_t parameter;
  Shape shape;
  /// Each with its offset in the parameter.
  std::vector<std::pair<int64_t, Tensor>> pieces;
};

/// The parameters of one arena that one rule updates, and that rule's state for them.
class RuleGroup {
 public:
  RuleGroup(const Context& context, std::shared_ptr<const Rule> rule, const Arena& arena,
            std::vector<Arena::Member> members, const Partition& partition, StateStorage storage);

  /// It waits until it is needed, so that it adds to no peak of packing the parameters.
  void allocate_state();

  /// Narrows what follows to the parameters that have a gradient. `active` is in order.
  void select(const std::vector<int32_t>& active);

  const Arena& arena() const { return *arena_; }
  kernels::Chunks chunks() const { return {chunks_.data(), chunks_.count()}; }

  /// Unless `fused`, the rule is called for one parameter after another.
  void update(const StepContext& step, bool fused) const;
  /// False, with nothing done, unless both have the same rule and gradients to apply.
  bool update_with(const RuleGroup& other, const StepContext& step) const;

  std::vector<StateTensor> state(const Parameters& parameters) const;

 private:
  RuleOperands operands() const { return {*arena_, state_, active_, selected_, chunks()}; }

  Context context_;
  std::shared_ptr<const Rule> rule_;
  const Arena* arena_;
  std::vector<Arena::Member> members_;
  std::vector<Piece> pieces_;
  bool is_compact_;
  int64_t state_size_ = 0;
  std::vector<Tensor> state_;

  std::vector<int32_t> active_;
  std::vector<Piece> selected_;
  DeviceArray<kernels::Chunk> chunks_;
};

}  // namespace hs
