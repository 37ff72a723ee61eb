// What transformers' tokenizer classes make of a folder. Those of BERT, RoBERTa and T5 build their
// own tokenizer from its vocabulary and its options, whatever else a tokenizer.json says.
#pragma once

#include <filesystem>
#include <string>

#include "src/tokenizer/companions.h"

namespace hs {

/// Whether the folder has a tokenizer.json, or the older files of one of those classes.
bool has_tokenizer(const std::filesystem::path& folder);

/// The folder's tokenizer.json with the class's changes, or one made from the older files. It gives
/// the same ids alone, so it is the one that is saved. A class that only config.json implies is
/// added to the tokenizer's config, since config.json is not saved with it.
std::string build_as_class(Companions& companions);

}  // namespace hs
