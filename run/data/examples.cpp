#include "run/data/examples.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "halfstep/ops.h"
#include "run/data/labels.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

constexpr const char* kWithoutAnswer =
    "had to be dropped for want of a token to count, such as an answer";
// `finish` completes these two, once the longest record is known.
constexpr const char* kNothingFits = "had to be dropped, since no counted token fits;";
constexpr const char* kCutDocument = "had to be cut short;";

bool has_empty_answer(const Document& document) {
  if (document.kind == Document::Kind::completion) return document.completion.empty();
  return std::ranges::count(document.messages, Message{"assistant", ""}) > 0;
}

class ExampleReader final : public ExampleEncoder {
 public:
  explicit ExampleReader(const ExampleOptions& options)
      : options_(options),
        documents_(options.tokenizer, options.train_on, options.date),
        find_label_(options.labels) {}

  Example input(const std::string& text, const std::string& pair) override {
    if (is_blank(text)) warn("had an empty text");
    EncodedInput encoded = cut_to_fit(text, pair);
    const bool has_types =
        std::ranges::max(encoded.token_types) > 0 && options_.model.inputs().token_types > 0;
    if (!has_types) encoded.token_types.clear();
    return {std::move(encoded.ids), std::move(encoded.token_types)};
  }

  std::vector<int32_t> completion(const std::string& text) override {
    if (is_blank(text)) warn("had an empty completion, which teaches the model to say nothing");
    std::vector<int32_t> ids = cut_to_fit(text, "").ids;
    if (std::ranges::count(ids, tokenizer().special_tokens().unk.value_or(-1)) > 0) {
      warn(
          "had a completion with characters that the tokenizer lacks, so the model cannot learn to "
          "write them");
    }
    return ids;
  }

  Example next_tokens(const Document& document) override {
    set_.has_chats |= document.kind == Document::Kind::messages;
    const auto [ids, counted] = documents_.encode(document);
    check_vocabulary(ids);
    note_special_token(document);
    longest_ = std::max(longest_, std::ssize(ids));
    const int64_t kept = std::min(std::ssize(ids), seq_len());
    const int64_t first_counted = std::find(counted.begin(), counted.end(), true) - counted.begin();
    if (first_counted >= kept) {
      warn(first_counted == std::ssize(ids) ? kWithoutAnswer : kNothingFits);
      return {};
    }
    if (kept < std::ssize(ids)) note_cut(kCutDocument);
    if (has_empty_answer(document))
      warn("had an empty answer, which teaches the model to say nothing");
    Example example{.ids = {ids.begin(), ids.begin() + kept},
                    .targets = std::vector<int32_t>(kept, kIgnoredTarget)};
    for (int64_t i = 1; i < kept; ++i) {
      if (counted[i]) example.targets[i - 1] = ids[i];
    }
    return example;
  }

  Example prompt(const Document& document) override {
    const bool is_chat = document.kind == Document::Kind::messages;
    if (options_.model.inputs().kind != ModelKind::decoder) {
      if (is_chat) throw InputError{"the model takes a prompt as a text, and not as messages"};
      return input(document.text + document.prompt, "");
    }
    note_special_token(document);
    if (!is_chat) return {documents_.text_prompt(document.text + document.prompt)};
    std::span turns{document.messages};
    if (!turns.empty() && turns.back().role == "assistant") turns = turns.first(turns.size() - 1);
    return {documents_.chat_prompt(turns)};
  }

  int32_t label(const std::string& name) const override {
    if (const std::optional<int32_t> index = find_label_(label_named(name))) return *index;
    throw input_error("the label ", shown_label(label_named(name)),
                      " is none of the model's: ", describe_labels(labels()));
  }

  void warn(const std::string& problem) override { problems_.insert(problem); }
  const Tokenizer& tokenizer() const override { return options_.tokenizer; }
  const std::vector<std::string>& labels() const override { return options_.labels; }
  int64_t seq_len() const override { return options_.seq_len; }

