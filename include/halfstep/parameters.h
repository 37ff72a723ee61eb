#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "halfstep/amp.h"
#include "halfstep/tensor.h"

namespace hs {
class ParameterStore;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// How an optimizer stores its state for the matrices. That of vectors is always in fp32.
enum class StateStorage : uint8_t {
  fp32,
  /// Adam's moments and SGD's momentum take 8 bits each, and Muon's momentum 16. If it is the first
  /// optimizer of its parameters, a master is also cut to its shadow and 8 more bits.
  compact,
};

/// A model's trainable tensors. Each is an fp32 master with, in a half precision, a shadow that
/// autocast reads instead of casting; at O3 there is only the half tensor. Gradients are fp32,
/// except that a TrainStep which adds none up gives the matrices' the half type in bf16. Copies
/// refer to the same set.
///
/// A `prefix` selects the parameter of that name, or those under it: "blocks.0" takes in
/// "blocks.0.mlp.up.weight". One that selects nothing is an error.
class Parameters {
 public:
  explicit Parameters(const Context& context, Amp amp = {});

  /// Adds a copy of `initial`. All are added before the first optimizer is made.
  Tensor add(std::string name, const Tensor& initial);

  /// In the order they were added. A loop over them may call `add`, and does not meet what it adds.
  const std::vector<NamedTensor>& all() const;
  /// Throws InputError if none has that name.
  Tensor at(std::string_view name) const;
  /// The number of elements in all of them.
  int64_t count() const;

  /// A frozen parameter gets no gradient and is never updated. One that is frozen when the first
  /// optimizer is made also gives up its master: it is stored once, rounded to the compute type,
  /// with no room for a gradient and no state. If it is unfrozen, it goes on from those values.
  void freeze(std::string_view prefix);
  void unfreeze(std::string_view prefix);

  // These two tell Muon about a matrix, before the first optimizer is made.

  /// Its rows stand for tokens, positions or classes, as in an embedding or a model's head, so it
  /// is left to Adam. An Embedding marks its own.
  void mark_as_table(std::string_view name);
  /// It is several matrices with these numbers of rows, such as Q, K and V, which are updated
  /// apart. An Mlp with a gate splits its own.
  void split_rows(std::string_view name, std::vector<int64_t> rows);

  /// Forgets the gradients. It writes nothing: the next backward pass overwrites them.
  void zero_grad();

  const Context& context() const;
  Amp amp() const;

 private:
  friend class ParameterStore;

  std::shared_ptr<ParameterStore> store_;
};

}  // namespace hs
