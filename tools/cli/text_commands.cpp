// generate and chat: the commands that print what a model writes.
#include <unistd.h>

#include <iostream>
#include <utility>

#include "run/inference/loaded_model.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "tools/cli/commands.h"

namespace hs {
namespace {

/// Prints `lead`, and then each token as it is drawn, to the end of a line. With no lead, the
/// tokens start a text.
std::vector<int32_t> print_generated(const LoadedModel& loaded, const ExampleOptions& reading,
                                     const Example& prompt, GenerateOptions options,
                                     std::string lead) {
  const Tokenizer& tokenizer = reading.tokenizer;
  Utf8Stream stream;
  std::vector<int32_t> ids;
  options.on_token = [&](int32_t id) {
    const std::string text = ids.empty() && lead.empty() ? tokenizer.decode({&id, 1})
                                                         : tokenizer.decode_continuation({&id, 1});
    ids.push_back(id);
    // The lead waits for the first token, so that it comes after the log of kernels.
    std::cout << stream.add(std::exchange(lead, {}) + text) << std::flush;
  };
  answer(loaded.objective, loaded.parameters,
         {{prompt}, pad_batch(loaded.context, {&prompt, 1}, reading.model), options});
  std::cout << stream.add(lead) << stream.finish() << '\n' << std::flush;
  return ids;
}

class Conversation {
 public:
  Conversation(const Tokenizer& tokenizer, const std::string& system, int64_t window, Logger log)
      : encoder_(tokenizer), window_(window), log_(std::move(log)) {
    if (!system.empty()) messages_.push_back({"system", system});
    first_turn_ = std::ssize(messages_);
    std::vector<Message> trial = messages_;  // a template that cannot run is refused at once
    trial.push_back({"user", "Hello"});
    encoder_.chat_prompt(trial);
  }

  /// Adds the user's turn, and returns the ids to answer from.
  std::vector<int32_t> ask(const std::string& text) {
    messages_.push_back({"user", text});
    std::vector<int32_t> ids = encoder_.chat_prompt(messages_);
    if (const auto special = encoder_.special_token_in({.text = text})) {
      warn(log_, *special, " is read as that special token, and not as text");
    }
    while (std::ssize(ids) >= window_ && std::ssize(messages_) > first_turn_ + 1) {
      warn(log_, "the conversation outgrows the model, which forgets its oldest turn");
      messages_.erase(messages_.begin() + first_turn_, messages_.begin() + first_turn_ + 2);
      ids = encoder_.chat_prompt(messages_);
    }
    if (std::ssize(ids) >= window_) {
      throw input_error("the turn comes to ", ids.size(), " tokens, but the model has ", window_,
                        " positions");
    }
    return ids;
  }

  void add_answer(std::string text) { messages_.push_back({"assistant", std::move(text)}); }

 private:
  DocumentEncoder encoder_;
  int64_t window_;
  Logger log_;
  std::vector<Message> messages_;
  int64_t first_turn_ = 0;
};

/// The next line that is not blank; nothing at the end of the input.
std::optional<std::string> read_turn() {
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    if (!is_blank(line)) return line;
  }
}

}  // namespace

int generate_command(const ModelOptions& model, const GenerateArguments& arguments) {
  const OpenedModel opened{model};
  const bool continues_prompt = opened.task.is_next_token;
  opened.require_fit(opened.task.writes_text, "it writes no text, so use predict");
  opened.require_fit(continues_prompt || !arguments.prompt.empty(),
                     "it needs a --prompt to answer");
  const int64_t window = opened.saved.config().max_seq_len;
  const ExampleOptions reading = opened.example_options({}, window);
  const Example prompt = encode_prompt({.text = arguments.prompt}, "--prompt", reading, model.log);
  if (std::ssize(prompt.ids) > window) {
    warn(opened.options.log, "the model sees only the last ", window, " of the prompt's ",
         prompt.ids.size(), " tokens");
  }
  const GenerateOptions options = opened.generation(reading.tokenizer, arguments.sampling);
  print_generated({opened, reading.tokenizer, ModelUse::prediction}, reading, prompt, options,
                  continues_prompt ? arguments.prompt : "");
  return 0;
}

int chat_command(const ModelOptions& model, const ChatArguments& arguments) {
  const OpenedModel opened{model};
  opened.require_fit(
      opened.task.writes_text && opened.saved.config().inputs().kind == ModelKind::decoder,
      "it cannot chat, so use predict");
  const ExampleOptions reading = opened.example_options();
  Conversation conversation{reading.tokenizer, arguments.system, reading.model.max_seq_len,
                            model.log};
  GenerateOptions options = opened.generation(reading.tokenizer, arguments.sampling,
                                              {.max_tokens = 512, .temperature = 0});
  const LoadedModel loaded{opened, reading.tokenizer, ModelUse::prediction};
  while (const std::optional<std::string> turn = read_turn()) {
    const Example prompt{conversation.ask(*turn)};
    const std::vector<int32_t> written = print_generated(loaded, reading, prompt, options, "");
    if (std::ssize(written) == options.most_after(std::ssize(prompt.ids)))
      warn(opened.options.log, "the answer was cut short; --max-tokens allows more");
    Utf8Stream valid;
    const std::string text = valid.add(reading.tokenizer.decode(written));
    conversation.add_answer(text + valid.finish());
    ++options.seed;  // or each answer would draw the same numbers
  }
  return 0;
}

}  // namespace hs
