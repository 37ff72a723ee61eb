#pragma once

#include <optional>
#include <string>

#include "src/jinja/value.h"

namespace hs::jinja {

/// Python's `str`, except that what is undefined is empty.
std::string to_text(const Value& value);
void append_text(std::string& out, const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string after_item = ", ";
  std::string after_key = ": ";
  bool sort_keys = false;
};

std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace hs::jinja
