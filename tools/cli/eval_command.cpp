#include <algorithm>
#include <cmath>
#include <iostream>

#include "halfstep/error.h"
#include "run/folder/run_progress.h"
#include "run/tasks/example_batches.h"
#include "run/tasks/example_task.h"
#include "run/tasks/labels.h"
#include "run/tasks/language_model.h"
#include "run/tasks/own_dataset.h"
#include "run/tasks/record_set.h"
#include "run/tasks/record_task.h"
#include "run/tasks/scoring.h"
#include "run/training/evaluate.h"
#include "src/formats/checkpoint.h"
#include "tools/cli/common.h"
#include "tools/cli/loaded_model.h"

namespace hs {
namespace {

constexpr int64_t kLongestDefaultSequence = 1024;

struct DataToScore {
  ValidationBatches batches;
  int64_t seq_len = 0;
  int64_t tokens = 0;  // those that do not count too
};

class DataFinder {
 public:
  DataFinder(const SavedModel& saved, const ModelArguments& model, const EvalArguments& arguments,
             Logger log)
      : saved_(saved),
        model_(model),
        arguments_(arguments),
        log_(std::move(log)),
        run_(run_config(saved)) {
    const TransformerConfig& shape = saved.config();
    require_head(saved);
    require_fit(task() == Task::lm || (!arguments.train_on && arguments.format != DataFormat::text),
                saved, "--train-on and --format text are for language models");
    if (shape.position == Position::learned && seq_len(1) > shape.max_seq_len) {
      throw InputError{fmt::format("--seq-len is {}, but the model has {} positions", seq_len(1),
                                   shape.max_seq_len)};
    }
  }

  DataToScore find() const { return arguments_.data.empty() ? own_validation() : named_data(); }

 private:
  Task task() const { return task_of(saved_.config()); }

  std::optional<Tokenizer> tokenizer() const { return tokenizer_for(saved_, model_, log_); }

  int64_t seq_len(int64_t without_a_run) const {
    return arguments_.seq_len.value_or(run_ ? run_->data.seq_len : without_a_run);
  }

  int64_t rows(int64_t length) const {
    return arguments_.batch_size.value_or(std::max<int64_t>(1, kDefaultBatchTokens / length));
  }

  DataToScore of_text(const Tokens& tokens) const {
    const TransformerConfig& shape = saved_.config();
    const int64_t length = seq_len(std::min(shape.max_seq_len, kLongestDefaultSequence));
    return {consecutive_sequences(tokens, {rows(length), length, shape.vocab_size}),
            std::min(length, tokens.size() - 1), tokens.size()};
  }

  /// In rows no longer than they need, since a model may take far more than any record has.
  DataToScore of_records(RecordTokens records, int64_t longest_row) const {
    const int64_t tokens = records.tokens();
    int64_t length = std::min({longest_row, tokens, kLongestDefaultSequence});
    for (int64_t i = 0; i < records.records(); ++i) length = std::max(length, records.length(i));
    const Dataset packed =
        rows_of(std::make_shared<const RecordTokens>(std::move(records)), {length});
    return {batches_in_order(packed, 0, packed.size, rows(length)), length, tokens};
  }

  DataToScore own_validation() const {
    if (!run_ || std::ranges::count(run_->from_program, ProgramPart::data) > 0)
      refuse_without_data();
    Config config = *run_;
    const RunFiles files = find_run_files(config, log_);
    warn_if_changed(files);
    const ModelsTokenizer own{[this] { return tokenizer(); }, true};
    if (task() == Task::lm &&
        format_of(files.training, config.data.format, log_) == DataFormat::text) {
      const Tokens tokens = load_corpus(config, files, log_, own).validation;
      if (tokens.size() == 0) refuse_without_data();
      return of_text(tokens);
    }
    if (arguments_.seq_len || arguments_.train_on || !arguments_.fields.empty()) {
      throw InputError{"the run's own records are read as it read them; other ways need --data"};
    }
    if (config.eval_batches == 0) config.data.batch_size = rows(config.data.seq_len);
    config.model = saved_.config();
    const TaskData data = task() == Task::lm
                              ? record_data(config, files, own, log_)
                              : example_data(config, files, own, saved_.labels(), log_);
    if (data.validation.count == 0) refuse_without_data();
    return {data.validation, config.data.seq_len};
  }

