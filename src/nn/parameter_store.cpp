#include "src/nn/parameter_store.h"

#include <algorithm>

#include "src/autograd/tape.h"
#include "src/base/require.h"
#include "src/tensor/encoded.h"
#include "src/tensor/precision.h"

namespace hs {
namespace {

using kernels::Encoding;

bool is_matrix(const Tensor& weight) { return weight.rank() >= 2; }
bool is_unplaced(const Tensor& weight) { return !storage_of(weight).memory; }

/// Makes every view of `tensor`, and of its shadow, one of `array` from `offset` on.
void repoint(const Tensor& tensor, const Tensor& array, int64_t offset) {
  const auto follow = [offset = TensorParts::view(array).offset + offset](Storage& own,
                                                                          const Storage& to) {
    own.dtype = to.dtype;
    own.memory = to.memory;
    own.first = to.first + offset;
    own.encoding = to.encoding;
    own.extras = to.extras;
  };
  Storage& storage = storage_of(tensor);
  const Storage& to = storage_of(array);
  const bool changes_type = storage.dtype != to.dtype;
  if (to.shadow && !storage.shadow) storage.shadow = std::make_shared<Storage>(*to.shadow);
  if (storage.shadow) follow(*storage.shadow, to.shadow ? *to.shadow : to);
  if (!to.shadow) storage.shadow = nullptr;
  follow(storage, to);
  storage.decoded = {};
  storage.rounded = nullptr;
  if (changes_type) note_overwrite(tensor);  // an op that saved it has planned for the other type
}

/// The same, with its values.
void relocate(const Tensor& tensor, const Tensor& array, int64_t offset) {
  const Tensor place = view_of(array, tensor.shape(), offset);
  for (const Tensor& to : {place, separate_shadow_of(place)}) {
    if (to && !is_unplaced(tensor) && range_of(to) != range_of(tensor)) copy_elements(tensor, to);
  }
  repoint(tensor, array, offset);
}

void drop_gradient(const Tensor& weight) {
  GradientSlot& slot = *TensorParts::slot(weight);
  slot.gradient = {};
  slot.filled = false;
  slot.dtype = DType::fp32;
}

int64_t size_for(const std::vector<Arena::Member>& members, int64_t alignment) {
  return members.empty() ? 0 : kernels::round_up(members.back().end(), alignment);
}

template <class Arenas>
bool has_member(const Arenas& arenas, size_t parameter) {
  return std::ranges::any_of(arenas, [&](const Arena& arena) {
    return std::ranges::binary_search(arena.members, parameter, {}, &Arena::Member::parameter);
  });
}

}  // namespace

ParameterStore::ParameterStore(Context context, Amp amp) : context_(std::move(context)), amp_(amp) {
  require_supported(context_, amp.precision());
}

void ParameterStore::require_open(std::string_view action, std::string_view name) const {
  require(!state_, "Parameters", "cannot ", action, ' ', name,
          " once an optimizer exists; build the whole model first");
}

Tensor ParameterStore::add(std::string name, const Tensor& initial) {
  state_of(context_).recorder.forbid_capture("adding a parameter");
  require(initial && initial.dtype() != DType::int32 && initial.context() == context_, "Parameters",
          name, " must start from a floating-point tensor of the same context");
  const Tensor values = own_masters(initial.shape());
  values.copy_from(initial);
  return enlist(std::move(name), values);
}

Tensor ParameterStore::add_unplaced(std::string name, const Shape& shape) {
  return enlist(std::move(name), tensor_over(context_, nullptr, shape, weight_type()));
}

Tensor ParameterStore::enlist(std::string name, const Tensor& values) {
  require_open("add", name);
  require(std::ranges::find(all_, name, &NamedTensor::name) == all_.end(), "Parameters",
          "there is already one named ", name);
  Tensor weight = variable(values);
  TensorParts::slot(weight)->dtype = DType::fp32;
  if (all_.size() == all_.capacity()) {
    outgrown_.push_back(std::move(all_));
    all_ = outgrown_.back();
    all_.reserve(2 * all_.size() + 16);
  }
  declared.push_back({{name, weight.shape(), weight}});
  all_.push_back({std::move(name), weight});
  return weight;
}

Tensor ParameterStore::masters_over(const Tensor& in_compute_type, bool are_matrices) const {
  if (!has_shadows()) return in_compute_type;
  if (are_matrices && sets_matrices_apart()) {
    return split_over(in_compute_type,
                      state_ == StateStorage::compact ? Encoding::short_split : Encoding::split);
  }
  Tensor masters = copy_of(in_compute_type, DType::fp32);
  Storage shadow = storage_of(in_compute_type);
  shadow.first += TensorParts::view(in_compute_type).offset;
  storage_of(masters).shadow = std::make_shared<Storage>(shadow);
  return masters;
}

Tensor ParameterStore::own_masters(const Shape& shape) const {
  return masters_over(Tensor::zeros(context_, shape, amp_.dtype()), shape.size() >= 2);
}

void ParameterStore::place() {
  store_frozen(is_unplaced);
  for (const auto& [name, weight] : all_) {
    if (is_unplaced(weight)) repoint(weight, own_masters(weight.shape()), 0);
  }
}

void ParameterStore::quantize(const Tensor& weight, Encoding encoding) {
  require_open("quantize", "a weight");
  if (encoding_of(weight) == encoding) return;
  relocate(weight, encoded_zeros(context_, weight.shape(), encoding, weight_type()), 0);
  drop_gradient(weight);
  for (Arena& array : frozen_) {
    std::erase_if(array.members,
                  [&](const Arena::Member& member) { return is_quantized(weight_of(member)); });
  }
  std::erase_if(frozen_, [](const Arena& array) { return array.members.empty(); });
}

std::vector<size_t> ParameterStore::select(std::string_view prefix) const {
  std::vector<size_t> selected;
  for (size_t i = 0; i < all_.size(); ++i) {
    if (is_under(all_[i].name, prefix)) selected.push_back(i);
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
  require_open("split or mark", name);
  std::erase(rows, 0);
  matrix_rows_[std::string{name}] = std::move(rows);
}

std::vector<Arena> ParameterStore::lay_out(const std::function<bool(const Tensor&)>& wanted,
                                           bool apart, int64_t alignment) const {
  std::vector<Arena> arenas{{.is_of_matrices = true}, {}};
  for (size_t i = 0; i < all_.size(); ++i) {
    const Tensor& weight = all_[i].tensor;
    if (!wanted(weight) || is_quantized(weight) || has_member(frozen_, i) || has_member(arenas_, i))
      continue;
    std::vector<Arena::Member>& members = arenas[apart && is_matrix(weight) ? 0 : 1].members;
    members.push_back({{size_for(members, alignment), weight.size()}, i});
  }
  std::erase_if(arenas, [](const Arena& arena) { return arena.members.empty(); });
  return arenas;
}

Tensor ParameterStore::zeros_for(const Arena& arena) const {
  return Tensor::zeros(context_, {size_for(arena.members, shard_alignment())}, amp_.dtype());
}

void ParameterStore::store_frozen(const std::function<bool(const Tensor&)>& wanted) {
  const auto is_due = [&](const Tensor& weight) {
    return !weight.requires_grad() && wanted(weight);
  };
  // Each member may yet begin an arena.
  for (Arena& array : lay_out(is_due, true, shard_alignment())) {
    array.weights = zeros_for(array);
    for (const Arena::Member& member : array.members) {
      const Tensor& weight = weight_of(member);
      relocate(weight, array.weights, member.begin);
      storage_of(weight).stands_for_fp32 = has_shadows();
      drop_gradient(weight);
    }
    frozen_.push_back(std::move(array));
  }
}

std::vector<Tensor> ParameterStore::frozen() const {
  std::vector<Tensor> tensors;
  tensors.reserve(frozen_.size());
  for (const Arena& array : frozen_) tensors.push_back(array.weights);
  for (const auto& [name, weight] : all_) {
    if (is_quantized(weight)) tensors.push_back(weight);
  }
  return tensors;
}

// What a parameter leaves is freed before the gradients are allocated. If memory runs out on the
// way, every parameter still has its values, and another call goes on from there.
void ParameterStore::pack(StateStorage state) {
  for (size_t i = 0; i < all_.size() && !state_; ++i) {
    const Storage& storage = storage_of(all_[i].tensor);
    const bool stays = has_member(frozen_, i) || is_quantized(all_[i].tensor);
    const int64_t own_uses = is_split(storage.encoding) ? 2 : 1;
    require(stays || (storage.memory.use_count() == own_uses &&
                      (!storage.shadow || storage.shadow->memory.use_count() == own_uses)),
            "Parameters", "a Graph already uses ", all_[i].name,
            "; make the optimizer before capturing");
  }
  state_ = state_.value_or(state);
  Allocator& allocator = state_of(context_).allocator;
  store_frozen([](const Tensor& /*weight*/) { return true; });
  std::vector<size_t> trainable;
  for (size_t i = 0; i < all_.size(); ++i) {
    if (all_[i].tensor.requires_grad()) trainable.push_back(i);
  }
  for (const Arena& arena :
       lay_out(&Tensor::requires_grad, sets_matrices_apart(), Arena::kAlignment)) {
    add_arena(arena, zeros_for(arena));
  }
  allocator.trim();
  give_arenas(trainable);
}

void ParameterStore::give_arenas(const std::vector<size_t>& parameters) {
  for (const size_t i : parameters) {
    require(!is_quantized(all_[i].tensor), "Parameters", all_[i].name,
            " is quantized, so it cannot be trained");
  }
  if (!state_) return;
  const auto is_wanted = [&](const Arena::Member& member) {
    return std::ranges::binary_search(parameters, member.parameter);
  };
  for (Arena& array : frozen_) {
    std::vector<Arena::Member>& left = array.members;
    for (auto first = std::ranges::find_if(left, is_wanted); first != left.end();
         first = std::find_if(first, left.end(), is_wanted)) {
      state_of(context_).recorder.forbid_capture("unfreezing a parameter that has no gradient yet");
      // Neighbours in the frozen array share one, which keeps the launches few.
      const int64_t begin = first->begin;
      Arena arena{.is_of_matrices = array.is_of_matrices && sets_matrices_apart()};
      auto end = first;
      for (; end != left.end() && is_wanted(*end) &&
             end->begin - begin == size_for(arena.members, shard_alignment());
           ++end) {
        arena.members.push_back({{end->begin - begin, end->size}, end->parameter});
      }
      add_arena(arena, view_of(array.weights, {size_for(arena.members, shard_alignment())}, begin));
      first = left.erase(first, end);
    }
  }
  for (Arena& arena : arenas_) {
    if (!arena.gradients) give_gradients(arena);
  }
}

void ParameterStore::add_arena(Arena arena, const Tensor& in_compute_type) {
  arena.weights = masters_over(in_compute_type, arena.is_of_matrices);
  arena.shadows = separate_shadow_of(arena.weights);
  for (const Arena::Member& member : arena.members) {
    relocate(weight_of(member), arena.weights, member.begin);
    storage_of(weight_of(member)).stands_for_fp32 = false;
  }
  arenas_.push_back(std::move(arena));
}

DType ParameterStore::gradient_type(const Arena& arena) const {
  return arena.is_of_matrices && !accumulates_ ? amp_.dtype() : DType::fp32;
}

void ParameterStore::give_gradients(Arena& arena) const {
  arena.gradients = Tensor::zeros(context_, arena.weights.shape(), gradient_type(arena));
  for (const Arena::Member& member : arena.members) {
    GradientSlot& slot = *TensorParts::slot(weight_of(member));
    const Tensor gradient = view_of(arena.gradients, slot.shape, member.begin);
    if (slot.filled) copy_elements(slot.gradient, gradient);
    slot.gradient = gradient;
    slot.dtype = gradient.dtype();
  }
}

bool ParameterStore::are_gradients_held(const Arena& arena) const {
  return TensorParts::view(arena.gradients).storage.use_count() > 1 + std::ssize(arena.members);
}

void ParameterStore::set_accumulates(bool accumulates) {
  accumulates_ = accumulates;
  for (Arena& arena : arenas_) {
    if (arena.gradients.dtype() == gradient_type(arena)) continue;
    if (!accumulates) {
      const auto is_filled = [&](const Arena::Member& member) {
        return TensorParts::slot(weight_of(member))->filled;
      };
      const bool is_in_a_graph = storage_of(arena.gradients).memory.use_count() > 1;
      if (is_in_a_graph || are_gradients_held(arena) ||
          std::ranges::any_of(arena.members, is_filled))
        continue;
      for (const Arena::Member& member : arena.members) drop_gradient(weight_of(member));
      arena.gradients = {};
      state_of(context_).allocator.trim();
    }
    give_gradients(arena);
  }
}

std::vector<Tensor> ParameterStore::lendable_gradients() const {
  if (arenas_.empty() || are_gradients_held(arenas_.front())) return {};
  std::vector<Tensor> gradients;
  for (const Arena::Member& member : arenas_.front().members) {
    const Tensor& weight = weight_of(member);
    const bool is_table = weight.rank() == 2 && matrix_rows(member.parameter).empty();
    if (!is_table) gradients.push_back(TensorParts::slot(weight)->gradient);
  }
  return gradients;
}

}  // namespace hs
