#pragma once

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "halfstep/context.h"
#include "halfstep/inference.h"
#include "halfstep/optimizer.h"
#include "halfstep/quantization.h"
#include "halfstep/tokenizer.h"
#include "halfstep/transformer_config.h"
#include "src/base/require.h"
#include "src/data/text_encoding.h"

namespace hs {

enum class Synthetic : uint8_t { markov, fixed_batch };

enum class Split : uint8_t { hash, tail };

/// What a run's records were, and so what it must be asked with.
enum class RecordKind : uint8_t { text, pair, prompt, instruction, messages };

struct DataConfig {
  std::optional<std::filesystem::path> path;
  Synthetic synthetic = Synthetic::markov;
  std::optional<std::filesystem::path> val_path;
  float val_fraction = 0.1F;
  Split split = Split::hash;
  std::optional<TokenizerChoice> tokenizer;
  int64_t seq_len = 128;
  int64_t batch_size = 32;
  bool shuffle = true;
  std::optional<DataFormat> format;
  RecordFields fields;
  std::vector<std::string> columns;
  std::vector<std::string> ignore_fields;
  /// Its date is the start of a local day.
  LayoutOptions layout;
  std::optional<RecordKind> record_kind;
  bool packing = true;
  bool span_epochs = false;
};

enum class OptimizerKind : uint8_t { adamw, sgd, muon };

/// What a program may bring in place of what the config says.
enum class ProgramPart : uint8_t { model, data, update_rule, task };

/// The keys that are still `auto` once they hold a value, since that may not suit other records or
/// another device.
enum class Choice : uint8_t { seq_len, batch_size };

struct DynamicScale {};
using LossScaleChoice = std::variant<DynamicScale, float>;

/// A run's settings. An empty optional stands for `auto`.
struct Config {
  /// `auto`, for the sizes of the model and of a step.
  static constexpr int64_t kAuto = 0;
  /// The same for the keys to which 0 means none.
  static constexpr int64_t kAutoOrNone = -1;

  /// Throws InputError "file:line: key problem", for where `key` was set.
  template <class... Parts>
  [[noreturn]] void reject(const std::string& key, const Parts&... problem) const {
    refuse(origins.contains(key) ? origins.at(key) : name, key, ' ', problem...);
  }

  bool chooses(Choice choice) const { return std::ranges::count(chosen, choice) > 0; }
  /// Whether `train.tokens_per_step` gives the size of a step, and not its micro-batches.
  bool sizes_steps_by_tokens() const {
    return tokens_per_step != kAuto || chooses(Choice::batch_size);
  }
  /// Over all ranks.
  int64_t sequences_per_step() const {
    return step_rows > 0 ? step_rows : ranks.count() * grad_accum * data.batch_size;
  }

  int64_t seed = 0;
  std::optional<Device> device;
  std::optional<std::string> task;
  TransformerConfig model;
  std::optional<int64_t> max_seq_len;  // as given; `model` has what it comes to
  std::optional<float> dropout;        // the same
  std::optional<std::filesystem::path> init_from;
  std::optional<std::filesystem::path> base;        // of the adapters that the run starts from
  LoraOptions lora{.rank = 0};                      // a rank of 0 turns it off
  std::optional<std::vector<int64_t>> lora_tokens;  // as given; `lora` has what it comes to
  FrozenType frozen_dtype = FrozenType::automatic;
  DataConfig data;
  float preference_beta = 0.1F;
  OptimizerKind optimizer_kind = OptimizerKind::adamw;
  OptimizerOptions optimizer{.weight_decay = 0.01F};
  AdamRuleOptions adam;
  std::optional<float> momentum;  // SGD and Muon each have defaults of their own
  std::optional<bool> nesterov;
  float warmup_fraction = 0;  // the schedule's `warmup_steps` follows from it and `steps`
  bool keeps_warmup = false;  // unless the run is resumed
  std::optional<Precision> precision;
  OptLevel opt_level = OptLevel::O1;
  Fp8Options fp8;
  std::optional<LossScaleChoice> loss_scale;
  Kernels kernels;
  int64_t steps = 60;
  std::optional<float> epochs;  // `steps` follows from it once the data is known
  int64_t tokens_per_step = kAuto;
  int64_t step_rows = 0;  // what that comes to; the micro-batches may have room for a few more
  int64_t grad_accum = 1;
  std::optional<bool> recompute;  // as given; `model` has what it comes to
  int64_t eval_every = 0;
  bool eval_at_start = false;
  int64_t eval_batches = 0;
  std::string best_metric = "loss";
  int64_t patience = 0;
  std::vector<std::string> sample_prompts;
  int64_t checkpoint_every = 0;
  int64_t keep_checkpoints = 5;
  bool checkpoints = true;
  std::optional<std::filesystem::path> out_dir;
  bool deterministic = false;
  std::vector<std::string> freeze;
  int64_t max_graphs = 16;
  std::vector<ProgramPart> from_program;
  std::vector<Choice> chosen;
  std::optional<std::filesystem::path> stored_in;  // the folder that holds the run's

  /// From the launcher, and from no key.
  Ranks ranks;
  /// "file:line" or "--set" for each key that was given.
  std::map<std::string, std::string> origins;
  std::string name;
  /// Whether its file sets no key.
  bool is_blank = false;
};

/// Reads the file `name`, or else the shipped config of that name, and applies `overrides`, each of
/// the form key.path=value. Throws InputError for anything that is not a valid config.
Config load_config(const std::string& name, const std::vector<std::string>& overrides = {});

/// `assignment` is of the form key.path=value.
void apply_override(Config& config, const std::string& assignment);

/// Also gives as many positions to a model that has no `model.max_seq_len`.
void set_seq_len(Config& config, int64_t seq_len);

/// For a resumed run: a size or an interval that a file leaves to `auto` stays as it was `before`.
void keep_choices(Config& config, const Config& before);

/// Every key, or `only` those, in a form that `load_config` reads back.
std::string to_yaml(const Config& config, const std::vector<std::string>& only = {});

/// A key whose value has changed, in YAML.
struct Difference {
  std::string key;
  std::string before;
  std::string after;
};

/// Leaves out keys that were `auto`, and where the run is stored.
std::vector<Difference> differences(const Config& before, const Config& after);

/// "key: before -> after, ..."
std::string describe(const std::vector<Difference>& changes);

/// In YAML, such as [model, data].
std::string describe(const std::vector<ProgramPart>& parts);

/// Gives the config a saved model's shape, and returns the keys that it had set otherwise.
std::vector<Difference> adopt_shape(Config& config, const TransformerConfig& shape);

/// byte, char or a path, as the key `data.tokenizer` takes them.
TokenizerChoice tokenizer_named(const std::string& name);

/// As the key `data.date` holds it.
std::time_t today();

/// As the key `amp.precision` takes them.
std::optional<Precision> precision_named(const std::string& name);

/// cpu, cuda or cuda:N, as the key `device` takes them.
std::optional<Device> device_named(const std::string& name);

}  // namespace hs
