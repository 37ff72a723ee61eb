// Jinja's filters, and `tojson` as transformers defines it.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/jinja/builtins.h"
#include "src/jinja/operators.h"
#include "src/jinja/printing.h"
#include "src/jinja/strings.h"

namespace hs::jinja {
namespace {

const Value kNone = Value::none();
const Value kFalse = Value::boolean(false);

Value as_generator(Items items) { return Value::sequence(Kind::generator, std::move(items)); }

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  const std::optional<Number> number = number_spelled<Number>(text);
  return number == std::numeric_limits<Number>::lowest() ? std::nullopt : number;
}

/// Follows a path such as "function.name" or "parts.0". None is the empty path.
Value follow(Value item, const Value& path, Budget& budget, const Value& fallback = kNone) {
  const auto step = [&](const Value& key) {
    item = item_of(item, key, budget);
    if (item.is(Kind::undefined) && !fallback.is(Kind::none)) item = fallback;
  };
  if (path.is(Kind::string)) {
    split(path.as_string(), ".", -1, [&](std::string_view part) {
      const std::optional<int64_t> index =
          part.starts_with('-') ? std::nullopt : parse_number<int64_t>(part);
      step(index ? Value::integer(*index) : Value::string(std::string{part}));
    });
  } else if (!path.is(Kind::none)) {
    step(path);
  }
  return item;
}

/// Each item after the key that it is compared by.
Pairs keyed(const Items& items, const Value& case_sensitive, const Value& path, Budget& budget) {
  Pairs pairs;
  for (const Value& item : items) {
    const Value key = follow(item, path, budget);
    const bool folds = key.is(Kind::string) && !case_sensitive.is_true();
    pairs.emplace_back(folds ? Value::string(lower(key.as_string())) : key, item);
    budget.spend(key.weight());
  }
  return pairs;
}

/// Items with equal keys keep their order.
Value sorted(const Pairs& pairs, bool backwards) {
  const auto before = [&](const Value& a, const Value& b) {
    return backwards ? less(b, a) : less(a, b);
  };
  const std::multimap<Value, Value, decltype(before)> in_order{pairs.begin(), pairs.end(), before};
  Items items;
  for (const auto& [key, item] : in_order) items.push_back(item);
  return Value::list(std::move(items));
}

Value sort(const Value& value, const Call& call) {
  const auto [backwards, case_sensitive, path] =
      call.bind({{"reverse", kFalse}, {"case_sensitive", kFalse}, {"attribute", kNone}});
  if (to_text(path).find(',') != kNowhere) unsupported("sort by several attributes");
  return sorted(keyed(value.iterate(), case_sensitive, path, call.budget), backwards.is_true());
}

Value dictsort(const Value& value, const Call& call) {
  const auto [case_sensitive, by, backwards] =
      call.bind({{"case_sensitive", kFalse}, {"by", Value::string("key")}, {"reverse", kFalse}});
  if (by.as_string() != "key" && by.as_string() != "value") fail("dictsort goes by key or value");
  const Value position = Value::integer(by.as_string() == "key" ? 0 : 1);
  return sorted(keyed(value.pairs(), case_sensitive, position, call.budget), backwards.is_true());
}

Pairs keyed_by_arguments(const Value& value, const Call& call) {
  const auto [case_sensitive, path] = call.bind({{"case_sensitive", kFalse}, {"attribute", kNone}});
  return keyed(value.iterate(), case_sensitive, path, call.budget);
}

Value extreme(const Value& value, const Call& call) {
  const Value order = sorted(keyed_by_arguments(value, call), call.name == "max");
  return order.is_true() ? order.items().front() : Value{};
}

Value unique(const Value& value, const Call& call) {
  Items keys;
  Items items;
  for (const auto& pair : keyed_by_arguments(value, call)) {
    if (pair.first.is(Kind::list, Kind::dict)) pair.first.reject("a key");
    const auto is_same = [&](const Value& key) {
      return compare("==", key, pair.first, call.budget);
    };
    if (std::ranges::any_of(keys, is_same)) continue;
    keys.push_back(pair.first);
    items.push_back(pair.second);
  }
  return as_generator(std::move(items));
}

/// The call that a filter makes for each item: the argument at `first` names it, and gets the rest.
Call inner_call(const Call& call, size_t first) {
  if (first >= call.positional.size()) fail(call.name, " has too few arguments");
  const std::span<const Value> rest = std::span{call.positional}.subspan(first + 1);
  return {call.positional[first].as_string(), call.budget, {rest.begin(), rest.end()}, call.named};
}

Value map(const Value& value, const Call& call) {
  if (!value.is_true()) return as_generator({});
  ItemsBuilder mapped;
  if (call.positional.empty()) {
    const auto [path, fallback] = call.bind({{"attribute"}, {"default", kNone}});
    for (const Value& item : value.iterate()) mapped.add(follow(item, path, call.budget, fallback));
  } else {
    const Call filter = inner_call(call, 0);
    if (filter.name == "map") unsupported("map inside map");
    for (const Value& item : value.iterate()) mapped.add(apply_filter(item, filter));
  }
  return as_generator(mapped.take());
}

/// select, reject, selectattr and rejectattr.
Value select(const Value& value, const Call& call) {
  if (!value.is_true()) return as_generator({});
  const size_t paths = call.name.ends_with("attr") ? 1 : 0;
  if (call.positional.size() < paths) fail(call.name, " has too few arguments");
  const bool has_test = call.positional.size() > paths;
  Items kept;
  for (const Value& item : value.iterate()) {
    call.budget.spend(call.positional.size() * sizeof(Value));
    const Value tested = paths > 0 ? follow(item, call.positional.front(), call.budget) : item;
    const bool passes = has_test ? apply_test(tested, inner_call(call, paths)) : tested.is_true();
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return as_generator(std::move(kept));
}

Value join(const Value& value, const Call& call) {
  const auto [separator, path] = call.bind({{"d", Value::string("")}, {"attribute", kNone}});
  const std::string between = to_text(separator);
  const Items items = value.iterate();
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, between);
    append_text(text, follow(item, path, call.budget));
  }
  return Value::string(std::move(text));
}

