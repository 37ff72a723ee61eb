#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "src/base/require.h"

namespace hs {

/// A value of someone's JSON file. Asking it for what it is not throws InputError with the file and
/// the value's name. A missing member is null, and so are its own members.
class JsonInput {
 public:
  static JsonInput parse(std::string_view text, const std::string& file);
  static JsonInput read(const std::filesystem::path& path);

  /// Whether it is not null.
  explicit operator bool() const;
  /// Whether it is none of null, false, "", [] and {}.
  bool is_set() const;
  bool is_text() const;
  bool is_list() const;

  JsonInput operator[](const std::string& key) const;
  /// Whether the object has that member, even if it is null.
  bool has(const std::string& key) const;
  std::vector<JsonInput> items() const;
  std::vector<std::pair<std::string, JsonInput>> members() const;

  const std::string& text() const;
  int64_t integer(int64_t least = 0, int64_t most = INT32_MAX) const;
  float number() const;
  double precise_number() const;
  float positive_number() const;
  bool flag(bool if_null = false) const;

  /// Throws "file: name is value, problem".
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... problem) const {
    throw input_error(quoted(), ", ", problem...);
  }

 private:
  struct Document;

  JsonInput(std::shared_ptr<const Document> document, const nlohmann::json& value,
            std::string name);
  JsonInput member(const std::string& key, const nlohmann::json& value) const;
  std::string quoted() const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string name_;
};

}  // namespace hs
