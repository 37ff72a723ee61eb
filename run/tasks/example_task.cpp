#include "run/tasks/example_task.h"

#include <algorithm>
#include <cmath>

#include "run/tasks/example_batches.h"
#include "run/tasks/labels.h"
#include "run/tasks/record_task.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

using Examples = std::vector<Example>;

constexpr int64_t kDefaultSamples = 3;

void check_keys(const Config& config, const Logger& log) {
  const DataConfig& data = config.data;
  const std::string kind = describe_kind(config.model);
  if (!data.path) config.reject("data.path", "must name the records to train on");
  if (data.format == DataFormat::text) {
    config.reject("data.format", "is text, but the model is " + kind + ", which takes records");
  }
  const auto warn_if = [&](bool is_set, const char* key) {
    if (is_set)
      log(LogLevel::warning, concatenate(key, " is for the task lm, so it has no effect"));
  };
  warn_if(data.train_on != TrainOn::answers, "data.train_on");
  warn_if(data.date.has_value(), "data.date");
}

Tokenizer choose_tokenizer(const Config& config, const ModelsTokenizer& models) {
  const std::optional<TokenizerChoice>& choice = config.data.tokenizer;
  if (models.binding || !choice) {
    if (const std::optional<Tokenizer> own = models.load()) return *own;
    throw InputError{
        "the model has no tokenizer; put its tokenizer.json into its folder, or name one"};
  }
  if (choice->kind == Tokenizer::Kind::characters) {
    throw InputError{"a pretrained model cannot read the characters of another text; try auto"};
  }
  return make_tokenizer(*choice, {});
}

/// For each of `count` labels, how many of the examples have it.
std::vector<int64_t> count_labels(const Examples& examples, size_t count) {
  std::vector<int64_t> counts(count);
  for (const Example& example : examples) ++counts[example.targets.front()];
  return counts;
}

/// Takes the last records of each label, since many files are sorted by label. One of each stays.
Examples hold_out(const Config& config, Examples& all, size_t labels, const Logger& log) {
  const std::vector sizes = labels > 0 ? count_labels(all, labels) : std::vector{std::ssize(all)};
  const auto share_of = [&](int64_t size) {
    return std::llround(static_cast<double>(size) * config.data.val_fraction);
  };
  std::vector<int64_t> to_keep;
  int64_t before = 0;
  for (const int64_t size : sizes) {
    to_keep.push_back(std::max<int64_t>(1, size - (share_of(before + size) - share_of(before))));
    before += size;
  }
  Examples kept;
  Examples held_out;
  for (Example& example : all) {
    int64_t& left = to_keep[labels > 0 ? example.targets.front() : 0];
    (left-- > 0 ? kept : held_out).push_back(std::move(example));
  }
  if (held_out.empty()) warn_of_no_validation(config, std::ssize(all), log);
  all = std::move(kept);
  return held_out;
}

void warn_of_untaught_labels(const Examples& training, const std::vector<std::string>& labels,
                             const Logger& log) {
  const std::vector<int64_t> counts = count_labels(training, labels.size());
  if (const auto none = std::ranges::find(counts, 0); none != counts.end()) {
    const int64_t others = std::ranges::count(counts, 0) - 1;
    log(LogLevel::warning,
        concatenate("no record to train on has the label \"",
                    on_one_line(shortened(labels[none - counts.begin()])), '"',
                    others > 0 ? concatenate(" or any of ", others, " more") : "",
                    ", so the model learns never to choose it"));
  }
  if (labels.size() > 10 && 2 * labels.size() > training.size()) {
    log(LogLevel::warning,
        concatenate("there are ", labels.size(), " labels for only ", training.size(),
                    " records; is the right field read as the label?"));
  }
}

class ExampleTask {
 public:
  ExampleTask(Config& config, const RunFiles& files, const ModelsTokenizer& models,
              const Logger& log)
      : config_(config),
        log_(log),
        tokenizer_(
            blaming(config, "data.tokenizer", [&] { return choose_tokenizer(config, models); })),
        task_(records_of(files, tokenizer_)),
        training_(read("data.path", files.training, "records")) {
    if (config.data.val_path)
      validation_ = read("data.val_path", files.validation, "validation records");
  }

