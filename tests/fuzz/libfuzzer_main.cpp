// Runs the target that HALFSTEP_FUZZ_TARGET names. tools/fuzz builds and starts it.
#include <cstdint>

#include "tests/fuzz/targets.h"
#include "tests/support/scratch_folder.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const name = std::getenv("HALFSTEP_FUZZ_TARGET");
  static const hs::test::FuzzTarget target = hs::test::fuzz_targets().at(name ? name : "");
  static const hs::test::ScratchFolder folder;
  target({data, data + size}, folder.path());
  return 0;
}
