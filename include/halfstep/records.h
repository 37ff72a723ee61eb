// Records from JSONL, JSON, CSV and TSV files, and their text as tokens.
#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "halfstep/log.h"
#include "halfstep/tokenizer.h"

namespace hs {
class RecordRow;
struct DocumentRules;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// From our name of a field to the name that a file gives it.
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

/// A text, a prompt with its completion, or a chat. Only the members of its kind are filled.
struct Document {
  enum class Kind : uint8_t { text, completion, messages };

  /// The formats of a language model's records, which `Record::document` understands.
  static RecordSchema schema();

  Kind kind = Kind::text;
  std::string text{};
  std::string prompt{};
  std::string completion{};
  std::vector<Message> messages{};
};

/// One object or row of a file. Its fields go by our names, and one that is null is absent. A field
/// of the wrong kind throws InputError.
class Record {
 public:
  explicit Record(std::shared_ptr<const RecordRow> row) : row_(std::move(row)) {}

  /// Where it starts in its file, from 1.
  int64_t line() const;
  /// Such as "reviews.csv:12".
  std::string place() const;
  /// The one of the schema that it fits.
  const RecordFormat& format() const;

  bool is_list(const std::string& name) const;
  /// Empty if it is absent. A number is given as the file spells it.
  std::string text(const std::string& name) const;
  /// The items of a list, which a table's cell holds as JSON.
  std::vector<std::string> texts(const std::string& name) const;
  /// The messages of each of those fields in turn, after any "system" field.
  std::vector<Message> messages(const std::vector<std::string>& names) const;
  Document document() const;

 private:
  std::shared_ptr<const RecordRow> row_;
};

struct RecordOptions {
  RecordSchema schema = Document::schema();
  RecordFields fields{};
  /// If false, they are read by the schema's `questions`.
  bool with_answers = true;
};

/// Calls `take` for each record of a file, a folder, a glob or a pipe, in order, and holds only one
/// at a time. An InputError, even one from `take`, names the file and the line.
void read_records(const std::filesystem::path& path, const RecordOptions& options,
                  const std::function<void(const Record&)>& take,
                  const Logger& log = print_warnings);

/// The text that the tokenizer's chat template makes of `messages`. With `add_generation_prompt`,
/// it ends with the start of the assistant's next turn.
std::string render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                        bool add_generation_prompt = false);

/// Which tokens of a document the loss counts.
enum class TrainOn : uint8_t { answers, all };

struct EncodedDocument {
  std::vector<int32_t> ids{};
  /// For each id, whether it is a target. The first never is.
  std::vector<bool> counted{};
};

/// Several threads may use one at once.
class DocumentEncoder {
 public:
  /// `date` is for a chat template that writes one; by default it is now.
  explicit DocumentEncoder(Tokenizer tokenizer, TrainOn train_on = TrainOn::answers,
                           std::optional<std::time_t> date = {});

  /// A text, or a prompt with its completion, ends in one end token if the tokenizer has any. A
  /// chat is what its template makes of it, and is refused if there is no template that can be run.
  EncodedDocument encode(const Document& document) const;

  /// The first special token that the document's own text spells. It is encoded as that token, so
  /// the caller should warn.
  std::optional<std::string> special_token_in(const Document& document) const;

  /// The ids to generate from, which start as a document's do and are never empty.
  std::vector<int32_t> text_prompt(std::string_view text) const;
  /// The same for a chat, up to the start of the assistant's next turn.
  std::vector<int32_t> chat_prompt(std::span<const Message> messages) const;

 private:
  EncodedDocument encode_text(const std::string& text, size_t counted_from) const;
  EncodedDocument encode_chat(std::span<const Message> messages) const;

  Tokenizer tokenizer_;
  TrainOn train_on_;
  std::shared_ptr<const DocumentRules> prepared_;
};

}  // namespace hs
