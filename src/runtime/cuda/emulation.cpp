#include "src/runtime/cuda/emulation.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "kernels/architecture.h"
#include "src/base/require.h"

namespace hs {
namespace {

constexpr const char* kVariable = "HALFSTEP_EMULATE_ARCH";

struct OlderGpu {
  int architecture;
  /// The most that a block may ask for.
  size_t shared_kib;
};

constexpr std::array<OlderGpu, 4> kOlderGpus{{{75, 64}, {80, 163}, {86, 99}, {89, 99}}};

OlderGpu gpu_named(const std::string& name) {
  for (const OlderGpu& gpu : kOlderGpus) {
    if (name == std::to_string(gpu.architecture)) return gpu;
  }
  throw input_error(kVariable, " is \"", name, "\", but must be 75, 80, 86 or 89");
}

}  // namespace

bool emulate_older_architecture(cudaDeviceProp& gpu) {
  const char* value = std::getenv(kVariable);
  if (!value || *value == '\0') return false;
  const auto [architecture, shared_kib] = gpu_named(value);
  if (architecture == architecture_of(gpu)) return false;
  if (architecture > architecture_of(gpu)) {
    throw input_error(kVariable, " is ", architecture, ", but the ", gpu.name, " is ",
                      architecture_of(gpu), " and can emulate only older GPUs");
  }
  const std::string name =
      concatenate(gpu.name, ", emulating ", kernels::compute_capability(architecture));
  std::snprintf(gpu.name, sizeof gpu.name, "%s", name.c_str());
  gpu.major = architecture / 10;
  gpu.minor = architecture % 10;
  gpu.sharedMemPerBlockOptin = std::min(gpu.sharedMemPerBlockOptin, shared_kib << 10);
  return true;
}

}  // namespace hs
