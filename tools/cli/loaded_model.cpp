#include "tools/cli/loaded_model.h"

#include "halfstep/error.h"
#include "run/tasks/tokenizer_fit.h"
#include "src/data/text_encoding.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

Device device_with_room(const SavedModel& saved, const ModelArguments& arguments,
                        Console& console) {
  const Device device = device_for(arguments.device, console);
  require_room(device, saved.config(), sizeof(float));
  return device;
}

Tokenizer named_tokenizer(const std::string& name) {
  const TokenizerChoice choice = tokenizer_named(name);
  if (choice.kind == Tokenizer::Kind::characters) {
    throw InputError{
        "--tokenizer char needs the text that the model was trained on; name a tokenizer.json"};
  }
  return make_tokenizer(choice, {});
}

}  // namespace

SavedModel open_model(const ModelArguments& arguments, Console& console) {
  SavedModel saved{arguments.folder, console.logger(),
                   arguments.best ? RunCheckpoint::best : RunCheckpoint::newest};
  if (!arguments.base.empty()) saved.set_base(arguments.base);
  return saved;
}

std::optional<Tokenizer> tokenizer_for(const SavedModel& saved, const ModelArguments& arguments,
                                       const Logger& log) {
  const bool is_own = arguments.tokenizer.empty();
  std::optional<Tokenizer> tokenizer =
      is_own ? saved.tokenizer() : named_tokenizer(arguments.tokenizer);
  if (tokenizer) {
    warn_of_misfit(*tokenizer, is_own ? TokenizerOrigin::models_folder : TokenizerOrigin::elsewhere,
                   saved, log);
  }
  return tokenizer;
}

Tokenizer required_tokenizer(const SavedModel& saved, const ModelArguments& arguments,
                             const Logger& log) {
  const std::optional<Tokenizer> tokenizer = tokenizer_for(saved, arguments, log);
  if (!tokenizer) throw InputError{saved.folder().string() + " has no tokenizer; pass --tokenizer"};
  return *tokenizer;
}

LoadedModel::LoadedModel(const SavedModel& saved, const ModelArguments& arguments, Console& console,
                         Adapters adapters)
    : context(device_with_room(saved, arguments, console), {.log = console.logger()}),
      parameters(context, chosen_precision(arguments.precision, context.device())),
      model(parameters, saved.config()) {
  if (const auto lora = saved.lora(); lora && adapters == Adapters::apart)
    model.add_adapters(parameters, *lora);
  saved.load_into(parameters);
  console.log(LogLevel::info,
              fmt::format("model: {}{}, {} parameters, on {} in {}", saved.folder().string(),
                          saved.lora() ? " over " + saved.base().string() : "", parameters.count(),
                          to_string(context.device()), name_of(parameters.amp().precision())));
}

}  // namespace hs
