#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hs {
struct TokenizerRules;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

struct SpecialTokens {
  std::optional<int32_t> bos{};
  /// It ends a record, and parts documents.
  std::optional<int32_t> eos{};
  std::optional<int32_t> pad{};
  std::optional<int32_t> unk{};
};

/// The `bos_token_id`, `eos_token_id` and `pad_token_id` of a model's config.json.
struct ConfigTokenIds {
  std::optional<int32_t> bos{};
  std::vector<int32_t> eos{};
  std::optional<int32_t> pad{};
};

/// A text or a pair of texts, as a model such as BERT or T5 takes it.
struct EncodedInput {
  std::vector<int32_t> ids{};
  /// One for each id. BERT's template gives 1 to the second text, and RoBERTa's 0 to both.
  std::vector<int32_t> token_types{};
  /// Whether tokens were cut off to meet the maximum length.
  bool truncated = false;
};

/// One turn of a chat. The role is system, developer, user, assistant or tool.
struct Message {
  std::string role{};
  std::string content{};
  /// What an assistant thinks before it answers, unless the content has that in a think block.
  std::string reasoning{};
  /// In JSON, as OpenAI has them: [{"type": "function", "function": {"name", "arguments"}}].
  std::string tool_calls{};
  /// These two say which call a tool's message answers.
  std::string name{};
  std::string tool_call_id{};
  /// False for an answer that is not to be learned.
  bool counts = true;

  bool operator==(const Message&) const = default;
};

/// Turns text into token ids and back. It never changes, so copies and threads may share one.
class Tokenizer {
 public:
  /// `bpe` is every tokenizer of subwords: WordPiece and Unigram too.
  enum class Kind : uint8_t { bytes, characters, bpe };

  /// Each byte is its own id.
  static Tokenizer bytes();
  /// An id for each distinct character of the UTF-8 `alphabet`, in Unicode's order.
  static Tokenizer characters(std::string_view alphabet);
  /// A Hugging Face tokenizer.json: BPE, WordPiece, Unigram, or one that `save` wrote. Any other
  /// kind throws InputError with its name. A file that is named tokenizer.json is read as
  /// `from_folder` reads it.
  static Tokenizer from_file(const std::filesystem::path& path);
  /// The folder's tokenizer.json or BERT's vocab.txt, with the options, special tokens, chat
  /// template and generation config that the files beside it declare.
  static Tokenizer from_folder(const std::filesystem::path& folder);
  /// Whether the folder has a tokenizer's files, which `from_folder` may still refuse.
  static bool is_in_folder(const std::filesystem::path& folder);
  /// Learns a byte-level BPE of GPT-2's kind: 256 bytes, the merges, and <|endoftext|> last. `read`
  /// hands over each UTF-8 text. Throws InputError if they are too short for `vocab_size` tokens.
  static Tokenizer train_bpe(
      int64_t vocab_size,
      const std::function<void(const std::function<void(std::string_view)>& take)>& read);

  /// As a Hugging Face tokenizer.json, alone.
  void save(const std::filesystem::path& path) const;
  /// Writes tokenizer.json and the files that came with it into an existing folder.
  /// Unless a config.json is already there, the ids that the source's had go into token_ids.json.
  void save_to_folder(const std::filesystem::path& folder) const;

  Kind kind() const;
  int64_t vocab_size() const;
  /// The token as the vocabulary spells it, such as "<s>" or "Ġthe".
  const std::string& token_text(int32_t id) const;
  /// Whether transformers' `skip_special_tokens` would leave it out of a decoded text.
  bool is_special(int32_t id) const;

  /// Where no file declares an end token, it is known by a usual name, such as <|endoftext|>.
  const SpecialTokens& special_tokens() const;
  /// The ids that stop generation: `special_tokens().eos`, any others that the files declare, and
  /// the one that ends an answer in the chat template.
  const std::vector<int32_t>& end_tokens() const;
  /// What the config.json of a model with this tokenizer should say.
  const ConfigTokenIds& config_token_ids() const;
  /// The Jinja source. Of several templates, the one named "default".
  const std::optional<std::string>& chat_template() const;

  /// With the tokens that the post-processor puts around a text, such as Llama's start token.
  /// Throws InputError for text that is not UTF-8, unless the kind is `bytes`, and for a character
  /// that `characters` did not have.
  std::vector<int32_t> encode(std::string_view text) const;
  /// The same ids a run at a time, for a text whose ids would not fit in memory.
  void encode(std::string_view text,
              const std::function<void(std::span<const int32_t>)>& take) const;
  /// Without the post-processor's tokens, as with transformers' `add_special_tokens=False`.
  std::vector<int32_t> encode_plain(std::string_view text) const;
  /// One text or two in the post-processor's template, such as [CLS] text [SEP] pair [SEP]. To fit
  /// `max_length`, the longer text loses tokens first, as with transformers' `longest_first`. The
  /// template's own tokens are never cut, and InputError is thrown if they alone do not fit.
  EncodedInput encode_input(std::string_view text,
                            std::optional<std::string_view> pair = std::nullopt,
                            std::optional<int64_t> max_length = std::nullopt) const;

  /// The bytes of a text that starts with these tokens. A token may end inside a UTF-8 character.
  /// WordPiece and Unigram follow `clean_up_tokenization_spaces` here, as in transformers.
  std::string decode(std::span<const int32_t> ids) const;
  /// The bytes that these tokens add to a text, for printing them as they are generated. It keeps
  /// the space that a tokenizer like Llama 2's drops from the start of a text.
  std::string decode_continuation(std::span<const int32_t> ids) const;

 private:
  explicit Tokenizer(TokenizerRules rules);

  /// These two are for the library's own layers.
  friend Tokenizer tokenizer_with(TokenizerRules rules);
  friend const TokenizerRules& rules_of(const Tokenizer& tokenizer) { return *tokenizer.rules_; }

  std::shared_ptr<const TokenizerRules> rules_;
};

}  // namespace hs
