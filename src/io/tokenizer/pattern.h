#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace hs {

/// A regular expression of a tokenizer.json, run by PCRE2.
class Pattern {
 public:
  /// Throws InputError with PCRE2's complaint.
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
