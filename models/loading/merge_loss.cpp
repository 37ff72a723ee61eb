#include "models/loading/merge_loss.h"

#include <cmath>

#include "halfstep/autocast.h"
#include "halfstep/lora.h"
#include "halfstep/ops.h"
#include "src/base/require.h"

namespace hs {

void MergeLoss::merge(const Tensor& weight, const LoraAdapter& adapter, DType stored) {
  if (!is_half(stored)) {
    merge_adapter(weight, adapter);
    return;
  }
  const Autocast off{weight.context(), Precision::fp32};
  const Tensor rows =
      slice(weight.detach(), adapter.first_row, adapter.first_row + adapter.b.dim(0));
  const Tensor before = Tensor::zeros(rows.context(), rows.shape(), stored);
  before.copy_from(rows);
  merge_adapter(weight, adapter);
  const Tensor gained = sub(cast(cast(rows, stored), DType::fp32), cast(before, DType::fp32));
  const Tensor update = update_of(adapter);
  stored_ = stored;
  whole_ += sum(mul(update, update)).item();
  kept_ += sum(mul(update, gained)).item();
}

void MergeLoss::require_small(const std::string& who, const char* cure) const {
  if (whole_ == 0) return;
  const double lost = 1 - (kept_ / whole_);
  require(lost <= 0.1, who, "merged into weights of ", stored_, ", the adapters would lose ",
          std::round(100 * lost), "% of their update to rounding; ", cure);
}

}  // namespace hs
