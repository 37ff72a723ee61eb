#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hs {

class JsonInput;

/// The "normalizer" of a tokenizer.json.
class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(const JsonInput& stage);

  bool empty() const { return steps_.empty(); }

  /// Nothing if `text`, which must be valid UTF-8, stays as it is.
  std::optional<std::string> apply(std::string_view text) const;

 private:
  using Step = std::function<std::optional<std::string>(std::string_view text, size_t most_bytes)>;

  std::vector<Step> steps_;
};

}  // namespace hs
