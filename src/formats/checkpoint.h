// A checkpoint is a folder whose checkpoint.json gives the format and the other files' checksums.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "halfstep/log.h"
#include "src/base/folders.h"

namespace hs {

class Checkpoint {
 public:
  static constexpr int64_t kFormat = 3;

  static constexpr const char* kManifest = "checkpoint.json";
  static constexpr const char* kWeights = "model.safetensors";
  static constexpr const char* kShape = "model.json";
  static constexpr const char* kTokenizer = "tokenizer.json";
  static constexpr const char* kStepState = "state.safetensors";
  static constexpr const char* kProgress = "progress.json";
  static constexpr const char* kConfig = "config.yaml";

  /// Only resuming reads the optimizer's state, which is most of a checkpoint.
  enum class Use : uint8_t { resuming, model };

  /// Has `write_files` fill a folder, which appears at `folder` only once it is whole.
  static void write(const std::filesystem::path& folder, const FolderWriter& write_files);

  /// Leaves one alone that a reader holds.
  static void remove_unless_held(const std::filesystem::path& folder);

  /// Throws InputError if the manifest is damaged, or of a later format.
  explicit Checkpoint(std::filesystem::path folder);
  /// The same, but a run that is still going keeps the folder for as long as a copy of this exists.
  static Checkpoint held(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  bool has(const std::string& name) const { return checksums_.contains(name); }
  /// The file's path. Throws InputError unless it is as it was written.
  std::filesystem::path file(const std::string& name) const;
  /// The same for every file that `use` needs.
  void verify(Use use = Use::resuming) const;
  /// The same for all but the tensors, which take long.
  void verify_small_files() const;

 private:
  /// The files of tensors that were found whole, which take too long to read again.
  struct Verified {
    std::mutex mutex;
    std::set<std::string> names;
  };

  void verify_files(std::set<std::string> names) const;

  std::filesystem::path folder_;
  std::map<std::string, std::string> checksums_;
  std::shared_ptr<void> lock_;
  std::shared_ptr<Verified> verified_ = std::make_shared<Verified>();
};

std::filesystem::path checkpoints_of(const std::filesystem::path& run);
std::filesystem::path checkpoint_path(const std::filesystem::path& run, int64_t step);

/// The steps that the run has a checkpoint of, the newest first.
std::vector<int64_t> checkpoint_steps(const std::filesystem::path& run);

/// Nothing if there are none. Warns of damaged ones, and throws InputError if all are. The result
/// is held, so keep it for as long as its files are read.
std::optional<Checkpoint> newest_whole_checkpoint(const std::filesystem::path& run,
                                                  const Logger& log,
                                                  Checkpoint::Use use = Checkpoint::Use::resuming);

/// That of the lowest validation loss, held as above. Throws InputError if the run has no best, or
/// did not keep it.
Checkpoint best_checkpoint(const std::filesystem::path& run, const Logger& log);

/// The file's XXH64, as xxh64sum prints it.
std::string file_checksum(const std::filesystem::path& path);
/// The same for some files of a folder, of which those of tensors are read side by side.
std::map<std::string, std::string> file_checksums(const std::filesystem::path& folder,
                                                  const std::set<std::string>& names);

}  // namespace hs
