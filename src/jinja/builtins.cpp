// Calls, and the tests and functions. The filters and the methods have their own files.
#include "src/jinja/builtins.h"

#include <algorithm>
#include <iomanip>
#include <map>

#include "src/base/utf8.h"
#include "src/jinja/operators.h"
#include "src/jinja/printing.h"
#include "src/jinja/strings.h"

namespace hs::jinja {
namespace {

using enum Value::Kind;

/// To Python, Jinja's undefined is an empty sequence that can be called.
const std::map<std::string_view, std::vector<Kind>> kKindTests{
    {"undefined", {undefined}},
    {"none", {none}},
    {"boolean", {boolean}},
    {"integer", {integer}},
    {"float", {floating}},
    {"number", {boolean, integer, floating}},
    {"string", {string}},
    {"mapping", {dict}},
    {"sequence", {undefined, string, list, tuple, range, dict}},
    {"iterable", {undefined, string, list, tuple, range, dict, view, generator, loop}},
    {"callable", {undefined, function, macro, loop}}};

const std::map<std::string_view, std::string_view> kComparisonTests{
    {"eq", "=="}, {"equalto", "=="}, {"==", "=="},      {"ne", "!="},
    {"!=", "!="}, {"lt", "<"},       {"lessthan", "<"}, {"<", "<"},
    {"le", "<="}, {"<=", "<="},      {"gt", ">"},       {">", ">"},
    {"ge", ">="}, {">=", ">="},      {"in", "in"},      {"greaterthan", ">"}};

bool leaves(const Value& value, const Value& divisor, int remainder, Budget& budget) {
  return equal(arithmetic("%", value, divisor, budget), Value::integer(remainder));
}

bool is_same(const Value& value, const Value& other) {
  if (!other.is(none, boolean)) unsupported("sameas with ", other.describe());
  return value.kind() == other.kind() && equal(value, other);
}

Value make_range(const Call& call) {
  constexpr int64_t kSandboxLimit = 100'000;
  const auto [first, second, third] =
      call.bind({{"start"}, {"stop", Value::none()}, {"step", Value::integer(1)}});
  const bool has_start = call.positional.size() + call.named.size() > 1;
  const int64_t stop = (has_start ? second : first).as_integer();
  const int64_t step = third.as_integer();
  if (step == 0) fail("the step of a range is zero");
  Items items;
  for (int64_t i = has_start ? first.as_integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (std::ssize(items) == kSandboxLimit) fail("a range has over ", kSandboxLimit, " numbers");
    items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::sequence(range, std::move(items));
}

Value make_dict(const Call& call) {
  if (call.positional.size() > 1) fail(call.name, " has too many arguments");
  Pairs pairs;
  for (const Value& source : call.positional) {
    if (source.is(undefined)) source.reject("a dict");
    for (const Value& pair : source.is(dict) ? source.pairs() : source.iterate()) {
      if (!pair.is(list, tuple) || pair.length() != 2) pair.reject("a pair");
      pairs.emplace_back(pair.items().front(), pair.items().back());
    }
  }
  for (const auto& [name, value] : call.named) {
    pairs.emplace_back(Value::string(std::string{name}), value);
  }
  call.budget.spend(pairs.size() * pairs.size());
  return Value::dict(pairs);
}

std::string format_time(std::string_view format, std::time_t now) {
  std::tm time{};
  localtime_r(&now, &time);
  std::ostringstream out;
  out.imbue(std::locale::classic());
  std::string text;
  for (size_t at = format.find('%'); at != kNowhere; at = format.find('%')) {
    append(text, format.substr(0, at));
    const bool is_unpadded = format.substr(at).starts_with("%-");
    const std::string_view directive = format.substr(at, is_unpadded ? 3 : 2);
    const std::string_view letters = is_unpadded ? "dHIjmMSy" : "aAbBcdDeFhHIjmMpRSTuwxXyY%";
    if (directive.size() < 2 || letters.find(directive.back()) == kNowhere) {
      unsupported(printable(directive), " in strftime_now");
    }
    out.str({});
    out << std::put_time(&time, std::string{'%', directive.back()}.c_str());
    append(text, is_unpadded ? std::to_string(std::stoi(out.str())) : out.str());
    format.remove_prefix(at + directive.size());
  }
  append(text, format);
  return text;
}

}  // namespace

std::vector<std::optional<Value>> Call::match(std::span<const Parameter> parameters) const {
  if (positional.size() > parameters.size()) {
    unsupported(name, " with more than ", parameters.size(), " arguments");
  }
  std::vector<std::optional<Value>> values(positional.begin(), positional.end());
  values.resize(parameters.size());
  for (const auto& [keyword, value] : named) {
    budget.spend(parameters.size() * keyword.size());
    const size_t at = std::ranges::find(parameters, keyword, &Parameter::name) - parameters.begin();
    if (at == parameters.size()) unsupported("the argument ", keyword, " of ", name);
    if (values[at]) fail("the argument ", keyword, " of ", name, " is given twice");
    values[at] = value;
  }
  return values;
}

size_t Call::weight() const {
  size_t weight = 0;
  for (const Value& value : positional) weight += value.weight();
  for (const auto& [keyword, value] : named) weight += value.weight();
  return weight;
}

bool apply_test(const Value& value, const Call& call) {
  const std::string_view name = call.name;
  if (const auto op = kComparisonTests.find(name); op != kComparisonTests.end()) {
    return compare(op->second, value, call.bind({{"other"}})[0], call.budget);
  }
  if (name == "sameas") return is_same(value, call.bind({{"other"}})[0]);
  if (name == "divisibleby") return leaves(value, call.bind({{"num"}})[0], 0, call.budget);
  call.expect_no_arguments();
  if (const auto kinds = kKindTests.find(name); kinds != kKindTests.end()) {
    return std::ranges::count(kinds->second, value.kind()) > 0;
  }
  if (name == "defined") return !value.is(undefined);
  if (name == "true" || name == "false") return is_same(value, Value::boolean(name == "true"));
  if (name == "even" || name == "odd") {
    return leaves(value, Value::integer(2), name == "odd" ? 1 : 0, call.budget);
  }
  unsupported("the test ", shortened(std::string{name}));
}

bool is_function(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "raise_exception" ||
         name == "strftime_now";
}

Value call_function(const Call& call, std::time_t now) {
  if (call.name == "range") return make_range(call);
  if (call.name == "strftime_now") {
    const std::string format = call.bind({{"format"}})[0].as_string();
    call.budget.spend(format.size() * 64);  // A directive takes far longer than a byte.
    return Value::string(format_time(format, now));
  }
  if (call.name == "raise_exception") {
    constexpr size_t kLongest = 1000;
    fail("it rejects the conversation: ", to_text(call.bind({{"message"}})[0]).substr(0, kLongest));
  }
  return make_dict(call);
}

}  // namespace hs::jinja
