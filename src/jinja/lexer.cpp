#include "src/jinja/syntax.h"

#include <algorithm>
#include <charconv>

#include "src/base/utf8.h"
#include "src/jinja/fault.h"
#include "src/jinja/strings.h"

namespace hs::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr size_t kLongestName = 256;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Jinja reads every kind of line end as \n, and drops the last.
std::string with_plain_line_ends(std::string_view source) {
  std::string text = replace_all(source, "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

/// Reads from `least` to `most` digits at the start of `text` as a character's code.
std::string take_code(std::string_view& text, size_t least, size_t most, int base) {
  const std::string_view digits = text.substr(0, most);
  uint32_t code = 0;
  const size_t size =
      std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
  if (size < least || code > 0x10FFFF) fail("an escape in a string is not valid");
  if (code >= 0xD800 && code < 0xE000) unsupported("a surrogate in a string");
  text.remove_prefix(size);
  return to_utf8(code);
}

/// `text` starts after the backslash.
std::string take_escape(std::string_view& text) {
  const char c = text.front();
  if (c >= '0' && c <= '7') return take_code(text, 1, 3, 8);
  text.remove_prefix(1);
  if (const size_t at = std::string_view{"xuU"}.find(c); at != kNowhere) {
    return take_code(text, 2U << at, 2U << at, 16);
  }
  if (const size_t at = std::string_view{"\\'\"abfnrtv"}.find(c); at != kNowhere) {
    return {"\\'\"\a\b\f\n\r\t\v"[at]};
  }
  if (c == 'N' || static_cast<uint8_t>(c) >= 0x80) unsupported("this escape in a string");
  return c == '\n' ? std::string{} : std::string{'\\', c};
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      size_t at = rest_.find('{');
      while (at != kNowhere && !opens_tag(rest_.substr(at))) at = rest_.find('{', at + 1);
      text_before(at);
      if (!rest_.empty()) tag();
    }
    tokens_.push_back({Token::Type::end, line_});
    return std::move(tokens_);
  }

 private:
  static bool opens_tag(std::string_view text) {
    return text.starts_with("{{") || text.starts_with("{%") || text.starts_with("{#");
  }

  void advance(size_t size) {
    if (size == 0) return;
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, size), '\n'));
    starts_line_ = rest_[size - 1] == '\n';
    rest_.remove_prefix(size);
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    advance(text.size());
    return true;
  }

  void skip_spaces() { advance(rest_.size() - strip_left(rest_, is_space).size()); }

  /// Emits the text up to a tag, without the whitespace that the tag removes.
  void text_before(size_t tag_at) {
    std::string_view text = rest_.substr(0, tag_at);
    const size_t size = text.size();
    const std::string_view opening = rest_.substr(size, 3);
    const size_t last_line = text.rfind('\n') + 1;
    if (opening.ends_with('-')) {
      text = strip_right(text, is_space);
    } else if (!opening.empty() && !opening.starts_with("{{") && !opening.ends_with('+') &&
               (last_line > 0 || starts_line_) &&
               strip_left(text.substr(last_line), is_space).empty()) {
      text = text.substr(0, last_line);
    }
    if (!text.empty())
      tokens_.push_back({Token::Type::text, line_, {}, Value::string(std::string{text})});
    advance(size);
  }

  /// Takes `closing` in any of its forms, with the whitespace that it removes.
  bool accept_end(const std::string& closing) {
    if (accept('-' + closing)) {
      skip_spaces();
      return true;
    }
    const bool is_block = closing != "}}";
    if (is_block && accept('+' + closing)) return true;
    if (!accept(closing)) return false;
    if (is_block) accept("\n");
    return true;
  }

  /// The size of an opening such as `{%- word `, if `text` starts with one, and else 0.
  static size_t opening_size(std::string_view text, std::string_view word) {
    if (!text.starts_with("{%")) return 0;
    const bool has_sign = text.starts_with("{%-") || text.starts_with("{%+");
    std::string_view after = strip_left(text.substr(has_sign ? 3 : 2), is_space);
    if (!after.starts_with(word)) return 0;
    after = strip_left(after.substr(word.size()), is_space);
    const bool ends =
        after.starts_with("%}") || after.starts_with("-%}") || after.starts_with("+%}");
    return ends ? text.size() - after.size() : 0;
  }

  void tag() {
    if (const size_t size = opening_size(rest_, "raw"); size > 0) return raw(size);
    const std::string opening{rest_.substr(0, 2)};
    advance(2);
    if (!accept("-")) accept("+");
    if (opening == "{#") return comment();
    const std::string closing = opening == "{{" ? "}}" : "%}";
    tokens_.push_back({Token::Type::symbol, line_, opening});
    const int first_line = line_;
    for (skip_spaces(); brackets_ > 0 || !accept_end(closing); skip_spaces()) {
      if (rest_.empty()) fail("the ", opening, " of line ", first_line, " has no ", closing);
      token();
    }
    tokens_.push_back({Token::Type::symbol, tokens_.back().line, closing});
  }

  void comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail("a comment has no end");
    advance(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    accept_end("#}");
  }

  void raw(size_t opening) {
    advance(opening);
    // Unlike other tags, this one keeps the line end after it.
    if (rest_.starts_with('+')) fail("raw cannot end in +%}");
    if (!accept("%}")) accept_end("%}");
    size_t at = rest_.find("{%");
    while (at != kNowhere && opening_size(rest_.substr(at), "endraw") == 0) {
      at = rest_.find("{%", at + 1);
    }
    if (at == kNowhere) fail("raw has no endraw");
    text_before(at);
    advance(opening_size(rest_, "endraw"));
    accept_end("%}");
  }

  void token() {
    const char c = rest_.front();
    if (c == '"' || c == '\'') return string_literal(c);
    if (is_digit(c)) return number();
    size_t size = 0;
    while (is_identifier(rest_.substr(size, 1))) ++size;
    if (size > kLongestName) unsupported("a name of over ", kLongestName, " characters");
    const Token::Type type = size > 0 ? Token::Type::name : Token::Type::symbol;
    if (size == 0) size = symbol_size();
    tokens_.push_back({type, line_, std::string{rest_.substr(0, size)}});
    advance(size);
  }

  size_t symbol_size() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return 2;
    }
    const char c = rest_.front();
    if (std::string_view{"+-*/%~[](){}<>=.:|,"}.find(c) == kNowhere) {
      fail("the character ", printable(rest_.substr(0, first_unit(rest_).size)), " is unexpected");
    }
    if (c == '(' || c == '[' || c == '{') ++brackets_;
    if ((c == ')' || c == ']' || c == '}') && --brackets_ < 0) fail(c, " closes nothing");
    return 1;
  }

  void string_literal(char quote) {
    std::string text;
    std::string_view rest = rest_.substr(1);
    while (!rest.starts_with(quote)) {
      if (rest.size() < 2) fail("a string has no end");
      const char c = rest.front();
      rest.remove_prefix(1);
      text += c == '\\' ? take_escape(rest) : std::string{c};
    }
    tokens_.push_back({Token::Type::literal, line_, {}, Value::string(std::move(text))});
    advance(rest_.size() - rest.size() + 1);
  }

  void number() {
    const char* first = rest_.data();
    const char* last = first + rest_.size();
    const size_t digits = std::min(rest_.find_first_not_of(kDigits), rest_.size());
    const std::string_view after = rest_.substr(digits, 2);
    // In `a.0.1` and `1.e`, a dot is not a decimal point.
    const bool is_whole =
        tokens_.back().spelling == "." || (after.starts_with('.') && !is_digit(after.back()));
    double real = 0;
    int64_t whole = 0;
    std::from_chars_result read = std::from_chars(first, is_whole ? first + digits : last, real);
    const bool is_float = read.ptr != first + digits;
    if (!is_float) read = std::from_chars(first, last, whole);
    if (read.ec != std::errc{}) unsupported("a number of this size");
    tokens_.push_back({Token::Type::literal,
                       line_,
                       {},
                       is_float ? Value::floating(real) : Value::integer(whole)});
    advance(read.ptr - first);
  }

  std::string_view rest_;
  int& line_;
  bool starts_line_ = true;
  int brackets_ = 0;  // that are open, and inside which }} does not end the tag
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  return Lexer{with_plain_line_ends(source), line}.run();
}

}  // namespace hs::jinja
