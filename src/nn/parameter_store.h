#pragma once

#include <string_view>
#include <vector>

#include "halfstep/parameters.h"

namespace hs {

/// Flat arrays in which a parameter has the same offset. The gaps between parameters are zero.
struct Arenas {
  std::vector<int64_t> offsets;
  Tensor masters;
  Tensor shadows;  // absent in fp32
  Tensor gradients;
};

/// The inside of a Parameters.
class ParameterStore {
 public:
  ParameterStore(Context context, Precision precision);

  Tensor add(std::string name, const Tensor& initial);

  /// The positions of those that `prefix` selects.
  std::vector<size_t> select(std::string_view prefix) const;

  /// The first call moves the parameters in, and none can be added after it.
  const Arenas& arenas();

  const Context& context() const { return context_; }
  Precision precision() const { return precision_; }
  const std::vector<NamedTensor>& all() const { return all_; }

 private:
  void pack();

  Context context_;
  Precision precision_;
  std::vector<NamedTensor> all_;
  Arenas arenas_;
};

ParameterStore& store_of(const Parameters& parameters);

}  // namespace hs
