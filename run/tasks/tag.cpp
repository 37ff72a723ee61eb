// An encoder gives each word a tag, which it reads off the word's first piece.
#include <algorithm>
#include <cmath>

#include "halfstep/ops.h"
#include "halfstep/task.h"
#include "run/tasks/entities.h"
#include "src/base/require.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

Fit fit_for_tag(const TransformerConfig& model) {
  if (model.inputs().kind != ModelKind::encoder) return Fit::none;
  return model.head == HeadKind::tags ? Fit::natural : Fit::possible;
}

Example words_with_tags(const Record& record, ExampleEncoder& encoder) {
  const std::vector<std::string> words = record.texts("tokens");
  const std::vector<std::string> names = record.texts("tags");
  if (names.size() != words.size()) {
    throw input_error("the record has ", words.size(), " tokens and ", names.size(),
                      " tags, but needs one tag for each token");
  }
  Example example = encoder.words(words);
  for (int32_t& target : example.targets) {
    if (target != kIgnoredTarget) target = encoder.label(names[target]);
  }
  if (std::ranges::count(example.targets, kIgnoredTarget) < std::ssize(example.targets))
    return example;
  encoder.warn("had to be dropped for want of a word with a tag");
  return {};
}

/// Chinese has no spaces, so each of its characters is a word.
bool stands_alone(char32_t code) {
  return is_punctuation(code) || (code >= 0x3400 && code <= 0x9FFF) ||
         (code >= 0xF900 && code <= 0xFAFF) || (code >= 0x20000 && code < 0x30000);
}

/// Cuts as BERT does. `places` gets each word's start and end, in characters.
std::vector<std::string> words_of_text(const std::string& text, std::vector<int32_t>& places) {
  std::vector<std::string> words;
  int32_t count = 0;
  bool is_open = false;
  for_each_character(text, [&](char32_t code, size_t /*offset*/) {
    if (!is_white_space(code)) {
      if (!is_open || stands_alone(code)) {
        words.emplace_back();
        places.insert(places.end(), 2, count);
      }
      words.back() += to_utf8(code);
      places.back() = count + 1;
    }
    is_open = !is_white_space(code) && !stands_alone(code);
    ++count;
  });
  return words;
}

/// The memo of a list of words is their number. That of a text is each word's start and end.
Example words_to_tag(const Record& record, ExampleEncoder& encoder) {
  const bool is_text = record.format().needed.front() == "text";
  std::vector<int32_t> memo;
  const std::vector<std::string> words =
      is_text ? words_of_text(record.text("text"), memo) : record.texts("tokens");
  Example example = encoder.words(words);
  example.memo = is_text ? memo : std::vector{static_cast<int32_t>(words.size())};
  return example;
}

/// `chosen` has a tag for each piece. A word with no piece is outside every entity.
Prediction tags_or_entities(const Example& example, std::span<const float> chosen,
                            const std::vector<std::string>& labels) {
  const std::vector<int32_t>& memo = example.memo;
  std::vector<int32_t> words;
  std::vector<int32_t> tags;
  for (size_t piece = 0; piece < example.targets.size(); ++piece) {
    if (example.targets[piece] == kIgnoredTarget) continue;
    if (!std::isfinite(chosen[piece])) return {{{"tags", NAN}}};  // which the caller reports
    words.push_back(example.targets[piece]);
    tags.push_back(static_cast<int32_t>(chosen[piece]));
  }
  if (memo.size() == 1) {
    std::vector<std::string> names(memo[0], std::ranges::count(labels, "O") > 0 ? "O" : "");
    for (size_t i = 0; i < words.size(); ++i) names[words[i]] = labels[tags[i]];
    return {{{"tags", names}}};
  }
  std::vector<Entity> entities;
  if (marks_entities(labels)) {
    entities = entities_in(tags, labels);
  } else {
    for (int64_t i = 0; i < std::ssize(tags); ++i) entities.push_back({i, i + 1, labels[tags[i]]});
  }
  std::vector<Prediction> found;
  found.reserve(entities.size());
  for (const auto& [first, end, type] : entities) {
    found.push_back({{{"start", int64_t{memo[2 * words[first]]}},
                      {"end", int64_t{memo[(2 * words[end - 1]) + 1]}},
                      {"label", type}}});
  }
  return {{{"entities", found}}};
}

