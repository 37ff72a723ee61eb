// Examples in padded batches. Those of a batch are of about the same length, and batches come in
// few shapes, since each shape needs a graph of its own.
#pragma once

#include <span>

#include "run/config/config.h"
#include "run/data/task_data.h"

namespace hs {

/// The columns of a batch.
struct Lengths {
  int64_t inputs = 0;
  /// 0 unless an encoder-decoder has targets.
  int64_t targets = 0;

  auto operator<=>(const Lengths&) const = default;
};

class PaddedExamples {
 public:
  PaddedExamples(std::vector<Example> examples, const TransformerConfig& model, int64_t seq_len);

  /// Makes batches have "lengths" even if no row is padded.
  void always_give_lengths() { has_padding_ = true; }

  int64_t size() const { return std::ssize(examples_); }
  const Example& operator[](int64_t index) const { return examples_[index]; }
  /// Those of the inputs and the completions, without padding.
  int64_t tokens() const { return tokens_; }

  /// The least that hold these examples, or all of them.
  Lengths lengths_for(std::span<const int64_t> indices) const;
  Lengths widest() const { return widest_; }

  Batch batch(const Context& context, std::span<const int64_t> indices, Lengths lengths) const;

  /// The indices from `first` to `end`, the shortest first.
  std::vector<int64_t> by_length(int64_t first, int64_t end) const;

 private:
  void survey(const Example& example);
  Batch batch_of(const Context& context, const std::vector<const Example*>& rows,
                 Lengths lengths) const;

  std::vector<Example> examples_;
  int64_t seq_len_;
  ModelInputs model_;
  int64_t tokens_ = 0;
  Lengths widest_;
  bool has_types_ = false;
  bool has_padding_ = false;
  bool skips_positions_ = false;
};

using SharedExamples = std::shared_ptr<const PaddedExamples>;

enum class Shapes : uint8_t { few, one };

/// With `data.shuffle`, each step gets examples of like length. All ranks pad a step alike.
TrainingBatches training_batches(const SharedExamples& examples, const Config& config,
                                 Shapes shapes);

/// The share of the first epoch's tokens that are not padding.
double first_epoch_fill(const SharedExamples& examples, const Config& config, Shapes shapes);

/// The first `count` examples, `rows` at a time.
ValidationBatches validation_batches(const SharedExamples& examples, int64_t count, int64_t rows);

}  // namespace hs
