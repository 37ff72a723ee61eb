#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "halfstep/tokenizer.h"
#include "src/jinja/template.h"

namespace hs {

/// Stand-ins for a message's text, which show where a template puts it. They are of digits, which
/// no filter changes and JSON does not escape.
inline const std::string kContentMark = "8190457236104";
inline const std::string kOtherMark = "8273645019523";

/// A model's Jinja template, which lays out a conversation as text, run as transformers runs it.
/// Copies share what was parsed, and several threads may render at once.
class ChatTemplate {
 public:
  /// By name, each in JSON.
  using Variables = std::map<std::string, std::string>;

  /// Throws InputError with `name`, which says where the source is from, and the line. Some
  /// templates write the date, which is that of `now` in every rendering.
  ChatTemplate(std::string_view source, const std::string& name, const Variables& variables,
               std::time_t now = std::time(nullptr));

  /// The tokenizer's, with its bos_token and the like. Throws InputError if it has none.
  static ChatTemplate of(const TokenizerRules& rules, std::time_t now = std::time(nullptr));

  /// With further variables, such as tools or enable_thinking.
  ChatTemplate with(const Variables& variables) const;

  /// With `add_generation_prompt`, the text ends with the start of the assistant's next turn.
  /// Throws InputError if the template rejects the conversation, or needs what is not supported.
  jinja::Rendering render(std::span<const Message> messages, bool add_generation_prompt) const;

  /// The text, or nothing at all if the template rejects the conversation.
  std::string try_render(std::span<const Message> messages, bool add_generation_prompt) const;

  /// Templates disagree on a message with tool calls: whether its arguments are an object or a text
  /// of JSON, and whether an empty content is none. This finds out what this one needs.
  void adapt_to_tool_calls();

 private:
  struct CallStyle {
    bool takes_object = true;
    bool takes_text = false;
    bool empty_is_none = false;
  };

  jinja::Value value_of(const Message& message) const;

  std::shared_ptr<const jinja::Template> template_;
  std::map<std::string, jinja::Value> variables_;
  std::time_t now_;
  CallStyle calls_;
};

}  // namespace hs
