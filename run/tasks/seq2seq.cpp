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
  const auto predict = [model](const Questions& questions) {
    const Tokenizer& tokenizer = model.tokenizer.value();
    std::vector<std::vector<int32_t>> sources;
    sources.reserve(questions.examples.size());
    for (const Example& question : questions.examples) sources.push_back(question.ids);
    std::vector<Prediction> answers;
    for (std::vector<int32_t> ids :
         generate_answers(*model.backbone, sources, questions.generation)) {
      const bool finished = std::ssize(ids) < questions.generation.most_after(1);
      std::erase_if(ids, [&](int32_t id) { return tokenizer.is_special(id); });
      answers.push_back({{{"completion", tokenizer.decode(ids)}}, finished});
    }
    return answers;
  };
  return {.loss = [model](const Batch& batch) { return model.backbone->loss(batch); },
          .predict = predict};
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
