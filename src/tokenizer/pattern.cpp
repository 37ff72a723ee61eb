#include "src/tokenizer/pattern.h"

#define ONIG_ESCAPE_UCHAR_COLLISION  // or it makes a macro of the name of an ICU type
#include <oniguruma.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "src/base/limits.h"
#include "src/base/utf8.h"
#include "src/formats/json_input.h"

namespace hs {
namespace {

const OnigUChar* bytes_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

[[noreturn]] void fail(const char* what, int error, OnigErrorInfo where = {}) {
  if (error == ONIGERR_MEMORY) throw std::bad_alloc{};
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  onig_error_code_to_str(message.data(), error, &where);
  throw PatternError{what + printable(reinterpret_cast<const char*>(message.data()))};
}

bool is_between_characters(std::string_view text, size_t offset) {
  return offset == text.size() || starts_character(text[offset]);
}

struct Match {
  size_t begin;
  size_t end;
};

/// The search for one pattern in one text.
class Search {
 public:
  Search(OnigRegex regex, std::string_view text) : regex_(regex), text_(text) {
    if (!limits_) throw std::bad_alloc{};
    onig_region_init(&region_);
    // A pattern may go back over a long word a few times, but not for ever.
    onig_set_retry_limit_in_match_of_match_param(limits_.get(), 1'000'000 + 8 * text.size());
  }
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;
  ~Search() { onig_region_free(&region_, 0); }

  std::optional<Match> next(size_t from) {
    // Oniguruma's offsets are ints, so it is shown only this much on each side.
    constexpr size_t kReach = 1'000'000'000;
    const size_t hidden = from - std::min(from, kReach);
    const size_t shown = std::min(text_.size(), from + kReach);
    const bool found =
        find(bytes_of(text_) + hidden, bytes_of(text_) + from, bytes_of(text_) + shown);
    if (shown < text_.size() && (!found || hidden + region_.end[0] + 4 >= shown)) {
      throw PatternError{"the tokenizer's pattern finds a word of over 1 GB, the limit"};
    }
    if (!found) return std::nullopt;
    return Match{hidden + region_.beg[0], hidden + region_.end[0]};
  }

 private:
  bool find(const OnigUChar* begin, const OnigUChar* at, const OnigUChar* end) {
    // Most words start where the last one ended, and a match there costs less than a search.
    int status =
        onig_match_with_param(regex_, begin, end, at, &region_, ONIG_OPTION_NONE, limits_.get());
    if (status == ONIG_MISMATCH) {
      status = onig_search_with_param(regex_, begin, end, at, end, &region_, ONIG_OPTION_NONE,
                                      limits_.get());
    }
    if (status < ONIG_MISMATCH) fail("Oniguruma cannot run the tokenizer's pattern: ", status);
    return status != ONIG_MISMATCH;
  }

  OnigRegex regex_;
  std::string_view text_;
  OnigRegion region_{};
  std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits_{onig_new_match_param(),
                                                                     onig_free_match_param};
};

}  // namespace

Pattern Pattern::regex(std::string_view expression) {
  // Oniguruma's set-up and its compiler use global tables. Matching does not.
  static std::mutex compiling;
  const std::scoped_lock lock{compiling};
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);

  OnigRegex regex = nullptr;
  OnigErrorInfo where{};
  const int status =
      onig_new(&regex, bytes_of(expression), bytes_of(expression) + expression.size(),
               ONIG_OPTION_NONE, encoding, ONIG_SYNTAX_ONIGURUMA, &where);
  if (status != ONIG_NORMAL)
    fail("Oniguruma cannot compile the tokenizer's pattern: ", status, where);
  Pattern pattern;
  pattern.regex_ = {regex, onig_free};
  return pattern;
}

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::read(const JsonInput& pattern) {
  const JsonInput source = pattern[pattern["Regex"] ? "Regex" : "String"];
  if (std::ssize(source.text()) > limits::kPatternBytes) {
    source.reject("but the limit is ", limits::kPatternBytes, " bytes");
  }
  return pattern["Regex"] || source.text().empty() ? regex(source.text()) : literal(source.text());
}

void Pattern::split(std::string_view text, const TakePiece& take) const {
  if (text.empty()) return;
  if (regex_) return split_at_regex(text, take);
  for (size_t at = text.find(literal_); at != std::string_view::npos; at = text.find(literal_)) {
    if (at > 0) take(text.substr(0, at), false);
    take(text.substr(at, literal_.size()), true);
    text.remove_prefix(at + literal_.size());
  }
  if (!text.empty()) take(text, false);
}

void Pattern::split_at_regex(std::string_view text, const TakePiece& take) const {
  Search search{regex_.get(), text};
  std::optional<size_t> last_end;
  for (size_t from = 0; from < text.size() || last_end != from;) {
    const std::optional<Match> match = search.next(from);
    if (!match) break;
    if (last_end &&
        match->end <= *last_end) {  // an empty match does not count right after another match
      if (from == text.size()) break;
      from += first_unit(text.substr(from)).size;
      continue;
    }
    const size_t done = last_end.value_or(0);
    const size_t begin = std::max(match->begin, done);
    // \xNN in a pattern matches one byte, and a piece must not start or end inside a character.
    if (!is_between_characters(text, begin) || !is_between_characters(text, match->end)) {
      throw PatternError{"the tokenizer's pattern matches a part of a character"};
    }
    if (begin > done) take(text.substr(done, begin - done), false);
    take(text.substr(begin, match->end - begin), true);
    last_end = from = match->end;
  }
  if (last_end != text.size()) take(text.substr(last_end.value_or(0)), false);
}

}  // namespace hs
