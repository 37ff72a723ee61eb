#include "src/tokenizer/stages.h"

#include <unicode/uchar.h>

#include <array>
#include <utility>

#include "src/base/utf8.h"
#include "src/tokenizer/steps.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

using TakePiece = PreTokenizer::TakePiece;

/// Oniguruma keeps 32 bytes for each character that a greedy repeat might give back, which is too
/// much for an endless word. Possessive and lazy repeats find the same words, and keep nothing.
struct UsualPattern {
  std::string_view published;
  std::string_view frugal;
};

constexpr UsualPattern kGpt2{
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s+?(?=\s\S|\z)|\s)"};
constexpr UsualPattern kLlama3{
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}++|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s*?[\r\n](?![^\S\r\n]*+[\r\n])|\s+?(?=\s\S|\z)|\s)"};
constexpr UsualPattern kQwen{
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}++|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s*?[\r\n](?![^\S\r\n]*+[\r\n])|\s+?(?=\s\S|\z)|\s)"};

std::optional<Pattern> usual_pattern(const JsonInput& regex) {
  for (const UsualPattern& usual : {kGpt2, kLlama3, kQwen}) {
    if (regex && regex.text() == usual.published) return Pattern::regex(usual.frugal);
  }
  return std::nullopt;
}

auto isolating(Pattern matches) {
  return [pattern = std::move(matches)](const TextPiece& piece, const TakePiece& take) {
    pattern.split(piece.text, [&](std::string_view part, bool /*matched*/) {
      if (!part.empty()) take(piece.narrowed_to(part));
    });
  };
}

/// With `inverts`, what lies between the matches is removed in their place.
auto removing(Pattern matches, bool inverts) {
  return [pattern = std::move(matches), inverts](const TextPiece& piece, const TakePiece& take) {
    pattern.split(piece.text, [&](std::string_view part, bool matched) {
      if (!part.empty() && matched == inverts) take(piece.narrowed_to(part));
    });
  };
}

/// Cuts after each match, so that it stays with what came before it.
auto cutting_after(Pattern matches) {
  return [pattern = std::move(matches)](const TextPiece& piece, const TakePiece& take) {
    size_t begin = 0;
    size_t end = 0;
    const auto cut = [&] {
      if (end > begin) take(piece.narrowed_to(piece.text.substr(begin, end - begin)));
      begin = end;
    };
    pattern.split(piece.text, [&](std::string_view part, bool matched) {
      end += part.size();
      if (matched) cut();
    });
    cut();
  };
}

void with_first_space(const TextPiece& piece, const TakePiece& take) {
  if (piece.text.starts_with(' ')) return take(piece);
  take({std::string{" "}.append(piece.text), piece.is_first});
}

bool is_digit(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  return (U_GET_GC_MASK(static_cast<UChar32>(code)) & U_GC_N_MASK) != 0;
}

enum class Role : uint8_t { in_word, in_number, alone, dropped };

/// Cuts wherever the role changes, and around each character that stands alone.
template <class RoleOf>
auto cutting_by(RoleOf role_of) {
  return [=](const TextPiece& piece, const TakePiece& take) {
    size_t begin = 0;
    Role last = Role::dropped;
    const auto cut_at = [&](size_t end) {
      if (last != Role::dropped) take(piece.narrowed_to(piece.text.substr(begin, end - begin)));
      begin = end;
    };
    for_each_character(piece.text, [&](char32_t code, size_t offset) {
      const Role role = role_of(code);
      if (role != last || role == Role::alone) cut_at(offset);
      last = role;
    });
    cut_at(piece.text.size());
  };
}

auto digit_split(bool individual) {
  const Role digit = individual ? Role::alone : Role::in_number;
  return cutting_by([=](char32_t code) { return is_digit(code) ? digit : Role::in_word; });
}

/// Drops white space. BERT's also makes each punctuation mark a word.
auto whitespace_split(bool isolates_punctuation) {
  return cutting_by([=](char32_t code) {
    if (is_white_space(code)) return Role::dropped;
    return isolates_punctuation && is_punctuation(code) ? Role::alone : Role::in_word;
  });
}

/// Spells spaces with a mark, as SentencePiece does.
auto marking_spaces(const JsonInput& step) {
  return [mark = one_character(step["replacement"]), scheme = prepend_scheme(step),
          splits = step["split"].flag(true)](const TextPiece& piece, const TakePiece& take) {
    std::string marked = replace_all(piece.text, " ", mark);
    const bool prepends = scheme == "always" || (scheme == "first" && piece.is_first);
    if (prepends && !marked.starts_with(mark)) marked.insert(0, mark);
    const TextPiece whole{marked, piece.is_first};
    for (std::string_view rest = marked; !rest.empty();) {
      const std::string_view word = splits ? rest.substr(0, rest.find(mark, 1)) : rest;
      take(whole.narrowed_to(word));
      rest.remove_prefix(word.size());
    }
  };
}