Value or_default(const Value& value, const Call& call) {
  const auto [fallback, if_false] =
      call.bind({{"default_value", Value::string("")}, {"boolean", kFalse}});
  return value.is(Kind::undefined) || (if_false.is_true() && !value.is_true()) ? fallback : value;
}

Value trim(const Value& value, const Call& call) {
  return call_method(Value::string(to_text(value)),
                     {"strip", call.budget, call.positional, call.named});
}

Value replace_filter(const Value& value, const Call& call) {
  const auto [old, with, most] = call.bind({{"old"}, {"new"}, {"count", kNone}});
  return Value::string(replace(to_text(value), to_text(old), to_text(with),
                               most.is(Kind::none) ? -1 : most.as_integer()));
}

/// A number of spaces, or the text itself.
std::string indentation(const Value& width, Budget& budget) {
  return (width.is(Kind::string) ? width : arithmetic("*", Value::string(" "), width, budget))
      .as_string();
}

Value indent(const Value& value, const Call& call) {
  const auto [width, first, blank] =
      call.bind({{"width", Value::integer(4)}, {"first", kFalse}, {"blank", kFalse}});
  const std::string margin = indentation(width, call.budget);
  const bool indents_blank = blank.is_true();
  std::string text = first.is_true() ? margin : "";
  bool is_first = true;
  split_lines(value.as_string() + '\n', [&](std::string_view line) {
    if (!std::exchange(is_first, false)) {
      append(text, "\n");
      if (indents_blank || !line.empty()) append(text, margin);
    }
    append(text, line);
  });
  return Value::string(std::move(text));
}

Value tojson(const Value& value, const Call& call) {
  const auto [ensure_ascii, width, separators, sort_keys] = call.bind(
      {{"ensure_ascii", kFalse}, {"indent", kNone}, {"separators", kNone}, {"sort_keys", kFalse}});
  JsonStyle style{.ensure_ascii = ensure_ascii.is_true(), .sort_keys = sort_keys.is_true()};
  if (!width.is(Kind::none)) {
    style.indent = indentation(width, call.budget);
    style.after_item = ',';
  }
  if (!separators.is(Kind::none)) {
    const Items two = separators.iterate();
    if (two.size() != 2) separators.reject("two separators");
    style.after_item = two.front().as_string();
    style.after_key = two.back().as_string();
  }
  return Value::string(to_json(value, style));
}

/// Python reads more forms of a number than the plain one, in any script's digits.
template <class Number>
Value number_in(const Value& value, const Call& call, Value (*make)(Number), Value fallback) {
  if (!value.is(Kind::string)) return fallback;
  const std::string& text = value.as_string();
  const auto number = parse_number<Number>(strip_left(strip_right(text, is_space), is_space));
  if (number) return make(*number);
  const auto may_be_number = [](uint8_t c) {
    return (c >= '0' && c <= '9') || c == '+' || c >= 0x80;
  };
  if (std::ranges::any_of(text, may_be_number))
    unsupported(call.name, " of \"", shortened(text), '"');
  return fallback;
}

