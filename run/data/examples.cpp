#include "run/data/examples.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "halfstep/ops.h"
#include "kernels/random.h"
#include "run/data/labels.h"
#include "run/data/record_kind.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/data/control_tokens.h"
#include "src/formats/json.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

constexpr const char* kWithoutAnswer =
    "had to be dropped for want of a token to count, such as an answer";
constexpr const char* kNoTokens =
    "a text is empty, and the tokenizer adds no token of its own to it";
// `finish` completes these two, once the longest record is known.
constexpr const char* kNothingFits = "had to be dropped, since no counted token fits;";
constexpr const char* kCutDocument = "had to be cut short;";
// And this one with the first such name.
constexpr std::string_view kSpelledName = "spelled the name of a special token (";

bool has_empty_answer(const Document& document) {
  if (document.kind == Document::Kind::completion) return document.completion.empty();
  return std::ranges::count(document.messages, Message{"assistant", ""}) > 0;
}

/// FNV-1a, blind to ASCII's letter case and white space, in which copies often differ.
class ContentHash {
 public:
  void add(std::string_view text) {
    for (const char c : text) {
      if (kSpaces.find(c) == std::string_view::npos)
        add_number(static_cast<uint8_t>(ascii_lower(c)));
    }
  }

  /// The same for a prompt with its completion as for those two turns.
  void add(const Document& document) {
    add(document.text);
    if (document.messages.empty()) add(document.prompt + document.completion);
    for (const Message& message : document.messages) add(message.content + message.tool_calls);
  }

  /// A task may have made the example without any of the encoder's functions.
  uint64_t finish(const Example& example) {
    if (hash_ == kStart) {
      for (const int32_t id : example.ids) add_number(id);
    }
    return kernels::random_bits(std::exchange(hash_, kStart), 0);
  }

 private:
  static constexpr uint64_t kStart = 0xCBF29CE484222325;

  void add_number(uint64_t number) { hash_ = (hash_ ^ number) * 0x100000001B3; }

  uint64_t hash_ = kStart;
};

Prediction origin_of(const Record& record, bool names_file) {
  Prediction origin{{{"line", record.line()}}};
  if (const std::string id = record.json("id"); !id.empty()) {
    const std::optional<int64_t> whole = number_spelled<int64_t>(id);
    const std::string text = id.starts_with('"') ? Json::parse(id).get<std::string>() : id;
    origin.fields.emplace_back("id", whole ? Prediction::Value{*whole} : text);
  }
  if (names_file) origin.fields.emplace_back("file", record.file());
  return origin;
}

/// With each next token that counts as a target.
Example with_targets(const TokenSequence& sequence, int64_t length) {
  Example example{.ids = {sequence.ids.begin(), sequence.ids.begin() + length},
                  .targets = std::vector<int32_t>(length, kIgnoredTarget)};
  for (int64_t i = 1; i < length; ++i) {
    if (sequence.counted[i]) example.targets[i - 1] = sequence.ids[i];
  }
  return example;
}

/// What the readers of all records share.
struct EncodingTools {
  explicit EncodingTools(const ExampleOptions& given)
      : options(given),
        documents(given.tokenizer, given.layout),
        control_tokens(rules_of(given.tokenizer), std::nullopt),
        find_label(given.labels) {}

  const ExampleOptions& options;
  DocumentEncoder documents;
  ControlTokens control_tokens;
  LabelFinder find_label;
};

class ExampleReader final : public ExampleEncoder {
 public:
  explicit ExampleReader(const EncodingTools& tools)
      : options_(tools.options),
        documents_(tools.documents),
        control_tokens_(tools.control_tokens),
        find_label_(tools.find_label) {}

  Example input(const std::string& text, const std::string& pair) override {
    if (is_blank(text)) warn("had an empty text");
    content_.add(text + pair);
    EncodedInput encoded = cut_to_fit(text, pair);

    if (has_unknown(encoded.ids))
      warn("had an input with characters that the tokenizer lacks, so the model cannot read them");
    const bool has_types =
        std::ranges::max(encoded.token_types) > 0 && options_.model.inputs().token_types > 0;
    if (!has_types) encoded.token_types.clear();
    return {std::move(encoded.ids), std::move(encoded.token_types)};
  }

