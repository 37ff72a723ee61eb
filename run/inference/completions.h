// Prediction and scoring for the tasks that write text.
#pragma once

#include "run/inference/loaded_model.h"
#include "run/inference/question_reader.h"

namespace hs {

bool asks_for_samples(const PredictOptions& options);

/// Greedy, unless the options ask for any kind of sampling.
GenerateOptions generation_for(const OpenedModel& model, const Tokenizer& tokenizer,
                               const PredictOptions& options);

struct CompletionOptions {
  const LoadedModel& model;
  const ExampleOptions& reading;
  GenerateOptions generation;
  /// If given, each prediction has so many completions.
  std::optional<int64_t> samples;
  /// Gets each, with the fields of its origin first, in the records' order.
  std::function<void(Prediction)> take;
  Logger log;
};

void predict_completions(QuestionReader& reader, const CompletionOptions& options);

/// The share of the examples whose last answer the model writes, but for white space around it,
/// when it is given all that comes before. An answer that was cut is a miss.
float exact_match(const LoadedModel& loaded, const Task& task, const Tokenizer& tokenizer,
                  GenerateOptions generation, std::span<const Example> examples);

}  // namespace hs