Value to_integer(const Value& value, const Call& call) {
  const auto [fallback] = call.bind({{"default", Value::integer(0)}});
  if (value.is(Kind::undefined)) value.reject("a number");
  if (value.is_integral()) return Value::integer(value.as_integer());
  if (value.is(Kind::floating)) {
    if (std::abs(value.as_double()) >= 0x1p63) unsupported("an integer of over 63 bits");
    return Value::integer(static_cast<int64_t>(value.as_double()));
  }
  return number_in(value, call, Value::integer, fallback);
}

Value to_float(const Value& value, const Call& call) {
  const auto [fallback] = call.bind({{"default", Value::floating(0)}});
  if (value.is_number() || value.is(Kind::undefined)) return Value::floating(value.as_double());
  return number_in(value, call, Value::floating, fallback);
}

Value end_of(const Value& value, const Call& call) {
  call.expect_no_arguments();
  const int64_t index = call.name == "first" ? 0 : -1;
  if (value.is(Kind::string, Kind::list)) return item_of(value, Value::integer(index), call.budget);
  call.budget.spend(value.weight());
  if (value.is(Kind::generator) && index < 0) value.reject("a sequence");
  return item_of(Value::list(value.iterate()), Value::integer(index), call.budget);
}

Value length(const Value& value, const Call& call) {
  call.expect_no_arguments();
  if (value.is(Kind::string)) call.budget.spend(value.weight());
  return Value::integer(value.length());
}

Value reverse(const Value& value, const Call& call) {
  call.expect_no_arguments();
  const Value whole = value.is(Kind::string) ? value : Value::list(value.iterate());
  const Value backwards = slice_of(whole, kNone, kNone, Value::integer(-1), call.budget);
  return value.is(Kind::string, Kind::generator) ? backwards : as_generator(backwards.items());
}

Value absolute(const Value& value) {
  return apply_sign(std::signbit(value.as_double()) ? "-" : "+", value);
}
Value to_list(const Value& value) { return Value::list(value.iterate()); }
Value to_string(const Value& value) { return Value::string(to_text(value)); }
Value items(const Value& value) {
  return as_generator(value.is(Kind::undefined) ? Items{} : value.pairs());
}

template <Value (*filter)(const Value&)>
Value plain(const Value& value, const Call& call) {
  call.expect_no_arguments();
  return filter(value);
}

template <std::string (*change)(std::string_view)>
Value change_case(const Value& value, const Call& call) {
  call.expect_no_arguments();
  call.budget.spend(value.weight() * kCaseCost);
  return Value::string(change(to_text(value)));
}

using Filters = std::map<std::string_view, Value (*)(const Value&, const Call&)>;

/// Templates apply these to the whole conversation for each message, so they pay only for what they
/// read.
const Filters kQuickFilters{{"count", length},       {"length", length}, {"d", or_default},
                            {"default", or_default}, {"first", end_of},  {"last", end_of}};

const Filters kFilters{{"abs", plain<absolute>},
                       {"capitalize", change_case<capitalize>},
                       {"dictsort", dictsort},
                       {"float", to_float},
                       {"indent", indent},
                       {"int", to_integer},
                       {"items", plain<items>},
                       {"join", join},
                       {"list", plain<to_list>},
                       {"lower", change_case<lower>},
                       {"map", map},
                       {"max", extreme},
                       {"min", extreme},
                       {"reject", select},
                       {"rejectattr", select},
                       {"replace", replace_filter},
                       {"reverse", reverse},
                       {"select", select},
                       {"selectattr", select},
                       {"sort", sort},
                       {"string", plain<to_string>},
                       {"title", change_case<title_words>},
                       {"tojson", tojson},
                       {"trim", trim},
                       {"unique", unique},
                       {"upper", change_case<upper>}};

}  // namespace

Value apply_filter(const Value& value, const Call& call) {
  if (const auto quick = kQuickFilters.find(call.name); quick != kQuickFilters.end()) {
    return quick->second(value, call);
  }
  const auto filter = kFilters.find(call.name);
  if (filter == kFilters.end()) unsupported("the filter ", shortened(std::string{call.name}));
  call.budget.spend(value.weight() + call.weight());
  Value result = filter->second(value, call);
  call.budget.spend(result.weight());
  return result;
}

}  // namespace hs::jinja
