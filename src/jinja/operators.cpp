#include "src/jinja/operators.h"

#include <algorithm>

#include "src/base/utf8.h"
#include "src/jinja/printing.h"
#include "src/jinja/strings.h"

namespace hs::jinja {
namespace {

bool is_repeatable(const Value& value) { return value.is(Kind::string, Kind::list, Kind::tuple); }

template <class Number>
Number calculate(std::string_view op, Number a, Number b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if constexpr (std::is_floating_point_v<Number>) {
    if (op != "/") unsupported(op, " on floats");
    return a / b;
  } else {
    // Python rounds a quotient down, and gives a remainder the divisor's sign.
    const Number quotient = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    return op == "//" ? quotient : a - quotient * b;
  }
}

Value on_numbers(std::string_view op, const Value& a, const Value& b) {
  if ((op == "/" || op == "//" || op == "%") && !b.is_true()) fail("a division by zero");
  if (!a.is_integral() || !b.is_integral() || op == "/") {
    return Value::floating(calculate(op, a.as_double(), b.as_double()));
  }
  const auto result = calculate<__int128_t>(op, a.as_integer(), b.as_integer());
  // Without the least, every integer can be negated and divided by -1.
  if (result <= INT64_MIN || result > INT64_MAX) unsupported("an integer of over 63 bits");
  return Value::integer(static_cast<int64_t>(result));
}

Value concatenated(const Value& a, const Value& b) {
  if (a.is(Kind::string)) return Value::string(a.as_string() + b.as_string());
  Items items = a.items();
  items.insert(items.end(), b.items().begin(), b.items().end());
  return Value::sequence(a.kind(), std::move(items));
}

Value repeated(const Value& value, int64_t times) {
  if (!value.is_true()) return value;
  if (value.is(Kind::string)) {
    const std::string& once = value.as_string();
    const size_t count = std::clamp<int64_t>(times, 0, limits::kTemplateValueBytes + 1);
    check_size(count * once.size());
    std::string text;
    for (size_t i = 0; i < count; ++i) text += once;
    return Value::string(std::move(text));
  }
  ItemsBuilder items;
  for (int64_t i = 0; i < times; ++i) {
    for (const Value& item : value.items()) items.add(item);
  }
  return Value::sequence(value.kind(), items.take());
}

Value on_values(std::string_view op, const Value& a, const Value& b) {
  if (op == "~") return Value::string(to_text(a) + to_text(b));
  if (op == "**") unsupported("the operator **");
  if (a.is_number() && b.is_number()) return on_numbers(op, a, b);
  if (op == "+" && a.kind() == b.kind() && is_repeatable(a)) return concatenated(a, b);
  if (op == "*" && is_repeatable(a) && b.is_integral()) return repeated(a, b.as_integer());
  if (op == "*" && is_repeatable(b) && a.is_integral()) return repeated(b, a.as_integer());
  if (op == "%" && a.is(Kind::string)) unsupported("formatting with %");
  fail(op, " does not take ", a.describe(), " and ", b.describe());
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::string)) return find_text(whole.as_string(), part.as_string()) != kNowhere;
  if (whole.is(Kind::dict) && part.is(Kind::list, Kind::view, Kind::dict)) part.reject("a key");
  return std::ranges::any_of(whole.iterate(), [&](const Value& item) { return equal(item, part); });
}

std::string_view python_attributes(const Value& value) {
  if (value.is_number()) {
    return " as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex "
           "imag is_integer numerator real to_bytes ";
  }
  switch (value.kind()) {
    case Kind::string:
      return " capitalize casefold center count encode endswith expandtabs find format format_map "
             "index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric "
             "isprintable isspace istitle isupper join ljust lower lstrip maketrans partition "
             "removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split "
             "splitlines startswith strip swapcase title translate upper zfill ";
    case Kind::list: return " append clear copy count extend index insert pop remove reverse sort ";
    case Kind::tuple: return " count index ";
    case Kind::range: return " count index start step stop ";
    case Kind::dict:
      return " clear copy fromkeys get items keys pop popitem setdefault update values ";
    default: return "";
  }
}

/// The positions that a slice takes from a sequence.
struct Positions {
  int64_t first;
  int64_t step;
  int64_t count;

  size_t operator[](int64_t i) const { return first + i * step; }
};

