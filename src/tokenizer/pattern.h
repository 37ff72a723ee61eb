#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "halfstep/error.h"

namespace hs {

/// PCRE2's complaint.
class PatternError : public InputError {
 public:
  using InputError::InputError;
};

/// A regular expression of a tokenizer.json, run by PCRE2.
class Pattern {
 public:
  explicit Pattern(std::string_view expression);
  /// The longest of `texts` that is there.
  static Pattern any_of(std::vector<std::string> texts);

  /// Cuts `text`, which must be valid UTF-8, into the matches and what lies between them.
  void split(std::string_view text,
             const std::function<void(std::string_view piece, bool matched)>& take) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace hs
