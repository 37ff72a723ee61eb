#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "halfstep/tokenizer.h"

namespace hs {

namespace jinja {
class Template;
}

/// A model's Jinja template, which lays out a conversation as text, run as transformers runs it.
/// Copies share what was parsed, and several threads may render at once.
class ChatTemplate {
 public:
  /// The texts of the special tokens, by the names that templates know: bos_token, eos_token,
  /// pad_token and unk_token. Leave out those that the model does not have.
  using Variables = std::map<std::string, std::string>;

  /// Throws InputError with `name`, which says where the source is from, and the line. Some
  /// templates write the date, which is that of `now` in every rendering.
  ChatTemplate(std::string_view source, const std::string& name, Variables variables,
               std::time_t now = std::time(nullptr));

  /// With `add_generation_prompt`, the text ends with the start of the assistant's next turn.
  /// Throws InputError if the template rejects the conversation, or needs what is not supported.
  std::string render(std::span<const Message> messages, bool add_generation_prompt) const;

 private:
  std::shared_ptr<const jinja::Template> template_;
  Variables variables_;
  std::time_t now_;
};

}  // namespace hs
