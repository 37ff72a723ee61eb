#include "run/data/record_data.h"

#include <fmt/format.h>

#include <algorithm>

#include "run/config/doubts.h"
#include "run/data/hold_out.h"
#include "run/data/labels.h"
#include "run/data/own_dataset.h"
#include "run/data/packed_rows.h"
#include "run/data/padded_rows.h"

#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

using Examples = std::vector<Example>;

std::vector<std::string> labels_for(const Config& config, const Task& task, const RunFiles& files,
                                    const std::vector<std::string>& own, const Logger& log) {
  SeenLabels seen;
  const auto add = [&](const Record& record) {
    for (const std::string& label : task.labels_of(record)) seen.add(label, record.place());
  };
  const RecordOptions options = record_options(config.data, task);
  blaming(config, "data.path", [&] { for_each_record(files.training, options, add); });
  blaming(config, "data.val_path", [&] { for_each_record(files.validation, options, add); });
  return blaming(config, "data.path", [&] { return seen.choose(own, log); });
}

/// Examples with no label are counted under 0.
std::map<int32_t, int64_t> count_labels(const Examples& examples) {
  std::map<int32_t, int64_t> counts;
  for (const Example& example : examples) ++counts[example.label.value_or(0)];
  return counts;
}

void warn_of_untaught_labels(const Examples& training, const std::vector<std::string>& labels,
                             const Logger& log) {
  if (!training.front().label) return;
  const std::map<int32_t, int64_t> counts = count_labels(training);
  int32_t untaught = 0;
  while (counts.contains(untaught)) ++untaught;
  if (untaught < std::ssize(labels)) {
    const int64_t others = std::ssize(labels) - std::ssize(counts) - 1;
    warn(log, "no record to train on has the label ", shown_label(labels[untaught]),
         others > 0 ? concatenate(" or any of ", others, " more") : "",
         ", so the model learns never to choose it");
  }
  if (labels.size() > 10 && 2 * labels.size() > training.size()) {
    warn(log, "there are ", labels.size(), " labels for only ", training.size(),
         " records; is the right field read as the label?");
  }
}

void warn_of_shared_records(const ExampleSet& training, const ExampleSet& validation,
                            const Logger& log) {
  const std::set<uint64_t> trained{training.contents.begin(), training.contents.end()};
  const int64_t shared = std::ranges::count_if(
      validation.contents, [&](uint64_t content) { return trained.contains(content); });
  if (shared == 0) return;
  warn(log, "data.path also has ", shared, " of the ", validation.contents.size(),
       " records of data.val_path, which flatters the validation");
}

void note_seen_ids(const Example& example, std::vector<bool>& seen) {
  for (const int32_t id : example.ids) seen[id] = true;
  for (const Example& part : example.parts) note_seen_ids(part, seen);
}

Dataset rows_for(Examples examples, const Config& config, RowPacking packing) {
  return packed_rows(
      std::move(examples),
      {config.data.seq_len, config.data.packing ? packing : RowPacking::none, config.model.causal});
}

/// These two return the share of an epoch's tokens that are not padding.
double add_packed_training(TaskData& data, Examples examples, const Config& config) {
  const int64_t tokens = count_tokens(examples);
  const Dataset rows = rows_for(std::move(examples), config,
                                config.data.shuffle ? RowPacking::best_fit : RowPacking::in_order);
  data.rows_per_epoch = rows.size;
  data.tokens_per_example = tokens / rows.size;  // padding is not counted as speed
  data.training = shuffled_batches(rows, config);
  return static_cast<double>(tokens) / static_cast<double>(rows.size * config.data.seq_len);
}

double add_padded_training(TaskData& data, Examples examples, const Config& config) {
  const auto rows = std::make_shared<const PaddedExamples>(std::move(examples), config.model,
                                                           config.data.seq_len);
  const Shapes shapes = config.data.packing ? Shapes::few : Shapes::one;
  data.rows_per_epoch = rows->size();
  data.tokens_per_example = rows->tokens() / rows->size();
  data.training = training_batches(rows, config, shapes);
  data.widest_training = training_batches(rows, config, Shapes::one);
  data.widest_length = rows->widest().inputs;
  return first_epoch_fill(rows, config, shapes);
}

/// They are stored with the run, so that it is resumed and asked with the same tokens.
void settle_layout(Config& config, const Tokenizer& tokenizer, const Logger& log) {
  LayoutOptions& layout = config.data.layout;
  const std::string source = tokenizer.chat_template().value_or("");
  if (layout.layout == Layout::chat && !tokenizer.chat_template()) {
    config.reject("data.layout",
                  "is chat, but the tokenizer has no chat template; put a "
                  "chat_template.jinja beside its tokenizer.json, or set it to plain");
  }
  layout.layout = DocumentEncoder{tokenizer, layout}.layout();
  if (!layout.date && tokenizer.chat_template()) layout.date = today();
  for (const auto& [name, value] : layout.template_options) {
    if (source.find(name) != std::string::npos) continue;
    warn(log, "data.template_options has ", printable(name),
         ", which the model's chat template does not use");
  }
}

