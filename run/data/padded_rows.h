// Examples in padded batches. Those of a batch are of about the same length, and batches come in
// few shapes, since each shape needs a graph of its own.
#pragma once

#include <span>

#include "run/data/step_rows.h"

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
  /// Batches then come in more lengths, which is worth it where their graphs are small.
  void pad_less() { pads_less_ = true; }

  int64_t size() const { return std::ssize(examples_); }
  const Example& operator[](int64_t index) const { return examples_[index]; }
  /// Those of the inputs and the completions, without padding.
  int64_t tokens() const { return tokens_; }

  /// The least that hold these examples, or all of them.
  Lengths lengths_for(std::span<const int64_t> indices) const;
  Lengths widest() const { return widest_; }

  Batch batch(const Context& context, std::span<const int64_t> indices, Lengths lengths) const;

  /// The indices below `count`, the longest first. Full batches of one length have as many rows.
  std::vector<std::vector<int64_t>> in_batches(int64_t count, BatchLimit limit) const;

 private:
  void survey(const Example& example);
  Batch batch_of(const Context& context, const std::vector<const Example*>& rows,
                 Lengths lengths) const;

  std::vector<Example> examples_;
  int64_t seq_len_;
  ModelInputs model_;
  int64_t tokens_ = 0;
  Lengths widest_;
  bool pads_less_ = false;
  bool has_types_ = false;
  bool has_padding_ = false;
  bool skips_positions_ = false;
};

using SharedExamples = std::shared_ptr<const PaddedExamples>;

RowSource padded_rows(const SharedExamples& examples, Shapes shapes);

/// The share of the first epoch's tokens that are not padding.
double first_epoch_fill(const SharedExamples& examples, const Config& config, Shapes shapes);

/// The first `count` examples, with those of like length together.
ValidationBatches validation_batches(const SharedExamples& examples, int64_t count,
                                     BatchLimit limit);

}  // namespace hs
