#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <string>
#include <vector>

#include "run/config/config.h"

namespace hs::config {

struct Key {
  std::string name;
  /// Completes "it must be ...".
  std::string expected;
  /// False if the node is not a valid value.
  std::function<bool(const YAML::Node&)> read;
  std::function<YAML::Node()> write;
  /// Whether --set takes the value as it is typed, as for a path, and not as YAML.
  bool takes_text = false;
};

/// Every key, bound to its field of `config`.
std::vector<Key> keys_of(Config& config);

}  // namespace hs::config
