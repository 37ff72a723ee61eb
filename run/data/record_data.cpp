#include "run/data/record_data.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/kernel.h"
#include "run/config/doubts.h"
#include "run/data/hold_out.h"
#include "run/data/labels.h"
#include "run/data/packed_rows.h"
#include "run/data/padded_rows.h"
#include "run/data/show_example.h"
#include "run/data/step_size.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

using Examples = std::vector<Example>;

/// It also settles the kind of the head.
std::vector<std::string> labels_for(Config& config, const Task& task, const RunFiles& files,
                                    const std::vector<std::string>& own, const Logger& log) {
  SeenLabels seen;
  const auto add = [&](const Record& record) {
    for (const std::string& label : task.labels_of(record)) seen.add(label, record.place());
    if (task.has_several_labels && task.has_several_labels(record))
      config.model.head = HeadKind::several_labels;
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

/// Of a text or a completion.
int64_t longest_in(std::span<const Example> examples) {
  int64_t longest = 0;
  for (const Example& example : examples) {
    longest = std::max(
        {longest, std::ssize(example.ids), std::ssize(example.targets), longest_in(example.parts)});
  }
  return longest;
}

/// Rows of these multiples suit the kernels.
void choose_seq_len(Config& config, const Task& task, const Examples& training,
                    const Examples& validation) {
  constexpr int64_t kLongestForPacking = 2048;
  const int64_t longest = std::max(longest_in(training), longest_in(validation));
  const int64_t limit = longest_row(config);
  const bool is_packed = task.is_next_token && config.data.packing;
  const int64_t least = std::min(kernels::round_up(longest, is_packed ? 64 : 16), limit);
  const int64_t most = std::min({limit, kLongestForPacking, config.tokens_per_step});
  set_seq_len(config, is_packed ? best_row_length(training, least, most) : least);
}

PackedRows rows_for(Examples examples, const Config& config, RowPacking packing,
                    int64_t capacity = INT64_MAX) {
  return {std::move(examples),
          {config.data.seq_len, config.data.packing ? packing : RowPacking::none,
           config.model.causal, capacity}};
}

void add_training(TaskData& data, const RowSource& rows, const RowSource& widest,
                  const Config& config) {
  data.rows_per_epoch = rows.size;
  data.keeps_epochs_apart = !config.data.span_epochs;
  data.has_blank_rows = rows.has_blank_rows;
  data.training = training_batches(rows, config);
  data.widest_training = training_batches(widest, config);
}

/// These two return the share of an epoch's tokens that are not padding.
double add_packed_training(TaskData& data, Examples examples, Config& config) {
  const int64_t tokens = count_tokens(examples);
  // One long record must not make every step as long, and so leave only a few.
  const int64_t capacity = config.sizes_steps_by_tokens() ? config.tokens_per_step : INT64_MAX;
  const PackedRows rows =
      rows_for(std::move(examples), config,
               config.data.shuffle ? RowPacking::best_fit : RowPacking::in_order, capacity);
  data.tokens_per_example = tokens / rows.size();  // padding is not counted as speed
  data.widest_length = config.data.seq_len;
  settle_step_rows(config, config.data.packing ? config.data.seq_len : data.tokens_per_example,
                   true);
  add_training(data, rows.source(Shapes::few), rows.source(Shapes::one), config);
  return static_cast<double>(tokens) / static_cast<double>(rows.padded_tokens());
}

double add_padded_training(TaskData& data, Examples examples, Config& config) {
  const auto padded = std::make_shared<const PaddedExamples>(std::move(examples), config.model,
                                                             config.data.seq_len);
  const Shapes shapes = config.data.packing ? Shapes::few : Shapes::one;
  const RowSource rows = padded_rows(padded, shapes);
  data.tokens_per_example = padded->tokens() / padded->size();
  data.widest_length = padded->widest().inputs;
  choose_step_for_records(config, rows.size, data.tokens_per_example);
  settle_step_rows(config, data.tokens_per_example, rows.has_blank_rows);
  add_training(data, rows, padded_rows(padded, Shapes::one), config);
  return first_epoch_fill(padded, config, shapes);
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
  const bool lays_out = has_layout(task, config.model);
  if (!lays_out) {
    warn_of_idle_keys({{"data.train_on", layout.train_on != TrainOn::answers},
                       {"data.layout", layout.layout == Layout::chat},
                       {"data.template_options", !layout.template_options.empty()},
                       {"data.date", layout.date.has_value()}},
                      "is for the task lm, so it has no effect", log);
  }
  const std::optional<Tokenizer> tokenizer = choose_tokenizer(config, files, models, &task, log);
  if (!tokenizer) config.reject("data.path", "is read as records, for which there is no tokenizer");
  if (config.model.vocab_size == Config::kAuto) config.model.vocab_size = tokenizer->vocab_size();
  if (lays_out) settle_layout(config, *tokenizer, log);
  config.data.record_kind.reset();
  return example_options(config, task, *tokenizer, {});
}

}  // namespace

bool has_layout(const Task& task, const TransformerConfig& model) {
  return task.is_next_token || (task.writes_text && model.inputs().kind == ModelKind::decoder);
}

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
  const bool is_chosen = config.chooses(Choice::seq_len);
  return {.task = task,
          .tokenizer = tokenizer,
          .model = config.model,
          .labels = labels,
          .records = record_options(data, task),
          .layout = data.layout,
          .record_kind = data.record_kind,
          .seq_len = is_chosen ? longest_row(config) : data.seq_len,
          .seq_len_name = is_chosen ? "the model's length" : "data.seq_len",
          .in_parallel = std::ranges::count(config.from_program, ProgramPart::task) == 0};
}

