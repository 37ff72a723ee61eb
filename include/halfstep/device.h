#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace [[gnu::visibility("default")]] hs {

/// The CPU, or a GPU by CUDA's numbering.
struct Device {
  enum class Kind : uint8_t { cpu, cuda };

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }

  constexpr bool is_cuda() const { return kind == Kind::cuda; }
  bool operator==(const Device&) const = default;

  Kind kind = Kind::cpu;
  int index = 0;
};

/// "cpu" or "cuda:N".
std::string to_string(Device device);

/// Why `device` cannot be used here, or nothing if it can.
std::optional<std::string> why_unavailable(Device device);

struct MemoryStats {
  int64_t live_bytes = 0;
  int64_t live_tensors = 0;    ///< allocations; views add none
  int64_t peak_bytes = 0;      ///< the most that was live at once
  int64_t reserved_bytes = 0;  ///< taken from the device: live, cached, or owned by a Graph
};

}  // namespace hs
