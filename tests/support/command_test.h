#pragma once

#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "src/base/files.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {

using Json = nlohmann::json;

#ifdef HALFSTEP_SANITIZED
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

/// Binaries that were copied to another machine find it from the checkout's root.
inline std::filesystem::path tests_folder() {
  return std::filesystem::exists(HALFSTEP_TESTS_FOLDER) ? HALFSTEP_TESTS_FOLDER
                                                        : std::filesystem::absolute("tests");
}

/// Runs the programs themselves, as a user would, in a folder of the test's own.
class CommandTest : public DeviceTest {
 protected:
  /// Returns the exit code, and leaves the files `stdout` and `stderr`. Any real `hf` stays
  /// offline.
  int shell(const std::string& command) const {
    const std::filesystem::path programs =
        std::filesystem::read_symlink("/proc/self/exe").parent_path();
    const std::string line = "cd '" + folder_.path().string() + "' && PATH='" + programs.string() +
                             "':$PATH && export HF_HUB_OFFLINE=1 && { " + command +
                             "; } >stdout 2>stderr";
    return WEXITSTATUS(std::system(line.c_str()));
  }

  /// Starts a command line that limits memory to `megabytes`, and up to 10 more, above what the
  /// program needs to start. CUDA's libraries add to that. The sanitizers get no limit.
  static std::string with_memory(int megabytes) {
    if (kSanitized) return "";
    return "for kib in $(seq 10000 10000 2000000); do (ulimit -d $kib; halfstep --version) && "
           "break; "
           "done >/dev/null 2>&1; ulimit -d $((kib + " +
           std::to_string(1000 * megabytes) + ")) && ";
  }

  /// The flags for a model that trains in moments on the test's device.
  static std::string small_model(const std::string& config = "tiny.yaml") {
    return "--config " + config + " --set 'model={vocab_size: 128, dim: 32, layers: 1, heads: 2}'" +
           " --set 'data={seq_len: 16, batch_size: 8}' --set optimizer.lr=0.01 --set device=" +
           to_string(device()) + ' ';
  }

  std::string text(const std::string& file) const { return read_file(folder_.path() / file); }
  bool exists(const std::string& file) const {
    return std::filesystem::exists(folder_.path() / file);
  }
  const ScratchFolder& folder() const { return folder_; }

 private:
  ScratchFolder folder_;
};

}  // namespace hs::test
