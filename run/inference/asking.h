// A model is asked as it was trained, from its run and from its export.
#pragma once

#include "run/inference/loaded_model.h"

namespace hs {

/// The keys of `data` for `model`, of which all else is settled.
DataConfig way_of_asking(const OpenedModel& model);

/// Keeps those keys in an export's folder, and makes its chat template lay out prompts by them.
void write_way_of_asking(const std::filesystem::path& folder, const OpenedModel& model,
                         const std::optional<Tokenizer>& tokenizer);

}  // namespace hs
