#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace hs {

/// From our name of a field to the name that a file gives it.
using RecordFields = std::map<std::string, std::string>;

/// Which tokens of a record the loss counts.
enum class TrainOn : uint8_t { answers, all };

}  // namespace hs
