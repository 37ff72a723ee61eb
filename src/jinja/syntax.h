#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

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

/// A statement or an expression. Each type's comment lists its children.
struct Node {
  enum class Type : uint8_t {
    block,       // statements; `words` are the names that are undefined at its start
    print,       // an expression
    generation,  // as print, for what a model has to write
    branch,      // a condition and a block, for `if`, each `elif` and `else`
    loop,        // target, sequence, condition, body, the block of `else`
    assign,      // target, expression
    macro,       // the default of each parameter in `words`, body
    leave,       // `break`
    skip,        // `continue`
    literal,     //
    variable,    //
    capture,     // a block, whose output is the value
    list,        // items
    tuple,       // items
    dict,        // a key and a value, for each entry
    attribute,   // object
    item,        // object, key
    slice,       // object, start, stop, step
    call,        // callee, arguments, of which the last have the keywords in `words`
    filter,      // as `call`
    test,        // as `call`
    negation,    // operand
    sign,        // operand
    binary,      // left, right
    logical,     // left, right
    compare,     // operands, with the operators between them in `words`
    choice,      // value, condition, alternative
  };

  Type type;
  int line;
  /// Of a variable, an attribute, a macro, a filter, a test or an operator.
  std::string name{};
  std::vector<Node> children{};
  std::vector<std::string> words{};
  /// Of a literal, or an attribute's name as a key.
  Value value{};
  int depth = 0;
};

/// If it throws Fault, `line` is where.
Node parse(std::string_view source, int& line);

/// Fills in the `words` of each block that is a scope. `parse` calls it.
void find_locals(Node& root);

}  // namespace hs::jinja
