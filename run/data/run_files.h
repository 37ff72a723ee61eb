#pragma once

#include <string>
#include <type_traits>

#include "halfstep/error.h"
#include "run/config/config.h"
#include "src/data/data_files.h"

namespace hs {

/// The files of `data.path` and `data.val_path`; none for a key that is null.
struct RunFiles {
  /// For `is_other_data`. Empty if there are no files.
  std::string fingerprint() const;

  DataFiles training;
  DataFiles validation;
};

/// Whether two fingerprints are known to be of other contents. A copy is the same data.
bool is_other_data(std::string_view stored, std::string_view now);

/// The validation files are left out of the training files. It reads any pipes, so call it once.
RunFiles find_run_files(const Config& config, const Logger& log);

/// Calls `work`, and adds the key and where it was set to what that refuses.
template <class Work>
std::invoke_result_t<Work> blaming(const Config& config, const std::string& key, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    config.reject(key, "cannot be used: ", error.what());
  }
}

}  // namespace hs
