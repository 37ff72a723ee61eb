#include <algorithm>
#include <cmath>

#include "halfstep/inference.h"
#include "run/data/corpus.h"
#include "run/data/own_dataset.h"
#include "run/data/record_data.h"
#include "run/folder/run_progress.h"
#include "run/inference/completions.h"
#include "run/inference/loaded_model.h"
#include "run/training/devices.h"
#include "run/training/evaluate.h"
#include "run/training/validation_text.h"
#include "src/base/require.h"
#include "src/formats/checkpoint.h"

namespace hs {
namespace {

constexpr int64_t kLongestDefaultSequence = 1024;

struct DataToScore {
  ValidationBatches batches;
  std::optional<Tokenizer> tokenizer;
  int64_t seq_len = 0;
  int64_t tokens = 0;
  /// For `generate`: the records of the batches.
  std::vector<Example> examples{};
};

constexpr const char* kNeedsAnswers = "--generate needs records with answers, and a text has none";

/// The model's task, which for `generate` takes only records that have a prompt and an answer.
Task task_to_score(const OpenedModel& model, const EvaluateOptions& options) {
  if (!options.generate) return model.task;
  model.require_fit(model.task.writes_text, "it writes no text for --generate to score");
  require(options.train_on != TrainOn::all, "--generate",
          "it scores answers, so it does not go with --train-on all");
  Task task = model.task;
  if (!task.is_next_token) return task;
  task.encode = [encode = task.encode](const Record& record, ExampleEncoder& encoder) {
    if (record.document().kind == Document::Kind::text) throw InputError{kNeedsAnswers};
    return encode(record, encoder);
  };
  return task;
}

class DataFinder {
 public:
  DataFinder(const OpenedModel& model, const EvaluateOptions& options)
      : model_(model),
        task_(task_to_score(model, options)),
        shape_(model.saved.config()),
        options_(options),
        log_(model.options.log) {
    model.require_head();
    model.require_fit(task_.is_next_token ||
                          (!options.train_on &&
                           options.format.value_or(DataFormat::records) == DataFormat::records),
                      "--train-on and --format text are for language models");
    model.require_positions(options.seq_len);
    require(options.batch_size.value_or(1) > 0 && (!options.dataset || options.data.empty()),
            "EvaluateOptions",
            "any batch_size must be positive, and only one of data and dataset may be given");
  }

  DataToScore find() const {
    if (!options_.dataset) return options_.data.empty() ? own_validation() : named_data();
    require_examples("EvaluateOptions", "dataset", *options_.dataset);
    const int64_t rows = options_.batch_size.value_or(DatasetBatchOptions{}.batch_size);
    return {batches_in_order(*options_.dataset, 0, options_.dataset->size, rows),
            tokenizer_if_supported()};
  }

 private:
  std::optional<Tokenizer> tokenizer_if_supported() const {
    return if_supported([this] { return model_.tokenizer(); }, log_);
  }

  BatchLimit limit() const { return {fastest_batch_tokens(model_.device()), options_.batch_size}; }

  DataToScore of_text(const Tokens& tokens, const std::optional<Tokenizer>& tokenizer) const {
    const std::optional<Config>& run = model_.run;
    const bool suits_text = run && (!run->chooses(Choice::seq_len) || options_.data.empty());
    const int64_t length = options_.seq_len.value_or(
        suits_text ? run->data.seq_len : std::min(shape_.max_seq_len, kLongestDefaultSequence));
    return {consecutive_sequences(tokens, {limit().rows_of(length), length, shape_.vocab_size}),
            tokenizer, std::min(length, tokens.size() - 1), tokens.size()};
  }

  DataToScore own_validation() const {
    if (!model_.run || model_.is_from_program(ProgramPart::data)) refuse_without_data();
    Config config = *model_.run;
    config.data = model_.data;
    const RunFiles files = find_run_files(config, log_);
    const std::string before = stored_fingerprint(Checkpoint{model_.saved.folder()});
    if (is_other_data(before, files.fingerprint())) {
      warn(log_,
           "the data has changed since this checkpoint, so the loss does not compare with the "
           "run's");
    }
    const ModelsTokenizer own{[this] { return model_.tokenizer(); }, true};
    if (!are_records(files.training, task_, config.data.format, log_)) {
      const Corpus corpus = load_corpus(config, files, log_, own);
      if (corpus.validation.size() == 0) refuse_without_data();
      return of_text(corpus.validation, corpus.tokenizer);
    }
    if (options_.seq_len || options_.train_on || !options_.fields.empty()) {
      throw InputError{"the run's own records are read as it read them; other ways need --data"};
    }
    config.model = shape_;
    if (options_.generate) config.data.layout.train_on = TrainOn::answers;
    std::vector<Example> examples;
    const TaskData data = record_data(config, task_, files, own, model_.saved.labels(), log_,
                                      options_.generate ? &examples : nullptr);
    if (data.validation_size == 0) refuse_without_data();
    return {data.validation_in(limit()), data.tokenizer, config.data.seq_len, 0,
            std::move(examples)};
  }

