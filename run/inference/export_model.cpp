#include "halfstep/inference.h"
#include "run/inference/asking.h"
#include "run/inference/loaded_model.h"
#include "run/training/devices.h"
#include "src/formats/checkpoint.h"

namespace hs {

void export_model(const ModelOptions& model, const ExportModelOptions& options) {
  const OpenedModel opened{model};
  const SavedModel& saved = opened.saved;
  if (options.adapter && !saved.lora()) {
    throw input_error("--adapter: ", saved.folder().string(),
                      " has no adapters; they come from a run with a lora.rank above 0");
  }
  ExportOptions contents{.tokenizer = opened.tokenizer(),
                         .dtype = options.dtype,
                         .lora = saved.lora(),
                         .labels = saved.labels()};
  contents.finish = [&](const std::filesystem::path& folder) {
    write_way_of_asking(folder, opened, contents.tokenizer);
  };
  if (!contents.tokenizer)
    warn(opened.options.log, "the model has no tokenizer; --tokenizer adds one");

  require_room(Device::cpu(), saved.config(), sizeof(float));
  const Context host{Device::cpu(), {.log = opened.options.log}};
  Parameters parameters{host};
  saved.load(parameters);
  for (const auto& [name, shape] : saved.extra_tensors()) {
    parameters.add(name, Tensor::zeros(host, shape));
  }
  saved.load_extra_tensors(parameters);
  log_mismatch(saved, opened.options.log);
  if (!options.adapter) {
    export_to_hugging_face(options.out, parameters, saved.config(), contents);
    return;
  }
  if (exists(saved.base() / Checkpoint::kManifest)) {
    warn(opened.options.log, "peft needs an export of the base, ", saved.base().string());
  }
  export_to_peft(options.out, parameters, saved.config(), saved.base_name(), contents);
}

}  // namespace hs
