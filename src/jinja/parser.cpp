// Jinja's grammar, by recursive descent.
#include <algorithm>

#include "src/base/scoped_value.h"
#include "src/jinja/fault.h"
#include "src/jinja/syntax.h"

namespace hs::jinja {
namespace {

using Type = Node::Type;
using Words = std::initializer_list<std::string_view>;

void adopt(Node& parent, Node child) {
  parent.depth = std::max(parent.depth, child.depth + 1);
  if (parent.depth > limits::kTemplateDepth) {
    fail("it is nested more than ", limits::kTemplateDepth, " deep");
  }
  parent.children.push_back(std::move(child));
}

template <class... Children>
Node make(Type type, const Token& at, Children... children) {
  Node node{type, at.line, at.spelling};
  (adopt(node, std::move(children)), ...);
  return node;
}

Node literal(const Token& at, Value value) {
  return {.type = Type::literal, .line = at.line, .value = std::move(value)};
}

/// `safe` changes nothing in text that is printed. Anywhere else it makes Python escape HTML in
/// what is added to that text, so there it stays, and is refused as an unknown filter.
Node as_printed(Node node) {
  if (node.type == Type::filter && node.name == "safe") node.name = "string";
  if (node.type == Type::choice) {
    for (const size_t i : {0, 2}) node.children[i] = as_printed(std::move(node.children[i]));
  }
  return node;
}

bool is_target(const Node& node) {
  return node.type == Type::variable ||
         (node.type == Type::tuple && std::ranges::all_of(node.children, is_target));
}

class Parser {
 public:
  Parser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

  Node run() { return block({}); }

 private:
  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }

  const Token& take() {
    const Token& token = peek();
    line_ = token.line;
    ++next_;
    return token;
  }

  bool at(Words words, size_t ahead = 0) const {
    return std::ranges::count(words, peek(ahead).spelling) > 0;
  }

  bool accept(std::string_view word) {
    if (!at({word})) return false;
    take();
    return true;
  }

  [[noreturn]] void expected(std::string_view what) {
    const Token& found = take();
    if (found.type == Token::Type::end) fail("the template ends before ", what);
    fail("expected ", what, ", but found ",
         found.spelling.empty() ? found.value.describe() : found.spelling);
  }

  void expect(std::string_view word) {
    if (!accept(word)) expected(word);
  }

  const Token& name() {
    if (peek().type != Token::Type::name) expected("a name");
    return take();
  }

  [[nodiscard]] ScopedValue<int> descend() {
    if (nesting_ == limits::kNesting) fail("it is nested more than ", limits::kNesting, " deep");
    return {nesting_, nesting_ + 1};
  }

  /// Calls `item` for each of a list with commas, up to and with `closing`.
  template <class Item>
  void items_until(std::string_view closing, const Item& item) {
    while (!accept(closing)) {
      item();
      if (!at({closing})) expect(",");
    }
  }

  // Statements.

  /// Stops at the name of one of `ends`, of which the last is the closing tag.
  Node block(Words ends) {
    const auto level = descend();
    Node node = make(Type::block, peek());
    while (peek().type != Token::Type::end) {
      const Token& token = take();
      if (token.type == Token::Type::text) {
        adopt(node, make(Type::print, token, literal(token, token.value)));
      } else if (token.spelling == "{{") {
        adopt(node, make(Type::print, token, as_printed(tuple_of(&Parser::expression))));
        expect("}}");
      } else if (at(ends)) {
        return node;
      } else {
        adopt(node, statement());
        expect("%}");
      }
    }
    if (!std::empty(ends)) expected(*std::rbegin(ends));
    return node;
  }

  Node body(Words ends) {
    accept(":");
    expect("%}");
    return block(ends);
  }

  /// A body that `break` and `continue` cannot leave.
  Node closed_body(std::string_view end) {
    const ScopedValue outside{in_loop_, false};
    Node node = body({end});
    take();
    return node;
  }

  Node statement() {
    const Token& tag = name();
    const std::string& word = tag.spelling;
    if (word == "if") return branch(tag);
    if (word == "for") return loop(tag);
    if (word == "set") return assignment(tag);
    if (word == "macro") return macro();
    if (word == "filter") return make(Type::print, tag, filtered_body(tag, "endfilter"));
    if (word == "generation") {
      return make(Type::generation, tag, make(Type::capture, tag, closed_body("endgeneration")));
    }
    if (word == "break" || word == "continue") {
      if (!in_loop_) fail(word, " is outside a loop");
      return make(word == "break" ? Type::leave : Type::skip, tag);
    }
    if (word.starts_with("end") || word == "else" || word == "elif") fail(word, " is unexpected");
    unsupported("the tag ", word);
  }

