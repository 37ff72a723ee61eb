#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace hs::test {

/// Gives `bytes` to some of our parsers, as files in `folder`. It passes over their refusals;
/// whatever it throws is a fault.
using FuzzTarget = void (*)(const std::string& bytes, const std::filesystem::path& folder);

const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace hs::test
