#include "src/io/json_input.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "src/io/files.h"
#include "src/tensor/require.h"

namespace hs {
namespace {

using nlohmann::json;

std::string describe(const json& value) {
  constexpr size_t kLongest = 80;
  if (value.is_null()) return "missing";
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = value.dump(-1, ' ', true);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

}  // namespace

struct JsonInput::Document {
  std::string file;
  json root;
  json null;
};

JsonInput::JsonInput(std::shared_ptr<const Document> document, const json& value, std::string name)
    : document_(std::move(document)), value_(&value), name_(std::move(name)) {}

JsonInput JsonInput::parse(std::string_view text, const std::string& file) {
  const auto document = std::make_shared<Document>(Document{file});
  try {
    document->root = json::parse(text);
  } catch (const json::parse_error& error) {
    refuse(file, "this is not valid JSON, from byte ", error.byte, " of ", text.size());
  } catch (const json::out_of_range&) {
    refuse(file, "it has a number that is too large");
  }
  return {document, document->root, ""};
}

JsonInput JsonInput::read(const std::filesystem::path& path) {
  return parse(read_file(path), path);
}

JsonInput::operator bool() const { return !value_->is_null(); }

bool JsonInput::is_text() const { return value_->is_string(); }

JsonInput JsonInput::member(const std::string& key, const json& value) const {
  return {document_, value, name_.empty() ? key : name_ + '.' + key};
}

JsonInput JsonInput::operator[](const std::string& key) const {
  if (*this && !value_->is_object()) reject("but must be an object");
  const auto found = value_->find(key);
  return member(key, found != value_->end() ? *found : document_->null);
}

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
    reject(concatenate("but must be a whole number from ", least, " to ", most));
  }
  return value_->get<int64_t>();
}

float JsonInput::number() const {
  if (!value_->is_number() || !std::isfinite(value_->get<float>())) reject("but must be a number");
  return value_->get<float>();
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

void JsonInput::reject(const std::string& problem) const {
  refuse(document_->file, name_.empty() ? "the document" : name_, " is ", describe(*value_), ", ",
         problem);
}

}  // namespace hs
