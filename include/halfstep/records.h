// Records from JSONL, JSON, CSV and TSV files, and their text as tokens.
#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "halfstep/log.h"
#include "halfstep/tokenizer.h"

namespace hs {
class RecordRow;
struct DocumentRules;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// From our name of a field to the name that a file gives it, which may be dotted, as answers.text
/// is.
using RecordFields = std::map<std::string, std::string>;

/// One way to write a record, by our names of its fields.
struct RecordFormat {
  std::vector<std::string> needed{};
  std::vector<std::string> optional{};
};

/// What the records of a task may be.
struct RecordSchema {
  std::vector<RecordFormat> formats{};
  /// The formats of records that lack their answer, as they may when it is to be predicted.
  std::vector<RecordFormat> questions{};
  /// Optional fields of any format.
  std::vector<std::string> shared{};
  /// A value of `data.fields`, for advice.
  std::string example = "{text: sentence}";
};

/// Variables of a chat template, such as enable_thinking, each with its value in JSON.
using TemplateOptions = std::map<std::string, std::string>;

/// A text, a prompt with its completion, or a chat.
struct Document {
  enum class Kind : uint8_t { text, completion, messages };

  /// The formats of a language model's records, which `Record::document` understands.
  static RecordSchema schema();

  /// A prompt with any system prompt and input. In the plain layout, a blank line parts them.
  struct Prompt {
    std::string system{};
    std::string text{};
    std::string input{};
    /// Then a blank line also parts it from its answer.
    bool is_instruction = false;
  };
  /// It has the members for both layouts.
  static Document of(const Prompt& prompt, const std::string& completion = {});

  Kind kind = Kind::text;
  std::string text{};
  std::string prompt{};
  std::string completion{};
  /// A chat, or a prompt and its completion as one. If absent, those two become its turns.
  std::vector<Message> messages{};
  /// How many of the messages are a prompt, in which no answer counts. 0 if that is not given.
  size_t prompt_messages = 0;
  /// A list in JSON.
  std::string tools{};
  TemplateOptions template_options{};
};

/// One object or row of a file. Its fields go by our names, and one that is null is absent. A field
/// of the wrong kind throws InputError.
class Record {
 public:
  explicit Record(std::shared_ptr<const RecordRow> row) : row_(std::move(row)) {}

  /// Where it starts in its file, from 1.
  int64_t line() const;
  const std::string& file() const;
  /// Such as "reviews.csv:12".
  std::string place() const;
  /// The one of the schema that it fits.
  const RecordFormat& format() const;

  /// Even if it is null.
  bool has(const std::string& name) const;
  bool is_list(const std::string& name) const;
  /// Empty if it is absent.
  std::string json(const std::string& name) const;
  /// Empty if it is absent. A number is given as the file spells it.
  std::string text(const std::string& name) const;
  /// The items of a list, which a table's cell holds as JSON.
  std::vector<std::string> texts(const std::string& name) const;
  /// The messages of each of those fields in turn, after any "system" field.
  std::vector<Message> messages(const std::vector<std::string>& names) const;
  /// Throws InputError for a field that would change its meaning and has no place in it.
  Document document() const;
  /// The same twice: its prompt with the field "chosen", and with "rejected".
  std::pair<Document, Document> preference() const;

 private:
  std::shared_ptr<const RecordRow> row_;
};

struct RecordOptions {
  RecordSchema schema = Document::schema();
  RecordFields fields{};
  /// If false, they are read by the schema's `questions`.
  bool with_answers = true;
  /// The names of a table's columns, if it has no header.
  std::vector<std::string> columns{};
  /// The file's fields that are as if absent. "*" is all that do not have one of our names.
  std::vector<std::string> ignore_fields{};
  /// As `fields`, but a record that lacks one may have our name for it. A run's are given here.
  RecordFields usual_fields{};
};

/// Calls `take` for each record of a file, a folder, a glob or a pipe, in order, and holds only one
/// at a time. An InputError, even one from `take`, names the file and the line. The log lists the
/// fields that nothing read.
void read_records(const std::filesystem::path& path, const RecordOptions& options,
                  const std::function<void(const Record&)>& take,
                  const Logger& log = print_warnings);

/// The text that the tokenizer's chat template makes of `messages`. With `add_generation_prompt`,
/// it ends with the start of the assistant's next turn.
std::string render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                        bool add_generation_prompt = false);

/// Which tokens of a document the loss counts.
enum class TrainOn : uint8_t { answers, all };

/// Whether a prompt and its completion are two turns of a chat, or one text after the other.
enum class Layout : uint8_t { chat, plain };

/// What the name of a special token is in a message, a prompt or a completion.
enum class SpecialNames : uint8_t { text, parse };

struct LayoutOptions {
  /// By default chat, if the tokenizer has a chat template.
  std::optional<Layout> layout{};
  TrainOn train_on = TrainOn::answers;
  SpecialNames special_tokens = SpecialNames::text;
  /// A document's own overrule them.
  TemplateOptions template_options{};
  /// For a chat template that writes one; by default it is now.
  std::optional<std::time_t> date{};
};

struct TokenSequence {
  std::vector<int32_t> ids{};
  /// For each id, whether it is a target. The first never is.
  std::vector<bool> counted{};
};

struct EncodedDocument {
  /// One, unless a chat's template rewrites an answer once another turn follows it. The last
  /// answer is in the last.
  std::vector<TokenSequence> sequences{};
  /// What the user should hear of, each as it would follow "3 records".
  std::set<std::string> notes{};
};

/// Lays out a document for training and for asking alike: each answer is trained after the very ids
/// that `prompt` gives for what comes before it. Several threads may use one at once.
class DocumentEncoder {
 public:
  explicit DocumentEncoder(const Tokenizer& tokenizer, const LayoutOptions& options = {});

  Layout layout() const;

  /// A text, or a plain completion, ends in one end token if the tokenizer has any. Nothing is cut,
  /// but a chat's answers may be left out after one that starts beyond `max_length`.
  EncodedDocument encode(const Document& document, int64_t max_length = INT64_MAX) const;

  /// The ids from which a model writes the document's completion or last answer, or goes on with
  /// its text. They are never empty.
  std::vector<int32_t> prompt(const Document& document) const;

  /// The first special token that the document's own text spells.
  std::optional<std::string> special_token_in(const Document& document) const;

 private:
  std::shared_ptr<const DocumentRules> rules_;
};

}  // namespace hs
