// generate and chat: the commands that print what a model writes.
#include <unistd.h>

#include <iostream>
#include <utility>

#include "halfstep/autocast.h"
#include "halfstep/error.h"
#include "run/tasks/example_task.h"
#include "src/base/utf8.h"
#include "src/data/record_encoding.h"
#include "tools/cli/loaded_model.h"

namespace hs {
namespace {

/// Without a prompt, a text starts as one does after another.
std::vector<int32_t> prompt_ids(const Tokenizer& tokenizer, const std::string& prompt) {
  try {
    return RecordEncoder{tokenizer, TrainOn::answers}.text_prompt(prompt);
  } catch (const InputError& error) {
    throw InputError{std::string{"--prompt: "} + error.what()};
  }
}

std::vector<int32_t> source_ids(const SavedModel& t5, const Tokenizer& tokenizer,
                                const std::string& prompt, Console& console) {
  require_fit(!prompt.empty(), t5, "it needs a --prompt to answer");
  const EncodedInput input = tokenizer.encode_input(prompt, {}, t5.config().max_seq_len);
  if (input.truncated) {
    console.log(LogLevel::warning,
                fmt::format("the prompt is cut to the model's {} tokens", input.ids.size()));
  }
  return input.ids;
}

/// Prints `lead`, and then each token as it is drawn, to the end of a line. With no lead, the
/// tokens start a text.
std::vector<int32_t> print_generated(const LoadedModel& loaded, const Tokenizer& tokenizer,
                                     const std::vector<int32_t>& prompt, GenerateOptions options,
                                     std::string lead) {
  Utf8Stream stream;
  bool starts_text = lead.empty();
  options.vocab_size = tokenizer.vocab_size();
  options.end_tokens = tokenizer.end_tokens();
  options.on_token = [&](int32_t id) {
    const std::string text = std::exchange(starts_text, false)
                                 ? tokenizer.decode({&id, 1})
                                 : tokenizer.decode_continuation({&id, 1});
    // The lead waits for the first token, so that it comes after the log of kernels.
    std::cout << stream.add(std::exchange(lead, {}) + text) << std::flush;
  };
  const Autocast autocast{loaded.context, loaded.parameters.amp()};
  const Backbone* t5 = loaded.model->start_token() ? loaded.model.get() : nullptr;
  std::vector<int32_t> ids = t5 ? generate_answers(*t5, {prompt}, options).front()
                                : generate(*loaded.model, prompt, options);
  std::cout << stream.add(lead) << stream.finish() << '\n' << std::flush;
  return ids;
}

class Conversation {
 public:
  Conversation(const Tokenizer& tokenizer, const std::string& system, int64_t window, Logger log)
      : encoder_(tokenizer, TrainOn::answers), window_(window), log_(std::move(log)) {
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
      log_(LogLevel::warning, *special + " is read as that special token, and not as text");
    }
    while (std::ssize(ids) >= window_ && std::ssize(messages_) > first_turn_ + 1) {
      log_(LogLevel::warning, "the conversation outgrows the model, which forgets its oldest turn");
      messages_.erase(messages_.begin() + first_turn_, messages_.begin() + first_turn_ + 2);
      ids = encoder_.chat_prompt(messages_);
    }
    if (std::ssize(ids) >= window_) {
      throw InputError{fmt::format("the turn comes to {} tokens, but the model has {} positions",
                                   ids.size(), window_)};
    }
    return ids;
  }

  void add_answer(std::string text) { messages_.push_back({"assistant", std::move(text)}); }

 private:
  RecordEncoder encoder_;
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
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
}

}  // namespace

int generate_command(const ModelArguments& model, const GenerateArguments& arguments,
                     Console& console) {
  const SavedModel saved = open_model(model, console);
  const Task task = task_of(saved.config());
  require_fit(task != Task::classify, saved, "it writes no text, so use predict");
  const Tokenizer tokenizer = required_tokenizer(saved, model, console.logger());
  if (task == Task::seq2seq) {
    const std::vector<int32_t> source = source_ids(saved, tokenizer, arguments.prompt, console);
    print_generated({saved, model, console}, tokenizer, source, arguments.options, "");
    return 0;
  }
  const std::vector<int32_t> prompt = prompt_ids(tokenizer, arguments.prompt);
  if (const int64_t window = saved.config().max_seq_len; std::ssize(prompt) > window) {
    console.log(LogLevel::warning,
                fmt::format("the model sees only the last {} of the prompt's {} tokens", window,
                            prompt.size()));
  }
  print_generated({saved, model, console}, tokenizer, prompt, arguments.options, arguments.prompt);
  return 0;
}

int chat_command(const ModelArguments& model, const ChatArguments& arguments, Console& console) {
  const SavedModel saved = open_model(model, console);
  require_fit(task_of(saved.config()) == Task::lm, saved, "it cannot chat, so use predict");
  const Tokenizer tokenizer = required_tokenizer(saved, model, console.logger());
  Conversation conversation{tokenizer, arguments.system, saved.config().max_seq_len,
                            console.logger()};
  const LoadedModel loaded{saved, model, console};
  GenerateOptions options = arguments.options;
  while (const std::optional<std::string> turn = read_turn()) {
    const std::vector<int32_t> answer =
        print_generated(loaded, tokenizer, conversation.ask(*turn), options, "");
    if (std::ssize(answer) == options.max_tokens) {
      console.log(LogLevel::warning, "the answer was cut short; --max-tokens allows more");
    }
    Utf8Stream valid;
    const std::string text = valid.add(tokenizer.decode(answer));
    conversation.add_answer(text + valid.finish());
    ++options.seed;  // or each answer would draw the same numbers
  }
  return 0;
}

}  // namespace hs
