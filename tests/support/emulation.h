#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "src/runtime/cuda_status.h"

namespace hs::test {

/// While one exists, new contexts and commands treat the GPU as that architecture.
class Emulation {
 public:
  explicit Emulation(const char* architecture) {
    if (const char* outer = std::getenv(kVariable)) outer_ = outer;
    setenv(kVariable, architecture, 1);
  }
  Emulation(const Emulation&) = delete;
  Emulation& operator=(const Emulation&) = delete;
  ~Emulation() { setenv(kVariable, outer_.c_str(), 1); }

 private:
  static constexpr const char* kVariable = "HALFSTEP_EMULATE_ARCH";

  std::string outer_;
};

/// A fixture in which a Hopper GPU is treated as that architecture. Any other stays what it is.
template <int Architecture, class Fixture>
class HopperEmulating : public Fixture {
 protected:
  void SetUp() override {
    const std::optional<GpuProperties> gpu = cuda_status(0).gpu;
    if (gpu && gpu->architecture == 90) emulation_.emplace(std::to_string(Architecture).c_str());
    Fixture::SetUp();
  }

 private:
  std::optional<Emulation> emulation_;
};

}  // namespace hs::test
