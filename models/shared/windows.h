// The keys of a config.json that say which layers attend within a window.
#pragma once

#include <functional>
#include <vector>

#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs {

class Windows {
 public:
  /// No layer has one.
  Windows() = default;
  /// A window of `size`, as AttentionOptions counts it, for the layers that `layer_types` names.
  /// Without that key, they are those for which `slides` is true.
  Windows(const JsonInput& json, int64_t size, int64_t layers,
          const std::function<bool(int64_t layer)>& slides);
  /// For a family whose `sliding_window` holds for every layer, and is by default `absent`.
  static Windows everywhere(const JsonInput& json, int64_t absent, int64_t layers);
  /// From what `to_json` wrote.
  explicit Windows(const JsonInput& json);

  bool any() const { return size_ > 0; }
  int64_t size() const { return size_; }
  /// 0 for a layer that sees everything.
  int64_t of(int64_t layer) const;

  Json layer_types() const;
  /// As `sliding_window` and `layer_types`.
  Json to_json() const;

 private:
  int64_t size_ = 0;
  std::vector<bool> slides_;
};

/// The key `sliding_window`, which is `absent` if it is left out, and 0 if it is null.
int64_t window_in(const JsonInput& json, int64_t absent);

}  // namespace hs