  void settle_labels(const std::vector<std::string>& own, bool is_binding) {
    std::vector<SeenLabel> seen = training_.labels;
    std::ranges::copy(validation_.labels, std::back_inserter(seen));
    task_.labels =
        is_binding ? own
                   : blaming(config_, "data.path", [&] { return choose_labels(seen, own, log_); });
    blaming(config_, "data.path", [&] { number_labels(training_, task_.labels); });
    blaming(config_, "data.val_path", [&] { number_labels(validation_, task_.labels); });
    warn_of_untaught_labels(training_.examples, task_.labels, log_);
    config_.model.labels = std::ssize(task_.labels);
    task_.notes.push_back("labels: " + describe_labels(task_.labels));
  }

  TaskData finish() && {
    if (!config_.data.val_path) {
      validation_.examples = hold_out(config_, training_.examples, task_.labels.size(), log_);
    }
    task_.notes.push_back("the first record: " + show(training_.examples.front()));
    add_training(padded(training_));
    add_validation(padded(validation_));
    return std::move(task_);
  }

 private:
  ExampleSet read(const char* key, const DataFiles& files, const char* title) {
    const bool classifies = task_of(config_.model) == Task::classify;
    const ExampleOptions options{classifies ? RecordUse::classify : RecordUse::seq2seq,
                                 config_.data.fields, config_.model, config_.data.seq_len,
                                 "data.seq_len"};
    ExampleSet set =
        blaming(config_, key, [&] { return read_examples(files, tokenizer_, options, log_); });
    task_.notes.push_back(concatenate(title, ": ", set.account()));
    return set;
  }

  std::string show(const Example& example) const {
    const std::string answer = task_.labels.empty() ? shown_text_of(example.targets, tokenizer_)
                                                    : task_.labels[example.targets.front()];
    return on_one_line(shown_text_of(example.ids, tokenizer_) + " «" + answer + "»");
  }

  SharedExamples padded(ExampleSet& set) const {
    return std::make_shared<PaddedExamples>(std::move(set.examples), config_.model,
                                            config_.data.seq_len);
  }

  void add_training(const SharedExamples& examples) {
    const Shapes shapes = config_.data.packing ? Shapes::few : Shapes::one;
    task_.training_size = task_.rows_per_epoch = examples->size();
    task_.tokens_per_example = examples->tokens() / examples->size();
    task_.training = training_batches(examples, config_, shapes);
    task_.widest_training = training_batches(examples, config_, Shapes::one);
    task_.widest_length = examples->widest().inputs;
    task_.notes.push_back(
        concatenate("an epoch: ", examples->size(), " rows, ",
                    std::lround(100 * first_epoch_fill(examples, config_, shapes)), "% full"));
  }

  void add_validation(const SharedExamples& examples) {
    const int64_t rows = config_.data.batch_size;
    const int64_t most = config_.eval_batches > 0 ? config_.eval_batches * rows : INT64_MAX;
    task_.validation_size = examples->size();
    task_.validation = validation_batches(examples, std::min(examples->size(), most), rows);
    for (int64_t i = 0; i < std::min(examples->size(), kDefaultSamples); ++i) {
      task_.sample_sources.push_back((*examples)[i].ids);
    }
  }

  Config& config_;
  const Logger& log_;
  Tokenizer tokenizer_;
  TaskData task_;
  ExampleSet training_;
  ExampleSet validation_;
};

}  // namespace

Task task_of(const TransformerConfig& model) {
  if ((model.inputs().kind == ModelKind::encoder)) return Task::classify;
  return model.inputs().kind == ModelKind::encoder_decoder ? Task::seq2seq : Task::lm;
}

std::string describe_kind(const TransformerConfig& model) {
  constexpr std::array kKinds{"a language model, for the task lm",
                              "of the BERT family, for the task classify",
                              "a T5, for the task seq2seq"};
  return kKinds.at(static_cast<size_t>(task_of(model)));
}

TaskData example_data(Config& config, const RunFiles& files, const ModelsTokenizer& tokenizer,
                      const std::vector<std::string>& labels, const Logger& log) {
  check_keys(config, log);
  ExampleTask task{config, files, tokenizer, log};
  if (task_of(config.model) == Task::classify) task.settle_labels(labels, tokenizer.binding);
  return std::move(task).finish();
}

}  // namespace hs
