#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/data/rows.h"

namespace hs {
namespace {

/// What the parser's message says between its own position and its quotation of the input.
std::string cause_of(const nlohmann::json::exception& error) {
  std::string_view cause = error.what();
  const size_t dash = cause.find(" - ");
  if (dash == std::string_view::npos) return "a number is too large";
  cause.remove_prefix(dash + 3);
  return std::string{cause.substr(0, cause.find("; last read"))};
}

/// Unlike the library's own tree, a Field keeps a number's digits and a key that is given twice.
class FieldBuilder final : public nlohmann::json::json_sax_t {
 public:
  FieldBuilder(std::string_view text, const std::string& file, int64_t line,
               std::string_view subject)
      : text_(text), file_(file), line_(line), subject_(subject) {}

  Field result() { return std::move(open_.front().items.front()); }

  bool null() override { return add(Field::Kind::null, {}); }
  bool boolean(bool value) override { return add_literal(value ? "true" : "false"); }
  bool number_integer(number_integer_t value) override {
    return add_literal(std::to_string(value));
  }
  bool number_unsigned(number_unsigned_t value) override {
    return add_literal(std::to_string(value));
  }
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    return add_literal(text);
  }
  bool string(string_t& value) override { return add(Field::Kind::text, value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return descend(Field::Kind::object); }
  bool start_array(size_t /*size*/) override { return descend(Field::Kind::list); }
  bool end_object() override { return ascend(); }
  bool end_array() override { return ascend(); }

  bool key(string_t& name) override {
    key_ = name;
    return true;
  }

  bool parse_error(size_t byte, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    if (byte > text_.size()) reject("is cut off: its JSON has no end");
    const std::string_view before = text_.substr(0, std::max<size_t>(byte, 1) - 1);
    const int64_t lines = std::ranges::count(before, '\n');
    reject("is not valid JSON: ", cause_of(error), ", at byte ",
           before.size() - (before.rfind('\n') + 1) + 1,
           lines > 0 ? concatenate(" of line ", line_ + lines) : "");
  }

 private:
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    refuse(concatenate(file_, ':', line_), subject_, ' ', parts...);
  }

  bool add(Field::Kind kind, std::string text) {
    if (++values_ > limits::kJsonValues) reject("has more than ", limits::kJsonValues, " values");
    open_.back().items.push_back({kind, std::exchange(key_, {}), std::move(text)});
    return true;
  }

  bool add_literal(std::string text) {
    add(Field::Kind::text, std::move(text));
    open_.back().items.back().is_literal = true;
    return true;
  }

  bool descend(Field::Kind kind) {
    if (std::ssize(open_) > limits::kNesting)
      reject("is nested more than ", limits::kNesting, " deep");
    add(kind, {});
    open_.emplace_back();
    return true;
  }

  bool ascend() {
    std::vector<Field> items = std::move(open_.back().items);
    open_.pop_back();
    open_.back().items.back().items = std::move(items);
    return true;
  }

  std::string_view text_;
  const std::string& file_;
  int64_t line_;
  std::string_view subject_;
  std::vector<Field> open_{1};  // the items so far of the document and of each open list or object
  std::string key_;
  int64_t values_ = 0;
};

/// Finds where each object ends, so that the parser, which cannot take pieces, sees one at a time.
class JsonRows final : public RowParser {
 public:
  JsonRows(std::string file, const RowConsumer& consumer)
      : file_(std::move(file)), consumer_(consumer) {}

  void add(std::string_view piece) override {
    while (!piece.empty()) {
      piece.remove_prefix(depth_ == 0 ? skip_to_object(piece) : extend_object(piece));
    }
  }

  void finish() override {
    if (depth_ > 0) emit();
    if (in_array_) refuse(place(line_), "the file is cut off: its array has no closing ]");
  }

 private:
  std::string place(int64_t line) const { return concatenate(file_, ':', line); }

  /// Returns how many bytes it has used, as `extend_object` does.
  size_t skip_to_object(std::string_view piece) {
    const char c = piece.front();
    const size_t size = first_unit(piece).size;
    // Files that were joined with `cat` keep their byte-order marks.
    if (c == ' ' || c == '\t' || c == '\r' || c == ',' || piece.starts_with("\uFEFF")) return size;
    if (c == '\n') {
      ++line_;
      in_remark_ = false;
    } else if (in_remark_ || c == '#' || c == '/' || c == '`') {
      in_remark_ = true;
    } else if (c == '{') {
      object_ = c;
      first_line_ = line_;
      depth_ = 1;
    } else if (c == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
    } else {
      refuse(place(line_),
             R"(a record must be a JSON object, such as {"text": "..."}, but here is )",
             shortened(std::string{piece.substr(0, piece.find('\n'))}));
    }
    return size;
  }

  size_t extend_object(std::string_view piece) {
    size_t used = 0;
    while (used < piece.size() && depth_ > 0) {
      const char c = piece[used++];
      object_ += c;
      if (in_string_) {
        step_in_string(c);
      } else {
        step_outside_strings(c);
      }
      if (std::ssize(object_) > limits::kRecordBytes) {
        refuse(place(first_line_), "the record is over ", limits::kRecordBytes >> 20,
               " MiB, or its JSON has no end; records must stand one after another or in an array, "
               "with nothing around it");
      }
    }
    if (depth_ == 0) emit();
    return used;
  }

  void step_in_string(char c) {
    if (c == '\n') depth_ = 0;  // No string may hold one, as the parser will say.
    if (c == '"' && !escaped_) in_string_ = false;
    escaped_ = c == '\\' && !escaped_;
  }

  void step_outside_strings(char c) {
    if (c == '"') in_string_ = true;
    if (c == '\n') ++line_;
    if (c == '{' || c == '[') ++depth_;
    if (c == '}' || c == ']') --depth_;
    // Python writes a value that a table lacks as NaN, which is not JSON.
    if (c == 'N' && object_.ends_with("NaN")) object_.replace(object_.size() - 3, 3, "null");
  }

  void emit() {
    consumer_.take({parse_json_field(object_, file_, first_line_, "the record"), first_line_});
  }

  std::string file_;
  const RowConsumer& consumer_;
  std::string object_;
  int64_t line_ = 1;
  int64_t first_line_ = 1;  // of `object_`
  int64_t depth_ = 0;
  bool in_array_ = false;
  bool in_remark_ = false;  // a comment or a Markdown fence, which lasts to the end of its line
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace

std::string to_json_text(const Field& value) {
  if (value.kind == Field::Kind::null) return "null";
  if (value.kind == Field::Kind::text) {
    return value.is_literal ? value.text : nlohmann::json(value.text).dump();
  }
  const bool is_list = value.kind == Field::Kind::list;
  std::string text = is_list ? "[" : "{";
  for (const Field& item : value.items) {
    if (text.size() > 1) text += ", ";
    text += (is_list ? "" : nlohmann::json(item.name).dump() + ": ") + to_json_text(item);
  }
  return text + (is_list ? ']' : '}');
}

Field parse_json_field(std::string_view text, const std::string& file, int64_t line,
                       std::string_view subject) {
  FieldBuilder builder{text, file, line, subject};
  nlohmann::json::sax_parse(text, &builder);
  return builder.result();
}

std::unique_ptr<RowParser> json_rows(std::string file, const RowConsumer& consumer) {
  return std::make_unique<JsonRows>(std::move(file), consumer);
}

}  // namespace hs