  /// The run's own files are read as it read them, even if their names suggest otherwise.
  std::optional<DataFormat> named_format() const {
    if (options_.format || !model_.run) return options_.format;
    const auto is_named = [&](const std::optional<std::filesystem::path>& path) {
      std::error_code absent;
      return path && (equivalent(*path, options_.data, absent) || *path == absolute(options_.data));
    };
    const DataConfig& data = model_.run->data;
    return is_named(data.path) || is_named(data.val_path) ? data.format : std::nullopt;
  }

  DataToScore named_data() const {
    const std::optional<DataFormat> format = named_format();
    const DataFiles files = find_data_files(options_.data, log_, {format == DataFormat::bytes});
    if (are_records(files, task_, format, log_)) return named_records(files);
    const std::optional<Tokenizer> tokenizer =
        files.are_tokens ? tokenizer_if_supported() : model_.tokenizer();
    const Tokens tokens = read_tokens(files, tokenizer, log_);
    if (tokens.size() < 2) refuse("--data", options_.data.string(), " has under 2 tokens");
    return of_text(tokens, tokenizer);
  }

  DataToScore named_records(const DataFiles& files) const {
    ExampleOptions reading = model_.example_options(options_.fields, options_.seq_len);
    reading.task = task_;
    reading.layout.train_on =
        options_.generate ? TrainOn::answers : options_.train_on.value_or(reading.layout.train_on);
    ExampleSet set = read_examples(files, reading, log_);
    inform(log_, "records: ", set.account(task_));
    if (!set.ignored.empty()) inform(log_, describe_ignored(set.ignored));

    // Rows are no longer than they need be, since a model may take far more than any record has.
    const int64_t tokens = task_.is_next_token ? count_tokens(set.examples) : 0;
    int64_t length = std::min({reading.seq_len, tokens, kLongestDefaultSequence});
    for (const Example& example : set.examples) {
      length = std::max(length, std::ssize(example.ids));
      for (const Example& part : example.parts) length = std::max(length, std::ssize(part.ids));
    }
    Config config{.model = shape_};
    config.data.seq_len = task_.is_next_token ? length : reading.seq_len;
    std::vector<Example> examples = options_.generate ? set.examples : std::vector<Example>{};
    return {batches_to_score(std::move(set.examples), task_, config)(limit()), reading.tokenizer,
            config.data.seq_len, tokens, std::move(examples)};
  }

  [[noreturn]] static void refuse_without_data() {
    throw InputError{"this model has no validation data of its own; pass --data"};
  }

  const OpenedModel& model_;
  Task task_;
  const TransformerConfig& shape_;
  const EvaluateOptions& options_;
  const Logger& log_;
};

}  // namespace

EvaluateResult evaluate(const ModelOptions& model, const EvaluateOptions& options) {
  const OpenedModel opened{model};
  const DataToScore data = DataFinder{opened, options}.find();
  const Tokenizer* tokenizer = data.tokenizer ? &*data.tokenizer : nullptr;
  if (options.generate && (data.examples.empty() || !tokenizer)) throw InputError{kNeedsAnswers};
  GenerateOptions greedy =
      options.generate ? opened.generation(*tokenizer, {.temperature = 0}) : GenerateOptions{};
  greedy.batch_size = options.batch_size.value_or(0);
  opened.score_references();
  const LoadedModel loaded{opened, data.tokenizer, ModelUse::evaluation};
  Evaluation result = evaluate(loaded.parameters, loaded.objective, data.batches);
  if (options.generate) {
    result.metrics["exact_match"] =
        exact_match(loaded, opened.task, *tokenizer, greedy, data.examples);
  }
  if (!std::isfinite(result.loss))
    warn(opened.options.log, "the loss is not finite", loaded.advice_on_overflow());
  warn_of_unpredicted_labels(result.by_label, opened.saved.labels(), opened.options.log);
  return {.folder = opened.saved.folder(),
          .device = loaded.context.device(),
          .precision = loaded.parameters.amp().precision(),
          .seq_len = data.seq_len,
          .loss = result.loss,
          .metrics = result.metrics,
          .counted = result.counted,
          .counts_tokens = opened.task.writes_text && !loaded.objective.is_mean_over_rows,
          .tokens = data.tokens,
          .labels = opened.saved.labels(),
          .by_label = result.by_label,
          .counts_words = opened.task.head == HeadKind::tags};
}

}  // namespace hs
