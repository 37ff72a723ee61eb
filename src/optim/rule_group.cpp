#include "src/optim/rule_group.h"

#include <algorithm>

#include "src/tensor/storage.h"

namespace hs {
namespace {

int64_t count_chunks(const Piece& piece) {
  return kernels::ceil_div(piece.size, kernels::kChunkSize);
}

std::vector<kernels::Chunk> cut_into_chunks(const std::vector<Piece>& pieces) {
  std::vector<kernels::Chunk> chunks;
  for (const Piece& piece : pieces) {
    // Into the zeros between parameters.
    const int64_t size = kernels::round_up(piece.size, kernels::kChunkAlignment);
    for (int64_t done = 0; done < size; done += kernels::kChunkSize) {
      const int64_t length = std::min<int64_t>(kernels::kChunkSize, size - done);
      chunks.push_back({piece.arena_begin + done, piece.state_begin + done,
                        static_cast<int32_t>(length), piece.parameter});
    }
  }
  return chunks;
}

}  // namespace

RuleGroup::RuleGroup(const Context& context, std::shared_ptr<const Rule> rule, const Arena& arena,
                     std::vector<Arena::Member> members, const Partition& partition,
                     StateStorage storage)
    : context_(context),
      rule_(std::move(rule)),
      arena_(&arena),
      members_(std::move(members)),
      is_compact_(storage == StateStorage::compact && arena.is_of_matrices),
      chunks_(context, 0) {
  for (const Arena::Member& member : members_) {
    for (const Range& owned : partition.owned_of(member)) {
      pieces_.push_back({static_cast<int32_t>(member.parameter), owned.begin - member.begin,
                         owned.size, owned.begin, state_size_});
      state_size_ += kernels::round_up(owned.size, Arena::kAlignment);
    }
  }
}

void RuleGroup::allocate_state() {
  while (state_.size() < rule_->description().state.size()) {
    state_of(context_).recorder.outside_capture([&] {
      state_.push_back(is_compact_ ? rule_->compact_state(context_, state_.size(), state_size_)
                                   : Tensor::zeros(context_, {state_size_}));
    });
  }
}

void RuleGroup::select(const std::vector<int32_t>& active) {
  std::vector<int32_t> own;
  for (const Arena::Member& member : members_) {
    const auto position = static_cast<int32_t>(member.parameter);
    if (std::ranges::binary_search(active, position)) own.push_back(position);
  }
  if (own == active_) return;
  std::vector<Piece> selected;
  std::ranges::copy_if(pieces_, std::back_inserter(selected), [&](const Piece& piece) {
    return std::ranges::binary_search(own, piece.parameter);
  });
  chunks_ = DeviceArray<kernels::Chunk>::constant(context_, cut_into_chunks(selected));
  active_ = std::move(own);
  selected_ = std::move(selected);
}

// A rule is called even where this rank has no piece, since it may work with the other ranks.
void RuleGroup::update(const StepContext& step, bool fused) const {
  if (active_.empty()) return;
  if (fused) {
    rule_->update(step, operands());
    return;
  }
  kernels::Chunks own{chunks_.data(), 0};
  for (const int32_t& position : active_) {
    const auto pieces = std::ranges::equal_range(selected_, position, {}, &Piece::parameter);
    own = {own.list + own.count, 0};
    for (const Piece& piece : pieces) own.count += count_chunks(piece);
    rule_->update(step, {*arena_, state_, {&position, 1}, {pieces.begin(), pieces.end()}, own});
  }
}

bool RuleGroup::update_with(const RuleGroup& other, const StepContext& step) const {
  if (rule_ != other.rule_ || active_.empty() || other.active_.empty()) return false;
  rule_->update_both(step, operands(), other.operands());
  return true;
}

std::vector<StateTensor> RuleGroup::state(const Parameters& parameters) const {
  std::vector<StateTensor> tensors;
  for (const Arena::Member& member : members_) {
    const auto& [name, weight] = parameters.all()[member.parameter];
    const auto own = std::ranges::equal_range(pieces_, static_cast<int32_t>(member.parameter), {},
                                              &Piece::parameter);
    for (size_t i = 0; i < state_.size(); ++i) {
      tensors.push_back(
          {rule_->description().state[i] + '.' + name, member.parameter, weight.shape()});
      for (const Piece& piece : own) {
        tensors.back().pieces.emplace_back(piece.offset,
                                           view_of(state_[i], {piece.size}, piece.state_begin));
      }
    }
  }
  return tensors;
}

}  // namespace hs
