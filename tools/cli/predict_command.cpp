#include <algorithm>
#include <cmath>
#include <iostream>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "run/tasks/example_batches.h"
#include "run/tasks/example_task.h"
#include "src/formats/json.h"
#include "tools/cli/loaded_model.h"

namespace hs {
namespace {

/// This many records at a time are sorted by length, predicted, and printed in their own order.
constexpr int64_t kWindow = 4096;

using Indices = std::span<const int64_t>;

class Predictor {
 public:
  Predictor(const LoadedModel& loaded, const SavedModel& saved, const Tokenizer& tokenizer,
            const PaddedExamples& examples, const PredictArguments& arguments)
      : loaded_(loaded),
        labels_(saved.labels()),
        tokenizer_(tokenizer),
        examples_(examples),
        arguments_(arguments) {}

  /// A line of output for each of those examples.
  std::vector<Json> operator()(Indices indices) {
    const Inference inference{loaded_.context};
    const Autocast autocast{loaded_.context, loaded_.parameters.amp()};
    if (arguments_.embed) return embed(indices);
    return !loaded_.model->start_token() ? classify(indices) : complete(indices);
  }

  int64_t unfinished() const { return unfinished_; }

 private:
  Batch batch_of(Indices indices) const {
    return examples_.batch(loaded_.context, indices, examples_.lengths_for(indices));
  }

  template <class Floats>
  Json finite_numbers(const Floats& values) const {
    Json list = Json::array();
    for (const auto value : values) {
      if (!std::isfinite(value))
        throw Error{"the model's result is not finite" + advice_on_overflow(loaded_)};
      list.push_back(number(static_cast<float>(value)));
    }
    return list;
  }

  std::vector<Json> classify(Indices indices) const {
    const Tensor logits = loaded_.model->logits(batch_of(indices));
    const std::vector<float> all = softmax(cast(logits, DType::fp32)).to_floats();
    std::vector<Json> lines;
    for (size_t row = 0; row < indices.size(); ++row) {
      const auto scores = std::span{all}.subspan(row * labels_.size(), labels_.size());
      lines.push_back({{"label", labels_[std::ranges::max_element(scores) - scores.begin()]},
                       {"scores", finite_numbers(scores)}});
    }
    return lines;
  }

  std::vector<Json> embed(Indices indices) const {
    const Batch batch = batch_of(indices);
    const Tensor states = loaded_.model->hidden_states(batch);
    const std::vector<float> all = states.to_floats();
    const int64_t width = states.dim(2);
    std::vector<Json> lines;
    for (int64_t row = 0; row < std::ssize(indices); ++row) {
      const int64_t tokens = std::ssize(examples_[indices[row]].ids);
      std::vector<double> mean(width);
      for (int64_t i = 0; i < tokens * width; ++i) {
        mean[i % width] += all[(row * states.dim(1) * width) + i] / static_cast<double>(tokens);
      }
      lines.push_back({{"embedding", finite_numbers(mean)}});
    }
    return lines;
  }

  std::vector<Json> complete(Indices indices) {
    const GenerateOptions options{
        .max_tokens = arguments_.max_tokens.value_or(GenerateOptions{}.max_tokens),
        .temperature = 0,
        .vocab_size = tokenizer_.vocab_size(),
        .end_tokens = tokenizer_.end_tokens()};
    std::vector<std::vector<int32_t>> sources;
    for (const int64_t index : indices) sources.push_back(examples_[index].ids);
    std::vector<Json> lines;
    for (const auto& answer : generate_answers(*loaded_.model, sources, options)) {
      unfinished_ += std::ssize(answer) == options.max_tokens ? 1 : 0;
      lines.push_back({{"completion", plain_text_of(answer, tokenizer_)}});
    }
    return lines;
  }

  const LoadedModel& loaded_;
  const std::vector<std::string>& labels_;
  const Tokenizer& tokenizer_;
  const PaddedExamples& examples_;
  const PredictArguments& arguments_;
  int64_t unfinished_ = 0;
};

void print_predictions(Predictor& predict, const PaddedExamples& examples, int64_t rows) {
  for (int64_t first = 0; first < examples.size() && std::cout; first += kWindow) {
    const std::vector<int64_t> order =
        examples.by_length(first, std::min(first + kWindow, examples.size()));
    std::vector<std::string> lines(order.size());
    for (Indices rest{order}; !rest.empty();) {
      const Indices some = rest.first(std::min(rows, std::ssize(rest)));
      const std::vector<Json> results = predict(some);
      for (size_t i = 0; i < some.size(); ++i) {
        lines[some[i] - first] = results[i].dump(-1, ' ', false, Json::error_handler_t::replace);
      }
      rest = rest.subspan(some.size());
    }
    for (const std::string& line : lines) std::cout << line << '\n';
    std::cout.flush();
  }
}

}  // namespace

int predict_command(const ModelArguments& model, const PredictArguments& arguments,
                    Console& console) {
  const Logger log = console.logger();
  const SavedModel saved = open_model(model, console);
  const Task task = task_of(saved.config());
  require_fit(task != Task::lm, saved, "predict is for BERT and T5, so use generate or chat");
  if (!arguments.embed) require_head(saved);
  if (arguments.max_tokens && (arguments.embed || task == Task::classify)) {
    log(LogLevel::warning, "--max-tokens has no effect, since no completion is written");
  }

  const Tokenizer tokenizer = required_tokenizer(saved, model, log);
  const ExampleOptions options =
      example_options(saved, task == Task::classify ? RecordUse::texts : RecordUse::prompts,
                      arguments.fields, arguments.seq_len);
  const PaddedExamples examples{
      read_examples(find_data_files(arguments.data, log), tokenizer, options, log).examples,
      options.model, options.seq_len};
  const LoadedModel loaded{saved, model, console};
  Predictor predict{loaded, saved, tokenizer, examples, arguments};
  print_predictions(predict, examples,
                    arguments.batch_size.value_or(
                        std::max<int64_t>(1, kDefaultBatchTokens / examples.widest().inputs)));
  if (predict.unfinished() > 0) {
    log(LogLevel::warning,
        concatenate(predict.unfinished(),
                    " of the completions had not ended; --max-tokens allows more"));
  }
  return 0;
}

}  // namespace hs
