#include "run/training/validation_text.h"

#include <fmt/format.h>

#include <cmath>

#include "run/data/labels.h"
#include "src/base/text.h"

namespace hs {
namespace {

float figure_at(const LabelMetrics& metrics, const std::string& name, size_t label) {
  const auto found = metrics.find(name);
  return found != metrics.end() && label < found->second.size() ? found->second[label] : NAN;
}

bool is_never_predicted(const LabelMetrics& metrics, size_t label) {
  return metrics.contains("precision") && std::isnan(figure_at(metrics, "precision", label)) &&
         figure_at(metrics, "recall", label) == 0;
}

}  // namespace

std::string figures_of(const Validation& validation) {
  std::string text = fmt::format("{:.4f}", validation.loss);
  for (const auto& [name, value] : validation.metrics)
    text += fmt::format(", {} {:.4f}", name, value);
  return text;
}

std::vector<std::string> figures_by_label(const LabelMetrics& metrics,
                                          const std::vector<std::string>& labels) {
  std::vector<std::string> texts;
  for (size_t label = 0; label < labels.size(); ++label) {
    std::vector<std::string> figures;
    if (is_never_predicted(metrics, label)) figures.emplace_back("never predicted");
    for (const auto& [name, all] : metrics) {
      const float figure = figure_at(metrics, name, label);
      if (!std::isnan(figure)) figures.push_back(fmt::format("{} {:.4f}", name, figure));
    }
    if (!figures.empty()) texts.push_back(shown_label(labels[label]) + ": " + listed(figures));
  }
  return texts;
}

void warn_of_unpredicted_labels(const LabelMetrics& metrics, const std::vector<std::string>& labels,
                                const Logger& log) {
  std::vector<std::string> names;
  for (size_t label = 0; label < labels.size(); ++label) {
    if (is_never_predicted(metrics, label)) names.push_back(shown_label(labels[label]));
  }
  if (names.empty()) return;
  warn(log, "some records have the label ", listed(names, " or ", 12),
       ", but it is never predicted");
}

}  // namespace hs
