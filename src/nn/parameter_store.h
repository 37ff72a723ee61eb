#pragma once

#include <string_view>
#include <vector>

#include "halfstep/parameters.h"

namespace hs {

/// Flat arrays in which a parameter has the same offset. The gaps between parameters are zero.
struct Arenas {
  /// In elements: it keeps even a shadow at the alignment that cuBLASLt's fastest kernels ask for.
  static constexpr int64_t kAlignment = 128;

  std::vector<int64_t> offsets;
  Tensor weights;
  Tensor shadows;  // only beside fp32 masters in a half precision
  Tensor gradients;
};

/// The inside of a Parameters.
class ParameterStore {
 public:
  ParameterStore(Context context, Amp amp);

  Tensor add(std::string name, const Tensor& initial);

  /// The positions of those that `prefix` selects.
  std::vector<size_t> select(std::string_view prefix) const;

  /// The first call moves the parameters in, and none can be added after it.
  const Arenas& arenas();

  const Context& context() const { return context_; }
  Amp amp() const { return amp_; }
  const std::vector<NamedTensor>& all() const { return all_; }

 private:
  DType weight_type() const { return amp_.level() == OptLevel::O3 ? amp_.dtype() : DType::fp32; }
  bool has_shadows() const { return amp_.dtype() != weight_type(); }
  void pack();

  Context context_;
  Amp amp_;
  std::vector<NamedTensor> all_;
  Arenas arenas_;
};

ParameterStore& store_of(const Parameters& parameters);

}  // namespace hs
