#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "halfstep/tensor.h"

namespace [[gnu::visibility("default")]] hs {

/// What a step is given: named tensors, whose first axis counts the examples. Halfstep only copies
/// them, and cuts all but scalars along that axis. `auto [inputs, targets] = batch` works too.
struct Batch {
  Tensor inputs{};
  Tensor targets{};  ///< may be absent
  /// Any others, such as "lengths", "positions" or "documents".
  std::map<std::string, Tensor, std::less<>> extras{};

  /// "inputs", "targets" or one of the extras. For any other name, `find` gives no tensor and `at`
  /// throws InputError.
  Tensor find(std::string_view name) const;
  Tensor at(std::string_view name) const;

  /// Those that are there: the inputs, the targets, and then the extras by name.
  std::vector<NamedTensor> tensors() const;
  /// The batch with `function` applied to each of them.
  Batch map(const std::function<Tensor(const Tensor&)>& function) const;

  template <size_t Index>
  const Tensor& get() const& {
    return Index == 0 ? inputs : targets;
  }
  template <size_t Index>
  Tensor& get() & {
    return Index == 0 ? inputs : targets;
  }
  template <size_t Index>
  Tensor&& get() && {
    return std::move(get<Index>());
  }
};

/// Returns one element.
using LossFunction = std::function<Tensor(const Batch&)>;

}  // namespace hs

template <>
struct std::tuple_size<hs::Batch> : std::integral_constant<size_t, 2> {};

template <size_t Index>
struct std::tuple_element<Index, hs::Batch> {
  using type = hs::Tensor;
};
