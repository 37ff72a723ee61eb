// Unicode as the tokenizers package knows it. Its tables are older than ICU's.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "src/base/utf8.h"

namespace hs {

enum class NormalForm : uint8_t { nfc, nfd };

/// As of Unicode 9, which leaves later characters alone. Nothing if the text stays as it is.
std::optional<std::string> in_normal_form(std::string_view text, NormalForm form);

// General categories, as of Unicode 8.
bool is_control(char32_t code);  // or for formatting or private use
bool is_nonspacing_mark(char32_t code);
bool is_punctuation(char32_t code);  // or any symbol of ASCII

bool is_white_space(char32_t code);

/// Of the character alone, so that a final sigma is like any other.
std::string lower_case_of(char32_t code);

/// Equal for texts that differ only in letter case, normal form, width or invisible characters.
std::string folded(std::string_view text);

/// Cuts `text`, which must be valid UTF-8, into extended grapheme clusters.
void for_each_grapheme(std::string_view text, const std::function<void(std::string_view)>& take);

}  // namespace hs
