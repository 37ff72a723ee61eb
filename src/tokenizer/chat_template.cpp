#include "src/tokenizer/chat_template.h"

#include <utility>

#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/jinja/fault.h"
#include "src/jinja/template.h"

namespace hs {
namespace {

using jinja::Value;

Value as_value(std::span<const Message> messages) {
  const Value role = Value::string("role");
  const Value content = Value::string("content");
  jinja::ItemsBuilder items;
  try {
    for (const Message& message : messages) {
      items.add(Value::dict(
          {{role, Value::string(message.role)}, {content, Value::string(message.content)}}));
    }
    return Value::list(items.take());
  } catch (const jinja::Fault&) {
    refuse("the conversation", "it is too long for a chat template, which takes ",
           limits::kTemplateValueBytes >> 20, " MiB");
  }
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, const std::string& name, Variables variables,
                           std::time_t now)
    : template_(std::make_shared<const jinja::Template>(source, name)),
      variables_(std::move(variables)),
      now_(now) {}

std::string ChatTemplate::render(std::span<const Message> messages,
                                 bool add_generation_prompt) const {
  jinja::Variables variables{{"messages", as_value(messages)},
                             {"add_generation_prompt", Value::boolean(add_generation_prompt)},
                             {"tools", Value::none()},
                             {"documents", Value::none()}};
  for (const auto& [name, text] : variables_) variables.emplace(name, Value::string(text));
  return template_->render(std::move(variables), now_);
}

}  // namespace hs
