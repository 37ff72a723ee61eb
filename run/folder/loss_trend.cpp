#include "run/folder/loss_trend.h"

#include <algorithm>
#include <cmath>

namespace hs {
namespace {

/// The steps that the moving averages span.
constexpr int64_t kWindow = 20;

/// The most that a loss of this size may plausibly differ from one batch to the next.
float batch_spread(float loss) { return std::max(1.0F, std::abs(loss) / 4); }

/// A loss that has fallen to almost nothing is measured against its fall, not against itself.
float scale_of(const LossTrend& trend) {
  return std::max(std::abs(trend.lowest), trend.first - trend.lowest);
}

/// These two say how far the smoothed loss may be above its lowest.
float sound_margin(const LossTrend& trend) {
  return std::max(2 * trend.noise, scale_of(trend) / 20);
}
float blow_up_margin(const LossTrend& trend) {
  return std::max(3 * trend.noise, scale_of(trend) / 4);
}

bool ends_in_a_spike(const LossTrend& trend) {
  return trend.last > trend.lowest + 2 * blow_up_margin(trend);
}

}  // namespace

void LossTrend::add(int64_t step, float loss) {
  if (!std::isfinite(loss)) return;
  if (count++ == 0) first = last = smoothed = lowest = loss;
  const bool is_settling = count <= kWindow;
  const float weight = 1 / static_cast<float>(std::min(count, kWindow));
  const float change = std::min(std::abs(loss - last), batch_spread(lowest));
  last = loss;

  // One wild batch is no blow-up, so it moves the average by half the margin at most.
  const float highest =
      lowest + std::max(10 * blow_up_margin(*this), is_settling ? 4 * batch_spread(first) : 0);
  smoothed += weight * (std::min(loss, highest) - smoothed);
  // The first few losses may be low by chance, so then the lowest can still rise a little.
  lowest = std::min(smoothed, is_settling ? first + batch_spread(first) : lowest);

  const bool is_sound = smoothed <= lowest + sound_margin(*this) && !ends_in_a_spike(*this);
  // The swings of a blow-up must not widen the margins.
  if (is_sound || is_settling) noise += weight * (change - noise);
  if (is_sound) sound_step = step - 1;
  has_blown_up = !is_sound && (has_blown_up || smoothed > lowest + blow_up_margin(*this));
}

bool LossTrend::is_in_doubt() const { return has_blown_up || ends_in_a_spike(*this); }

}  // namespace hs
