#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace [[gnu::visibility("default")]] hs {

enum class LogLevel : uint8_t { info, warning };

using Logger = std::function<void(LogLevel level, std::string_view message)>;

/// The default logger: warnings go to standard error, and the rest nowhere.
void print_warnings(LogLevel level, std::string_view message);

/// What ran an op and, if that is not the fastest choice there is, why.
struct Implementation {
  std::string op{};
  std::string name{};
  std::string reason{};
};

}  // namespace hs