  /// The run's own files are read as it read them, even if their names suggest otherwise.
  std::optional<DataFormat> named_format() const {
    if (arguments_.format || !run_) return arguments_.format;
    const auto is_named = [&](const std::optional<std::filesystem::path>& path) {
      std::error_code absent;
      return path && (std::filesystem::equivalent(*path, arguments_.data, absent) ||
                      *path == std::filesystem::absolute(arguments_.data));
    };
    const DataConfig& data = run_->data;
    return is_named(data.path) || is_named(data.val_path) ? data.format : std::nullopt;
  }

  DataToScore named_data() const {
    const DataFiles files =
        find_data_files(arguments_.data, log_, {named_format() == DataFormat::bytes});
    if (task() != Task::lm) return named_examples(files);
    if (format_of(files, named_format(), log_) == DataFormat::records) return named_records(files);
    const auto load = [this] { return tokenizer(); };
    const Tokens tokens =
        read_tokens(files, files.are_tokens ? if_supported(load, log_) : load(), log_);
    if (tokens.size() < 2) throw InputError{"--data: " + arguments_.data + " has under 2 tokens"};
    return of_text(tokens);
  }

  DataToScore named_records(const DataFiles& files) const {
    const DataConfig data = run_ ? run_->data : DataConfig{};
    const RecordSetOptions options{arguments_.fields.empty() ? data.fields : arguments_.fields,
                                   arguments_.train_on.value_or(data.train_on),
                                   seq_len(saved_.config().max_seq_len),
                                   saved_.config().vocab_size,
                                   "--seq-len",
                                   data.date};
    RecordSet set = read_record_set(files, required_tokenizer(saved_, model_, log_), options, log_);
    log_(LogLevel::info, "records: " + set.account());
    return of_records(std::move(set.tokens), options.seq_len);
  }

  DataToScore named_examples(const DataFiles& files) const {
    const bool classifies = task() == Task::classify;
    const ExampleOptions options =
        example_options(saved_, classifies ? RecordUse::classify : RecordUse::seq2seq,
                        arguments_.fields, arguments_.seq_len);
    ExampleSet set = read_examples(files, required_tokenizer(saved_, model_, log_), options, log_);
    log_(LogLevel::info, "records: " + set.account());
    if (classifies) number_labels(set, saved_.labels());
    const auto examples =
        std::make_shared<PaddedExamples>(std::move(set.examples), options.model, options.seq_len);
    return {validation_batches(examples, examples->size(), rows(examples->widest().inputs)),
            options.seq_len};
  }

  void warn_if_changed(const RunFiles& files) const {
    const std::string before = stored_fingerprint(Checkpoint{saved_.folder()});
    if (before.empty() || before == files.fingerprint()) return;
    log_(LogLevel::warning,
         "the data has changed since this checkpoint, so the loss does not compare with the run's");
  }

  [[noreturn]] static void refuse_without_data() {
    throw InputError{"this model has no validation data of its own; pass --data"};
  }

  const SavedModel& saved_;
  const ModelArguments& model_;
  const EvalArguments& arguments_;
  Logger log_;
  std::optional<Config> run_;
};

}  // namespace

int eval_command(const ModelArguments& model, const EvalArguments& arguments, Console& console) {
  const SavedModel saved = open_model(model, console);
  const DataToScore data = DataFinder{saved, model, arguments, console.logger()}.find();
  const LoadedModel loaded{saved, model, console};
  const Evaluation result = evaluate(loaded.parameters, scored(loaded.model), data.batches);
  const bool classifies = !saved.labels().empty();
  if (!std::isfinite(result.loss))
    console.log(LogLevel::warning, "the loss is not finite" + advice_on_overflow(loaded));
  const float perplexity = std::exp(result.loss);
  if (arguments.json) {
    Json json{{"model", saved.folder().string()},
              {"device", to_string(loaded.context.device())},
              {"precision", name_of(loaded.parameters.amp().precision())},
              {"seq_len", data.seq_len},
              {"tokens", result.counted},
              {"loss", number(result.loss)}};
    json.update(classifies ? Json{{"records", result.counted}}
                           : Json{{"perplexity", number(perplexity)}});
    for (const auto& [name, value] : result.metrics) json[name] = number(value);
    std::cout << to_document(json);
    return 0;
  }
  print_row(classifies ? "records" : "tokens",
            data.tokens > 0 ? fmt::format("{} of {}", result.counted, data.tokens)
                            : std::to_string(result.counted));
  print_row("loss", fmt::format("{:.4f}", result.loss));
  if (!classifies) print_row("perplexity", fmt::format("{:.3f}", perplexity));
  for (const auto& [name, value] : result.metrics) print_row(name, fmt::format("{:.4f}", value));
  return 0;
}

}  // namespace hs