  Example words(const std::vector<std::string>& words) override {
    const PostProcessor& frame = rules_of(tokenizer()).post_processor;
    const int64_t room = seq_len() - std::ssize(frame.suffix());
    Example example{.ids = frame.prefix(),
                    .targets = std::vector(frame.prefix().size(), kIgnoredTarget)};
    for (size_t word = 0; word < words.size(); ++word) {
      content_.add(words[word]);
      note_special_token({.text = words[word]});
      // With a space before it, a word has the pieces that it has in a running text.
      std::vector<int32_t> pieces;
      if (!is_blank(words[word]))
        pieces = tokenizer().encode_plain((word > 0 ? " " : "") + words[word]);
      if (pieces.empty()) {
        warn("had a word that the tokenizer drops, so the model gives it no tag");
        continue;
      }
      if (std::ssize(example.ids) + std::ssize(pieces) > room) {
        note_cut(concatenate("had to be cut short to ", seq_len(), " tokens, which is ",
                             options_.seq_len_name, ", so the model tags no later word"));
        break;
      }
      example.targets.push_back(static_cast<int32_t>(word));
      std::ranges::copy(pieces, std::back_inserter(example.ids));
      example.targets.resize(example.ids.size(), kIgnoredTarget);
    }
    std::ranges::copy(frame.suffix(), std::back_inserter(example.ids));
    if (example.ids.empty()) example.ids = documents_.prompt({});
    example.targets.resize(example.ids.size(), kIgnoredTarget);
    return example;
  }

  std::vector<int32_t> completion(const std::string& text) override {
    if (is_blank(text)) warn("had an empty completion, which teaches the model to say nothing");
    content_.add(text);
    std::vector<int32_t> ids = encode_input(text, "", std::nullopt).ids;
    if (ids.empty()) throw InputError{kNoTokens};

    if (has_unknown(ids)) {
      warn(
          "had a completion with characters that the tokenizer lacks, so the model cannot learn to "
          "write them");
    }
    if (std::ssize(ids) > seq_len()) {
      // Its end token goes too, or the model would learn to stop in the middle.
      ids.resize(seq_len());
      ++set_.cut_answers;
      note_cut(concatenate("had a completion that had to be cut short to ", seq_len(),
                           " tokens, which is ", options_.seq_len_name,
                           ", so it teaches no ending"));
    }
    return ids;
  }

  Example next_tokens(const Document& document) override {
    content_.add(document);
    const auto [sequences, notes] = documents_.encode(document, seq_len());
    for (const std::string& note : notes) warn(note);
    note_special_token(document);
    std::vector<Example> kept;
    int64_t lost = 0;
    int64_t lost_of_last = 0;
    for (const TokenSequence& sequence : sequences) {
      check_vocabulary(sequence.ids);
      note_unknown_in_document(sequence.ids);
      longest_ = std::max(longest_, std::ssize(sequence.ids));
      Example example = with_targets(sequence, std::min(std::ssize(sequence.ids), seq_len()));
      lost_of_last = std::ranges::count(sequence.counted, true) - count_targets({&example, 1});
      lost += lost_of_last;
      if (count_targets({&example, 1}) > 0) kept.push_back(std::move(example));
    }
    may_be_longer_ |= lost > 0 && sequences.size() > 1;
    if (kept.empty()) {
      warn(lost == 0 ? kWithoutAnswer : kNothingFits);
      return {};
    }
    if (lost > 0) note_cut(kCutDocument);
    if (has_empty_answer(document))
      warn("had an empty answer, which teaches the model to say nothing");
    Example first = std::move(kept.front());
    first.parts.assign(std::move_iterator{kept.begin() + 1}, std::move_iterator{kept.end()});
    first.has_cut_answer = lost_of_last > 0;
    return first;
  }

  Example prompt(const Document& document) override {
    if (options_.model.inputs().kind != ModelKind::decoder) {
      if (document.kind == Document::Kind::messages || !document.tools.empty())
        throw InputError{"the model takes a prompt as a text, and no messages, history or tools"};
      return input(document.text + document.prompt, "");
    }
    content_.add(document);
    note_special_token(document);
    Example example{documents_.prompt(document)};
    note_unknown_in_document(example.ids);
    return example;
  }

  int32_t label(const std::string& cell) override {
    const std::string name = label_named(cell);
    if (const std::optional<int32_t> index = find_label_(name)) return *index;
    if (!may_mean_no_label(name)) {
      throw input_error("the label ", shown_label(name),
                        " is none of the model's: ", describe_labels(labels()));
    }
    if (head() == HeadKind::tags) {
      warn("had the tag " + shown_label(name) +
           ", which stands for none, so its word does not count");
      return kIgnoredTarget;
    }
    is_unlabelled_ = true;
    warn("had to be dropped, since " + shown_label(name) + " stands for no label");
    return kIgnoredTarget;
  }

