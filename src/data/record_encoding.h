// From a record to its token ids, and to which of them the loss counts.
#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "halfstep/tokenizer.h"
#include "src/data/record_options.h"
#include "src/data/records.h"
#include "src/tokenizer/added_tokens.h"
#include "src/tokenizer/chat_template.h"

namespace hs {

struct EncodedRecord {
  std::vector<int32_t> ids;
  /// For each id, whether it is a target. The first never is.
  std::vector<bool> counted;
};

/// Several threads may use one at once. Its errors are InputErrors that do not name the record.
class RecordEncoder {
 public:
  /// `date` is for a chat template that writes one; by default it is now.
  RecordEncoder(Tokenizer tokenizer, TrainOn train_on, std::optional<std::time_t> date = {});

  /// A text, or a prompt with its completion, ends in one end token if the tokenizer has any. A
  /// chat is what its template makes of it, and is refused if there is no template that can be run.
  EncodedRecord encode(const Record& record) const;

  /// The first special token that the record's own text spells. It is encoded as that token, so
  /// the caller should warn.
  std::optional<std::string> special_token_in(const Record& record) const;

  /// The ids to generate from, which start as a record's do and are never empty.
  std::vector<int32_t> text_prompt(std::string_view text) const;
  /// The same for a chat, up to the start of the assistant's next turn.
  std::vector<int32_t> chat_prompt(std::span<const Message> messages) const;

 private:
  EncodedRecord encode_text(const std::string& text, size_t counted_from) const;
  EncodedRecord encode_chat(std::span<const Message> messages) const;
  const ChatTemplate& chat_template() const;

  Tokenizer tokenizer_;
  TrainOn train_on_;
  AddedTokenFinder special_tokens_;
  std::optional<ChatTemplate> chat_template_;
  std::string why_no_template_;
};

}  // namespace hs
