#pragma once

#include <functional>

#include "halfstep/backbone.h"
#include "run/config/config.h"
#include "run/logs/sample.h"
#include "run/tasks/task_data.h"

namespace hs {

/// Gives the likeliest continuation of each of `train.sample_prompts`, or a T5's answer to it. The
/// prompts are encoded at once, so that a bad one stops the run before it trains. Absent if there
/// is nothing to show.
std::function<std::vector<Sample>()> sample_maker(const std::shared_ptr<Backbone>& model, Amp amp,
                                                  const Config& config, const TaskData& data);

}  // namespace hs
