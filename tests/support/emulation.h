#pragma once

#include <cstdlib>
#include <string>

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

}  // namespace hs::test