struct TagCounts {
  void add(const std::vector<int32_t>& wanted, const std::vector<int32_t>& chosen,
           const std::vector<std::string>& labels) {
    words += static_cast<float>(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) right_words += wanted[i] == chosen[i] ? 1 : 0;
    const std::vector<Entity> real = entities_in(wanted, labels);
    entities += static_cast<float>(real.size());
    for (const Entity& entity : entities_in(chosen, labels)) {
      ++found;
      hits += std::ranges::binary_search(real, entity) ? 1 : 0;
    }
  }

  float words = 0;
  float right_words = 0;
  float entities = 0;
  float found = 0;
  float hits = 0;
};

std::vector<Metric> tag_metrics(const TaskModel& model, const Batch& batch) {
  const Tensor logits = model.backbone->logits(batch);
  const std::vector<int32_t> targets = batch.targets.to_ints();
  const std::vector<int32_t> likeliest = argmax(logits).to_ints();
  TagCounts counts;
  for (int64_t row = 0; row < logits.dim(0); ++row) {
    std::vector<int32_t> wanted;
    std::vector<int32_t> chosen;
    for (int64_t at = row * logits.dim(1); at < (row + 1) * logits.dim(1); ++at) {
      if (targets[at] < 0 || targets[at] >= logits.dim(2)) continue;
      wanted.push_back(targets[at]);
      chosen.push_back(likeliest[at]);
    }
    counts.add(wanted, chosen, model.labels);
  }
  const auto figure = [&](float value) { return Tensor::full(logits.context(), {}, value); };
  std::vector<Metric> metrics{
      {"loss", cross_entropy(logits, batch.targets, {.reduction = Reduction::sum}),
       figure(counts.words)},
      {"accuracy", figure(counts.right_words), figure(counts.words)}};
  if (!marks_entities(model.labels)) return metrics;
  metrics.push_back({"f1", figure(2 * counts.hits), figure(counts.entities + counts.found)});
  metrics.push_back({"precision", figure(counts.hits), figure(counts.found)});
  metrics.push_back({"recall", figure(counts.hits), figure(counts.entities)});
  return metrics;
}

Objective tag_objective(const TaskModel& model) {
  return {.loss = [model](const Batch& batch) { return model.backbone->loss(batch); },
          .metrics = [model](const Batch& batch) { return tag_metrics(model, batch); },
          .outputs =
              [model](const Batch& batch) {
                const Tensor logits = cast(model.backbone->logits(batch), DType::fp32);
                // The second term is 0, or NaN if a logit is not finite.
                return add(cast(argmax(logits), DType::fp32), scale(sum(logits, -1), 0));
              },
          .prediction_of =
              [model](const Example& example, std::span<const float> chosen) {
                return tags_or_entities(example, chosen, model.labels);
              },
          .has_metrics_on_host = true};
}

}  // namespace

Task tag_task() {
  return {.name = "tag",
          .schema = {.formats = {{.needed = {"tokens", "tags"}}},
                     .questions = {{.needed = {"text"}}, {.needed = {"tokens"}}},
                     .example = "{tokens: words, tags: pos_tags}"},
          .fit = fit_for_tag,
          .models = "BERT, DistilBERT, RoBERTa or ModernBERT",
          .labels_of = [](const Record& record) { return record.texts("tags"); },
          .encode = words_with_tags,
          .ask = words_to_tag,
          .build = tag_objective,
          .head = HeadKind::tags};
}

}  // namespace hs