/// What a byte says of the character that it is in.
enum ByteClass : uint8_t { kAlphanumeric = 1, kSpace = 2, kOtherAscii = 4, kNotAscii = 8 };

struct ByteRole {
  uint8_t is;
  uint8_t ends_before;  // the classes that start a new phrase after it
};

/// No usual word goes on from an ASCII letter or digit to other ASCII, or from anything but white
/// space to a space. Those patterns never look behind, and look ahead only from white space.
constexpr auto kByteRoles = [] {
  std::array<ByteRole, 256> roles{};
  for (int byte = 0; byte < 256; ++byte) {
    const int lower = byte | 0x20;
    const bool alphanumeric = (byte >= '0' && byte <= '9') || (lower >= 'a' && lower <= 'z');
    const bool may_be_space = byte <= ' ' || byte == 0xC2 || (byte >= 0xE1 && byte <= 0xE3);
    roles[byte].is = byte >= 0x80 ? kNotAscii : (byte == ' ' ? kSpace : kOtherAscii);
    roles[byte].ends_before = may_be_space ? 0 : kSpace;
    if (alphanumeric) roles[byte] = {kAlphanumeric, kSpace | kOtherAscii};
  }
  return roles;
}();

}  // namespace

Pattern gpt2_words() { return Pattern::regex(kGpt2.frugal); }

size_t first_phrase_size(std::string_view text) {
  uint8_t ends_before = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if ((kByteRoles[byte].is & ends_before) != 0) return i;
    if (starts_character(text[i])) ends_before = kByteRoles[byte].ends_before;
  }
  return text.size();
}

PreTokenizer::PreTokenizer(const JsonInput& stage) {
  int metaspaces = 0;
  for (const JsonInput& step : steps_of(stage, "pretokenizers")) {
    const JsonInput type = step["type"];
    if (byte_level_) type.reject("but ByteLevel must come last");
    if (type.text() == "Metaspace" && ++metaspaces > 1) type.reject("but only one is supported");
    read_step(step);
  }
}

void PreTokenizer::read_step(const JsonInput& step) {
  const std::string& type = step["type"].text();
  if (type == "ByteLevel") {
    byte_level_ = true;
    if (step["add_prefix_space"].flag(true)) add(with_first_space);
    if (step["use_regex"].flag(true)) add_usual(gpt2_words());
  } else if (type == "Digits") {
    add(digit_split(step["individual_digits"].flag()));
  } else if (type == "Metaspace") {
    add(marking_spaces(step));
  } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
    add(whitespace_split(type == "BertPreTokenizer"));
  } else if (type == "Split") {
    read_split(step);
  } else {
    step["type"].reject(
        "but only BertPreTokenizer, ByteLevel, Digits, Metaspace, Split and WhitespaceSplit are "
        "supported");
  }
}

void PreTokenizer::read_split(const JsonInput& step) {
  const JsonInput behavior = step["behavior"];
  if (behavior.text() == "Isolated") {
    const std::optional<Pattern> usual = usual_pattern(step["pattern"]["Regex"]);
    usual ? add_usual(*usual) : add(isolating(Pattern::read(step["pattern"])));
  } else if (behavior.text() == "Removed") {
    add(removing(Pattern::read(step["pattern"]), step["invert"].flag()));
  } else if (behavior.text() == "MergedWithPrevious") {
    if (step["invert"].flag())
      step["invert"].reject("but MergedWithPrevious is supported only without it");
    add(cutting_after(Pattern::read(step["pattern"])));
  } else {
    behavior.reject("but only Isolated, Removed and MergedWithPrevious are supported");
  }
}

void PreTokenizer::add(Step step) {
  if (usual_words_) steps_.emplace_back(isolating(*usual_words_));
  usual_words_.reset();
  steps_.push_back(std::move(step));
}

void PreTokenizer::add_usual(const Pattern& words) {
  if (usual_words_) steps_.emplace_back(isolating(*usual_words_));
  usual_words_ = words;
}

void PreTokenizer::split_from(size_t step, const TextPiece& piece, const TakePiece& take) const {
  if (step == steps_.size()) return take(piece);
  if (step + 1 == steps_.size()) return steps_[step](piece, take);
  steps_[step](piece, [&](const TextPiece& part) { split_from(step + 1, part, take); });
}

}  // namespace hs
