// The module tree. Layers are made under a scope that names them, and can then be visited.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "halfstep/linear.h"
#include "halfstep/parameters.h"

namespace [[gnu::visibility("default")]] hs {

/// The linear layers of a Transformer, or the parts of a fused one, that can take an adapter.
enum class LoraTarget : uint8_t { q, k, v, qkv, o, gate, up, down, head, gate_up };

/// Rows of a linear layer's weight that have a name of their own, as Q has in a fused QKV layer.
struct Projection {
  LoraTarget target;
  /// It stands beside the layer's name: "q" in blocks.0.attn.qkv is blocks.0.attn.q.
  std::string name;
  int64_t first_row;
  int64_t rows;
  /// Whether LoRA adapts it when no targets are named.
  bool by_default = true;
};

/// Whose a tensor is.
enum class Owner : uint8_t {
  program,      ///< the program or its task, which added it beside the model
  body,         ///< the model, which LoRA freezes
  classifier,   ///< the model's head for `labels`, which LoRA trains whole
  adapter,      ///< LoRA
  other_model,  ///< a model under a longer name, such as "teacher"
};

/// One tensor of the tree.
struct Member {
  /// Its name without the last part, such as ".weight".
  std::string layer() const { return name.substr(0, name.rfind('.')); }
  std::string name_of(const Projection& projection) const;

  /// Such as blocks.0.attn.qkv.weight, from the scope that was asked.
  std::string name{};
  Shape shape{};
  /// Absent in an outline.
  Tensor tensor{};
  Owner owner = Owner::program;
  std::vector<Projection> projections{};
  /// What is put here reaches every copy of the Linear whose weight this is.
  std::shared_ptr<std::vector<LoraAdapter>> adapters = std::make_shared<std::vector<LoraAdapter>>();
};

/// The part of a `Parameters` that lies under one name. `parameters` is the whole tree, and
/// `parameters / "teacher"` is a scope whose "tokens.weight" is "teacher.tokens.weight" there.
class Scope {
 public:
  Scope(Parameters parameters) : parameters_(std::move(parameters)) {}
  /// A tree of names and shapes, with no tensors. It shows what a model has without making it.
  static Scope outline();

  friend Scope operator/(Scope parent, std::string_view name);
  /// The same scope, but what is added through it belongs to the model that stands here.
  Scope owned_by(Owner owner) const;

  /// These add a parameter. In an outline they return no tensor.
  Tensor add_normal(const std::string& name, const Shape& shape, float deviation) const;
  Tensor add_full(const std::string& name, const Shape& shape, float value) const;

  /// Names the rows of a linear layer. LoRA, Muon and the names in files all go by these.
  void set_projections(const std::string& layer, std::vector<Projection> projections) const;
  /// As in Parameters. Without a prefix, `freeze` takes the whole scope.
  void mark_as_table(const std::string& name) const;
  void freeze(const std::string& prefix = "") const;

  /// All that lie under it, in the order in which they were added.
  std::vector<Member> members() const;
  /// Throws InputError if there is none of that name.
  Member at(const std::string& name) const;

  /// The name that the `Parameters` have for one of this scope's.
  std::string path(std::string_view name) const;
  Parameters parameters() const { return parameters_; }
  const Context& context() const { return parameters_.context(); }

 private:
  /// Without `initial`, the parameter has no memory yet.
  Tensor add(const std::string& name, const Shape& shape,
             const std::function<Tensor()>& initial) const;

  Parameters parameters_;
  std::string prefix_;  // empty, or ending in a dot
  Owner owner_ = Owner::program;
  std::string model_prefix_;
  bool is_outline_ = false;
};

Scope operator/(Scope parent, std::string_view name);

}  // namespace hs
