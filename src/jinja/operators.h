// Each takes what it costs from the budget.
#pragma once

#include <string_view>

#include "src/jinja/fault.h"
#include "src/jinja/value.h"

namespace hs::jinja {

/// + - * / // % ~
Value arithmetic(std::string_view op, const Value& a, const Value& b, Budget& budget);
/// + -
Value apply_sign(std::string_view op, const Value& a);
/// == != < <= > >= in, and "not in"
bool compare(std::string_view op, const Value& a, const Value& b, Budget& budget);

/// Whether Python finds `name` on values of this kind, as it finds `items` on every dict.
bool is_python_attribute(const Value& value, std::string_view name);

/// value[key]
Value item_of(const Value& value, const Value& key, Budget& budget);
/// value[start:stop:step], where each of the three may be none.
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step,
               Budget& budget);

}  // namespace hs::jinja
