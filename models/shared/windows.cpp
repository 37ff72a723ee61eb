#include "models/shared/windows.h"

#include <algorithm>

#include "models/shared/config_fields.h"
#include "src/base/limits.h"

namespace hs {
namespace {

constexpr const char* kLayerTypes = "layer_types";
constexpr const char* kSliding = "sliding_attention";
constexpr const char* kFull = "full_attention";

std::vector<bool> sliding_layers_in(const JsonInput& types) {
  std::vector<bool> slides;
  for (const JsonInput& type : types.items()) {
    if (type.text() != kSliding && type.text() != kFull) type.reject(kUnsupported);
    slides.push_back(type.text() == kSliding);
  }
  return slides;
}

}  // namespace

Windows::Windows(const JsonInput& json, int64_t size, int64_t layers,
                 const std::function<bool(int64_t)>& slides) {
  if (const JsonInput types = json[kLayerTypes]) {
    slides_ = sliding_layers_in(types);
    if (size > 0 && std::ssize(slides_) != layers)
      types.reject("but the model has ", layers, " layers");
  } else {
    for (int64_t layer = 0; layer < std::min(layers, limits::kLayers); ++layer)
      slides_.push_back(slides(layer));
  }
  size_ = std::ranges::count(slides_, true) > 0 ? size : 0;
}

Windows Windows::everywhere(const JsonInput& json, int64_t absent, int64_t layers) {
  const int64_t size = window_in(json, absent);
  Windows windows{json, size, layers, [](int64_t /*layer*/) { return true; }};
  if (size > 0 && std::ranges::count(windows.slides_, false) > 0)
    json[kLayerTypes].reject("but in this family all layers have the window");
  return windows;
}

Windows::Windows(const JsonInput& json) : size_(window_in(json, 0)) {
  if (json[kLayerTypes]) slides_ = sliding_layers_in(json[kLayerTypes]);
}

int64_t Windows::of(int64_t layer) const {
  require(!any() || layer < std::ssize(slides_), kLayerTypes, "it has ", slides_.size(),
          " entries, but the model has more layers");
  return any() && slides_[layer] ? size_ : 0;
}

Json Windows::layer_types() const {
  Json types = Json::array();
  for (const bool slides : slides_) types.push_back(slides ? kSliding : kFull);
  return types;
}

Json Windows::to_json() const {
  Json json{{kLayerTypes, layer_types()}};
  if (any()) json["sliding_window"] = size_;
  return json;
}

int64_t window_in(const JsonInput& json, int64_t absent) {
  return json.has("sliding_window") ? size_or(json["sliding_window"], 0) : absent;
}

}  // namespace hs
