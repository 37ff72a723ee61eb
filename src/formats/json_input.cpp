#include "src/formats/json_input.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "src/base/limits.h"
#include "src/base/utf8.h"
#include "src/formats/text_file.h"

namespace hs {
namespace {

using nlohmann::json;

std::string describe(const json& value) {
  if (value.is_null()) return "missing";
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  return shortened(value.dump(-1, ' ', true));
}

/// A pass that builds nothing, for what the parser would take without a word.
class Outline final : public json::json_sax_t {
 public:
  Outline(std::string_view text, const std::string& file) : text_(text), file_(file) {}

  bool null() override { return count_value(); }
  bool boolean(bool /*value*/) override { return count_value(); }
  bool number_integer(number_integer_t /*value*/) override { return count_value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count_value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return count_value();
  }
  bool string(string_t& /*value*/) override { return count_value(); }
  bool binary(binary_t& /*value*/) override { return count_value(); }
  bool start_object(size_t /*size*/) override { return descend(); }
  bool start_array(size_t /*size*/) override { return descend(); }
  bool end_object() override { return ascend(); }
  bool end_array() override { return ascend(); }

  bool key(string_t& name) override {
    keys_.back().push_back(std::move(name));
    return true;
  }

  bool parse_error(size_t byte, const std::string& /*token*/,
                   const json::exception& error) override {
    constexpr int kOverflow = 406;
    const std::string_view before = text_.substr(0, std::max<size_t>(byte, 1) - 1);
    refuse(file_, "this is not valid JSON: ",
           error.id == kOverflow ? "a number is too large"
           : byte > text_.size() ? "it is cut off"
                                 : "it goes wrong",
           " in line ", std::ranges::count(before, '\n') + 1, ", at byte ", before.size());
  }

 private:
  bool count_value() {
    if (++values_ > limits::kJsonValues)
      refuse(file_, "it has more than ", limits::kJsonValues, " values");
    return true;
  }

  bool descend() {
    if (std::ssize(keys_) == limits::kNesting)
      refuse(file_, "it is nested more than ", limits::kNesting, " deep");
    keys_.emplace_back();
    return count_value();
  }

  bool ascend() {
    std::vector<std::string>& keys = keys_.back();
    std::ranges::sort(keys);
    if (const auto twice = std::ranges::adjacent_find(keys); twice != keys.end()) {
      refuse(file_, "the key ", describe(*twice), " is given twice");
    }
    keys_.pop_back();
    return true;
  }

  std::string_view text_;
  const std::string& file_;
  std::vector<std::vector<std::string>> keys_;  // of each open object
  int64_t values_ = 0;
};

}  // namespace

struct JsonInput::Document {
  std::string file;
  json root;
  json null;
};

JsonInput::JsonInput(std::shared_ptr<const Document> document, const json& value, std::string name)
    : document_(std::move(document)), value_(&value), name_(std::move(name)) {}

JsonInput JsonInput::parse(std::string_view text, const std::string& file) {
  Outline outline{text, file};
  json::sax_parse(text, &outline);
  const auto document = std::make_shared<Document>(Document{file, json::parse(text)});
  return {document, document->root, ""};
}

JsonInput JsonInput::read(const std::filesystem::path& path) {
  return parse(read_document(path, limits::kJsonBytes), path);
}

JsonInput::operator bool() const { return !value_->is_null(); }

bool JsonInput::is_set() const {
  if (value_->is_boolean()) return flag();
  return is_text() ? !text().empty() : !value_->empty();
}

bool JsonInput::is_text() const { return value_->is_string(); }

bool JsonInput::is_list() const { return value_->is_array(); }

JsonInput JsonInput::member(const std::string& key, const json& value) const {
  return {document_, value, name_.empty() ? key : name_ + '.' + key};
}

JsonInput JsonInput::operator[](const std::string& key) const {
  if (*this && !value_->is_object()) reject("but must be an object");
  const auto found = value_->find(key);
  return member(key, found != value_->end() ? *found : document_->null);
}

bool JsonInput::has(const std::string& key) const { return value_->contains(key); }

std::vector<JsonInput> JsonInput::items() const {
  if (!value_->is_array()) reject("but must be a list");
  std::vector<JsonInput> items;
  for (const json& item : *value_) {
    items.push_back({document_, item, name_ + '[' + std::to_string(items.size()) + ']'});
  }
  return items;
}

std::vector<std::pair<std::string, JsonInput>> JsonInput::members() const {
  if (!value_->is_object()) reject("but must be an object");
  std::vector<std::pair<std::string, JsonInput>> members;
  for (const auto& [key, value] : value_->items()) members.emplace_back(key, member(key, value));
  return members;
}

const std::string& JsonInput::text() const {
  if (!is_text()) reject("but must be a string");
  return value_->get_ref<const std::string&>();
}

int64_t JsonInput::integer(int64_t least, int64_t most) const {
  const bool fits = value_->is_number_integer() &&
                    (!value_->is_number_unsigned() || value_->get<uint64_t>() <= INT64_MAX);
  if (!fits || value_->get<int64_t>() < least || value_->get<int64_t>() > most) {
    reject("but must be a whole number from ", least, " to ", most);
  }
  return value_->get<int64_t>();
}

float JsonInput::number() const {
  if (!value_->is_number() || !std::isfinite(value_->get<float>())) reject("but must be a number");
  return value_->get<float>();
}

double JsonInput::precise_number() const {
  number();
  return value_->get<double>();
}

float JsonInput::positive_number() const {
  if (number() <= 0) reject("but must be positive");
  return number();
}

bool JsonInput::flag(bool if_null) const {
  if (!*this) return if_null;
  if (!value_->is_boolean()) reject("but must be true or false");
  return value_->get<bool>();
}

std::string JsonInput::quoted() const {
  return concatenate(document_->file, ": ", name_.empty() ? "the document" : name_, " is ",
                     describe(*value_));
}

}  // namespace hs
