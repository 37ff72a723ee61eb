#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hs {

class JsonInput;

struct Normalized {
  /// Nothing if the text stays as it is.
  std::optional<std::string> text;
  /// Whether its first character comes from the original's first. Metaspace may ask.
  bool keeps_start = true;
};

using NormalizerStep = std::function<Normalized(std::string_view text, size_t most_bytes)>;

/// Throws PatternError if replacements have made `result` longer than `most_bytes`.
void check_growth(const std::string& result, size_t most_bytes);

/// SentencePiece's precompiled normalization, mostly NFKC, as the tokenizers package applies it,
/// which is not quite as SentencePiece does.
NormalizerStep character_map(const JsonInput& base64);

/// The "normalizer" of a tokenizer.json.
class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(const JsonInput& stage);

  bool empty() const { return steps_.empty(); }

  /// `text` must be valid UTF-8.
  Normalized apply(std::string_view text) const;

 private:
  std::vector<NormalizerStep> steps_;
};

}  // namespace hs