  void warn(const std::string& problem) override { problems_.insert(problem); }
  const Tokenizer& tokenizer() const override { return options_.tokenizer; }
  const std::vector<std::string>& labels() const override { return options_.labels; }
  HeadKind head() const override { return options_.model.head; }
  int64_t seq_len() const override { return options_.seq_len; }

  /// Takes what has been made of one record.
  void add(Example example, const std::string& place) {
    ++set_.read;
    if (std::exchange(is_cut_, false)) ++set_.cut;
    example.has_cut_answer |= set_.cut_answers > 0;
    if (std::exchange(is_unlabelled_, false)) example = {};
    const uint64_t content = content_.finish(example);
    if (!example.ids.empty() || !with_answers()) {
      check(example);
      if (with_answers()) set_.contents.push_back(content);
      set_.examples.push_back(std::move(example));
      has_examples_ = true;
    } else if (problems_.empty()) {
      warn("had to be dropped");
    }
    for (const std::string& problem : std::exchange(problems_, {})) tallies_[problem].add(place);
  }

  /// Takes what a reader has of the one record that comes next.
  void append(ExampleReader&& next) {
    set_.read += next.set_.read;
    set_.cut += next.set_.cut;
    set_.cut_answers += next.set_.cut_answers;
    has_examples_ |= next.has_examples_;
    std::ranges::move(next.set_.examples, std::back_inserter(set_.examples));
    std::ranges::move(next.set_.origins, std::back_inserter(set_.origins));
    std::ranges::copy(next.set_.contents, std::back_inserter(set_.contents));
    for (const auto& [problem, records] : next.tallies_) tallies_[problem].add(records.first);
    longest_ = std::max(longest_, next.longest_);
    may_be_longer_ |= next.may_be_longer_;
    if (special_token_.empty()) special_token_ = next.special_token_;
  }

  ExampleSet& set() { return set_; }

  ExampleSet finish(const Logger& log) && {
    std::vector<std::string> warnings;
    for (const auto& [problem, records] : tallies_) {
      warnings.push_back(records.describe() + ' ' + problem);
      if (problem.starts_with(kSpelledName))
        warnings.back().insert(warnings.back().size() - problem.size() + kSpelledName.size(),
                               special_token_);
      if (problem != kNothingFits && problem != kCutDocument) continue;
      warnings.back() +=
          concatenate(" the longest has ", may_be_longer_ ? "at least " : "", longest_,
                      " tokens, and ", options_.seq_len_name, " is ", seq_len());
    }
    if (!has_examples_) throw input_error("no record is left: ", listed(warnings, ". "));
    for (const std::string& warning : warnings) hs::warn(log, warning);
    return std::move(set_);
  }

 private:
  bool with_answers() const { return options_.records.with_answers; }

  bool has_unknown(const std::vector<int32_t>& ids) const {
    const SpecialTokens& special = tokenizer().special_tokens();
    // A tokenizer of bytes has no use for one, and often gives the name to its end token.
    return special.unk && !rules_of(tokenizer()).pre_tokenizer.byte_level() &&
           std::ranges::count(ids, *special.unk) > 0;
  }

  void note_unknown_in_document(const std::vector<int32_t>& ids) {
    if (has_unknown(ids))
      warn("had characters that the tokenizer lacks, so the model can neither read nor write them");
  }

  /// For a task that writes text, `text` is a prompt or a completion, in which names may stay text.
  EncodedInput encode_input(const std::string& text, const std::string& pair,
                            std::optional<int64_t> max_length) {
    if (options_.task.writes_text && pair.empty() &&
        options_.layout.special_tokens == SpecialNames::text) {
      note_special_token({.kind = Document::Kind::completion, .completion = text});
      return control_tokens_.encode_input(rules_of(tokenizer()), text, max_length);
    }
    if (!options_.task.writes_text) note_special_token({.text = text, .prompt = pair});
    return tokenizer().encode_input(
        text, pair.empty() ? std::nullopt : std::optional<std::string_view>{pair}, max_length);
  }

