#include "src/jinja/value.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "src/base/utf8.h"
#include "src/jinja/fault.h"

namespace hs::jinja {
namespace {

/// Holds any int64 and any double exactly.
long double exact(const Value& number) {
  return number.is_integral() ? static_cast<long double>(number.as_integer()) : number.as_double();
}

bool equal_dicts(const Value& a, const Value& b) {
  return a.length() == b.length() &&
         std::ranges::equal(a.items(), a.values(), [&](const Value& key, const Value& value) {
           const Value* other = b.find(key);
           return other && equal(value, *other);
         });
}

}  // namespace

struct Value::Data {
  std::string text;
  Items items;
  Items values;
  size_t weight = 0;
  int depth = 0;
  mutable bool is_used_up = false;  // of a generator, which only one rendering ever sees
};

Value::Value(Kind kind, std::string text, Items items, Items values) : kind_(kind) {
  Data data{std::move(text), std::move(items), std::move(values)};
  data.weight = sizeof(Data) + data.text.size();
  for (const Items* part : {&data.items, &data.values}) {
    for (const Value& item : *part) {
      data.weight += item.weight();
      data.depth = std::max(data.depth, 1 + (item.data_ ? item.data_->depth : 0));
    }
  }
  check_size(data.weight);
  if (data.depth > limits::kNesting)
    fail("a value is nested more than ", limits::kNesting, " deep");
  data_ = std::make_shared<const Data>(std::move(data));
}

Value Value::undefined(std::string_view name) {
  return {Kind::undefined, std::string{name}, {}, {}};
}

Value Value::floating(double value) {
  if (!std::isfinite(value)) unsupported("a number that is not finite");
  return {Kind::floating, std::bit_cast<int64_t>(value)};
}

Value Value::dict(const Pairs& pairs) {
  // Keys are found by comparing each in turn.
  constexpr size_t kMostKeys = 1024;
  constexpr size_t kHeaviestKey = 1024;
  if (pairs.size() > kMostKeys) unsupported("a dict of over ", kMostKeys, " keys");
  Items keys;
  Items values;
  for (const auto& pair : pairs) {
    if (!pair.first.is_number() && !pair.first.is(Kind::none, Kind::string)) {
      unsupported(pair.first.describe(), " as a key");
    }
    if (pair.first.weight() > kHeaviestKey) unsupported("so long a key");
    const auto same = std::ranges::find_if(keys, [&](auto& key) { return equal(key, pair.first); });
    if (same == keys.end()) {
      keys.push_back(pair.first);
      values.push_back(pair.second);
    } else {
      values[same - keys.begin()] = pair.second;
    }
  }
  return {Kind::dict, {}, std::move(keys), std::move(values)};
}

bool Value::is_true() const {
  if (is(Kind::undefined, Kind::none)) return false;
  if (is_number()) return as_double() != 0;
  if (is(Kind::string)) return !data_->text.empty();
  return !is(Kind::list, Kind::tuple, Kind::range, Kind::view, Kind::dict) || !data_->items.empty();
}

int64_t Value::as_integer() const {
  if (!is_integral()) reject("an integer");
  return bits_;
}

double Value::as_double() const {
  if (!is_number()) reject("a number");
  return is_integral() ? static_cast<double>(bits_) : std::bit_cast<double>(bits_);
}

const std::string& Value::as_string() const {
  if (!is(Kind::string)) reject("a string");
  return data_->text;
}

const std::string& Value::name() const { return data_->text; }

Items Value::iterate() const {
  if (is(Kind::undefined)) return {};
  if (is(Kind::generator)) {
    if (std::exchange(data_->is_used_up, true)) unsupported("a second pass over ", describe());
    return data_->items;
  }
  if (!is(Kind::string)) return items();
  ItemsBuilder characters;
  for (std::string_view rest = data_->text; !rest.empty();) {
    const size_t size = first_unit(rest).size;
    characters.add_text(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return characters.take();
}

const Items& Value::items() const {
  if (!is(Kind::list, Kind::tuple, Kind::range, Kind::view, Kind::dict)) reject("a sequence");
  return data_->items;
}

int64_t Value::length() const {
  if (is(Kind::undefined)) return 0;
  return is(Kind::string) ? count_characters(data_->text) : std::ssize(items());
}

const Items& Value::values() const {
  if (!is(Kind::dict)) reject("a dict");
  return data_->values;
}

Items Value::pairs() const {
  Items pairs;
  for (const Value& value : values()) {
    pairs.push_back(sequence(Kind::tuple, {data_->items[pairs.size()], value}));
  }
  return pairs;
}

const Value* Value::find(const Value& key) const {
  for (size_t i = 0; i < values().size(); ++i) {
    if (equal(data_->items[i], key)) return &data_->values[i];
  }
  return nullptr;
}

size_t Value::weight() const { return sizeof(Value) + (data_ ? data_->weight : 0); }

std::string Value::describe() const {
  switch (kind_) {
    case Kind::undefined: return data_ ? "the undefined " + name() : "an undefined value";
    case Kind::none: return "none";
    case Kind::boolean: return "a boolean";
    case Kind::integer: return "an integer";
    case Kind::floating: return "a float";
    case Kind::string: return "a string";
    case Kind::list: return "a list";
    case Kind::tuple: return "a tuple";
    case Kind::range: return "a range";
    case Kind::view: return "a view of a dict";
    case Kind::generator: return "a filter's generator";
    case Kind::dict: return "a dict";
    case Kind::function: return "the function " + name();
    case Kind::name_space: return "a namespace";
    case Kind::loop: return "the loop";
    case Kind::macro: break;
  }
  return "a macro";
}

void Value::reject(std::string_view expected) const { fail(describe(), " is not ", expected); }

void ItemsBuilder::add(Value item) {
  check_size(weight_ += item.weight());
  items_.push_back(std::move(item));
}

bool equal(const Value& a, const Value& b) {
  if (a.is_number() && b.is_number()) return exact(a) == exact(b);
  if (a.kind() != b.kind()) return false;
  if (a.is(Kind::undefined, Kind::none)) return true;
  if (a.is(Kind::string)) return a.as_string() == b.as_string();
  if (a.is(Kind::list, Kind::tuple, Kind::range)) {
    return std::ranges::equal(a.items(), b.items(), equal);
  }
  if (a.is(Kind::dict)) return equal_dicts(a, b);
  unsupported("comparing ", a.describe());
}

bool less(const Value& a, const Value& b) {
  if (a.is_number() && b.is_number()) return exact(a) < exact(b);
  if (a.kind() != b.kind() || !a.is(Kind::string, Kind::list, Kind::tuple)) {
    fail(a.describe(), " and ", b.describe(), " have no order");
  }
  if (a.is(Kind::string)) return a.as_string() < b.as_string();
  const auto [x, y] = std::ranges::mismatch(a.items(), b.items(), equal);
  return y != b.items().end() && (x == a.items().end() || less(*x, *y));
}

}  // namespace hs::jinja
