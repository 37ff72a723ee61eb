#include "run/data/show_example.h"

#include <algorithm>
#include <utility>

#include "halfstep/ops.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

/// With the special tokens, and without the middle of a long text.
std::string show_tokens(std::span<const int32_t> ids, const Tokenizer& tokenizer) {
  constexpr int64_t kAtEachEnd = 40;
  if (std::ssize(ids) <= 2 * kAtEachEnd) return tokenizer.decode_continuation(ids);
  return tokenizer.decode_continuation(ids.first(kAtEachEnd)) + " ... " +
         tokenizer.decode_continuation(ids.last(kAtEachEnd));
}

std::string show_next_tokens(const Example& example, const Tokenizer& tokenizer) {
  const auto counts = [&](size_t i) {
    return i > 0 && i <= example.targets.size() && example.targets[i - 1] != kIgnoredTarget;
  };
  std::string shown;
  for (size_t first = 0, end = 0; first < example.ids.size(); first = end) {
    while (end < example.ids.size() && counts(end) == counts(first)) ++end;
    const std::string text =
        show_tokens(std::span{example.ids}.subspan(first, end - first), tokenizer);
    shown += counts(first) ? "«" + text + "»" : text;
  }
  return shown;
}

/// Each word, with its tag after it.
std::string show_tags(const Example& example, const ExampleOptions& options) {
  constexpr size_t kMostPieces = 60;
  std::string shown;
  std::string tag;
  for (size_t i = 0; i < std::min({example.ids.size(), example.targets.size(), kMostPieces}); ++i) {
    const bool has_tag =
        std::cmp_less(static_cast<uint32_t>(example.targets[i]), options.labels.size());
    if (has_tag || options.tokenizer.is_special(example.ids[i]))
      shown += std::exchange(tag, has_tag ? "«" + options.labels[example.targets[i]] + "»" : "");
    shown += options.tokenizer.decode_continuation({&example.ids[i], 1});
  }
  return shown + tag + (example.ids.size() > kMostPieces ? " ..." : "");
}

std::string show_flags(const Example& example, const std::vector<std::string>& labels) {
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(labels.size(), example.values.size()); ++i) {
    if (example.values[i] != 0) names.push_back(labels[i]);
  }
  return listed(names);
}

}  // namespace

std::string show_example(const Example& example, const ExampleOptions& options) {
  const Tokenizer& tokenizer = options.tokenizer;
  if (options.task.is_next_token) return on_one_line(show_next_tokens(example, tokenizer));
  if (options.model.head == HeadKind::tags) return on_one_line(show_tags(example, options));
  const auto text_of = [&](const std::vector<int32_t>& ids) {
    const std::string text = show_tokens(ids, tokenizer);
    return text.substr(text.starts_with(' ') ? 1 : 0);
  };
  if (!example.parts.empty()) {
    const auto shown = [&](const Example& one) {
      return one.targets.empty() ? text_of(one.ids) : show_next_tokens(one, tokenizer);
    };
    std::string line = shown(example);
    for (const Example& part : example.parts) line += " | " + shown(part);
    return on_one_line(line);
  }
  std::string answer = shortened(listed(example.values));
  if (options.model.head == HeadKind::several_labels) answer = show_flags(example, options.labels);
  if (options.model.inputs().kind == ModelKind::encoder_decoder) answer += text_of(example.targets);
  if (example.label &&
      std::cmp_less(static_cast<uint32_t>(*example.label), options.labels.size())) {
    answer += options.labels[*example.label];
  }
  return on_one_line(text_of(example.ids) + (answer.empty() ? "" : " «" + answer + "»"));
}

}  // namespace hs