  Node branch(const Token& tag) {
    Node node = make(Type::branch, tag);
    do {
      adopt(node, tuple_of(&Parser::disjunction));
      adopt(node, body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) {
      adopt(node, literal(tag, Value::boolean(true)));
      adopt(node, body({"endif"}));
    }
    take();
    return node;
  }

  Node loop(const Token& tag) {
    Node node = make(Type::loop, tag, target());
    expect("in");
    adopt(node, tuple_of(&Parser::disjunction));
    adopt(node, accept("if") ? expression() : literal(tag, Value::boolean(true)));
    if (at({"recursive"})) unsupported("a recursive loop");
    {
      const ScopedValue inside{in_loop_, true};
      adopt(node, body({"else", "endfor"}));
    }
    adopt(node, accept("else") ? body({"endfor"}) : make(Type::block, tag));
    take();
    return node;
  }

  Node target() {
    Node node = tuple_of(&Parser::primary);
    if (!is_target(node)) fail("only names can be assigned to");
    return node;
  }

  Node assignment(const Token& tag) {
    Node node = make(Type::assign, tag, at({"."}, 1) ? member(primary()) : target());
    adopt(node, accept("=") ? tuple_of(&Parser::expression) : filtered_body(tag, "endset"));
    return node;
  }

  /// The filters stand before the body that they are applied to.
  Node filtered_body(const Token& tag, std::string_view end) {
    Node node = make(Type::capture, tag);
    if (end == "endfilter") node = filter(std::move(node));
    while (accept("|")) node = filter(std::move(node));
    Node* capture = &node;
    while (capture->type == Type::filter) capture = &capture->children.front();
    adopt(*capture, closed_body(end));
    node.depth += capture->depth;
    return node;
  }

  Node macro() {
    Node node = make(Type::macro, name());
    expect("(");
    items_until(")", [&] {
      const Token& parameter = name();
      node.words.push_back(parameter.spelling);
      adopt(node,
            accept("=") ? expression() : literal(parameter, Value::undefined(parameter.spelling)));
    });
    adopt(node, closed_body("endmacro"));
    return node;
  }

  // Expressions, from those that bind least to those that bind most.

  /// One item, or several with commas.
  Node tuple_of(Node (Parser::*item)()) {
    Node first = (this->*item)();
    if (!at({","})) return first;
    Node node = make(Type::tuple, peek(), std::move(first));
    while (accept(",") && !at({")", "}}", "%}", "in"})) adopt(node, (this->*item)());
    return node;
  }

  Node expression() {
    const auto level = descend();
    Node node = disjunction();
    while (at({"if"})) {
      const Token& word = take();
      node = make(Type::choice, word, std::move(node), disjunction());
      adopt(node, accept("else") ? expression() : literal(word, {}));
    }
    return node;
  }

  Node chain(Type type, Words operators, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (at(operators)) {
      const Token& op = take();
      Node right = (this->*operand)();
      node = op.spelling == "~"
                 ? make(type, op, as_printed(std::move(node)), as_printed(std::move(right)))
                 : make(type, op, std::move(node), std::move(right));
    }
    return node;
  }

  Node prefixed(Type type, Words operators, Node (Parser::*operand)()) {
    if (!at(operators)) return (this->*operand)();
    const auto level = descend();
    const Token& op = take();
    return make(type, op, prefixed(type, operators, operand));
  }

  Node disjunction() { return chain(Type::logical, {"or"}, &Parser::conjunction); }
  Node conjunction() { return chain(Type::logical, {"and"}, &Parser::negation); }
  Node negation() { return prefixed(Type::negation, {"not"}, &Parser::comparison); }

  bool at_comparison() const {
    return at({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at({"not"}) && at({"in"}, 1));
  }

  Node comparison() {
    Node first = sum();
    if (!at_comparison()) return first;
    Node node = make(Type::compare, peek(), std::move(first));
    while (at_comparison()) {
      const std::string prefix = accept("not") ? "not " : "";
      node.words.push_back(prefix + take().spelling);
      adopt(node, sum());
    }
    return node;
  }

  Node sum() { return chain(Type::binary, {"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain(Type::binary, {"~"}, &Parser::product); }
  Node product() { return chain(Type::binary, {"*", "/", "//", "%"}, &Parser::power); }
  Node power() { return chain(Type::binary, {"**"}, &Parser::filtered); }

  Node filtered() {
    Node node = prefixed(Type::sign, {"-", "+"}, &Parser::postfixed);
    while (at({"|", "is"})) node = accept("|") ? filter(std::move(node)) : test(std::move(node));
    return node;
  }

  Node filter(Node value) {
    Node node = make(Type::filter, name(), std::move(value));
    if (accept("(")) arguments(node);
    return node;
  }

  Node test(Node value) {
    expect("is");
    const bool is_negated = accept("not");
    const Token& word = name();
    Node node = make(Type::test, word, std::move(value));
    const bool at_word = peek().type == Token::Type::name && !at({"else", "or", "and"});
    if (accept("(")) {
      arguments(node);
    } else if (at_word || peek().type == Token::Type::literal || at({"[", "{"})) {
      adopt(node, postfixed());
    }
    if (is_negated) return make(Type::negation, word, std::move(node));
    return node;
  }

  void arguments(Node& call) {
    items_until(")", [&] {
      if (at({"*", "**"})) unsupported("unpacking arguments with ", take().spelling);
      if (at({"="}, 1)) {
        call.words.push_back(name().spelling);
        take();
      } else if (!call.words.empty()) {
        expected("an argument with a keyword");
      }
      adopt(call, expression());
    });
  }

  Node postfixed() {
    Node node = primary();
    while (at({".", "[", "("})) {
      if (at({"("})) {
        node = make(Type::call, take(), std::move(node));
        arguments(node);
      } else {
        node = at({"."}) ? member(std::move(node)) : subscript(std::move(node));
      }
    }
    return node;
  }

  Node member(Node object) {
    const Token& dot = take();
    if (peek().value.is(Kind::integer)) {
      return make(Type::item, dot, std::move(object), literal(dot, take().value));
    }
    Node node = make(Type::attribute, name(), std::move(object));
    node.value = Value::string(node.name);
    return node;
  }

  Node subscript(Node object) {
    const Token& bracket = take();
    const auto bound = [&] {
      return at({":", "]"}) ? literal(bracket, Value::none()) : expression();
    };
    Node node = make(Type::item, bracket, std::move(object), at({":"}) ? bound() : expression());
    if (accept(":")) {
      node.type = Type::slice;
      adopt(node, bound());
      accept(":");
      adopt(node, bound());
    }
    expect("]");
    return node;
  }

  Node primary() {
    if (at({"(", "[", "{"})) return bracketed(take());
    if (at({"true", "True", "false", "False", "none", "None"})) {
      const Value value =
          at({"none", "None"}) ? Value::none() : Value::boolean(at({"true", "True"}));
      return literal(take(), value);
    }
    if (peek().type == Token::Type::name) return make(Type::variable, take());
    if (peek().type != Token::Type::literal) expected("a value");
    const Token& first = take();
    if (!first.value.is(Kind::string)) return literal(first, first.value);
    std::string text = first.value.as_string();
    while (peek().value.is(Kind::string)) text += take().value.as_string();
    return literal(first, Value::string(std::move(text)));
  }

  Node bracketed(const Token& opening) {
    if (opening.spelling == "(") {
      Node node = at({")"}) ? make(Type::tuple, opening) : tuple_of(&Parser::expression);
      expect(")");
      return node;
    }
    const bool is_dict = opening.spelling == "{";
    Node node = make(is_dict ? Type::dict : Type::list, opening);
    items_until(is_dict ? "}" : "]", [&] {
      adopt(node, expression());
      if (!is_dict) return;
      expect(":");
      adopt(node, expression());
    });
    return node;
  }

  std::vector<Token> tokens_;
  int& line_;
  size_t next_ = 0;
  int nesting_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source, int& line) {
  if (std::ssize(source) > limits::kTemplateBytes) {
    fail("the template is over ", limits::kTemplateBytes >> 20, " MiB");
  }
  Node root = Parser{tokenize(source, line), line}.run();
  find_locals(root);
  return root;
}

}  // namespace hs::jinja
