#include "src/nn/parameter_store.h"

#include <algorithm>

#include "src/autograd/tape.h"
#include "src/base/require.h"
#include "src/tensor/precision.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

Storage& storage_of(const Tensor& tensor) { return *TensorParts::view(tensor).storage; }

/// Makes every view of `tensor` one of `array`, from `offset` on.
void repoint(const Tensor& tensor, const Tensor& array, int64_t offset) {
  Storage& storage = storage_of(tensor);
  const bool changes_type = std::exchange(storage.dtype, array.dtype()) != array.dtype();
  storage.memory = storage_of(array).memory;
  storage.first = TensorParts::view(array).offset + offset;
  if (changes_type) note_overwrite(tensor);  // an op that saved it has planned for the other type
}

/// The same, with its values.
void relocate(const Tensor& tensor, const Tensor& array, int64_t offset) {
  const Tensor place = view_of(array, tensor.shape(), offset);
  if (range_of(place) != range_of(tensor)) copy_elements(tensor, place);
  repoint(tensor, array, offset);
}

int64_t size_for(const std::vector<Arena::Member>& members, int64_t alignment) {
  return members.empty() ? 0 : kernels::round_up(members.back().end(), alignment);
}

}  // namespace

ParameterStore::ParameterStore(Context context, Amp amp) : context_(std::move(context)), amp_(amp) {
  require_supported(context_, amp.precision());
}

Tensor ParameterStore::add(std::string name, const Tensor& initial) {
  state_of(context_).recorder.forbid_capture("adding a parameter");
  require(!frozen_, "Parameters", "cannot add ", name,
          " once an optimizer exists; build the whole model first");
  require(std::ranges::find(all_, name, &NamedTensor::name) == all_.end(), "Parameters",
          "there is already one named ", name);
  require(initial && initial.dtype() != DType::int32 && initial.context() == context_, "Parameters",
          name, " must start from a floating-point tensor of the same context");

  Tensor weight = variable(copy_of(initial, weight_type()));
  TensorParts::slot(weight)->dtype = DType::fp32;
  if (has_shadows()) {
    storage_of(weight).shadow = TensorParts::view(copy_of(weight, amp_.dtype())).storage;
  }

  if (all_.size() == all_.capacity()) {
    outgrown_.push_back(std::move(all_));
    all_ = outgrown_.back();
    all_.reserve(2 * all_.size() + 16);
  }
  declared.push_back({{name, weight.shape(), weight}});
  all_.push_back({std::move(name), weight});
  return weight;
}

std::vector<size_t> ParameterStore::select(std::string_view prefix) const {
  std::vector<size_t> selected;
  for (size_t i = 0; i < all_.size(); ++i) {
    const std::string& name = all_[i].name;
    if (name == prefix || (name.starts_with(prefix) && name[prefix.size()] == '.')) {
      selected.push_back(i);
    }
  }
  require(!selected.empty(), "Parameters", "none is named ", prefix, " or ", prefix, ".*");
  return selected;
}

std::vector<int64_t> ParameterStore::matrix_rows(size_t position) const {
  const auto& [name, weight] = all_[position];
  if (weight.rank() != 2 || weight.size() == 0) return {};
  const auto given = matrix_rows_.find(name);
  return given != matrix_rows_.end() ? given->second : std::vector{weight.dim(0)};
}

void ParameterStore::set_matrix_rows(std::string_view name, std::vector<int64_t> rows) {
  require(!frozen_, "Parameters", "cannot split or mark ", name,
          " once an optimizer exists; build the whole model first");
  std::erase(rows, 0);
  matrix_rows_[std::string{name}] = std::move(rows);
}

std::vector<Arena::Member> ParameterStore::lay_out(bool frozen, int64_t alignment) const {
  std::vector<Arena::Member> members;
  for (size_t i = 0; i < all_.size(); ++i) {
    if (all_[i].tensor.requires_grad() == frozen) continue;
    members.push_back({{size_for(members, alignment), all_[i].tensor.size()}, i});
  }
  return members;
}