/// Settles the keys that encoding needs.
ExampleOptions prepare_encoding(Config& config, const Task& task, const RunFiles& files,
                                const ModelsTokenizer& models, const Logger& log) {
  if (!config.data.path) config.reject("data.path", "must name the records to train on");
  LayoutOptions& layout = config.data.layout;
  if (!task.is_next_token) {
    warn_of_idle_keys({{"data.train_on", layout.train_on != TrainOn::answers},
                       {"data.layout", layout.layout == Layout::chat},
                       {"data.template_options", !layout.template_options.empty()},
                       {"data.date", layout.date.has_value()}},
                      "is for the task lm, so it has no effect", log);
  }
  const std::optional<Tokenizer> tokenizer = choose_tokenizer(config, files, models, &task, log);
  if (!tokenizer) config.reject("data.path", "is read as records, for which there is no tokenizer");
  if (config.model.vocab_size == Config::kAuto) config.model.vocab_size = tokenizer->vocab_size();
  if (task.is_next_token) settle_layout(config, *tokenizer, log);
  config.data.record_kind.reset();
  return example_options(config, task, *tokenizer, {});
}

}  // namespace

bool are_records(const DataFiles& files, const Task& task, std::optional<DataFormat> format,
                 const Logger& log) {
  if (format == DataFormat::records && files.are_tokens) {
    throw InputError{"it holds token files, which are no records"};
  }
  if (format || !task.is_next_token)
    return format.value_or(DataFormat::records) == DataFormat::records;
  const auto holds_records = [](const InputFile& file) { return is_records_file(file.path()); };
  const auto records = std::ranges::find_if(files.inputs, holds_records);
  const auto text = std::ranges::find_if_not(files.inputs, holds_records);
  if (records == files.inputs.end()) return false;
  if (text == files.inputs.end()) return true;
  warn(log, printable(records->path().native()),
       " is read as plain text, braces and quotes included, because ",
       printable(text->path().native()),
       " is no file of records; to read records, name only their files, as a glob can");
  return false;
}

ExampleOptions example_options(const Config& config, const Task& task, const Tokenizer& tokenizer,
                               const std::vector<std::string>& labels) {
  const DataConfig& data = config.data;
  return {task,        tokenizer,        config.model, labels,        record_options(data, task),
          data.layout, data.record_kind, data.seq_len, "data.seq_len"};
}

TaskData record_data(Config& config, const Task& task, const RunFiles& files,
                     const ModelsTokenizer& tokenizer, const std::vector<std::string>& labels,
                     const Logger& log) {
  ExampleOptions options = prepare_encoding(config, task, files, tokenizer, log);
  options.labels =
      task.labels_of && !tokenizer.binding ? labels_for(config, task, files, labels, log) : labels;
  TaskData data{.description = concatenate(quantity(std::ssize(files.training.inputs), "file"),
                                           " of records, from ",
                                           files.training.inputs.front().path().native()),
                .unit = "records",
                .fingerprint = files.fingerprint(),
                .tokenizer = options.tokenizer,
                .labels = options.labels};
  IgnoredFields ignored;
  const auto read = [&](const char* key, const DataFiles& some, const char* title) {
    ExampleSet set = blaming(config, key, [&] { return read_examples(some, options, log); });
    data.notes.push_back(concatenate(title, ": ", set.account(task)));
    ignored.merge(set.ignored);
    return set;
  };
  ExampleSet all = read("data.path", files.training, "records");
  warn_of_untaught_labels(all.examples, data.labels, log);
  config.data.record_kind = options.record_kind = all.kind;
  Examples validation;
  if (config.data.val_path) {
    ExampleSet set = read("data.val_path", files.validation, "validation records");
    warn_of_shared_records(all, set, log);
    const bool takes_sample = config.eval_batches > 0 && config.data.split == Split::hash;
    validation = takes_sample ? in_mixed_order(std::move(set)) : std::move(set.examples);
  } else {
    validation = hold_out(all, config.data, log);
  }
  if (!ignored.empty()) data.notes.push_back(describe_ignored(ignored));
  Examples& training = all.examples;
  data.seen_ids.resize(config.model.vocab_size);
  for (const Example& example : training) note_seen_ids(example, data.seen_ids);
  data.training_size = std::ssize(training);
  data.validation_size = std::ssize(validation);
  if (task.labels_of) data.notes.push_back("labels: " + describe_labels(data.labels));
  data.notes.push_back("the first record, with what counts in «»: " +
                       show_example(training.front(), options));

  const auto add_training = task.is_next_token ? add_packed_training : add_padded_training;
  const double fill = add_training(data, std::move(training), config);
  data.notes.push_back(
      fmt::format("an epoch: {} rows, {:.0f}% full", data.rows_per_epoch, 100 * fill));
  data.validation = batches_to_score(std::move(validation), task, config);
  return data;
}

ValidationBatches batches_to_score(Examples examples, const Task& task, const Config& config) {
  const int64_t rows = config.data.batch_size;
  const int64_t most = config.eval_batches > 0 ? config.eval_batches * rows : INT64_MAX;
  if (task.is_next_token) {
    // In their order, so that train.eval_batches does not take just the longest.
    const Dataset packed = rows_for(std::move(examples), config, RowPacking::in_order);
    return batches_in_order(packed, 0, std::min(packed.size, most), rows);
  }
  const auto padded = std::make_shared<const PaddedExamples>(std::move(examples), config.model,
                                                             config.data.seq_len);
  return validation_batches(padded, std::min(padded->size(), most), rows);
}

}  // namespace hs
