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

 private:
  Pattern() = default;

  void split_at_regex(std::string_view text, const TakePiece& take) const;

  std::string literal_;
  std::shared_ptr<re_pattern_buffer> regex_;
};

}  // namespace hs