Positions positions_of(int64_t size, const Value& start, const Value& stop, const Value& stride) {
  const int64_t step = stride.is(Kind::none) ? 1 : stride.as_integer();
  if (step == 0) fail("the step of a slice is zero");
  const int64_t least = step > 0 ? 0 : -1;
  const int64_t most = least + size;
  const auto bound = [&](const Value& given, int64_t if_none) {
    if (given.is(Kind::none)) return if_none;
    const int64_t index = given.as_integer();
    return std::clamp(index < 0 ? index + size : index, least, most);
  };
  const int64_t first = bound(start, step > 0 ? least : most);
  const int64_t end = bound(stop, step > 0 ? most : least);
  const int64_t distance = step > 0 ? end - first : first - end;
  return {first, step, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

Value slice_of_text(std::string_view text, const Value& start, const Value& stop,
                    const Value& step) {
  std::vector<uint32_t> offsets{0};
  while (offsets.back() < text.size()) {
    offsets.push_back(offsets.back() + first_unit(text.substr(offsets.back())).size);
  }
  const Positions positions = positions_of(std::ssize(offsets) - 1, start, stop, step);
  std::string sliced;
  for (int64_t i = 0; i < positions.count; ++i) {
    const size_t at = positions[i];
    sliced += text.substr(offsets[at], offsets[at + 1] - offsets[at]);
  }
  return Value::string(std::move(sliced));
}

Value element_of(const Value& value, int64_t index, Budget& budget) {
  if (value.is(Kind::string)) budget.spend(value.weight());
  const int64_t size = value.length();
  if (index < -size || index >= size) return Value::undefined(concatenate("element ", index));
  if (index < 0) index += size;
  if (!value.is(Kind::string)) return value.items()[index];
  return slice_of_text(value.as_string(), Value::integer(index), Value::integer(index + 1),
                       Value::none());
}

}  // namespace

Value arithmetic(std::string_view op, const Value& a, const Value& b, Budget& budget) {
  Value result = on_values(op, a, b);
  budget.spend(result.weight());
  return result;
}

Value apply_sign(std::string_view op, const Value& a) {
  const int sign = op == "-" ? -1 : 1;
  return a.is_integral() ? Value::integer(sign * a.as_integer())
                         : Value::floating(sign * a.as_double());
}

bool compare(std::string_view op, const Value& a, const Value& b, Budget& budget) {
  if (op == "in" || op == "not in") {
    budget.spend(b.weight());
    return contains(b, a) == (op == "in");
  }
  budget.spend(std::min(a.weight(), b.weight()));
  if (op == "==" || op == "!=") return equal(a, b) == (op == "==");
  if (op == "<" || op == ">=") return less(a, b) == (op == "<");
  return less(b, a) == (op == ">");
}

bool is_python_attribute(const Value& value, std::string_view name) {
  return is_identifier(name) &&
         python_attributes(value).find(' ' + std::string{name} + ' ') != kNowhere;
}

Value item_of(const Value& value, const Value& key, Budget& budget) {
  if (value.is(Kind::undefined)) value.reject("a value with members");
  if (value.is(Kind::dict)) {
    budget.spend(value.length() * (key.is(Kind::string) ? key.as_string().size() + 16 : 16));
    if (const Value* found = value.find(key)) return *found;
  } else if (is_repeatable(value) || value.is(Kind::range)) {
    if (key.is_integral()) return element_of(value, key.as_integer(), budget);
  } else if (!value.is_number() && !value.is(Kind::none) && key.is(Kind::string)) {
    unsupported("the attribute ", shortened(key.as_string()), " of ", value.describe());
  }
  if (!key.is(Kind::string)) return {};
  budget.spend(key.weight());
  if (is_python_attribute(value, key.as_string())) {
    unsupported("the attribute ", key.as_string(), " of ", value.describe());
  }
  return Value::undefined(shortened(key.as_string()));
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step,
               Budget& budget) {
  if (value.is(Kind::string)) {
    budget.spend(value.weight());
    return slice_of_text(value.as_string(), start, stop, step);
  }
  if (!value.is(Kind::list, Kind::tuple, Kind::range)) value.reject("a value that can be sliced");
  const Positions positions = positions_of(value.length(), start, stop, step);
  budget.spend(positions.count * sizeof(Value));
  Items items;
  for (int64_t i = 0; i < positions.count; ++i) items.push_back(value.items()[positions[i]]);
  return Value::sequence(value.kind(), std::move(items));
}

}  // namespace hs::jinja
