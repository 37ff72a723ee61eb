// eval, predict and export: the commands that print what one call of the library gives.
#include <cmath>
#include <iostream>

#include "run/training/validation_text.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {

int eval_command(const ModelOptions& model, const EvaluateOptions& options, bool as_json) {
  const EvaluateResult result = evaluate(model, options);
  const float perplexity = std::exp(result.loss);
  const char* unit = result.counts_words ? "words" : "records";
  if (as_json) {
    Json json{{"model", result.folder.string()},
              {"device", to_string(result.device)},
              {"precision", name_of(result.precision)},
              {"seq_len", result.seq_len},
              {"tokens", result.counted},
              {"loss", number(result.loss)}};
    json.update(result.counts_tokens ? Json{{"perplexity", number(perplexity)}}
                                     : Json{{unit, result.counted}});
    for (const auto& [name, value] : result.metrics) json[name] = number(value);
    if (!result.by_label.empty()) json["labels"] = result.labels;
    for (const auto& [name, figures] : result.by_label) {
      for (const float figure : figures) json["by_label"][name].push_back(number(figure));
    }
    std::cout << to_document(json);
    return 0;
  }
  print_row(result.counts_tokens ? "tokens" : unit,
            result.tokens > 0 ? fmt::format("{} of {}", result.counted, result.tokens)
                              : std::to_string(result.counted));
  print_row("loss", fmt::format("{:.4f}", result.loss));
  if (result.counts_tokens) print_row("perplexity", fmt::format("{:.3f}", perplexity));
  for (const auto& [name, value] : result.metrics) print_row(name, fmt::format("{:.4f}", value));
  for (const std::string& text : figures_by_label(result.by_label, result.labels))
    print_row("label", text);
  return 0;
}

int predict_command(const ModelOptions& model, PredictOptions options) {
  options.on_prediction = [](const Prediction& prediction) {
    std::cout << prediction.to_json() << '\n';
    flush_results();
  };
  predict(model, options);
  return 0;
}

int export_command(const ModelOptions& model, const ExportArguments& arguments) {
  export_model(model, {arguments.out, dtype_of(arguments.precision), arguments.adapter});
  print_row("folder", arguments.out);
  return 0;
}

}  // namespace hs
