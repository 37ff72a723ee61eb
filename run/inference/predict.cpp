#include <algorithm>
#include <numeric>

#include "halfstep/inference.h"
#include "run/inference/completions.h"
#include "run/inference/embedding.h"
#include "run/inference/predict_rows.h"
#include "src/base/require.h"
#include "src/formats/json.h"

namespace hs {
namespace {

Json json_of(bool value) { return value; }
Json json_of(float value) { return number(value); }
Json json_of(int64_t value) { return value; }
Json json_of(const std::string& value) { return value; }
Json json_of(const Prediction& prediction);

template <class T>
Json json_of(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(json_of(item));
  return list;
}

Json json_of(const Prediction& prediction) {
  Json object = Json::object();
  for (const auto& [name, value] : prediction.fields) {
    object[name] = std::visit([](const auto& held) { return json_of(held); }, value);
  }
  return object;
}

/// Puts the `count` likeliest labels in place of the scores of all.
void keep_top_scores(Prediction& prediction, const std::vector<std::string>& labels,
                     int64_t count) {
  for (auto& [name, value] : prediction.fields) {
    const auto* scores = std::get_if<std::vector<float>>(&value);
    if (name != "scores" || !scores || scores->size() != labels.size()) continue;
    std::vector<size_t> order(labels.size());
    std::iota(order.begin(), order.end(), 0);
    const auto end = order.begin() + std::min(count, std::ssize(order));
    std::ranges::partial_sort(order, end, {},
                              [&](size_t i) { return std::pair{-(*scores)[i], i}; });
    std::vector<Prediction> top;
    for (const size_t i : std::span{order.begin(), end})
      top.push_back({{{"label", labels[i]}, {"score", (*scores)[i]}}});
    name = "top";
    value = std::move(top);
    return;
  }
  throw InputError{"--top needs a classifier, which gives each label a score"};
}

}  // namespace

std::string Prediction::to_json() const {
  return json_of(*this).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<Prediction> predict(const ModelOptions& model, const PredictOptions& options) {
  require(
      !options.data.empty() && options.batch_size.value_or(1) > 0 && options.top.value_or(1) > 0,
      "PredictOptions", "data must name the records, and any batch_size and top must be positive");
  OpenedModel opened{model};
  const bool embeds = options.embed || (!model.task && opened.task.embeds);
  require(embeds || options.prompt_name.empty(), "--prompt-name", "it needs --embed");
  std::optional<int64_t> own_length;
  if (embeds) {
    const Embedder embedder = embedder_for(opened.saved, opened.task, options.prompt_name);
    opened.task = embedder.task;
    own_length = embedder.seq_len;
  } else {
    opened.require_head();
  }
  const SamplingChoices& sampling = options.sampling;
  if (!opened.task.writes_text && (sampling.max_tokens || asks_for_samples(options))) {
    warn(opened.options.log,
         "--max-tokens and the flags for sampling have no effect, since no completion is written");
  }
  ExampleOptions reading =
      opened.example_options(options.fields, options.seq_len ? options.seq_len : own_length);
  if (own_length && !options.seq_len) reading.seq_len_name = "the model's max_seq_length";
  const GenerateOptions generation = !opened.task.writes_text
                                         ? GenerateOptions{}
                                         : generation_for(opened, reading.tokenizer, options);
  if (embeds) reading.record_kind.reset();
  QuestionReader reader{options.data, reading, opened.options.log};
  const LoadedModel loaded{opened, reading.tokenizer, ModelUse::prediction};

  std::vector<Prediction> kept;
  const auto take = [&](Prediction prediction) {
    if (options.top) keep_top_scores(prediction, reading.labels, *options.top);
    options.on_prediction ? options.on_prediction(prediction)
                          : kept.push_back(std::move(prediction));
  };
  if (opened.task.writes_text) {
    predict_completions(reader,
                        {loaded, reading, generation, options.samples, take, opened.options.log});
  } else {
    predict_rows(reader, {loaded, reading, options.batch_size, take});
  }
  return kept;
}

}  // namespace hs