  EncodedInput cut_to_fit(const std::string& text, const std::string& pair) {
    EncodedInput encoded = encode_input(text, pair, seq_len());
    if (encoded.ids.empty()) {
      if (with_answers()) throw InputError{kNoTokens};
      encoded = {documents_.prompt({}), {0}};  // so that every record gets its prediction
    }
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
    const bool stays_text = document.kind != Document::Kind::text;
    if (stays_text && options_.layout.special_tokens == SpecialNames::parse) return;
    warn(std::string{kSpelledName} + "), which is read as " +
         (stays_text ? "text; data.special_tokens: parse reads it as that token"
                     : "that token and not as text"));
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
    require(!with_answers() || std::cmp_less_equal(size, seq_len()), "Example", "it has ", size,
            " ids, but ", options_.seq_len_name, " is ", seq_len());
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
  const DocumentEncoder& documents_;
  const ControlTokens& control_tokens_;
  const LabelFinder& find_label_;
  ExampleSet set_;
  std::map<std::string, RecordTally> tallies_;
  int64_t longest_ = 0;
  bool may_be_longer_ = false;
  bool has_examples_ = false;
  std::string special_token_;
  // These are of the record that is being encoded.
  std::set<std::string> problems_;
  ContentHash content_;
  bool is_cut_ = false;
  bool is_unlabelled_ = false;
};

}  // namespace

std::string ExampleSet::account(const Task& task) const {
  const int64_t tokens = count_tokens(examples);
  std::string records =
      fmt::format("{} read, {} cut, {} dropped", read, cut, read - std::ssize(examples));
  if (cut_answers > 0) records += ", " + quantity(cut_answers, "answer") + " cut";
  if (!task.is_next_token) return fmt::format("{}; their inputs have {} tokens", records, tokens);
  const int64_t counted = count_targets(examples);
  return fmt::format("{}; {:.0f}% of their {} tokens count", records,
                     100 * static_cast<double>(counted) / static_cast<double>(tokens), tokens);
}

RecordOptions record_options(const DataConfig& data, const Task& task) {
  return {.schema = task.schema,
          .fields = data.fields,
          .columns = data.columns,
          .ignore_fields = data.ignore_fields};
}

ExampleSet read_examples(const DataFiles& files, const ExampleOptions& options, const Logger& log,
                         const std::function<void(ExampleSet&, bool is_idle)>& take_so_far) {
  const Task& task = options.task;
  const bool with_answers = options.records.with_answers;
  const auto& encode = with_answers ? task.encode : task.ask;
  require(encode != nullptr, "Task", task.name, " has no ", with_answers ? "encode" : "ask",
          " function to read records with");
  const EncodingTools tools{options};
  ExampleReader reader{tools};
  RecordKinds kinds;
  const auto prepare = [&](const Record& record) {
    if (options.record_kind == RecordKind::pair && !record.has("text_pair")) {
      throw InputError{
          "the model was trained on pairs of texts, and the record has only one; name the second "
          "with --field text_pair=NAME"};
    }
    const auto own = std::make_shared<ExampleReader>(tools);
    if (!with_answers) own->set().origins.push_back(origin_of(record, files.inputs.size() > 1));
    own->add(encode(record, *own), record.place());
    return [&, own, record] {
      reader.append(std::move(*own));
      kinds.add(record, task);
    };
  };
  const auto end_group = [&](bool is_idle) {
    if (take_so_far) take_so_far(reader.set(), is_idle);
  };
  IgnoredFields ignored = for_each_record(files, options.records,
                                          RecordStages{prepare, options.in_parallel, end_group});
  ExampleSet set = std::move(reader).finish(log);
  set.ignored = std::move(ignored);
  set.kind = kinds.commonest();
  if (with_answers && task.finish) task.finish(set.examples);
  return set;
}

Example encode_prompt(const Document& prompt, const std::string& place,
                      const ExampleOptions& options, const Logger& log) {
  ExampleOptions asked = options;
  asked.records.with_answers = false;
  const EncodingTools tools{asked};
  ExampleReader reader{tools};
  try {
    reader.add(reader.prompt(prompt), place);
  } catch (const InputError& error) {
    refuse(place, error.what());
  }
  return std::move(reader).finish(log).examples.front();
}

int64_t count_tokens(std::span<const Example> examples) {
  int64_t tokens = 0;
  for (const Example& example : examples)
    tokens += std::ssize(example.ids) + count_tokens(example.parts);
  return tokens;
}

int64_t count_targets(std::span<const Example> examples) {
  int64_t count = 0;
  for (const Example& example : examples) {
    count += std::ssize(example.targets) - std::ranges::count(example.targets, kIgnoredTarget) +
             count_targets(example.parts);
  }
  return count;
}

uint64_t hash_of_tokens(const Example& example) {
  uint64_t hash = example.ids.size();
  for (const std::vector<int32_t>* row : {&example.ids, &example.token_types, &example.targets}) {
    for (const int32_t id : *row) hash = kernels::random_bits(hash, static_cast<uint32_t>(id));
  }
  return hash;
}

}  // namespace hs
