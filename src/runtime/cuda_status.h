#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hs {

struct GpuProperties {
  std::string name;
  int architecture;  // such as 90
  int64_t memory_bytes;
  int multiprocessors = 0;
  int highest_clock_khz = 0;
};

/// Whether one GPU can be used and, if not, the first thing that stands in the way.
struct CudaStatus {
  bool usable() const { return code == "ok"; }

  /// Such as ok or no_driver; docs/diagnostics.md lists them.
  std::string code;
  std::string message;
  std::optional<GpuProperties> gpu;
};

CudaStatus cuda_status(int index);
/// That this process sees. It opens none of them.
int count_gpus();

/// Of what is loaded now. Absent in a build without CUDA, and the driver's where there is none.
struct CudaVersions {
  std::optional<std::string> driver;  // the newest CUDA that it runs
  std::optional<std::string> runtime;
  std::optional<std::string> cublaslt;
  std::optional<std::string> cudnn;
};

CudaVersions cuda_versions();

}  // namespace hs
