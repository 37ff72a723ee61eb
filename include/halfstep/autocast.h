#pragma once

#include "halfstep/amp.h"
#include "halfstep/context.h"

namespace [[gnu::visibility("default")]] hs {

/// While one exists, matmuls and attention run in the precision of `amp` and the ops that need
/// range run in fp32. Scopes nest, and `Precision::fp32` switches autocast off.
class Autocast {
 public:
  Autocast(Context context, Amp amp);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  Context context_;
  Amp outer_;
};

}  // namespace hs
