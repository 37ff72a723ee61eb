#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "run/config/config.h"
#include "run/logs/metrics_log.h"

namespace hs {

/// A total that grows with the steps, such as tokens or seconds, and is known at some of them.
class Timeline {
 public:
  /// The `steps` that end with `last_step` added `amount`.
  struct Stretch {
    int64_t last_step;
    int64_t steps;
    double amount;
  };

  Timeline() = default;
  /// A step that no stretch covers adds their mean or, if there are none, `otherwise`.
  Timeline(const std::vector<Stretch>& stretches, double otherwise);

  bool is_known() const { return each_step_ > 0; }
  double at(int64_t step) const;

 private:
  std::map<int64_t, double> totals_{{0, 0}};
  double each_step_ = 0;
};

/// What a run has logged so far. It may still be going.
struct RunHistory {
  struct Value {
    int64_t step;
    float value;  // NaN if it was not finite
  };

  /// For each label, how many of its records were given each label.
  struct Confusion {
    int64_t step = 0;
    std::vector<std::string> labels{};
    std::vector<std::vector<int64_t>> counts{};
  };

  /// Throws InputError unless `folder` holds a run. It takes no lock, and changes nothing.
  explicit RunHistory(const std::filesystem::path& folder);

  /// In the order of the steps; empty if the run has no such figure.
  const std::vector<Value>& values_of(const std::string& key) const;

  /// By their keys in metrics.jsonl: loss, lr, grad_norm, loss_scale, val_loss and any val_NAME.
  std::map<std::string, std::vector<Value>> figures;
  int64_t skipped_steps = 0;
  /// That of the last validation that had one.
  std::optional<Confusion> confusion;
  std::map<int64_t, std::vector<Sample>> samples;
  Timeline tokens;
  Timeline seconds;
  /// Absent if it cannot be read.
  std::optional<Config> config;
  /// What could not be read, or had to be estimated.
  std::vector<std::string> notes;
};

}  // namespace hs
