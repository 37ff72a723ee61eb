// What the stages of a tokenizer.json have in common.
#pragma once

#include <string>
#include <vector>

#include "src/base/limits.h"
#include "src/base/utf8.h"
#include "src/formats/json_input.h"

namespace hs {

inline std::string over_the_step_limit() {
  return "of over " + std::to_string(limits::kTokenizerSteps) + " items, the limit";
}

/// The steps of one stage of a tokenizer.json: none, `stage` itself, or those that a Sequence has
/// under `list`.
inline std::vector<JsonInput> steps_of(const JsonInput& stage, const std::string& list) {
  if (!stage) return {};
  if (stage["type"].text() != "Sequence") return {stage};
  std::vector<JsonInput> steps;
  for (const JsonInput& item : stage[list].items()) {
    for (const JsonInput& step : steps_of(item, list)) steps.push_back(step);
    if (std::ssize(steps) > limits::kTokenizerSteps) stage[list].reject(over_the_step_limit());
  }
  return steps;
}

/// A text that a step puts in.
inline const std::string& short_text(const JsonInput& value) {
  if (std::ssize(value.text()) > limits::kTokenBytes) {
    value.reject("but the limit is ", limits::kTokenBytes, " bytes");
  }
  return value.text();
}

inline const std::string& one_character(const JsonInput& value) {
  if (count_characters(value.text()) != 1) value.reject("but must be one character");
  return value.text();
}

/// Of a Metaspace step: "always", "first" or "never". Older files say `add_prefix_space`.
inline std::string prepend_scheme(const JsonInput& step) {
  const JsonInput scheme = step["prepend_scheme"];
  if (!step["add_prefix_space"].flag(true)) return "never";
  if (!scheme) return "always";
  if (scheme.text() != "always" && scheme.text() != "first" && scheme.text() != "never") {
    scheme.reject("but must be always, first or never");
  }
  return scheme.text();
}

}  // namespace hs
