#include "run/data/encoded_record.h"

#include <algorithm>

#include "halfstep/ops.h"
#include "kernels/random.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

constexpr const char* kWithoutAnswer =
    "had to be dropped for want of a token to count, such as an answer";
constexpr const char* kNoTokens =
    "a text is empty, and the tokenizer adds no token of its own to it";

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
    return kernels::random_bits(hash_, 0);
  }

 private:
  static constexpr uint64_t kStart = 0xCBF29CE484222325;

  void add_number(uint64_t number) { hash_ = (hash_ ^ number) * 0x100000001B3; }

  uint64_t hash_ = kStart;
};

/// With each next token that counts as a target.
Example with_targets(const TokenSequence& sequence, int64_t length) {
  Example example{.ids = {sequence.ids.begin(), sequence.ids.begin() + length},
                  .targets = std::vector<int32_t>(length, kIgnoredTarget)};
  for (int64_t i = 1; i < length; ++i) {
    if (sequence.counted[i]) example.targets[i - 1] = sequence.ids[i];
  }
  return example;
}

class RecordEncoder final : public ExampleEncoder {
 public:
  explicit RecordEncoder(const EncodingTools& tools)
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
      ++record_.cut_completions;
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
      record_.longest = std::max(record_.longest, std::ssize(sequence.ids));
      Example example = with_targets(sequence, std::min(std::ssize(sequence.ids), seq_len()));
      lost_of_last = std::ranges::count(sequence.counted, true) - count_targets({&example, 1});
      lost += lost_of_last;
      if (count_targets({&example, 1}) > 0) kept.push_back(std::move(example));
    }
    record_.may_be_longer |= lost > 0 && sequences.size() > 1;
    if (kept.empty()) {
      warn(lost == 0 ? kWithoutAnswer : EncodedRecord::kNothingFits);
      return {};
    }
    if (lost > 0) note_cut(EncodedRecord::kCutDocument);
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

  void warn(const std::string& problem) override { record_.problems.insert(problem); }
  const Tokenizer& tokenizer() const override { return options_.tokenizer; }
  const std::vector<std::string>& labels() const override { return options_.labels; }
  HeadKind head() const override { return options_.model.head; }
  int64_t seq_len() const override { return options_.seq_len; }

  EncodedRecord finish(Example example) && {
    example.has_cut_answer |= record_.cut_completions > 0;
    if (is_unlabelled_) example = {};
    record_.content = content_.finish(example);
    if (!example.ids.empty() || !with_answers()) {
      check(example);
      record_.example = std::move(example);
    } else if (record_.problems.empty()) {
      warn("had to be dropped");
    }
    return std::move(record_);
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
    record_.is_cut = true;
    warn(problem);
  }

  /// The warning names only the first, so that there is one for all.
  void note_special_token(const Document& document) {
    const std::optional<std::string> special = documents_.special_token_in(document);
    if (!special) return;
    if (record_.special_token.empty()) record_.special_token = printable(*special);
    const bool stays_text = document.kind != Document::Kind::text;
    if (stays_text && options_.layout.special_tokens == SpecialNames::parse) return;
    warn(std::string{EncodedRecord::kSpelledName} + "), which is read as " +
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
  EncodedRecord record_;
  ContentHash content_;
  bool is_unlabelled_ = false;
};

}  // namespace

EncodingTools::EncodingTools(const ExampleOptions& given)
    : options(given),
      documents(given.tokenizer, given.layout),
      control_tokens(rules_of(given.tokenizer), std::nullopt),
      find_label(given.labels) {}

EncodedRecord encode_record(const EncodingTools& tools,
                            const std::function<Example(ExampleEncoder&)>& make) {
  RecordEncoder encoder{tools};
  Example example = make(encoder);
  return std::move(encoder).finish(std::move(example));
}

}  // namespace hs
