#include "src/generation/logit_rules.h"

#include <algorithm>
#include <set>
#include <utility>

namespace hs {

bool has_logit_rules(const GenerateOptions& options) {
  return options.repetition_penalty != 1 || options.no_repeat_ngram_size > 0 ||
         options.min_tokens > 0 || options.min_length > 0 || !options.banned.empty();
}

void apply_logit_rules(const GenerateOptions& options, std::span<const int32_t> text,
                       int64_t written, std::span<float> logits) {
  constexpr float kNever = -1e30F;  // the draw takes an infinite logit for an overflow
  const auto has_logit = [&](int32_t id) { return id >= 0 && std::cmp_less(id, logits.size()); };
  const auto ban_last_of = [&](std::span<const int32_t> tokens) {
    if (tokens.empty() || tokens.size() - 1 > text.size() || !has_logit(tokens.back())) return;
    const size_t lead = tokens.size() - 1;
    if (std::ranges::equal(tokens.first(lead), text.last(lead))) logits[tokens.back()] = kNever;
  };

  const float penalty = options.repetition_penalty;
  for (const int32_t id : std::set(text.begin(), text.end())) {
    if (has_logit(id)) logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
  const int64_t size = options.no_repeat_ngram_size;
  for (int64_t first = 0; size > 0 && first + size <= std::ssize(text); ++first)
    ban_last_of(text.subspan(first, size));
  for (const std::vector<int32_t>& tokens : options.banned) ban_last_of(tokens);
  if (written >= options.min_tokens && std::ssize(text) >= options.min_length) return;
  for (const int32_t& id : options.end_tokens) ban_last_of({&id, 1});
}

}  // namespace hs
