#pragma once

#include <string>

namespace hs {

/// What the model wrote for one of `train.sample_prompts`.
struct Sample {
  std::string prompt;
  std::string text;
};

}  // namespace hs