  /// Takes what has been made of one record.
  void add(Example example, const std::string& place) {
    ++set_.read;
    if (std::exchange(is_cut_, false)) ++set_.cut;
    if (!example.ids.empty() || !options_.with_answers) {
      check(example);
      set_.examples.push_back(std::move(example));
    } else if (problems_.empty()) {
      warn("had to be dropped");
    }
    for (const std::string& problem : std::exchange(problems_, {})) tallies_[problem].add(place);
  }

  ExampleSet finish(const Logger& log) && {
    std::vector<std::string> warnings;
    for (const auto& [problem, records] : tallies_) {
      warnings.push_back(records.describe() + ' ' + problem);
      if (problem != kNothingFits && problem != kCutDocument) continue;
      warnings.back() += concatenate(" the longest has ", longest_, " tokens, and ",
                                     options_.seq_len_name, " is ", seq_len());
    }
    if (set_.examples.empty()) throw input_error("no record is left: ", listed(warnings, ". "));
    for (const std::string& warning : warnings) hs::warn(log, warning);
    return std::move(set_);
  }

 private:
  EncodedInput cut_to_fit(const std::string& text, const std::string& pair) {
    EncodedInput encoded = tokenizer().encode_input(
        text, pair.empty() ? std::nullopt : std::optional<std::string_view>{pair}, seq_len());
    if (encoded.ids.empty()) {
      throw InputError{"a text is empty, and the tokenizer adds no token of its own to it"};
    }
    note_special_token({.text = text, .prompt = pair});
    const TransformerConfig& model = options_.model;
    const bool is_most = model.position == Position::learned && seq_len() == model.max_seq_len;
    if (encoded.truncated) {
      note_cut(concatenate("had to be cut short to ", seq_len(), " tokens, which is ",
                           is_most ? "all that the model takes" : options_.seq_len_name));
    }
    return encoded;
  }

  void note_cut(const std::string& problem) {
    is_cut_ = true;
    warn(problem);
  }

  /// The warning names only the first, so that there is one for all.
  void note_special_token(const Document& document) {
    const std::optional<std::string> special = documents_.special_token_in(document);
    if (!special) return;
    if (special_token_.empty()) special_token_ = printable(*special);
    warn("spelled the name of a special token (" + special_token_ +
         "), which is read as that token and not as text");
  }

  void check_vocabulary(const std::vector<int32_t>& ids) const {
    if (ids.empty() || std::ranges::max(ids) < options_.model.vocab_size) return;
    throw input_error("the tokenizer gives it the id ", std::ranges::max(ids),
                      ", but the model's vocabulary has only ", options_.model.vocab_size);
  }

  /// A task may have put the example together by itself.
  void check(const Example& example) const {
    const ModelInputs inputs = options_.model.inputs();
    const size_t size = example.ids.size();
    const auto is_aligned = [&](const std::vector<int32_t>& row) {
      return row.empty() || row.size() == size;
    };
    const bool writes_targets = inputs.kind == ModelKind::encoder_decoder;
    require(size > 0 && is_aligned(example.token_types) &&
                (writes_targets || is_aligned(example.targets)),
            "Example", "it needs ids, and any token types or targets must be one for each");
    require(!options_.with_answers || std::cmp_less_equal(size, seq_len()), "Example", "it has ",
            size, " ids, but ", options_.seq_len_name, " is ", seq_len());
    check_vocabulary(example.ids);
    if (writes_targets) check_vocabulary(example.targets);
    if (!example.token_types.empty() &&
        std::ranges::max(example.token_types) >= inputs.token_types) {
      throw input_error("the tokenizer gives it the token type ",
                        std::ranges::max(example.token_types), ", but the model has only ",
                        inputs.token_types);
    }
    for (const Example& part : example.parts) check(part);
  }

