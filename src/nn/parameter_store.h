#pragma once

#include <deque>
#include <map>

#include "halfstep/scope.h"
#include "kernels/encoding.h"
#include "src/nn/arena.h"

namespace hs {

struct DeferredDraw;

/// Whether `prefix` selects the parameter of that name.
inline bool is_under(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && (name.size() == prefix.size() || name[prefix.size()] == '.');
}

/// The inside of a Parameters. Each has memory of its own until the first optimizer packs them:
/// the frozen ones into arrays of the compute type, and the rest into arenas.
class ParameterStore {
 public:
  static ParameterStore& of(const Parameters& parameters) { return *parameters.store_; }

  ParameterStore(Context context, Amp amp);

  Tensor add(std::string name, const Tensor& initial);
  /// A parameter with no memory yet, so that `place` can put it straight where it will stay.
  Tensor add_unplaced(std::string name, const Shape& shape);
  /// Gives those zeros: as `pack` stores them if they are frozen, and else in memory of their own.
  void place();
  /// Stores a frozen matrix in blocks, for good. It may be unplaced.
  void quantize(const Tensor& weight, kernels::Encoding encoding);

  /// The positions of those that `prefix` selects.
  std::vector<size_t> select(std::string_view prefix) const;

  /// The rows of each of the matrices that a parameter is made of. There are none in a table, an
  /// empty tensor, or one that does not have two dimensions.
  std::vector<int64_t> matrix_rows(size_t position) const;
  void set_matrix_rows(std::string_view name, std::vector<int64_t> rows);

  /// The first call settles how masters are stored. No parameter can be added after it.
  void pack(StateStorage state = StateStorage::fp32);
  /// Gives arenas to those of `parameters` that were packed as frozen. Their part of the frozen
  /// array becomes their shadow, or their weight, so a graph that reads it stays right.
  void give_arenas(const std::vector<size_t>& parameters);

  /// Gradients that are added up over backward passes or ranks are in fp32. Otherwise a matrix's is
  /// in the half type that autocast computes it in, unless the program already uses the fp32 one.
  void set_accumulates(bool accumulates);

  /// The first arena's gradients that backward writes late and once, which leaves out the tables':
  /// a head may share one. There are none if the program holds a view of any.
  std::vector<Tensor> lendable_gradients() const;

  /// More may follow, but none moves.
  const std::deque<Arena>& arenas() const { return arenas_; }
  /// The tensors that hold all frozen parameters.
  std::vector<Tensor> frozen() const;

  const Context& context() const { return context_; }
  Amp amp() const { return amp_; }
  const std::vector<NamedTensor>& all() const { return all_; }

  struct Declared {
    Member member;
    /// Of the scope that its model was made under.
    std::string model_prefix{};
  };

  /// The module tree: one for each parameter, or for each that an outline would have.
  std::vector<Declared> declared;
  /// Null except within `with_deferred_initialization`.
  std::vector<DeferredDraw>* deferred_draws = nullptr;

 private:
  DType weight_type() const { return amp_.level() == OptLevel::O3 ? amp_.dtype() : DType::fp32; }
  bool has_shadows() const { return amp_.dtype() != weight_type(); }
  bool sets_matrices_apart() const {
    return amp_.dtype() == DType::bf16 || state_ == StateStorage::compact;
  }
  /// What an arena's size is a multiple of, so that the ranks' shards are equal.
  int64_t shard_alignment() const { return context_.ranks().count() * Arena::kAlignment; }
  const Tensor& weight_of(const Arena::Member& member) const {
    return all()[member.parameter].tensor;
  }

  void require_open(std::string_view action, std::string_view name) const;
  Tensor enlist(std::string name, const Tensor& values);
  /// Trainable storage for the values that `in_compute_type` has.
  Tensor masters_over(const Tensor& in_compute_type, bool are_matrices) const;
  Tensor own_masters(const Shape& shape) const;

  /// Of the parameters that are `wanted`, and have no arrays yet.
  std::vector<Arena> lay_out(const std::function<bool(const Tensor&)>& wanted, bool apart,
                             int64_t alignment) const;
  Tensor zeros_for(const Arena& arena) const;
  void store_frozen(const std::function<bool(const Tensor&)>& wanted);
  void add_arena(Arena arena, const Tensor& in_compute_type);
  void give_gradients(Arena& arena) const;
  DType gradient_type(const Arena& arena) const;
  bool are_gradients_held(const Arena& arena) const;

  Context context_;
  Amp amp_;
  std::vector<NamedTensor> all_;
  /// The buffers that `all_` has outgrown. They are kept so that a loop over it may call `add`.
  std::vector<std::vector<NamedTensor>> outgrown_;
  std::map<std::string, std::vector<int64_t>> matrix_rows_;  // of those that were given theirs
  std::optional<StateStorage> state_;                        // absent until `pack`
  bool accumulates_ = true;
  std::deque<Arena> arenas_;
  /// These have only `weights`, in the compute type. A member leaves when it gets an arena.
  std::vector<Arena> frozen_;
};

}  // namespace hs
