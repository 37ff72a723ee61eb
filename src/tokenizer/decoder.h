#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace hs {

class JsonInput;

/// The printable character that a byte-level vocabulary spells a byte with.
constexpr char32_t spelling_of(int byte) {
  if (byte <= ' ') return 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121 + (byte - 0x7F);
  return byte == 0xAD ? 0x143 : byte;
}

std::string spelling_of_bytes(std::string_view bytes);

/// The token, such as <0x0A>, that byte fallback spells a byte with.
std::string fallback_spelling_of(int byte);

/// The bytes that a byte-level token stands for, or the token itself if it is not spelled in bytes.
std::string bytes_spelled(const std::string& token);

/// Takes out the spaces that BERT's cutting leaves before punctuation and English contractions.
std::string cleaned_up(std::string text);

/// The "decoder" of a tokenizer.json whose tokens are characters.
class TokenDecoder {
 public:
  TokenDecoder() = default;
  explicit TokenDecoder(const JsonInput& stage);

  /// The bytes that a token stands for.
  std::string decode(std::string token, bool is_first) const;
  /// Takes from the start of a decoded text what the encoder put there.
  void strip_start(std::string& text) const;

 private:
  void read_step(const JsonInput& step);

  std::vector<std::function<std::string(const std::string& token, bool is_first)>> steps_;
  bool fused_ = false;
  std::string stripped_;
  int64_t most_stripped_ = 0;
};

}  // namespace hs
