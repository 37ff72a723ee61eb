#include "models/loading/rounding_loss.h"

#include <cmath>

#include "halfstep/autocast.h"
#include "halfstep/lora.h"
#include "halfstep/ops.h"
#include "src/base/require.h"

namespace hs {

void RoundingLoss::count(const Tensor& before, const Tensor& after, DType stored) {
  const auto rounded = [&](const Tensor& x) { return cast(cast(x, stored), DType::fp32); };
  const Tensor update = sub(after, before);
  stored_ = stored;
  whole_ += sum(mul(update, update)).item();
  kept_ += sum(mul(update, sub(rounded(after), rounded(before)))).item();
}

void RoundingLoss::merge(const Tensor& weight, const LoraAdapter& adapter, DType stored) {
  const Autocast off{weight.context(), Precision::fp32};
  const Tensor rows =
      slice(weight.detach(), adapter.first_row, adapter.first_row + adapter.b.dim(0));
  const Tensor before = cast(rows, DType::fp32);
  const Tensor after = add(before, update_of(adapter));
  if (is_half(stored)) count(before, after, stored);
  rows.copy_from(after);
}

void RoundingLoss::require_small(const std::string& who, const char* what, const char* cure) const {
  if (whole_ == 0) return;
  const double lost = 1 - (kept_ / whole_);
  require(lost <= 0.1, who, "in ", stored_, ", ", what, " would lose ", std::round(100 * lost),
          "% of the update to rounding; ", cure);
}

}  // namespace hs
