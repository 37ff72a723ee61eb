#pragma once

#include <deque>
#include <map>

#include "halfstep/scope.h"
#include "src/nn/arena.h"

namespace hs {

struct DeferredDraw;

/// The inside of a Parameters. Each has memory of its own until the first optimizer packs them:
/// the frozen ones into one array of the compute type, and the rest into an arena.
class ParameterStore {
 public:
  static ParameterStore& of(const Parameters& parameters) { return *parameters.store_; }

  ParameterStore(Context context, Amp amp);

  Tensor add(std::string name, const Tensor& initial);

  /// The positions of those that `prefix` selects.
  std::vector<size_t> select(std::string_view prefix) const;

  /// The rows of each of the matrices that a parameter is made of. There are none in a table, an
  /// empty tensor, or one that does not have two dimensions.
  std::vector<int64_t> matrix_rows(size_t position) const;
  void set_matrix_rows(std::string_view name, std::vector<int64_t> rows);

  /// Only the first call does anything. No parameter can be added after it.
  void pack();
  /// Gives arenas to those of `parameters` that were packed as frozen. Their part of the frozen
  /// array becomes their shadow, or their weight, so a graph that reads it stays right.
  void give_arenas(const std::vector<size_t>& parameters);

  /// The first arena's gradients that backward writes late and once, which leaves out the tables':
  /// a head may share one. There are none if the program holds a view of any.
  std::vector<Tensor> lendable_gradients() const;

  /// More may follow, but none moves.
  const std::deque<Arena>& arenas() const { return arenas_; }
  const Tensor& frozen() const { return frozen_; }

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
  /// What an arena's size is a multiple of, so that the ranks' shards are equal.
  int64_t shard_alignment() const { return context_.ranks().count() * Arena::kAlignment; }
  const Tensor& weight_of(const Arena::Member& member) const {
    return all()[member.parameter].tensor;
  }

  std::vector<Arena::Member> lay_out(bool frozen, int64_t alignment) const;
  Arena make_arena(std::vector<Arena::Member> members, const Tensor& in_compute_type) const;
  void move_into(const Arena& arena, const Arena::Member& member) const;
  void move_into_frozen(const Arena::Member& member) const;

  Context context_;
  Amp amp_;
  std::vector<NamedTensor> all_;
  /// The buffers that `all_` has outgrown. They are kept so that a loop over it may call `add`.
  std::vector<std::vector<NamedTensor>> outgrown_;
  std::map<std::string, std::vector<int64_t>> matrix_rows_;  // of those that were given theirs
  std::deque<Arena> arenas_;
  Tensor frozen_;                              // absent until `pack`
  std::vector<Arena::Member> frozen_members_;  // that have no arena
};

}  // namespace hs
