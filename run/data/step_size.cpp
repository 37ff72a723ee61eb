#include "run/data/step_size.h"

#include <algorithm>
#include <cmath>

#include "kernels/kernel.h"
#include "src/base/limits.h"
#include "src/base/powers_of_two.h"

namespace hs {
namespace {

constexpr float kUsualValFraction = 0.1F;

double root_of(int64_t size) { return std::sqrt(static_cast<double>(size)); }

int64_t power_of_two_within(double wanted, int64_t least, int64_t most) {
  return std::clamp(power_of_two_from(static_cast<int64_t>(wanted)), least, most);
}

bool needs_step(const Config& config) {
  return config.sizes_steps_by_tokens() && config.tokens_per_step == Config::kAuto;
}

/// The size of an epoch times the run's epochs, up to `most`. More of those bring nothing new, and
/// are asked for to get more steps. A run of `train.steps` has its steps at any size.
double size_of_run(const Config& config, int64_t of_epoch, double most) {
  return static_cast<double>(of_epoch) *
         (config.epochs ? std::min<double>(*config.epochs, most) : most);
}

}  // namespace

int64_t longest_row(const Config& config) { return config.max_seq_len.value_or(limits::kSequence); }

void choose_step_for_tokens(Config& config, int64_t tokens_of_epoch) {
  if (!needs_step(config)) return;
  // A run needs a few hundred steps. With more data than that takes, the size past which a step
  // wastes its tokens grows about as the square root of the data.
  const double tokens = size_of_run(config, tokens_of_epoch, 3);
  const double wanted = std::min(tokens / 384, 5 * std::sqrt(tokens / 3));
  config.tokens_per_step = power_of_two_within(wanted, 256, 1 << 16);
}

void choose_step_for_records(Config& config, int64_t records, int64_t tokens_of_record) {
  if (!needs_step(config)) return;
  const double wanted = std::sqrt(size_of_run(config, records, 1)) / 8;
  config.tokens_per_step = tokens_of_record * power_of_two_within(wanted, 8, 256);
}

void settle_step_rows(Config& config, int64_t tokens_of_row, bool has_blank_rows) {
  if (!config.sizes_steps_by_tokens()) return;
  const int64_t rows =
      std::max<int64_t>((config.tokens_per_step + (tokens_of_row / 2)) / tokens_of_row, 1);
  config.step_rows = has_blank_rows ? rows : kernels::round_up(rows, config.ranks.count());
}

void choose_learning_rate(Config& config, const Task& task) {
  constexpr int64_t kWidestToRaise = 2048;
  if (config.optimizer.lr >= 0) return;
  if (task.learning_rate) {
    config.optimizer.lr = task.learning_rate(config.lora.rank > 0);
    return;
  }
  // Larger steps are fewer, so each must go further. Large models tolerate less.
  const double most = config.model.dim <= kWidestToRaise ? 2 : 1;
  const double factor = std::clamp(static_cast<double>(config.tokens_per_step) / 1024, 1.0, most);
  config.optimizer.lr = static_cast<float>(factor * (config.lora.rank > 0 ? 5e-4 : 5e-5));
}

void choose_val_fraction(Config& config, int64_t records, bool scores_each_token) {
  constexpr double kMostHeldOut = 1000;
  const double most = std::min(kMostHeldOut, (scores_each_token ? 3 : 10) * root_of(records));
  float& fraction = config.data.val_fraction;
  if (fraction < 0)
    fraction = std::min(kUsualValFraction, static_cast<float>(most / static_cast<double>(records)));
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
