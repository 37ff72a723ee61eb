// Python's operations on strings, which count characters and not bytes, on UTF-8.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace hs::jinja {

using TakeText = std::function<void(std::string_view)>;

inline constexpr size_t kNowhere = std::string_view::npos;

bool is_space(char32_t code);
bool is_printable(char32_t code);

/// Unlike std::string::find, it takes linear time.
size_t find_text(std::string_view text, std::string_view part);

/// Each cuts at most `most` times, if that is not negative. `separator` is not empty.
void split(std::string_view text, std::string_view separator, int64_t most, const TakeText& take);
void split_at_spaces(std::string_view text, int64_t most, const TakeText& take);
void split_lines(std::string_view text, const TakeText& take);

std::string replace(std::string_view text, std::string_view old, std::string_view with,
                    int64_t most);

/// About how many bytes could be copied while one changes its case.
inline constexpr size_t kCaseCost = 32;

std::string upper(std::string_view text);
std::string lower(std::string_view text);
std::string capitalize(std::string_view text);
/// As Python's method, for which a word is a run of letters that have a case.
std::string title(std::string_view text);
/// As Jinja's filter, for which a word starts after a space, a hyphen or an opening bracket.
std::string title_words(std::string_view text);

}  // namespace hs::jinja
