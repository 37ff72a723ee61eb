#include "src/formats/text_file.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/formats/other_formats.h"

namespace hs {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  char32_t unit_at(std::string_view bytes, size_t offset) const {
    char32_t unit = 0;
    for (size_t i = 0; i < width; ++i) {
      unit = unit << 8 | static_cast<uint8_t>(bytes[offset + (big_endian ? i : width - 1 - i)]);
    }
    return unit;
  }

  std::string_view mark;
  size_t width = 1;
  bool big_endian = false;
};

// The mark of UTF-32 comes before that of UTF-16, with which it starts.
constexpr std::array kEncodings{Encoding{"\xEF\xBB\xBF"}, Encoding{"\xFF\xFE\0\0"sv, 4},
                                Encoding{"\0\0\xFE\xFF"sv, 4, true}, Encoding{"\xFF\xFE", 2},
                                Encoding{"\xFE\xFF", 2, true}};

/// Whether the first few characters are ASCII's in that encoding.
bool starts_plainly(std::string_view bytes, const Encoding& encoding) {
  constexpr size_t kSample = 16;
  for (size_t at = 0; at + encoding.width <= std::min(bytes.size(), kSample);
       at += encoding.width) {
    const char32_t unit = encoding.unit_at(bytes, at);
    if ((unit < ' ' || unit > '~') && unit != '\t' && unit != '\r' && unit != '\n') return false;
  }
  return bytes.size() >= 2 * encoding.width;
}

Encoding encoding_of(std::string_view bytes) {
  for (const Encoding& marked : kEncodings) {
    if (bytes.starts_with(marked.mark)) return marked;
  }
  for (const Encoding& unmarked : {Encoding{"", 2}, Encoding{"", 2, true}}) {
    if (starts_plainly(bytes, unmarked)) return unmarked;
  }
  return {};
}

std::string in_utf8(std::string_view bytes, const Encoding& encoding, const std::string& name) {
  if (encoding.width == 1) return std::string{bytes.substr(encoding.mark.size())};
  const auto is_surrogate = [](char32_t unit) { return unit >> 11 == 0xD800 >> 11; };
  std::string text;
  for (size_t at = encoding.mark.size(); at < bytes.size(); at += encoding.width) {
    const bool whole = at + encoding.width <= bytes.size();
    char32_t code = whole ? encoding.unit_at(bytes, at) : 0;
    if (encoding.width == 2 && code >> 10 == 0xD800 >> 10 && at + 4 <= bytes.size()) {
      if (const char32_t low = encoding.unit_at(bytes, at + 2); low >> 10 == 0xDC00 >> 10) {
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
        at += 2;
      }
    }
    require(whole && !is_surrogate(code) && code <= 0x10FFFF, name, "it starts as UTF-",
            8 * encoding.width, ", but is cut off or damaged at byte ", at);
    text += to_utf8(code);
  }
  return text;
}

/// Goes by the first line, as editors do, so that a large file need not be read through.
bool has_windows_lines(std::string_view text) {
  const std::string_view start = text.substr(0, 1 << 20);
  const size_t end = start.find('\n');
  return end != std::string_view::npos && start.substr(0, end).ends_with('\r');
}

void drop_carriage_returns(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

/// Nothing if `bytes` are fine as they are.
std::optional<std::string> cleaned(std::string_view bytes, const std::string& name) {
  refuse_other_formats(bytes, name, "text");
  const Encoding encoding = encoding_of(bytes);
  if (encoding.mark.empty() && encoding.width == 1 && !has_windows_lines(bytes))
    return std::nullopt;
  std::string text = in_utf8(bytes, encoding, name);
  if (has_windows_lines(text)) drop_carriage_returns(text);
  return text;
}

}  // namespace

FileBytes read_text(const std::filesystem::path& path) {
  const FileBytes file{path};
  std::optional<std::string> text = cleaned(file.view(), path);
  return text ? FileBytes::holding(std::move(*text)) : file;
}

std::string read_document(const std::filesystem::path& path, int64_t most_bytes) {
  std::string bytes = read_file(path, most_bytes);
  return cleaned(bytes, path).value_or(std::move(bytes));
}

}  // namespace hs
