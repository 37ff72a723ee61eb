#pragma once

#include <functional>

#include "halfstep/tiny_transformer.h"
#include "run/config/config.h"
#include "run/logs/sample.h"
#include "run/tasks/task_data.h"

namespace hs {

/// Gives the likeliest continuation of each of `train.sample_prompts`. The prompts are encoded at
/// once, so that a bad one stops the run before it trains.
std::function<std::vector<Sample>()> sample_maker(const TinyTransformer& model, Amp amp,
                                                  const Config& config, const TaskData& data);

}  // namespace hs
