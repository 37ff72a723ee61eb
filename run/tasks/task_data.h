#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/batch.h"
#include "halfstep/tokenizer.h"

namespace hs {

/// Endless batches that can be resumed.
class BatchStream {
 public:
  virtual ~BatchStream() = default;

  virtual Batch next() = 0;
  virtual int64_t position() const = 0;
  virtual void seek(int64_t position) = 0;
};

/// For TokenBatches and its like.
template <class Batches>
std::unique_ptr<BatchStream> stream_of(Batches batches) {
  struct Adapter final : BatchStream {
    explicit Adapter(Batches adapted) : inner(std::move(adapted)) {}

    Batch next() override { return inner.next(); }
    int64_t position() const override { return inner.position(); }
    void seek(int64_t position) override { inner.seek(position); }

    Batches inner;
  };
  return std::make_unique<Adapter>(std::move(batches));
}

using TrainingBatches =
    std::function<std::unique_ptr<BatchStream>(const Context& context, int64_t batch_size)>;

/// Batches that together hold each example once.
struct ValidationBatches {
  int64_t count = 0;
  std::function<Batch(const Context& context, int64_t index)> make;
};

/// A task's data, as the batches that a run takes.
struct TaskData {
  /// These two are for the log.
  std::string description;
  std::string unit;  // of the sizes: tokens, records or examples
  /// Further lines for the log at a run's start.
  std::vector<std::string> notes;

  int64_t training_size = 0;
  int64_t validation_size = 0;
  /// The rows of one pass over the training data; 0 for synthetic data, which has no end.
  int64_t rows_per_epoch = 0;
  /// Changes when the data does. Empty if that cannot be told.
  std::string fingerprint;
  /// 0 if that is not known.
  int64_t tokens_per_example = 0;
  std::optional<Tokenizer> tokenizer;
  /// Whether a sample's prompt is a user's turn, and not a text to continue.
  bool has_chats = false;

  TrainingBatches training;
  ValidationBatches validation;

  /// The names of the classes, for the task classify.
  std::vector<std::string> labels;
  /// What seq2seq's samples answer, if `train.sample_prompts` has nothing.
  std::vector<std::vector<int32_t>> sample_sources;
  /// Where batches vary in shape: the same batches, all padded to that of the longest record.
  TrainingBatches widest_training;
  int64_t widest_length = 0;
};

}  // namespace hs
