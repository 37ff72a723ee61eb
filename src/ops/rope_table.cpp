#include "src/ops/rope_table.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "src/ops/op.h"

namespace hs {
namespace {

/// How much of a pair's own frequency YaRN keeps.
double kept_by_yarn(const RopeOptions& options, double pairs, double pair) {
  const RopeScaling& scaling = options.scaling;
  const auto pair_that_turns = [&](double turns) {
    const auto length = static_cast<double>(scaling.original_length);
    return pairs * std::log(length / (2 * std::numbers::pi * turns)) /
           std::log(double{options.base});
  };
  const double fast = pair_that_turns(scaling.high_freq_factor);
  const double slow = pair_that_turns(scaling.low_freq_factor);
  const double first = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(scaling.truncate ? std::ceil(slow) : slow, (2 * pairs) - 1);
  return 1 - ((pair - first) / (last == first ? 0.001 : last - first));
}

double kept_by_llama3(const RopeScaling& scaling, double frequency) {
  const double turns =
      static_cast<double>(scaling.original_length) * frequency / (2 * std::numbers::pi);
  return (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
}

double frequency_of_pair(const RopeOptions& options, double pairs, double pair) {
  using enum RopeScaling::Kind;
  const RopeScaling& scaling = options.scaling;
  const double frequency = std::pow(options.base, -pair / pairs);
  double kept = scaling.kind == linear ? 0 : 1;
  if (scaling.kind == llama3) kept = kept_by_llama3(scaling, frequency);
  if (scaling.kind == yarn) kept = kept_by_yarn(options, pairs, pair);
  return std::lerp(frequency / scaling.factor, frequency, std::clamp(kept, 0.0, 1.0));
}

}  // namespace

void require_rope(const RopeOptions& options, int64_t head_size) {
  require(options.width != 0 || head_size % 2 == 0, kRope.name, "the head size is ", head_size,
          ", but must be even");
  require(options.width >= 0 && options.width % 2 == 0 && options.width <= head_size, kRope.name,
          "width is ", options.width, ", but must be even, and at most the head size, ", head_size);
  require(options.base > 0, kRope.name, "base is ", options.base, ", but must be positive");
  const RopeScaling& scaling = options.scaling;
  require(scaling.factor > 0 && scaling.original_length > 0 &&
              scaling.high_freq_factor > scaling.low_freq_factor,
          kRope.name,
          "scaling needs a positive factor and original_length, and a high_freq_factor above "
          "low_freq_factor");
  require(
      scaling.kind != RopeScaling::Kind::yarn || (options.base > 1 && scaling.low_freq_factor > 0),
      kRope.name, "YaRN needs a base above 1, and a positive low_freq_factor");
  if (scaling.kind != RopeScaling::Kind::longrope) return;
  const int64_t pairs = rope_pairs(options, head_size);
  for (const std::vector<float>* factors : {&scaling.short_factors, &scaling.long_factors}) {
    require(std::ssize(*factors) == pairs && std::ranges::min(*factors) > 0, kRope.name,
            "LongRoPE needs ", pairs, " positive factors of each kind, one for each pair");
  }
}

std::vector<float> rope_table(const RopeOptions& options, int64_t head_size) {
  const RopeScaling& scaling = options.scaling;
  const bool has_two = scaling.kind == RopeScaling::Kind::longrope;
  const int64_t pairs = rope_pairs(options, head_size);
  std::vector<float> table((has_two ? 2 : 1) * pairs);
  for (int64_t i = 0; i < pairs; ++i) {
    const double frequency =
        frequency_of_pair(options, static_cast<double>(pairs), static_cast<double>(i));
    table[i] = static_cast<float>(frequency / (has_two ? scaling.short_factors[i] : 1));
    if (has_two) table[pairs + i] = static_cast<float>(frequency / scaling.long_factors[i]);
  }
  return table;
}

}  // namespace hs
