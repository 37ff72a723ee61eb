#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hs {

/// The fewest letters to add, remove or replace.
size_t edit_distance(std::string_view a, std::string_view b);

/// The dotted name that `typed` was most likely meant to be: by spelling, or in another section.
std::string nearest(std::string_view typed, const std::vector<std::string>& names);

}  // namespace hs
