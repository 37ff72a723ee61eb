#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "src/jinja/value.h"

namespace hs::jinja {

struct Token {
  enum class Type : uint8_t {
    text,     // outside any tag, with its whitespace already trimmed
    literal,  // a string or a number
    name,
    symbol,  // an operator, a bracket, or one of {{ }} {% %}
    end,
  };

  Type type;
  int line;
  /// Of a name or a symbol.
  std::string spelling{};
  /// Of text or a literal.
  Value value{};
};

/// With `trim_blocks` and `lstrip_blocks`. If it throws Fault, `line` is where.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace hs::jinja
