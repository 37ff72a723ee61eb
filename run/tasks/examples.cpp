#include "run/tasks/examples.h"

#include <algorithm>
#include <map>

#include "run/tasks/labels.h"
#include "run/tasks/record_set.h"
#include "src/base/limits.h"
#include "src/base/utf8.h"
#include "src/data/record_encoding.h"

namespace hs {
namespace {

bool is_blank(const std::string& text) {
  return text.find_first_not_of(" \t\r\n") == std::string::npos;
}

class ExampleReader {
 public:
  ExampleReader(const Tokenizer& tokenizer, const ExampleOptions& options)
      : tokenizer_(tokenizer), encoder_(tokenizer, TrainOn::answers), options_(options) {}

  void add(const Record& record, const std::string& place) {
    try {
      set_.examples.push_back(encode(record, place));
    } catch (const InputError& error) {
      refuse(place, error.what());
    }
    if (const std::optional<std::string> special = encoder_.special_token_in(record)) {
      if (with_special_token_.count == 0) special_token_ = *special;
      with_special_token_.add(place);
    }
  }

  ExampleSet finish(const Logger& log) && {
    const auto report = [&](const RecordTally& tally, const std::string& problem) {
      if (tally.count > 0) log(LogLevel::warning, tally.describe() + ' ' + problem);
    };
    const bool is_most = (options_.model.inputs().kind == ModelKind::encoder) &&
                         options_.seq_len == options_.model.max_seq_len;
    report(cut_, concatenate("had to be cut short to ", options_.seq_len, " tokens, which is ",
                             is_most ? "all that the model takes" : options_.seq_len_name));
    report(empty_input_, "had an empty text");
    report(empty_answer_, "had an empty completion, which teaches the model to say nothing");
    report(unwritable_,
           "had a completion with characters that the tokenizer lacks, so the model cannot learn "
           "to write them");
    report(with_special_token_, "spelled the name of a special token (" +
                                    printable(special_token_) +
                                    "), which is read as that token and not as text");
    set_.cut = cut_.count;
    return std::move(set_);
  }

 private:
  Example encode(const Record& record, const std::string& place) {
    const std::string& text = record.kind == Record::Kind::text ? record.text : record.prompt;
    if (is_blank(text)) empty_input_.add(place);
    EncodedInput input = tokens_of(text, record.text_pair);
    Example example{std::move(input.ids), types_for_model(std::move(input.token_types))};
    if (options_.use == RecordUse::classify) example.targets = {index_of(record.label, place)};
    if (options_.use == RecordUse::seq2seq) {
      const EncodedInput answer = tokens_of(record.completion, "");
      example.targets = answer.ids;
      input.truncated |= answer.truncated;
      if (is_blank(record.completion)) empty_answer_.add(place);
      const int32_t unknown = tokenizer_.special_tokens().unk.value_or(-1);
      if (std::ranges::count(answer.ids, unknown) > 0) unwritable_.add(place);
    }
    if (input.truncated) cut_.add(place);
    return example;
  }

  EncodedInput tokens_of(const std::string& text, const std::string& pair) const {
    EncodedInput input = tokenizer_.encode_input(
        text, pair.empty() ? std::nullopt : std::optional<std::string_view>{pair},
        options_.seq_len);
    if (input.ids.empty()) {
      throw InputError{"a text is empty, and the tokenizer adds no token of its own to it"};
    }
    if (const int32_t id = std::ranges::max(input.ids); id >= options_.model.vocab_size) {
      throw InputError{concatenate("the tokenizer gives it the id ", id,
                                   ", but the model's vocabulary has only ",
                                   options_.model.vocab_size)};
    }
    return input;
  }

  std::vector<int32_t> types_for_model(std::vector<int32_t> types) const {
    const int32_t largest = std::ranges::max(types);
    if (largest == 0 || options_.model.inputs().token_types == 0) return {};
    if (largest < options_.model.inputs().token_types) return types;
    throw InputError{concatenate("the tokenizer gives it the token type ", largest,
                                 ", but the model has only ", options_.model.inputs().token_types)};
  }

  int32_t index_of(const std::string& cell, const std::string& place) {
    const std::string name = label_named(cell);
    if (name.empty()) throw InputError{"the label is empty; give the record one, or remove it"};
    const auto [found, is_new] = indices_.emplace(name, indices_.size());
    if (std::ssize(name) > limits::kLabelBytes || std::ssize(indices_) > limits::kLabels) {
      throw InputError{concatenate("there may be up to ", limits::kLabels, " labels of up to ",
                                   limits::kLabelBytes, " bytes; is data.fields right?")};
    }
    if (is_new) set_.labels.push_back({name});
    set_.labels[found->second].records.add(place);
    return found->second;
  }

  const Tokenizer& tokenizer_;
  RecordEncoder encoder_;
  const ExampleOptions& options_;
  ExampleSet set_;
  std::map<std::string, int32_t> indices_;
  RecordTally cut_;
  RecordTally empty_input_;
  RecordTally empty_answer_;
  RecordTally unwritable_;
  RecordTally with_special_token_;
  std::string special_token_;
};

}  // namespace

std::string ExampleSet::account() const {
  size_t tokens = 0;
  for (const Example& example : examples) tokens += example.ids.size();
  return concatenate(examples.size(), " read, ", cut, " cut; their inputs have ", tokens,
                     " tokens");
}

ExampleSet read_examples(const DataFiles& files, const Tokenizer& tokenizer,
                         const ExampleOptions& options, const Logger& log) {
  if (files.are_tokens) throw InputError{"it holds token files, which are no records"};
  ExampleReader reader{tokenizer, options};
  for (const InputFile& file : files.inputs) {
    const auto add = [&](const Record& record) {
      reader.add(record, file.path().native() + ':' + std::to_string(record.line));
    };
    read_records(file, options.fields, add, options.use);
  }
  return std::move(reader).finish(log);
}

std::string shown_text_of(const std::vector<int32_t>& ids, const Tokenizer& tokenizer) {
  const std::string text = show_tokens(ids, tokenizer);
  return text.substr(text.starts_with(' ') ? 1 : 0);
}

std::string plain_text_of(std::vector<int32_t> ids, const Tokenizer& tokenizer) {
  std::erase_if(ids, [&](int32_t id) { return tokenizer.is_special(id); });
  return tokenizer.decode(ids);
}

}  // namespace hs
