#include "src/base/nearest.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace hs {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

namespace {

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::string nearest(std::string_view typed, const std::vector<std::string>& names) {
  return std::ranges::min(names, {}, [&](const std::string& name) {
    // A name in the wrong section counts for little, unless it is misspelled as well.
    return std::min(2 * edit_distance(typed, name),
                    3 + 8 * edit_distance(last_part(typed), last_part(name)));
  });
}

}  // namespace hs
