#include "run/data/step_size.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/kernel.h"
#include "src/base/limits.h"

namespace hs {
namespace {

constexpr float kUsualValFraction = 0.1F;

/// The size of step past which a run learns less from a token grows about as the square root of
/// its data does. So do the steps of an epoch, then.
int64_t power_of_two_over_root(int64_t size, double factor, int64_t least, int64_t most) {
  const auto wanted = static_cast<uint64_t>(factor * std::sqrt(static_cast<double>(size)));
  return std::clamp(static_cast<int64_t>(std::bit_ceil(wanted)), least, most);
}

bool needs_step(const Config& config) {
  return config.sizes_steps_by_tokens() && config.tokens_per_step == Config::kAuto;
}

}  // namespace

int64_t longest_row(const Config& config) { return config.max_seq_len.value_or(limits::kSequence); }

void choose_step_for_tokens(Config& config, int64_t tokens_of_epoch) {
  if (needs_step(config))
    config.tokens_per_step = power_of_two_over_root(tokens_of_epoch, 5, 256, 1 << 16);
}

void choose_step_for_records(Config& config, int64_t records, int64_t tokens_of_record) {
  if (needs_step(config))
    config.tokens_per_step = tokens_of_record * power_of_two_over_root(records, 0.25, 8, 256);
}

void settle_step_rows(Config& config, int64_t tokens_of_row, bool has_blank_rows) {
  if (!config.sizes_steps_by_tokens()) return;
  const int64_t rows =
      std::max<int64_t>((config.tokens_per_step + (tokens_of_row / 2)) / tokens_of_row, 1);
  config.step_rows = has_blank_rows ? rows : kernels::round_up(rows, config.ranks.count());
}

void choose_val_fraction(Config& config, int64_t records) {
  constexpr float kMostHeldOut = 1000;
  float& fraction = config.data.val_fraction;
  if (fraction < 0)
    fraction = std::min(kUsualValFraction, kMostHeldOut / static_cast<float>(records));
}

void choose_usual_sizes(Config& config) {
  constexpr int64_t kUsualLength = 512;
  if (config.data.val_fraction < 0) config.data.val_fraction = kUsualValFraction;
  if (config.data.seq_len == Config::kAuto)
    set_seq_len(config, std::min(kUsualLength, longest_row(config)));
}

int64_t rows_of_eval_batch(const Config& config) {
  constexpr int64_t kTokens = 4096;
  return config.sizes_steps_by_tokens() ? std::max<int64_t>(kTokens / config.data.seq_len, 1)
                                        : config.data.batch_size;
}

}  // namespace hs