  const ExampleOptions& options_;
  DocumentEncoder documents_;
  LabelFinder find_label_;
  ExampleSet set_;
  std::map<std::string, RecordTally> tallies_;
  int64_t longest_ = 0;
  std::string special_token_;
  // These two are of the record that is being encoded.
  std::set<std::string> problems_;
  bool is_cut_ = false;
};

std::string show_next_tokens(const Example& example, const Tokenizer& tokenizer) {
  const auto counts = [&](size_t i) {
    return i > 0 && i <= example.targets.size() && example.targets[i - 1] != kIgnoredTarget;
  };
  std::string shown;
  for (size_t first = 0, end = 0; first < example.ids.size(); first = end) {
    while (end < example.ids.size() && counts(end) == counts(first)) ++end;
    const std::string text =
        show_tokens(std::span{example.ids}.subspan(first, end - first), tokenizer);
    shown += counts(first) ? "«" + text + "»" : text;
  }
  return shown;
}

}  // namespace

std::string ExampleSet::account(const Task& task) const {
  const int64_t tokens = count_tokens(examples);
  const std::string records =
      fmt::format("{} read, {} cut, {} dropped", read, cut, read - std::ssize(examples));
  if (!task.is_next_token) return fmt::format("{}; their inputs have {} tokens", records, tokens);
  int64_t counted = 0;
  for (const Example& example : examples) {
    counted += std::ssize(example.targets) - std::ranges::count(example.targets, kIgnoredTarget);
  }
  return fmt::format("{}; {:.0f}% of their {} tokens count", records,
                     100 * static_cast<double>(counted) / static_cast<double>(tokens), tokens);
}

ExampleSet read_examples(const DataFiles& files, const ExampleOptions& options, const Logger& log) {
  const Task& task = options.task;
  const auto& encode = options.with_answers ? task.encode : task.ask;
  require(encode != nullptr, "Task", task.name, " has no ", options.with_answers ? "encode" : "ask",
          " function to read records with");
  ExampleReader reader{options};
  for_each_record(
      files, {task.schema, options.fields, options.with_answers},
      [&](const Record& record) { reader.add(encode(record, reader), record.place()); });
  return std::move(reader).finish(log);
}

Example encode_prompt(const Document& prompt, const std::string& place,
                      const ExampleOptions& options, const Logger& log) {
  ExampleOptions asked = options;
  asked.with_answers = false;
  ExampleReader reader{asked};
  try {
    reader.add(reader.prompt(prompt), place);
  } catch (const InputError& error) {
    refuse(place, error.what());
  }
  return std::move(reader).finish(log).examples.front();
}

int64_t count_tokens(std::span<const Example> examples) {
  int64_t tokens = 0;
  for (const Example& example : examples) tokens += std::ssize(example.ids);
  return tokens;
}

std::string show_tokens(std::span<const int32_t> ids, const Tokenizer& tokenizer) {
  constexpr int64_t kAtEachEnd = 40;
  if (std::ssize(ids) <= 2 * kAtEachEnd) return tokenizer.decode_continuation(ids);
  return tokenizer.decode_continuation(ids.first(kAtEachEnd)) + " ... " +
         tokenizer.decode_continuation(ids.last(kAtEachEnd));
}

std::string show_example(const Example& example, const ExampleOptions& options) {
  const Tokenizer& tokenizer = options.tokenizer;
  if (options.task.is_next_token) return on_one_line(show_next_tokens(example, tokenizer));
  const auto text_of = [&](const std::vector<int32_t>& ids) {
    const std::string text = show_tokens(ids, tokenizer);
    return text.substr(text.starts_with(' ') ? 1 : 0);
  };
  std::string answer = shortened(listed(example.values));
  if (options.model.inputs().kind == ModelKind::encoder_decoder) answer += text_of(example.targets);
  if (example.label &&
      std::cmp_less(static_cast<uint32_t>(*example.label), options.labels.size())) {
    answer += options.labels[*example.label];
  }
  return on_one_line(text_of(example.ids) + (answer.empty() ? "" : " «" + answer + "»"));
}

}  // namespace hs
