#include "run/training/download.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <vector>

#include "models/loading/hub.h"
#include "src/base/require.h"

namespace hs {
namespace {

/// What is read or exported. Many a repository also has its weights in several other formats.
constexpr std::array kHubFiles{
    "config.json", "generation_config.json", "halfstep.yaml",
    // weights
    "model.safetensors", "model.safetensors.index.json", "model*-of-*.safetensors",
    "head.safetensors",
    // peft
    "adapter_config.json", "adapter_model.safetensors", "labels.json",
    // tokenizers
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja", "vocab.txt", "vocab.json", "merges.txt", "tokenizer.model",
    "spiece.model", "sentencepiece.bpe.model",
    // sentence-transformers
    "modules.json", "config_sentence_transformers.json", "sentence_*_config.json",
    "[0-9]_*/config.json", "[0-9]_*/model.safetensors", "[0-9]_*/pytorch_model.bin"};

/// Runs a program of the PATH, with no shell. It shares only our standard error, since input and
/// output carry records and results. Returns whether it succeeded, or nothing if it did not start.
std::optional<bool> run_program(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return std::nullopt;
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace

bool names_hub_model(const std::filesystem::path& name) {
  std::error_code absent;
  return is_hub_id(name) && !exists(symlink_status(*name.begin(), absent));
}

std::filesystem::path fetched(const std::filesystem::path& name, const Logger& log) {
  if (!names_hub_model(name)) return name;
  const std::string& id = name.native();
  inform(log, "there is no folder ", id, ", so hf download looks for it on the Hub");
  std::vector<std::string> command{"hf", "download", id, "--cache-dir", hub_cache()};
  for (const char* files : kHubFiles) command.insert(command.end(), {"--include", files});
  const std::optional<bool> succeeded = run_program(command);
  // Without the client, what is in the cache will do. After a failure, it may be only a part.
  if (const auto folder = in_hub_cache(id); folder && succeeded.value_or(true)) return *folder;
  refuse(id, "there is no such folder, and ",
         succeeded ? "hf download got no such model from the Hub"
                   : "a model of the Hub needs the program hf, which `pipx install "
                     "huggingface_hub` installs");
}

}  // namespace hs
