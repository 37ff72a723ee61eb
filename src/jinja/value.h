// What a template computes with: Python's values, as Jinja's immutable sandbox lets it see them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hs::jinja {

class Value;
using Items = std::vector<Value>;
using Pairs = std::vector<std::pair<Value, Value>>;

/// Immutable, and cheap to copy. Asking it for what it is not throws Fault.
class Value {
 public:
  enum class Kind : uint8_t {
    undefined,
    none,
    boolean,
    integer,
    floating,
    string,
    list,
    tuple,
    range,
    view,       // of a dict's keys, values or items
    generator,  // what a filter such as `map` gives: always true, and good for one pass
    dict,
    function,
    // The interpreter holds these, and the value is only their number there.
    name_space,
    loop,
    macro,
  };

  Value() = default;
  /// `name` is what a message calls it.
  static Value undefined(std::string_view name);
  static Value none() { return {Kind::none, 0}; }
  static Value boolean(bool value) { return {Kind::boolean, value ? 1 : 0}; }
  static Value integer(int64_t value) { return {Kind::integer, value}; }
  static Value floating(double value);
  static Value string(std::string text) { return {Kind::string, std::move(text), {}, {}}; }
  static Value sequence(Kind kind, Items items) { return {kind, {}, std::move(items), {}}; }
  static Value list(Items items) { return sequence(Kind::list, std::move(items)); }
  static Value dict(const Pairs& pairs);
  static Value function(std::string name) { return {Kind::function, std::move(name), {}, {}}; }
  static Value handle(Kind kind, size_t number) { return {kind, static_cast<int64_t>(number)}; }

  Kind kind() const { return kind_; }
  template <class... Kinds>
  bool is(Kinds... kinds) const {
    return ((kind_ == kinds) || ...);
  }
  bool is_integral() const { return is(Kind::boolean, Kind::integer); }
  bool is_number() const { return is_integral() || is(Kind::floating); }
  bool is_true() const;

  int64_t as_integer() const;
  double as_double() const;
  const std::string& as_string() const;
  size_t as_handle() const { return bits_; }
  /// Of a function, or of what is undefined.
  const std::string& name() const;

  /// What a loop over it meets: a string's characters, a dict's keys, nothing if it is undefined.
  Items iterate() const;
  /// Of a sequence, or a dict's keys.
  const Items& items() const;
  int64_t length() const;

  /// These three are for a dict. `find` returns null if there is no such key.
  const Items& values() const;
  Items pairs() const;
  const Value* find(const Value& key) const;

  /// About the bytes of it and all that it holds, which bounds the work of any pass over it.
  size_t weight() const;

  /// Such as "a list", for a message.
  std::string describe() const;
  /// Throws "<it> is not <expected>".
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  struct Data;

  Value(Kind kind, int64_t bits) : kind_(kind), bits_(bits) {}
  Value(Kind kind, std::string text, Items items, Items values);

  Kind kind_ = Kind::undefined;
  int64_t bits_ = 0;
  std::shared_ptr<const Data> data_;
};

using Kind = Value::Kind;

/// Gathers items, and fails as soon as they are too large for one value.
class ItemsBuilder {
 public:
  void add(Value item);
  void add_text(std::string_view text) { add(Value::string(std::string{text})); }
  Items take() { return std::move(items_); }

 private:
  Items items_;
  size_t weight_ = 0;
};

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);

}  // namespace hs::jinja
