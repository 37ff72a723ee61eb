#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "halfstep/error.h"

struct re_pattern_buffer;  // NOLINT(readability-identifier-naming): Oniguruma's name

namespace hs {

class JsonInput;

/// Oniguruma's complaint.
class PatternError : public InputError {
 public:
  using InputError::InputError;
};

/// Throws PatternError if replacements have made `result` longer than `most_bytes`.
void check_growth(const std::string& result, size_t most_bytes);

/// A text to look for, or a regular expression. Oniguruma runs it with the syntax and the options
/// that the tokenizers package gives it.
class Pattern {
 public:
  using TakePiece = std::function<void(std::string_view piece, bool matched)>;

  static Pattern regex(std::string_view expression);
  /// `text` is not empty.
  static Pattern literal(std::string text);
  /// From {"Regex": ...} or {"String": ...}.
  static Pattern read(const JsonInput& pattern);

  /// Cuts `text`, which must be valid UTF-8, into the matches and what lies between them. Only a
  /// match may be empty.
  void split(std::string_view text, const TakePiece& take) const;
  /// The match that `text` starts with, or an empty text.
  std::string_view match_at_start(std::string_view text) const;
  /// Throws InputError rather than make a text of over `most_bytes`.
  std::string replace(std::string_view text, std::string_view replacement,
                      size_t most_bytes = std::string::npos) const;

 private:
  Pattern() = default;

  void split_at_literal(std::string_view text, const TakePiece& take) const;
  void split_at_regex(std::string_view text, const TakePiece& take) const;

  std::string literal_;
  std::shared_ptr<re_pattern_buffer> regex_;
};

}  // namespace hs
