#include "run/tasks/record_set.h"

#include <fmt/format.h>

#include <algorithm>

#include "run/tasks/record_tally.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/data/record_encoding.h"

namespace hs {
namespace {

/// The tokens that `show_tokens` keeps at each end of a long part.
constexpr int64_t kShownAtEachEnd = 40;

bool has_empty_answer(const Record& record) {
  if (record.kind == Record::Kind::completion) return record.completion.empty();
  return std::ranges::count(record.messages, Message{"assistant", ""}) > 0;
}

class RecordSetReader {
 public:
  RecordSetReader(const Tokenizer& tokenizer, const RecordSetOptions& options)
      : encoder_(tokenizer, options.train_on, options.date), options_(options) {}

  void add(const Record& record, const std::string& place) {
    ++set_.read;
    set_.has_chats |= record.kind == Record::Kind::messages;
    const auto [ids, counted] = encode(record, place);
    const int64_t kept = std::min(std::ssize(ids), options_.seq_len);
    const auto first_counted = std::find(counted.begin(), counted.end(), true);
    longest_ = std::max(longest_, std::ssize(ids));
    if (first_counted == counted.end()) {
      without_answer_.add(place);
    } else if (first_counted - counted.begin() >= kept) {
      too_long_.add(place);
    } else {
      if (kept < std::ssize(ids)) cut_.add(place);
      if (has_empty_answer(record)) empty_.add(place);
      set_.tokens.add(std::span{ids}.first(kept), counted);
    }
  }

  RecordSet finish(const Logger& log) && {
    const std::string advice = fmt::format("the longest has {} tokens, and {} is {}", longest_,
                                           options_.seq_len_name, options_.seq_len);
    std::vector<std::string> problems;
    const auto report = [&](const RecordTally& tally, const std::string& problem) {
      if (tally.count > 0) problems.push_back(tally.describe() + ' ' + problem);
    };
    report(too_long_, "had to be dropped, since no counted token fits; " + advice);
    report(without_answer_, "had to be dropped for want of a token to count, such as an answer");
    if (set_.tokens.records() == 0) {
      throw InputError{problems.empty() ? "it holds no record"
                                        : "no record is left: " + problems.front()};
    }
    report(cut_, "had to be cut short; " + advice);
    report(empty_, "had an empty answer, which teaches the model to say nothing");
    report(with_special_token_, "spelled the name of a special token (" +
                                    printable(special_token_) +
                                    "), which is read as that token and not as text");
    for (const std::string& problem : problems) log(LogLevel::warning, problem);
    set_.cut = cut_.count;
    return std::move(set_);
  }

 private:
  EncodedRecord encode(const Record& record, const std::string& place) {
    EncodedRecord encoded;
    try {
      encoded = encoder_.encode(record);
    } catch (const InputError& error) {
      refuse(place, error.what());
    }
    for (const int32_t id : encoded.ids) {
      require(id < options_.vocab_size, place, "the tokenizer gives it the id ", id,
              ", but the model's vocabulary has only ", options_.vocab_size);
    }
    if (const std::optional<std::string> special = encoder_.special_token_in(record)) {
      if (with_special_token_.count == 0) special_token_ = *special;
      with_special_token_.add(place);
    }
    return encoded;
  }

  RecordEncoder encoder_;
  const RecordSetOptions& options_;
  RecordSet set_;
  int64_t longest_ = 0;
  RecordTally cut_;
  RecordTally empty_;
  RecordTally too_long_;
  RecordTally without_answer_;
  RecordTally with_special_token_;
  std::string special_token_;
};

}  // namespace

DataFormat format_of(const DataFiles& files, std::optional<DataFormat> format, const Logger& log) {
  if (format == DataFormat::records && files.are_tokens) {
    throw InputError{"it holds token files, which are no records"};
  }
  if (format) return format == DataFormat::records ? DataFormat::records : DataFormat::text;
  const auto holds_records = [](const InputFile& file) { return is_records_file(file.path()); };
  const auto records = std::ranges::find_if(files.inputs, holds_records);
  const auto text = std::ranges::find_if_not(files.inputs, holds_records);
  if (records == files.inputs.end()) return DataFormat::text;
  if (text == files.inputs.end()) return DataFormat::records;
  log(LogLevel::warning,
      fmt::format("{} is read as plain text, braces and quotes included, because {} is no file of "
                  "records; to read records, name only their files, as a glob can",
                  printable(records->path().native()), printable(text->path().native())));
  return DataFormat::text;
}

std::string RecordSet::account() const {
  const double share =
      static_cast<double>(tokens.counted_tokens()) / static_cast<double>(tokens.tokens());
  return fmt::format("{} read, {} cut, {} dropped; {:.0f}% of their {} tokens count", read, cut,
                     read - tokens.records(), 100 * share, tokens.tokens());
}

RecordSet read_record_set(const DataFiles& files, const Tokenizer& tokenizer,
                          const RecordSetOptions& options, const Logger& log) {
  RecordSetReader reader{tokenizer, options};
  for (const InputFile& file : files.inputs) {
    read_records(file, options.fields, [&](const Record& record) {
      reader.add(record, fmt::format("{}:{}", file.path().native(), record.line));
    });
  }
  return std::move(reader).finish(log);
}

std::string show_tokens(std::span<const int32_t> ids, const Tokenizer& tokenizer) {
  if (std::ssize(ids) <= 2 * kShownAtEachEnd) return tokenizer.decode_continuation(ids);
  return tokenizer.decode_continuation(ids.first(kShownAtEachEnd)) + " ... " +
         tokenizer.decode_continuation(ids.last(kShownAtEachEnd));
}

std::string show_record(const RecordTokens& records, int64_t record, const Tokenizer& tokenizer) {
  std::string shown;
  for (int64_t position = 0; position < records.length(record);) {
    const bool counts = records.counts(record, position);
    std::vector<int32_t> ids;
    while (position < records.length(record) && records.counts(record, position) == counts) {
      ids.push_back(records.id(record, position++));
    }
    const std::string text = show_tokens(ids, tokenizer);
    shown += counts ? "«" + text + "»" : text;
  }
  return on_one_line(shown);
}

}  // namespace hs
