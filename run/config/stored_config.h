// What sets the config.yaml of a run or a checkpoint apart from a config that a user wrote.
#pragma once

#include <filesystem>

#include "run/config/config.h"

namespace hs {

/// Notes where the run's folder is, so that its data can be found after both have moved.
void note_place(Config& config, const std::filesystem::path& run);

/// A stored config has every key of its release, which a user's own hardly has.
bool has_every_key(const Config& config);

/// If a run stored `file`, points paths that are gone at the files that have moved with the run. A
/// run that read its files as release 1 did gets the `data.format` that reads them now.
void adapt_if_stored(Config& config, const std::filesystem::path& file, bool reads_as_release_1);

}  // namespace hs