TaskData record_data(Config& config, const Task& task, const RunFiles& files,
                     const ModelsTokenizer& tokenizer, const std::vector<std::string>& labels,
                     const Logger& log, std::vector<Example>* held_out) {
  ExampleOptions options = prepare_encoding(config, task, files, tokenizer, log);
  options.labels =
      task.labels_of && !tokenizer.binding ? labels_for(config, task, files, labels, log) : labels;
  options.model.head = config.model.head;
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
  choose_val_fraction(config, std::ssize(all.examples), task.is_next_token);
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

  if (task.is_next_token) choose_step_for_tokens(config, count_tokens(training));
  if (config.chooses(Choice::seq_len)) choose_seq_len(config, task, training, validation);
  const auto add_rows = task.is_next_token ? add_packed_training : add_padded_training;
  const double fill = add_rows(data, std::move(training), config);
  data.notes.push_back(
      fmt::format("an epoch: {} rows, {:.0f}% full", data.rows_per_epoch, 100 * fill));
  if (held_out) *held_out = validation;
  data.validation_in = batches_to_score(std::move(validation), task, config);
  return data;
}

SizedBatches batches_to_score(Examples examples, const Task& task, const Config& config) {
  const bool takes_all = config.eval_batches == 0;
  const int64_t most = takes_all ? INT64_MAX : config.eval_batches * rows_of_eval_batch(config);
  if (task.is_next_token) {
    // train.eval_batches must not take just the longest.
    const RowPacking packing = takes_all ? RowPacking::best_fit : RowPacking::in_order;
    return [most, rows = rows_for(std::move(examples), config, packing)](BatchLimit limit) {
      return rows.to_score(most, limit);
    };
  }
  const auto padded = std::make_shared<const PaddedExamples>(std::move(examples), config.model,
                                                             config.data.seq_len);
  return [most, padded, rows = task.validation_rows](BatchLimit limit) {
    if (rows > 0) limit.rows = rows;
    return validation_batches(padded, std::min(padded->size(), most), limit);
  };
}

}  // namespace hs
