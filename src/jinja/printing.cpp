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
void append_quoted(std::string& out, std::string_view text, char quote, const Escape& escape) {
  out += quote;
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
  out += quote;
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

void append_repr(std::string& out, const Value& value) {
  if (value.is(Kind::string)) {
    const std::string& text = value.as_string();
    const bool has_only_single = text.find('\'') != kNowhere && text.find('"') == kNowhere;
    append_quoted(out, text, has_only_single ? '"' : '\'', python_escape);
  } else if (value.is(Kind::undefined)) {
    append(out, "Undefined");
  } else {
    append_text(out, value);
  }
}

void append_container(std::string& out, const Value& value, char open, char close) {
  out += open;
  for (size_t i = 0; i < value.items().size(); ++i) {
    if (i > 0) out += ", ";
    append_repr(out, value.items()[i]);
    if (value.is(Kind::dict)) append_repr(out += ": ", value.values()[i]);
  }
  if (value.is(Kind::tuple) && value.length() == 1) out += ',';
  out += close;
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  std::string take() { return std::move(out_); }

  void write(const Value& value) {
    if (value.is(Kind::string)) {
      write_string(value.as_string());
    } else if (value.is(Kind::list, Kind::tuple, Kind::dict)) {
      write_container(value);
    } else {
      append(out_, scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.reject("a value that JSON has");
    return to_text(value);
  }

  void write_string(std::string_view text) {
    append_quoted(out_, text, '"', [&](char32_t c) { return json_escape(c, style_.ensure_ascii); });
  }

  void write_container(const Value& value) {
    const bool is_dict = value.is(Kind::dict);
    Items items = is_dict ? value.pairs() : value.items();
    if (is_dict && style_.sort_keys) std::ranges::sort(items, less);
    out_ += is_dict ? '{' : '[';
    ++level_;
    for (const Value& item : items) {
      if (&item != items.data()) append(out_, style_.after_item);
      start_line();
      if (is_dict) write_key(item.items().front());
      write(is_dict ? item.items().back() : item);
    }
    --level_;
    if (!items.empty()) start_line();
    out_ += is_dict ? '}' : ']';
  }

  void write_key(const Value& key) {
    write_string(key.is(Kind::string) ? key.as_string() : scalar(key));
    append(out_, style_.after_key);
  }

  void start_line() {
    if (!style_.indent) return;
    out_ += '\n';
    for (int i = 0; i < level_; ++i) append(out_, *style_.indent);
  }

  const JsonStyle& style_;
  std::string out_;
  int level_ = 0;
};

}  // namespace

void append_text(std::string& out, const Value& value) {
  switch (value.kind()) {
    case Kind::undefined: return;
    case Kind::none: return append(out, "None");
    case Kind::boolean: return append(out, value.is_true() ? "True" : "False");
    case Kind::integer: return append(out, std::to_string(value.as_integer()));
    case Kind::floating: return append(out, float_text(value.as_double()));
    case Kind::string: return append(out, value.as_string());
    case Kind::list: return append_container(out, value, '[', ']');
    case Kind::tuple: return append_container(out, value, '(', ')');
    case Kind::dict: return append_container(out, value, '{', '}');
    default: unsupported("printing ", value.describe());
  }
}

std::string to_text(const Value& value) {
  std::string text;
  append_text(text, value);
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer{style};
  writer.write(value);
  return writer.take();
}

}  // namespace hs::jinja
