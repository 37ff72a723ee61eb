#pragma once

#include "halfstep/context.h"
#include "halfstep/dtype.h"

namespace hs {

/// While one exists, matmuls and attention run in `precision` and the ops that need range run in
/// fp32. Scopes nest, and `Precision::fp32` switches autocast off.
class Autocast {
 public:
  Autocast(Context context, Precision precision);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  Context context_;
  Precision outer_;
};

}  // namespace hs
