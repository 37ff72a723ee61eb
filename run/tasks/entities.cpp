#include "run/tasks/entities.h"

#include <algorithm>
#include <string_view>

namespace hs {
namespace {

constexpr std::string_view kOutside = "O";

bool has_prefix(std::string_view name) {
  return !name.empty() && std::string_view{"BIESLU"}.find(name[0]) != std::string_view::npos &&
         (name.size() == 1 || name[1] == '-');
}

}  // namespace

bool marks_entities(const std::vector<std::string>& names) {
  return std::ranges::count(names, kOutside) > 0 || std::ranges::all_of(names, has_prefix);
}

std::vector<Entity> entities_in(std::span<const int32_t> tags,
                                const std::vector<std::string>& names) {
  std::vector<Entity> entities;
  bool is_open = false;
  for (int64_t word = 0; word < std::ssize(tags); ++word) {
    const std::string& name = names[tags[word]];
    if (name == kOutside) {
      is_open = false;
      continue;
    }
    const char place = has_prefix(name) ? name[0] : 'I';
    const std::string type = name.substr(has_prefix(name) ? std::min<size_t>(2, name.size()) : 0);
    const bool goes_on = place == 'I' || place == 'E' || place == 'L';
    if (is_open && goes_on && entities.back().type == type) {
      ++entities.back().end;
    } else {
      entities.push_back({word, word + 1, type});
    }
    is_open = place == 'B' || place == 'I';
  }
  return entities;
}

}  // namespace hs
