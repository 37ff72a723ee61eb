#include "src/jinja/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "src/base/utf8.h"
#include "src/jinja/fault.h"
#include "src/jinja/strings.h"

namespace hs::jinja {
namespace {

std::string float_text(double value) {
  const double size = std::abs(value);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value,
                            is_plain ? std::chars_format::fixed : std::chars_format::scientific)
                  .ptr;
  const std::string text{digits.data(), end};
  return is_plain && text.find('.') == kNowhere ? text + ".0" : text;
}

std::string hex_escape(char letter, char32_t code, int digits) {
  std::string escape{'\\', letter};
  while (digits-- > 0) escape += "0123456789abcdef"[code >> (4 * digits) & 15];
  return escape;
}

/// `escape` returns nothing for a character that stands for itself.
template <class Escape>
std::string in_quotes(std::string_view text, char quote, const Escape& escape) {
  std::string out{quote};
  while (!text.empty()) {
    const Utf8Unit unit = first_unit(text);
    const size_t usual = std::u32string_view{U"\\\n\r\t"}.find(unit.code);
    if (usual != kNowhere || text.front() == quote) {
      append(out, std::string{'\\', usual != kNowhere ? "\\nrt"[usual] : quote});
    } else {
      const std::string escaped = escape(unit.code);
      append(out, escaped.empty() ? text.substr(0, unit.size) : escaped);
    }
    text.remove_prefix(unit.size);
  }
  return std::move(out) + quote;
}

std::string python_escape(char32_t code) {
  if (is_printable(code)) return {};
  if (code < 0x100) return hex_escape('x', code, 2);
  return code < 0x10000 ? hex_escape('u', code, 4) : hex_escape('U', code, 8);
}

std::string json_escape(char32_t code, bool ensure_ascii) {
  if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
  if (code >= ' ' && (code <= '~' || !ensure_ascii)) return {};
  if (code < 0x10000) return hex_escape('u', code, 4);
  return hex_escape('u', 0xD7C0 + (code >> 10), 4) + hex_escape('u', 0xDC00 + (code & 0x3FF), 4);
}

/// Python's `repr` of a value that holds no others.
std::string scalar_repr(const Value& value) {
  switch (value.kind()) {
    case Kind::undefined: return "Undefined";
    case Kind::none: return "None";
    case Kind::boolean: return value.is_true() ? "True" : "False";
    case Kind::integer: return std::to_string(value.as_integer());
    case Kind::floating: return float_text(value.as_double());
    case Kind::string: {
      const std::string& text = value.as_string();
      const bool has_only_single = text.find('\'') != kNowhere && text.find('"') == kNowhere;
      return in_quotes(text, has_only_single ? '"' : '\'', python_escape);
    }
    default: unsupported("printing ", value.describe());
  }
}

std::string scalar_json(const Value& value, bool ensure_ascii) {
  if (value.is(Kind::none)) return "null";
  if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
  if (value.is_number()) return scalar_repr(value);
  if (!value.is(Kind::string)) value.reject("a value that JSON has");
  return in_quotes(value.as_string(), '"',
                   [&](char32_t c) { return json_escape(c, ensure_ascii); });
}

/// Writes JSON, or else Python's `repr`, whose layout is JSON's default one.
struct Printer {
  std::string& out;
  bool is_json = false;
  JsonStyle style{};

  void print(const Value& value, int level = 0) {
    if (!value.is(Kind::list, Kind::tuple, Kind::dict)) {
      return append(out, is_json ? scalar_json(value, style.ensure_ascii) : scalar_repr(value));
    }
    const bool is_dict = value.is(Kind::dict);
    const bool is_tuple = value.is(Kind::tuple) && !is_json;
    const char* brackets = is_dict ? "{}" : (is_tuple ? "()" : "[]");
    Items items = is_dict ? value.pairs() : value.items();
    if (is_dict && style.sort_keys) std::ranges::sort(items, less);
    out += brackets[0];
    for (const Value& item : items) {
      if (&item != items.data()) append(out, style.after_item);
      start_line(level + 1);
      if (is_dict) print_key(item.items().front());
      print(is_dict ? item.items().back() : item, level + 1);
    }
    if (is_tuple && items.size() == 1) out += ',';
    if (!items.empty()) start_line(level);
    out += brackets[1];
  }

  void print_key(const Value& key) {
    print(is_json && !key.is(Kind::string) ? Value::string(scalar_json(key, false)) : key);
    append(out, style.after_key);
  }

  void start_line(int level) {
    if (!style.indent) return;
    out += '\n';
    for (int i = 0; i < level; ++i) append(out, *style.indent);
  }
};

}  // namespace

void append_text(std::string& out, const Value& value) {
  if (value.is(Kind::string)) return append(out, value.as_string());
  if (!value.is(Kind::undefined)) Printer{out}.print(value);
}

std::string to_text(const Value& value) {
  std::string text;
  append_text(text, value);
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string text;
  Printer{text, true, style}.print(value);
  return text;
}

}  // namespace hs::jinja
