#pragma once

#include <algorithm>
#include <map>

#include "halfstep/saved_model.h"

namespace hs {

/// What an export writes, whether it lies in memory or in a model's files.
struct WeightSource {
  static WeightSource of(const Scope& scope);

  const std::vector<LoraAdapter>& adapters_of(const std::string& weight) const;

  Context context;
  /// Without the adapters.
  RowReader rows;
  /// By the name of their weight.
  std::map<std::string, std::vector<LoraAdapter>> adapters{};
  /// The tensors that a program has added beside the model.
  std::vector<NamedTensor> extras{};
  /// For the weights' file.
  std::map<std::string, std::string> notes{};
};

/// Calls `visit(first, end)` for ranges that cover the rows of a weight, each of a few megabytes.
template <class Visit>
void for_each_row_range(const Shape& shape, const Visit& visit) {
  constexpr int64_t kMostElements = 1 << 19;
  const int64_t step = std::max<int64_t>(1, kMostElements / (shape.size() > 1 ? shape[1] : 1));
  for (int64_t first = 0; first < shape[0]; first += step)
    visit(first, std::min(first + step, shape[0]));
}

/// The shape of rows [first, end) of a tensor.
inline Shape shape_of_rows(Shape shape, int64_t first, int64_t end) {
  shape[0] = end - first;
  return shape;
}

/// What an adapter adds to rows [first, end) of its weight, counted from `first`, if anything.
std::optional<LoraAdapter> part_of(const LoraAdapter& adapter, int64_t first, int64_t end);

}  // namespace hs
