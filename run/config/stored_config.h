// What sets the config.yaml of a run or a checkpoint apart from a config that a user wrote.
#pragma once

#include <filesystem>

#include "run/config/config.h"

namespace hs {

/// Notes where the run's folder is, so that its data can be found after both have moved.
void note_place(Config& config, const std::filesystem::path& run);

/// If a run stored `file`, gives a config of release 1 the meaning that it had, and points paths
/// that are gone at the files that have moved with the run.
void adapt_if_stored(Config& config, const std::filesystem::path& file);

/// For a run that is resumed with another config: it reads its data as before, unless that says.
void keep_reading(Config& config, const Config& stored);

}  // namespace hs
