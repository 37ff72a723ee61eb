#include "src/tokenizer/chat_template.h"

#include <utility>

#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/formats/json.h"
#include "src/jinja/fault.h"
#include "src/jinja/printing.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

using jinja::Value;

Value value_of_json(const Json& json, int depth = 0) {
  if (depth > limits::kNesting)
    jinja::fail("a value is nested more than ", limits::kNesting, " deep");
  if (json.is_null()) return Value::none();
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_string()) return Value::string(json.get<std::string>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    jinja::unsupported("an integer of over 63 bits");
  }
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  if (json.is_number()) return Value::floating(json.get<double>());
  jinja::ItemsBuilder items;
  jinja::Pairs pairs;
  for (const auto& [key, item] : json.items()) {
    const Value value = value_of_json(item, depth + 1);
    json.is_array() ? items.add(value) : void(pairs.emplace_back(Value::string(key), value));
  }
  return json.is_array() ? Value::list(items.take()) : Value::dict(pairs);
}

Json parse_given(const std::string& text, const std::string& name) {
  Json json = Json::parse(text, nullptr, false);
  require(!json.is_discarded(), name, "it is not valid JSON");
  return json;
}

template <class Make>
Value for_template(const Make& make) {
  try {
    return make();
  } catch (const jinja::Fault& fault) {
    refuse("the conversation", "a chat template cannot take it: ", fault.what());
  }
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, const std::string& name,
                           const Variables& variables, std::time_t now)
    : template_(std::make_shared<const jinja::Template>(source, name)),
      variables_{{"tools", Value::none()}, {"documents", Value::none()}},
      now_(now) {
  *this = with(variables);
}

ChatTemplate ChatTemplate::of(const TokenizerRules& rules, std::time_t now) {
  if (!rules.chat_template) {
    throw InputError{
        "the tokenizer has no chat template to lay out messages with; use an instruct model's, put "
        "a chat_template.jinja beside its tokenizer.json, or give a prompt and a completion with "
        "data.layout: plain"};
  }
  const auto& [bos, eos, pad, unk] = rules.special;
  ChatTemplate layout{*rules.chat_template, chat_template_path(rules.files), {}, now};
  for (const auto& [name, id] : {std::pair{"bos_token", bos}, std::pair{"eos_token", eos},
                                 std::pair{"pad_token", pad}, std::pair{"unk_token", unk}}) {
    if (id) layout.variables_[name] = Value::string(rules.spellings[*id]);
  }
  return layout;
}

ChatTemplate ChatTemplate::with(const Variables& variables) const {
  ChatTemplate copy = *this;
  for (const auto& [name, text] : variables) {
    require(name != "messages" && name != "add_generation_prompt", name,
            "it is no option of a template, since the record decides it");
    const Json json = parse_given(text, name);
    copy.variables_[name] = for_template([&] { return value_of_json(json); });
  }
  return copy;
}

Value ChatTemplate::value_of(const Message& message) const {
  jinja::Pairs pairs;
  const auto add = [&](const char* key, const Value& value) {
    pairs.emplace_back(Value::string(key), value);
  };
  const bool is_none =
      calls_.empty_is_none && message.content.empty() && !message.tool_calls.empty();
  add("role", Value::string(message.role));
  add("content", is_none ? Value::none() : Value::string(message.content));
  if (!message.reasoning.empty()) {
    const Value reasoning = Value::string(message.reasoning);
    for (const char* key : {"reasoning_content", "reasoning", "thinking"}) add(key, reasoning);
  }
  if (!message.name.empty()) add("name", Value::string(message.name));
  if (!message.tool_call_id.empty()) add("tool_call_id", Value::string(message.tool_call_id));
  if (message.tool_calls.empty()) return Value::dict(pairs);

  Json calls = parse_given(message.tool_calls, "tool_calls");
  for (Json& call : calls) {
    if (!call.contains("function") || !call["function"].contains("arguments")) continue;
    Json& arguments = call["function"]["arguments"];
    if (arguments.is_string() && !calls_.takes_text) {
      const std::string text = arguments;
      arguments = parse_given(text.empty() ? "{}" : text, "the arguments of a tool call");
    } else if (!arguments.is_string() && !calls_.takes_object) {
      arguments = jinja::to_json(value_of_json(arguments), {});
    }
  }
  add("tool_calls", value_of_json(calls));
  return Value::dict(pairs);
}

jinja::Rendering ChatTemplate::render(std::span<const Message> messages,
                                      bool add_generation_prompt) const {
  jinja::Variables variables{variables_.begin(), variables_.end()};
  variables["add_generation_prompt"] = Value::boolean(add_generation_prompt);
  variables["messages"] = for_template([&] {
    jinja::ItemsBuilder items;
    for (const Message& message : messages) items.add(value_of(message));
    return Value::list(items.take());
  });
  return template_->render(std::move(variables), now_);
}

std::string ChatTemplate::try_render(std::span<const Message> messages,
                                     bool add_generation_prompt) const {
  try {
    return render(messages, add_generation_prompt).text;
  } catch (const InputError&) {
    return "";
  }
}

void ChatTemplate::adapt_to_tool_calls() {
  const std::string arguments = R"({"a": ")" + kContentMark + "\"}";
  const Json call{{"id", "call00001"},
                  {"type", "function"},
                  {"function", {{"name", "f"}, {"arguments", arguments}}}};
  const std::vector<Message> chat{{"user", "a"},
                                  {.role = "assistant", .tool_calls = '[' + call.dump() + ']'}};
  for (const bool empty_is_none : {false, true}) {
    const auto writes = [&](bool as_text, const std::string& expected) {
      calls_ = {true, as_text, empty_is_none};
      return try_render(chat, false).find(expected) != std::string::npos;
    };
    // A text must come out as it is, and not as a string of JSON in quotes.
    const bool takes_text = writes(true, arguments);
    const bool takes_object = writes(false, kContentMark);
    calls_ = {takes_object, takes_text, empty_is_none};
    if (takes_object || takes_text) return;
  }
  calls_ = {};
}

}  // namespace hs
