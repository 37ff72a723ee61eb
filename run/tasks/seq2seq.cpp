// An encoder-decoder reads a prompt and writes its completion.
#include "halfstep/task.h"

namespace hs {
namespace {

Fit fit_for_seq2seq(const TransformerConfig& model) {
  return model.inputs().kind == ModelKind::encoder_decoder ? Fit::natural : Fit::none;
}

Example source_and_target(const Record& record, ExampleEncoder& encoder) {
  const Document document = record.document();
  Example example = encoder.prompt(document);
  example.targets = encoder.completion(document.completion);
  return example;
}

Objective seq2seq_objective(const TaskModel& model) {
  return {.loss = [model](const Batch& batch) { return model.backbone->loss(batch); },
          .writer = model.backbone};
}

}  // namespace

Task seq2seq_task() {
  return {.name = "seq2seq",
          .schema = {.formats = {{.needed = {"prompt", "completion"}, .optional = {"input"}},
                                 {.needed = {"instruction", "output"}, .optional = {"input"}}},
                     .questions = {{.needed = {"text"}},
                                   {.needed = {"prompt"}, .optional = {"input"}},
                                   {.needed = {"instruction"}, .optional = {"input"}}},
                     .shared = {"system"},
                     .example = "{prompt: question, completion: answer}"},
          .fit = fit_for_seq2seq,
          .models = "T5",
          .writes_text = true,
          .encode = source_and_target,
          .ask = [](const Record& record,
                    ExampleEncoder& encoder) { return encoder.prompt(record.document()); },
          .build = seq2seq_objective};
}

}  // namespace hs
