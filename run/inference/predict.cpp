#include <algorithm>
#include <cmath>

#include "halfstep/inference.h"
#include "run/data/padded_rows.h"
#include "run/inference/embedding.h"
#include "run/inference/loaded_model.h"
#include "src/base/require.h"
#include "src/formats/json.h"

namespace hs {
namespace {

/// This many records at a time are sorted by length, predicted, and given out in their own order.
constexpr int64_t kWindow = 4096;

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

bool has_only_finite_numbers(const Prediction& prediction) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return std::ranges::all_of(prediction.fields, [&](const auto& field) {
    const auto* one = std::get_if<float>(&field.second);
    const auto* many = std::get_if<std::vector<float>>(&field.second);
    return (!one || is_finite(*one)) && (!many || std::ranges::all_of(*many, is_finite));
  });
}

/// For the examples from `first` on, in their order.
std::vector<Prediction> predict_window(const LoadedModel& loaded, const PaddedExamples& examples,
                                       int64_t first, int64_t rows,
                                       const GenerateOptions& generation) {
  const std::vector<int64_t> order =
      examples.by_length(first, std::min(first + kWindow, examples.size()));
  std::vector<Prediction> window(order.size());
  for (std::span rest{order}; !rest.empty();) {
    const std::span some = rest.first(std::min(rows, std::ssize(rest)));
    rest = rest.subspan(some.size());
    Questions questions{
        {}, examples.batch(loaded.context, some, examples.lengths_for(some)), generation};
    for (const int64_t index : some) questions.examples.push_back(examples[index]);
    std::vector<Prediction> answers = answer(loaded.objective, loaded.parameters, questions);
    if (!std::ranges::all_of(answers, has_only_finite_numbers)) {
      throw Error{"the model's result is not finite" + loaded.advice_on_overflow()};
    }
    for (size_t i = 0; i < some.size(); ++i) window[some[i] - first] = std::move(answers[i]);
  }
  return window;
}

}  // namespace

std::string Prediction::to_json() const {
  return json_of(*this).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<Prediction> predict(const ModelOptions& model, const PredictOptions& options) {
  require(!options.data.empty() && options.batch_size.value_or(1) > 0, "PredictOptions",
          "data must name the records, and any batch_size must be positive");
  OpenedModel opened{model};
  require(options.embed || options.prompt_name.empty(), "--prompt-name", "it needs --embed");
  std::optional<int64_t> own_length;
  if (options.embed) {
    const Embedder embedder = embedder_for(opened.saved, opened.task, options.prompt_name);
    opened.task = embedder.task;
    own_length = embedder.seq_len;
  } else {
    opened.require_head();
  }
  if (options.max_tokens && !opened.task.writes_text) {
    warn(opened.options.log, "--max-tokens has no effect, since no completion is written");
  }
  ExampleOptions reading =
      opened.example_options(options.fields, options.seq_len ? options.seq_len : own_length);
  if (own_length && !options.seq_len) reading.seq_len_name = "the model's max_seq_length";
  const GenerateOptions generation =
      !opened.task.writes_text ? GenerateOptions{}
                               : opened.generation(reading.tokenizer, {options.max_tokens, 0.0F});
  reading.records.with_answers = false;
  if (options.embed) reading.record_kind.reset();
  const Logger& log = opened.options.log;
  ExampleSet records = read_examples(find_data_files(options.data, log), reading, log);
  if (!records.ignored.empty()) inform(log, describe_ignored(records.ignored));
  const PaddedExamples examples{std::move(records.examples), reading.model, reading.seq_len};
  const LoadedModel loaded{opened, reading.tokenizer, ModelUse::prediction};
  const int64_t rows = options.batch_size.value_or(
      std::max<int64_t>(1, kDefaultBatchTokens / examples.widest().inputs));

  std::vector<Prediction> kept;
  auto origin = records.origins.begin();
  int64_t unfinished = 0;
  for (int64_t first = 0; first < examples.size(); first += kWindow) {
    for (Prediction& prediction : predict_window(loaded, examples, first, rows, generation)) {
      const auto& place = (origin++)->fields;
      prediction.fields.insert(prediction.fields.begin(), place.begin(), place.end());
      unfinished += prediction.finished ? 0 : 1;
      options.on_prediction ? options.on_prediction(prediction)
                            : kept.push_back(std::move(prediction));
    }
  }
  if (unfinished > 0) {
    warn(opened.options.log, unfinished,
         " of the completions had not ended; --max-tokens allows more");
  }
  return kept;
}

}  // namespace hs
