#include "halfstep/error.h"
#include "src/formats/checkpoint.h"
#include "tools/cli/common.h"
#include "tools/cli/loaded_model.h"

namespace hs {

int export_command(const ModelArguments& model, const ExportArguments& arguments,
                   Console& console) {
  const SavedModel saved = open_model(model, console);
  if (arguments.adapter && !saved.lora()) {
    throw InputError{"--adapter: " + saved.folder().string() +
                     " has no adapters; they come from a run with a lora.rank above 0"};
  }
  ExportOptions options{tokenizer_for(saved, model, console.logger()),
                        dtype_of(arguments.precision.value_or(Precision::fp32))};
  options.labels = saved.labels();
  if (!options.tokenizer) {
    console.log(LogLevel::warning, "the model has no tokenizer; --tokenizer adds one");
  }
  const LoadedModel loaded{saved,
                           {.device = "cpu", .precision = Precision::fp32},
                           console,
                           arguments.adapter ? Adapters::apart : Adapters::merged};
  if (arguments.adapter) {
    if (exists(saved.base() / Checkpoint::kManifest)) {
      console.log(LogLevel::warning, "peft needs an export of the base, " + saved.base().string());
    }
    options.lora = saved.lora();
    export_to_peft(arguments.out, loaded.parameters, saved.config(), saved.base(), options);
  } else {
    export_to_hugging_face(arguments.out, loaded.parameters, saved.config(), options);
  }
  print_row("folder", arguments.out);
  return 0;
}

}  // namespace hs
