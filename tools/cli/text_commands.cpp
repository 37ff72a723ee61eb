// generate and chat: the commands that print what a model writes.
#include <unistd.h>

#include <iostream>
#include <utility>

#include "halfstep/autocast.h"
#include "run/data/record_data.h"
#include "run/data/record_kind.h"
#include "run/inference/loaded_model.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "tools/cli/commands.h"

namespace hs {
namespace {

/// Prints `lead`, and then each token as it is drawn, to the end of a line. With no lead, the
/// tokens start a text.
Completion print_generated(const LoadedModel& loaded, const Tokenizer& tokenizer,
                           const std::vector<int32_t>& prompt, GenerateOptions options,
                           std::string lead) {
  Utf8Stream stream;
  bool starts_text = lead.empty();
  options.on_token = [&](int32_t id) {
    const std::string text = std::exchange(starts_text, false)
                                 ? tokenizer.decode({&id, 1})
                                 : tokenizer.decode_continuation({&id, 1});
    // The lead waits for the first token, so that it comes after any warning about kernels.
    std::cout << stream.add(std::exchange(lead, {}) + text) << std::flush;
  };
  const Backbone& model = writer_of(loaded.objective);
  const Autocast autocast{loaded.context, loaded.parameters.amp()};
  Completion completion = generate_all(model, {prompt}, options)[0];
  std::cout << stream.add(lead) << stream.finish() << '\n' << std::flush;
  return completion;
}

/// A model that was trained on plain prompts has never seen a second turn, so it gets each alone.
class Conversation {
 public:
  Conversation(const ExampleOptions& reading, const std::string& system, Logger log)
      : encoder_(reading.tokenizer, reading.layout),
        kind_(reading.record_kind.value_or(RecordKind::text)),
        system_(system),
        window_(reading.model.max_seq_len),
        log_(std::move(log)) {
    if (kind_ == RecordKind::text || encoder_.layout() == Layout::chat)
      kind_ = RecordKind::messages;
    prompt_for("Hello");  // a template that cannot run is refused at once
  }

  /// Adds the user's turn, and returns the ids to answer from.
  std::vector<int32_t> ask(const std::string& text) {
    if (kind_ != RecordKind::messages) history_.clear();
    std::vector<int32_t> ids = prompt_for(text);
    while (std::ssize(ids) >= window_ && !history_.empty()) {
      warn(log_, "the conversation outgrows the model, which forgets its oldest turn");
      history_.erase(history_.begin(), history_.begin() + 2);
      ids = prompt_for(text);
    }
    if (std::ssize(ids) >= window_) {
      throw input_error("the turn comes to ", ids.size(), " tokens, but the model has ", window_,
                        " positions");
    }
    history_.push_back({"user", text});
    return ids;
  }

  void add_answer(std::string text) { history_.push_back({"assistant", std::move(text)}); }

 private:
  std::vector<int32_t> prompt_for(const std::string& text) const {
    Document document = typed_prompt(kind_, text, system_);
    std::vector<Message>& messages = document.messages;
    messages.insert(messages.begin() + (system_.empty() ? 0 : 1), history_.begin(), history_.end());
    return encoder_.prompt(document);
  }

  DocumentEncoder encoder_;
  RecordKind kind_;
  std::string system_;
  int64_t window_;
  Logger log_;
  std::vector<Message> history_;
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
  const bool continues_prompt = has_layout(opened.task, opened.saved.config());
  opened.require_fit(opened.task.writes_text, "it writes no text, so use predict");
  opened.require_fit(continues_prompt || !arguments.prompt.empty(),
                     "it needs a --prompt to answer");
  const int64_t window = opened.saved.config().max_seq_len;
  const ExampleOptions reading = opened.example_options({}, window);
  // A prompt with a special token in it has been laid out by hand.
  const bool is_raw =
      arguments.prompt.empty() ||
      DocumentEncoder{reading.tokenizer}.special_token_in({.text = arguments.prompt});
  const Document asked =
      typed_prompt(is_raw ? std::nullopt : reading.record_kind, arguments.prompt);
  const bool is_turn =
      asked.kind == Document::Kind::messages ||
      (asked.kind == Document::Kind::completion && reading.layout.layout == Layout::chat);
  const Example prompt = encode_prompt(asked, "--prompt", reading, model.log);
  if (std::ssize(prompt.ids) > window) {
    warn(opened.options.log, "the model sees only the last ", window, " of the prompt's ",
         prompt.ids.size(), " tokens");
  }
  const GenerateOptions options = opened.generation(reading.tokenizer, arguments.sampling);
  print_generated({opened, reading.tokenizer, ModelUse::prediction}, reading.tokenizer, prompt.ids,
                  options, continues_prompt && !is_turn ? asked.text + asked.prompt : "");
  return 0;
}

int chat_command(const ModelOptions& model, const ChatArguments& arguments) {
  const OpenedModel opened{model};
  opened.require_fit(
      opened.task.writes_text && opened.saved.config().inputs().kind == ModelKind::decoder,
      "it cannot chat, so use predict");
  const ExampleOptions reading = opened.example_options();
  Conversation conversation{reading, arguments.system, model.log};
  GenerateOptions options = opened.generation(reading.tokenizer, arguments.sampling,
                                              {.max_tokens = 512, .temperature = 0});
  const LoadedModel loaded{opened, reading.tokenizer, ModelUse::prediction};
  PromptCache cache;
  options.cache = &cache;
  while (const std::optional<std::string> turn = read_turn()) {
    const Completion written =
        print_generated(loaded, reading.tokenizer, conversation.ask(*turn), options, "");
    if (!written.finished)
      warn(opened.options.log, "the answer was cut short; --max-tokens allows more");
    Utf8Stream valid;
    const std::string text = valid.add(reading.tokenizer.decode(written.ids));
    conversation.add_answer(text + valid.finish());
    ++options.seed;  // or each answer would draw the same numbers
  }
  return 0;
}

}  // namespace hs
