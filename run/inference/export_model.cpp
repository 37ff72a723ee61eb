#include "halfstep/inference.h"
#include "models/loading/rounding_loss.h"
#include "models/loading/weight_source.h"
#include "models/shared/model_shape.h"
#include "run/inference/asking.h"
#include "run/inference/loaded_model.h"
#include "run/tasks/sentence_steps.h"
#include "src/formats/checkpoint.h"

namespace hs {
namespace {

/// The model that a run trained every weight of, if it is still there.
std::optional<SavedModel> start_of(const OpenedModel& model) {
  if (!model.run || !model.run->init_from) return std::nullopt;
  try {
    SavedModel start{*model.run->init_from, nullptr};
    start.set_labels(model.saved.labels(), model.saved.config().head);
    require_outline(outline_of(start.config()), outline_of(model.saved.config()), "export", "");
    return start.lora() ? std::nullopt : std::optional{start};
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// A run that computed in `dtype` has been judged with its weights rounded so. Any other has not.
void require_update_kept(const OpenedModel& model, DType dtype) {
  const std::optional<Precision> trained = model.precision_of_full_fine_tune();
  if (!is_half(dtype) || !trained || dtype_of(*trained) == dtype) return;
  const std::optional<SavedModel> start = start_of(model);
  if (!start) return;
  const Context host{Device::cpu(), {.log = nullptr}};
  const RowReader before = start->stored_weights(host);
  const RowReader after = model.saved.stored_weights(host);
  RoundingLoss loss;
  for (const Member& member : outline_of(model.saved.config()).members()) {
    if (member.owner != Owner::body) continue;
    for_each_row_range(member.shape, [&](int64_t first, int64_t end) {
      loss.count(before(member.name, first, end), after(member.name, first, end), dtype);
    });
  }
  loss.require_small("export", "the fine-tune", "export in fp32 and run the model so");
}

void tell_of_base(const SavedModel& saved, bool is_adapter, const Logger& log) {
  if (is_adapter && exists(saved.base() / Checkpoint::kManifest))
    warn(log, "peft needs an export of the base, ", saved.base().string());
  if (saved.frozen_dtype() == FrozenType::automatic) return;
  const std::string base =
      concatenate(saved.base_name(), " as rounded to ", name_in_files(saved.frozen_dtype()));
  if (is_adapter) {
    warn(log, "the adapters were trained over ", base,
         ", so over other values they give other results; a merged export gives the run's");
  } else {
    inform(log, "the adapters are merged into ", base, ", which is what they were trained over");
  }
}

}  // namespace

void export_model(const ModelOptions& model, const ExportModelOptions& options) {
  const OpenedModel opened{model};
  const SavedModel& saved = opened.saved;
  const Logger& log = opened.options.log;
  ExportOptions contents{.tokenizer = opened.tokenizer(), .dtype = options.dtype};
  contents.finish = [&](const std::filesystem::path& folder) {
    write_way_of_asking(folder, opened, contents.tokenizer);
    if (opened.task.embeds && !options.adapter && !has_sentence_steps(saved.config()))
      write_mean_pooling(folder, saved.config());
  };
  if (!contents.tokenizer) warn(log, "the model has no tokenizer; --tokenizer adds one");
  log_mismatch(saved, log);
  if (!options.adapter) require_update_kept(opened, options.dtype);
  options.adapter ? saved.export_adapters(options.out, contents)
                  : saved.export_merged(options.out, contents);
  tell_of_base(saved, options.adapter, log);
}

}  // namespace hs
