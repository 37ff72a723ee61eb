// The methods of Python's strings and dicts.
#include <algorithm>
#include <map>

#include "src/base/utf8.h"
#include "src/jinja/builtins.h"
#include "src/jinja/printing.h"
#include "src/jinja/strings.h"

namespace hs::jinja {
namespace {

std::string reversed_bytes(std::string_view text) { return {text.rbegin(), text.rend()}; }

Value strip(const std::string& text, const Call& call) {
  const auto [chars] = call.bind({{"chars", Value::none()}});
  std::u32string codes;
  CharacterSet set = is_space;
  if (!chars.is(Kind::none)) {
    for (const Value& one : chars.iterate()) codes += first_unit(one.as_string() + ' ').code;
    std::ranges::sort(codes);
    set = [&](char32_t code) { return std::ranges::binary_search(codes, code); };
  }
  const std::string_view rest = call.name == "rstrip" ? text : strip_left(text, set);
  return Value::string(std::string{call.name == "lstrip" ? rest : strip_right(rest, set)});
}

Value split_method(const std::string& text, const Call& call) {
  const auto [separator, maxsplit] =
      call.bind({{"sep", Value::none()}, {"maxsplit", Value::integer(-1)}});
  const int64_t most = maxsplit.as_integer();
  ItemsBuilder parts;
  const TakeText take = [&](std::string_view part) { parts.add_text(part); };
  if (separator.is(Kind::none)) {
    if (call.name == "rsplit" && most >= 0) unsupported("rsplit with maxsplit and no separator");
    split_at_spaces(text, most, take);
    return Value::list(parts.take());
  }
  if (separator.as_string().empty()) fail("the separator of ", call.name, " is empty");
  if (call.name == "split") {
    split(text, separator.as_string(), most, take);
    return Value::list(parts.take());
  }
  split(reversed_bytes(text), reversed_bytes(separator.as_string()), most,
        [&](std::string_view part) { take(reversed_bytes(part)); });
  const Items backwards = parts.take();
  return Value::list({backwards.rbegin(), backwards.rend()});
}

Value splitlines(const std::string& text, const Call& call) {
  call.expect_no_arguments();
  ItemsBuilder lines;
  split_lines(text, [&](std::string_view line) { lines.add_text(line); });
  return Value::list(lines.take());
}

Value has_affix(const std::string& text, const Call& call) {
  const auto [affix] = call.bind({{"affix"}});
  const Items choices = affix.is(Kind::tuple) ? affix.items() : Items{affix};
  return Value::boolean(std::ranges::any_of(choices, [&](const Value& choice) {
    return call.name == "startswith" ? text.starts_with(choice.as_string())
                                     : text.ends_with(choice.as_string());
  }));
}

Value remove_affix(const std::string& text, const Call& call) {
  const std::string affix = call.bind({{"affix"}})[0].as_string();
  if (call.name == "removeprefix") {
    return Value::string(text.substr(text.starts_with(affix) ? affix.size() : 0));
  }
  return Value::string(text.substr(0, text.size() - (text.ends_with(affix) ? affix.size() : 0)));
}

Value find(const std::string& text, const Call& call) {
  const std::string part = call.bind({{"sub"}})[0].as_string();
  const bool from_end = call.name == "rfind";
  const size_t at =
      from_end ? find_text(reversed_bytes(text), reversed_bytes(part)) : find_text(text, part);
  if (at == kNowhere) return Value::integer(-1);
  return Value::integer(
      count_characters(text.substr(0, from_end ? text.size() - at - part.size() : at)));
}

Value count(const std::string& text, const Call& call) {
  const std::string part = call.bind({{"sub"}})[0].as_string();
  if (part.empty()) return Value::integer(count_characters(text) + 1);
  int64_t pieces = 0;
  split(text, part, -1, [&](std::string_view) { ++pieces; });
  return Value::integer(pieces - 1);
}

Value replace_method(const std::string& text, const Call& call) {
  const auto [old, with, most] = call.bind({{"old"}, {"new"}, {"count", Value::integer(-1)}});
  return Value::string(replace(text, old.as_string(), with.as_string(), most.as_integer()));
}

Value join(const std::string& separator, const Call& call) {
  std::string text;
  const Items parts = call.bind({{"iterable"}})[0].iterate();
  for (const Value& part : parts) {
    if (&part != parts.data()) append(text, separator);
    append(text, part.as_string());
  }
  return Value::string(std::move(text));
}

/// What `{}`, `{0}` or `{name}` stands for. `next` counts the first kind.
const Value& format_argument(const std::string& field, const Call& call, size_t& next) {
  const bool is_digit = field.size() == 1 && field[0] >= '0' && field[0] <= '9';
  if (field.empty() || is_digit) {
    const size_t index = is_digit ? field[0] - '0' : next++;
    if (index >= call.positional.size()) fail("format has too few arguments");
    return call.positional[index];
  }
  call.budget.spend(call.named.size() * field.size());
  for (const auto& [name, value] : call.named) {
    if (name == field) return value;
  }
  unsupported("the field {", shortened(field), "} in format");
}

Value format(const std::string& pattern, const Call& call) {
  std::string text;
  size_t next = 0;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const char c = pattern[at];
    if (c != '{' && c != '}') {
      text += c;
    } else if (pattern[at + 1] == c) {
      text += pattern[++at];
    } else {
      const size_t end = pattern.find('}', at);
      if (c == '}' || end == kNowhere) fail("a brace in format has no partner");
      append_text(text, format_argument(pattern.substr(at + 1, end - at - 1), call, next));
      at = end;
    }
  }
  return Value::string(std::move(text));
}

template <std::string (*change)(std::string_view)>
Value change_case(const std::string& text, const Call& call) {
  call.expect_no_arguments();
  call.budget.spend(text.size() * kCaseCost);
  return Value::string(change(text));
}

const std::map<std::string_view, Value (*)(const std::string&, const Call&)> kStringMethods{
    {"capitalize", change_case<capitalize>},
    {"count", count},
    {"endswith", has_affix},
    {"find", find},
    {"format", format},
    {"join", join},
    {"lower", change_case<lower>},
    {"lstrip", strip},
    {"removeprefix", remove_affix},
    {"removesuffix", remove_affix},
    {"replace", replace_method},
    {"rfind", find},
    {"rsplit", split_method},
    {"rstrip", strip},
    {"split", split_method},
    {"splitlines", splitlines},
    {"startswith", has_affix},
    {"strip", strip},
    {"title", change_case<title>},
    {"upper", change_case<upper>}};

}  // namespace

Value call_method(const Value& value, const Call& call) {
  if (value.is(Kind::string) && kStringMethods.contains(call.name)) {
    return kStringMethods.at(call.name)(value.as_string(), call);
  }
  if (value.is(Kind::dict) && call.name == "get") {
    const auto [key, fallback] = call.bind({{"key"}, {"default", Value::none()}});
    const Value* found = value.find(key);
    return found ? *found : fallback;
  }
  if (value.is(Kind::dict) &&
      (call.name == "keys" || call.name == "values" || call.name == "items")) {
    call.expect_no_arguments();
    if (call.name == "items") return Value::sequence(Kind::view, value.pairs());
    return Value::sequence(Kind::view, call.name == "keys" ? value.items() : value.values());
  }
  unsupported("the method ", call.name, " of ", value.describe());
}

}  // namespace hs::jinja
