#include "src/tokenizer/normalizer.h"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uniset.h>

#include <algorithm>
#include <utility>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/tokenizer/pattern.h"
#include "src/tokenizer/steps.h"

namespace hs {
namespace {

void check(UErrorCode status) {
  if (U_FAILURE(status) != 0)
    throw Error{concatenate("ICU cannot normalize: ", u_errorName(status))};
}

/// NFC as of Unicode 9, whose tables the tokenizers package has. It leaves later characters alone.
class Nfc {
 public:
  Nfc() : known_(u"[:age=9.0:]", status_), all_(icu::Normalizer2::getNFCInstance(status_)) {
    check(status_);
    known_.freeze();
  }

  std::optional<std::string> apply(std::string_view text) const {
    const icu::FilteredNormalizer2 nfc{*all_, known_};
    UErrorCode status = U_ZERO_ERROR;
    std::optional<std::string> result;
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = block_end(text, begin);
      const icu::StringPiece block{text.data() + begin, static_cast<int32_t>(end - begin)};
      if (!result && all_->isNormalizedUTF8(block, status) != 0) continue;
      if (!result) result.emplace(text.substr(0, begin));
      icu::StringByteSink<std::string> sink{&*result};
      nfc.normalizeUTF8(0, block, sink, nullptr, status);
    }
    check(status);
    return result;
  }

 private:
  /// ICU's lengths are 32 bits, and it sorts a character's marks in quadratic time. Blocks bound
  /// both.
  size_t block_end(std::string_view text, size_t begin) const {
    constexpr size_t kBlock = limits::kCombiningBytes;
    if (text.size() - begin <= 2 * kBlock) return text.size();
    for (size_t end = begin + kBlock; end < begin + 2 * kBlock; ++end) {
      const Utf8Unit unit = first_unit(text.substr(end));
      const bool starts = unit.kind == Utf8Unit::Kind::character;
      if (starts && all_->hasBoundaryBefore(static_cast<UChar32>(unit.code)) != 0) return end;
    }
    throw InputError{concatenate("a character has over ", kBlock,
                                 " bytes of combining marks, the limit for NFC")};
  }

  UErrorCode status_ = U_ZERO_ERROR;
  icu::UnicodeSet known_;
  const icu::Normalizer2* all_;
};

struct Prepend {
  std::string start;

  Normalized operator()(std::string_view text, size_t /*most_bytes*/) const {
    if (text.empty()) return {};
    std::string result = start;
    result += text;
    return {std::move(result)};
  }
};

struct Replace {
  Pattern pattern;
  std::string content;

  Normalized operator()(std::string_view text, size_t most_bytes) const {
    // To the tokenizers package, a replacement comes from the last character of its match.
    const std::string_view first = pattern.match_at_start(text);
    return {pattern.replace(text, content, most_bytes),
            first.empty() || (!content.empty() && first_unit(first).size == first.size())};
  }
};

}  // namespace

Normalizer::Normalizer(const JsonInput& stage) {
  for (const JsonInput& step : steps_of(stage, "normalizers")) {
    const std::string& type = step["type"].text();
    if (type == "NFC") {
      steps_.emplace_back([nfc = std::make_shared<const Nfc>()](std::string_view text, size_t) {
        return Normalized{nfc->apply(text)};
      });
    } else if (type == "Prepend") {
      steps_.emplace_back(Prepend{short_text(step["prepend"])});
    } else if (type == "Replace") {
      steps_.emplace_back(Replace{Pattern::read(step["pattern"]), short_text(step["content"])});
    } else {
      step["type"].reject("but only NFC, Prepend and Replace are supported");
    }
  }
}

Normalized Normalizer::apply(std::string_view text) const {
  Normalized result;
  for (const Step& step : steps_) {
    Normalized next = step(result.text ? *result.text : text, most_bytes_from(text.size()));
    if (next.text) result.text = std::move(next.text);
    result.keeps_start &= next.keeps_start;
  }
  return result;
}

}  // namespace hs
