#include "run/tasks/record_task.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "run/tasks/own_dataset.h"
#include "run/tasks/record_set.h"
#include "src/base/utf8.h"
#include "src/data/records.h"

namespace hs {
namespace {

Tokenizer characters_of(const RunFiles& files, const RecordFields& fields) {
  std::set<char32_t> seen;
  const auto add = [&](const std::string& text) {
    for_each_character(text, [&](char32_t code, size_t /*offset*/) { seen.insert(code); });
  };
  for (const DataFiles* some : {&files.training, &files.validation}) {
    for (const InputFile& file : some->inputs) {
      read_records(file, fields, [&](const Record& record) {
        add(record.text + record.prompt + record.completion);
      });
    }
  }
  std::string alphabet;
  for (const char32_t code : seen) alphabet += to_utf8(code);
  return Tokenizer::characters(alphabet);
}

Tokenizer choose_tokenizer(const Config& config, const RunFiles& files,
                           const ModelsTokenizer& models, const Logger& log) {
  const std::optional<TokenizerChoice>& choice = config.data.tokenizer;
  if (models.binding || !choice) return models.load().value_or(Tokenizer::bytes());
  if (choice->kind != Tokenizer::Kind::bpe) {
    const std::optional<Tokenizer> own = if_supported(models.load, log);
    if (own && own->kind() == choice->kind) return *own;
    if (own)
      log(LogLevel::warning,
          "data.tokenizer is not that of model.init_from, which auto would take");
  }
  return choice->kind == Tokenizer::Kind::characters ? characters_of(files, config.data.fields)
                                                     : make_tokenizer(*choice, {});
}

RecordTokens hold_out(const Config& config, RecordTokens& all, const Logger& log) {
  const int64_t records = all.records();
  const int64_t count = std::llround(static_cast<double>(records) * config.data.val_fraction);
  if (count == records) {
    config.reject("data.val_fraction",
                  fmt::format("would hold out all {} records; lower it, or set it to 0", records));
  }
  if (count == 0) warn_of_no_validation(config, records, log);
  return all.split_off(records - count);
}

Dataset rows_for(const Config& config, RecordTokens records, bool keeps_order) {
  const RowPacking packed = keeps_order ? RowPacking::in_order : RowPacking::best_fit;
  return rows_of(
      std::make_shared<const RecordTokens>(std::move(records)),
      {config.data.seq_len, config.data.packing ? packed : RowPacking::none, config.model.causal});
}

}  // namespace

TaskData records_of(const RunFiles& files, const Tokenizer& tokenizer) {
  const size_t count = files.training.inputs.size();
  return {.description = fmt::format("{} file{} of records, from {}", count, count == 1 ? "" : "s",
                                     files.training.inputs.front().path().native()),
          .unit = "records",
          .fingerprint = files.fingerprint(),
          .tokenizer = tokenizer};
}

void warn_of_no_validation(const Config& config, int64_t records, const Logger& log) {
  if (config.data.val_fraction == 0) return;
  log(LogLevel::warning,
      fmt::format("data.val_fraction holds out none of the {} records, so there is no validation",
                  records));
}

TaskData record_data(Config& config, const RunFiles& files, const ModelsTokenizer& models,
                     const Logger& log) {
  const DataConfig& data = config.data;
  const Tokenizer tokenizer = blaming(config, "data.tokenizer",
                                      [&] { return choose_tokenizer(config, files, models, log); });
  if (config.model.vocab_size == Config::kAuto) config.model.vocab_size = tokenizer.vocab_size();
  // Stored with the run, so that it gets the same tokens when it is resumed on another day.
  if (!data.date && tokenizer.chat_template()) config.data.date = today();
  const RecordSetOptions options{
      data.fields, data.train_on, data.seq_len, config.model.vocab_size, "data.seq_len", data.date};
  TaskData task = records_of(files, tokenizer);
  const auto read = [&](const char* key, const DataFiles& some, const char* title) {
    RecordSet set =
        blaming(config, key, [&] { return read_record_set(some, tokenizer, options, log); });
    task.notes.push_back(fmt::format("{}: {}", title, set.account()));
    task.has_chats |= set.has_chats;
    return std::move(set.tokens);
  };
  RecordTokens training = read("data.path", files.training, "records");
  RecordTokens validation = data.val_path
                                ? read("data.val_path", files.validation, "validation records")
                                : hold_out(config, training, log);
  task.notes.push_back("the first record, with what counts in «»: " +
                       show_record(training, 0, tokenizer));
  task.training_size = training.records();
  task.validation_size = validation.records();

  const int64_t tokens = training.tokens();
  const Dataset rows = rows_for(config, std::move(training), !data.shuffle);
  task.rows_per_epoch = rows.size;
  task.tokens_per_example = tokens / rows.size;  // padding is not counted as speed
  task.notes.push_back(fmt::format(
      "an epoch: {} rows, {:.0f}% full", rows.size,
      100 * static_cast<double>(tokens) / static_cast<double>(rows.size * data.seq_len)));
  task.training = shuffled_batches(rows, config);

  // In their order, so that train.eval_batches does not take just the longest.
  const Dataset held_out = rows_for(config, std::move(validation), true);
  const int64_t most = config.eval_batches > 0 ? config.eval_batches * data.batch_size : INT64_MAX;
  task.validation = batches_in_order(held_out, 0, std::min(held_out.size, most), data.batch_size);
  return task;
}

}  // namespace hs