void ParameterStore::pack() {
  if (frozen_) return;
  for (const auto& [name, weight] : all_) {
    const Storage& storage = storage_of(weight);
    require(storage.memory.use_count() == 1 &&
                (!storage.shadow || storage.shadow->memory.use_count() == 1),
            "Parameters", "a Graph already uses ", name, "; make the optimizer before capturing");
  }

  // All is allocated before anything moves, so that running out of memory changes nothing.
  const std::vector<Arena::Member> trainable = lay_out(false, Arena::kAlignment);
  const Arena arena = make_arena(
      trainable, Tensor::zeros(context_, {size_for(trainable, shard_alignment())}, amp_.dtype()));
  frozen_members_ = lay_out(true, shard_alignment());  // each may yet begin an arena
  frozen_ = Tensor::zeros(context_, {size_for(frozen_members_, shard_alignment())}, amp_.dtype());

  for (const Arena::Member& member : frozen_members_) move_into_frozen(member);
  for (const Arena::Member& member : arena.members) move_into(arena, member);
  arenas_.push_back(arena);
  state_of(context_).allocator.trim();
}

void ParameterStore::give_arenas(const std::vector<size_t>& parameters) {
  const auto is_wanted = [&](const Arena::Member& member) {
    return std::ranges::binary_search(parameters, member.parameter);
  };
  for (auto first = std::ranges::find_if(frozen_members_, is_wanted);
       first != frozen_members_.end();
       first = std::find_if(first, frozen_members_.end(), is_wanted)) {
    state_of(context_).recorder.forbid_capture("unfreezing a parameter that has no gradient yet");
    // Neighbours in the frozen array share one, which keeps the launches few.
    const int64_t begin = first->begin;
    std::vector<Arena::Member> members;
    auto end = first;
    for (; end != frozen_members_.end() && is_wanted(*end) &&
           end->begin - begin == size_for(members, shard_alignment());
         ++end) {
      members.push_back({{end->begin - begin, end->size}, end->parameter});
    }
    const Arena& arena = arenas_.emplace_back(
        make_arena(members, view_of(frozen_, {size_for(members, shard_alignment())}, begin)));
    for (const Arena::Member& member : members) move_into(arena, member);
    first = frozen_members_.erase(first, end);
  }
}

std::vector<Tensor> ParameterStore::lendable_gradients() const {
  const Arena& arena = arenas_.front();
  const int64_t own_views = 1 + std::ssize(arena.members);
  if (TensorParts::view(arena.gradients).storage.use_count() > own_views) return {};
  std::vector<Tensor> gradients;
  for (const Arena::Member& member : arena.members) {
    const Tensor& weight = weight_of(member);
    const bool is_table = weight.rank() == 2 && matrix_rows(member.parameter).empty();
    if (!is_table) gradients.push_back(TensorParts::slot(weight)->gradient);
  }
  return gradients;
}

Arena ParameterStore::make_arena(std::vector<Arena::Member> members,
                                 const Tensor& in_compute_type) const {
  const Shape& shape = in_compute_type.shape();
  return {.members = std::move(members),
          .weights = has_shadows() ? Tensor::zeros(context_, shape) : in_compute_type,
          .shadows = has_shadows() ? in_compute_type : Tensor{},
          .gradients = Tensor::zeros(context_, shape)};
}

void ParameterStore::move_into(const Arena& arena, const Arena::Member& member) const {
  const Tensor& weight = weight_of(member);
  Storage& storage = storage_of(weight);
  if (std::exchange(storage.stands_for_fp32, false))
    storage.shadow = std::make_shared<Storage>(storage);
  relocate(weight, arena.weights, member.begin);
  if (arena.shadows) relocate(shadow_of(weight), arena.shadows, member.begin);

  GradientSlot& slot = *TensorParts::slot(weight);
  const Tensor gradient = view_of(arena.gradients, weight.shape(), member.begin);
  if (slot.filled) copy_elements(slot.gradient, gradient);
  slot.gradient = gradient;
}

void ParameterStore::move_into_frozen(const Arena::Member& member) const {
  const Tensor& weight = weight_of(member);
  if (has_shadows()) {
    relocate(shadow_of(weight), frozen_, member.begin);
    repoint(weight, frozen_, member.begin);
    storage_of(weight).shadow = nullptr;
    storage_of(weight).stands_for_fp32 = true;
  } else {
    relocate(weight, frozen_, member.begin);
  }
  GradientSlot& slot = *TensorParts::slot(weight);
  slot.gradient = {};
  slot.filled = false;
}

}  // namespace hs
