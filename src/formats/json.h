#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "halfstep/log.h"

namespace hs {

using Json = nlohmann::ordered_json;

/// With a float's digits and no more: 0.0003, not 0.0003000000142492354. Null unless finite.
inline Json number(std::optional<float> value) {
  if (!value || !std::isfinite(*value)) return nullptr;
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.data(), text.data() + text.size(), *value).ptr;
  double shortest = 0;
  std::from_chars(text.data(), end, shortest);
  return shortest;
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json(nullptr);
}

inline void to_json(Json& json, const Implementation& used) {
  json = {{"op", used.op}, {"name", used.name}, {"reason", used.reason}};
}

/// Indented, with a final newline. Bytes that are not UTF-8, as a path may have, are replaced.
inline std::string to_document(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace hs
