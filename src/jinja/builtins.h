// The filters, tests, methods and functions that a template may call. Each throws Fault for a name
// that it does not know.
#pragma once

#include <array>
#include <ctime>
#include <optional>
#include <span>
#include <string_view>

#include "src/jinja/fault.h"
#include "src/jinja/value.h"

namespace hs::jinja {

struct Parameter {
  std::string_view name;
  /// Nothing if the argument is required.
  std::optional<Value> fallback{};
};

/// The arguments of a call, and the budget that it spends from.
struct Call {
  std::string_view name;
  Budget& budget;
  Items positional{};
  std::vector<std::pair<std::string_view, Value>> named{};

  /// One value for each parameter, or nothing where the call gives none.
  std::vector<std::optional<Value>> match(std::span<const Parameter> parameters) const;

  /// One value for each parameter: `const auto [a, b] = call.bind({{"a"}, {"b", Value::none()}});`
  template <size_t Count>
  std::array<Value, Count> bind(const Parameter (&parameters)[Count]) const {
    const std::vector<std::optional<Value>> given = match(parameters);
    std::array<Value, Count> values;
    for (size_t i = 0; i < Count; ++i) {
      const std::optional<Value>& value = given[i] ? given[i] : parameters[i].fallback;
      if (!value) fail(name, " lacks its argument ", parameters[i].name);
      values[i] = *value;
    }
    return values;
  }

  void expect_no_arguments() const { match({}); }
  size_t weight() const;
};

Value apply_filter(const Value& value, const Call& call);
bool apply_test(const Value& value, const Call& call);
/// The caller pays for the arguments and the result of a method or a function.
Value call_method(const Value& value, const Call& call);

/// `namespace` is one of them too, but gives only the dict of its members.
bool is_function(std::string_view name);
Value call_function(const Call& call, std::time_t now);

}  // namespace hs::jinja
