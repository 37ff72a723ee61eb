#include "src/tokenizer/unicode.h"

#include <unicode/brkiter.h>
#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/uniset.h>

#include <memory>

#include "src/base/limits.h"
#include "src/base/require.h"

namespace hs {
namespace {

void check(UErrorCode status) {
  if (U_FAILURE(status) != 0) throw Error{concatenate("ICU fails with ", u_errorName(status))};
}

icu::UnicodeSet set_of(const char16_t* pattern) {
  UErrorCode status = U_ZERO_ERROR;
  icu::UnicodeSet set{pattern, status};
  check(status);
  set.freeze();
  return set;
}

bool has(const icu::UnicodeSet& set, char32_t code) {
  return set.contains(static_cast<UChar32>(code)) != 0;
}

/// ICU's lengths are 32 bits, and it sorts a character's marks in quadratic time. Blocks bound
/// both.
size_t block_end(const icu::Normalizer2& form, std::string_view text, size_t begin) {
  constexpr size_t kBlock = limits::kCombiningBytes;
  if (text.size() - begin <= 2 * kBlock) return text.size();
  for (size_t end = begin + kBlock; end < begin + 2 * kBlock; ++end) {
    const Utf8Unit unit = first_unit(text.substr(end));
    const bool starts = unit.kind == Utf8Unit::Kind::character;
    if (starts && form.hasBoundaryBefore(static_cast<UChar32>(unit.code)) != 0) return end;
  }
  throw input_error("a character has over ", kBlock,
                    " bytes of combining marks, the limit for normalization");
}

/// Up to the first place between two ASCII characters, where a cluster always ends but for CR LF.
size_t first_run_size(std::string_view text) {
  for (size_t i = 1; i < text.size(); ++i) {
    const bool ascii =
        ((static_cast<uint8_t>(text[i - 1]) | static_cast<uint8_t>(text[i])) & 0x80) == 0;
    if (ascii && text.substr(i - 1, 2) != "\r\n") return i;
  }
  return text.size();
}

}  // namespace

std::optional<std::string> in_normal_form(std::string_view text, NormalForm form) {
  static const icu::UnicodeSet known = set_of(u"[:age=9.0:]");
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* newest = form == NormalForm::nfc
                                       ? icu::Normalizer2::getNFCInstance(status)
                                       : icu::Normalizer2::getNFDInstance(status);
  check(status);
  const icu::FilteredNormalizer2 normalizer{*newest, known};
  std::optional<std::string> result;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = block_end(*newest, text, begin);
    const icu::StringPiece block{text.data() + begin, static_cast<int32_t>(end - begin)};
    if (!result && newest->isNormalizedUTF8(block, status) != 0) continue;
    if (!result) result.emplace(text.substr(0, begin));
    icu::StringByteSink<std::string> sink{&*result};
    normalizer.normalizeUTF8(0, block, sink, nullptr, status);
  }
  check(status);
  return result;
}

// The characters that the patterns name have changed their category since Unicode 8.

bool is_control(char32_t code) {
  static const icu::UnicodeSet set = set_of(u"[[[:Cc:][:Cf:][:Co:]]&[:age=8.0:]]");
  return has(set, code);
}

bool is_nonspacing_mark(char32_t code) {
  static const icu::UnicodeSet set =
      set_of(u"[[:Mn:]&[:age=8.0:]-[\u1885\u1886\uA9BD\U000111C9][\u1734\U0001171E]]");
  return has(set, code);
}

bool is_punctuation(char32_t code) {
  static const icu::UnicodeSet set =
      set_of(u"[[[:P:]&[:age=8.0:]][[:S:]&[:ASCII:]][\u166D\U000111C9]]");
  return has(set, code);
}

bool is_white_space(char32_t code) { return u_isUWhiteSpace(static_cast<UChar32>(code)) != 0; }

std::string lower_case_of(char32_t code) {
  if (code == U'\u0130') return "i\u0307";  // the only one that becomes two
  return to_utf8(static_cast<char32_t>(u_tolower(static_cast<UChar32>(code))));
}

std::string folded(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  std::string result;
  icu::StringByteSink<std::string> sink{&result};
  if (const icu::Normalizer2* form = icu::Normalizer2::getNFKCCasefoldInstance(status))
    form->normalizeUTF8(0, {text.data(), static_cast<int32_t>(text.size())}, sink, nullptr, status);
  return U_SUCCESS(status) != 0 ? result : std::string{text};
}

void for_each_grapheme(std::string_view text, const std::function<void(std::string_view)>& take) {
  std::unique_ptr<icu::BreakIterator> breaks;  // most English needs none
  UErrorCode status = U_ZERO_ERROR;
  while (!text.empty()) {
    const std::string_view run = text.substr(0, first_run_size(text));
    text.remove_prefix(run.size());
    if (run.size() == 1) {
      take(run);
      continue;
    }
    require(run.size() <= INT32_MAX, "Tokenizer",
            "a run of text outside ASCII is over 2 GiB, the limit");
    if (!breaks)
      breaks.reset(icu::BreakIterator::createCharacterInstance(icu::Locale::getRoot(), status));
    const icu::LocalUTextPointer utf8{
        utext_openUTF8(nullptr, run.data(), static_cast<int64_t>(run.size()), &status)};
    check(status);
    breaks->setText(utf8.getAlias(), status);
    check(status);
    for (int32_t begin = 0; begin < std::ssize(run); begin = breaks->current()) {
      take(run.substr(begin, breaks->next() - begin));
    }
  }
}

}  // namespace hs
