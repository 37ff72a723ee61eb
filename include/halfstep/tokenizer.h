#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hs {

struct TokenizerRules;

#pragma GCC visibility push(default)

/// Turns text into token ids and back. It never changes, so copies and threads may share one.
class Tokenizer {
 public:
  enum class Kind : uint8_t { bytes, characters, bpe };

  /// Each byte is its own id.
  static Tokenizer bytes();
  /// An id for each distinct character of the UTF-8 `alphabet`, in Unicode's order.
  static Tokenizer characters(std::string_view alphabet);
  /// A Hugging Face tokenizer.json: byte-level BPE, or one that `save` wrote. Any other kind throws
  /// InputError with its name.
  static Tokenizer from_file(const std::filesystem::path& path);

  /// As a Hugging Face tokenizer.json.
  void save(const std::filesystem::path& path) const;

  Kind kind() const;
  int64_t vocab_size() const;
  /// The ids that end a text or a turn, such as <|endoftext|>. The first parts documents.
  const std::vector<int32_t>& end_tokens() const;

  /// Throws InputError for text that is not UTF-8, unless the kind is `bytes`, and for a character
  /// that `characters` did not have.
  std::vector<int32_t> encode(std::string_view text) const;
  /// The same ids a run at a time, for a text whose ids would not fit in memory.
  void encode(std::string_view text,
              const std::function<void(std::span<const int32_t>)>& take) const;

  /// The tokens' bytes. A token may end inside a UTF-8 character.
  std::string decode(std::span<const int32_t> ids) const;

 private:
  explicit Tokenizer(std::string json, const std::string& name);

  std::shared_ptr<const TokenizerRules> rules_;
};

#pragma GCC visibility pop

}  // namespace hs
