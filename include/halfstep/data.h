#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "halfstep/batch.h"

namespace hs {

/// A read-only sequence of token ids on the host. Copies and slices share it.
class Tokens {
 public:
  Tokens() = default;
  explicit Tokens(std::vector<int32_t> ids);
  /// One token for each byte of the file.
  static Tokens from_text_file(const std::filesystem::path& path);

  int64_t size() const { return size_; }
  int32_t operator[](int64_t index) const;
  Tokens slice(int64_t begin, int64_t end) const;

 private:
  std::shared_ptr<const void> ids_;
  bool bytes_ = false;
  int64_t first_ = 0;
  int64_t size_ = 0;
};

struct TokenBatchOptions {
  int64_t batch_size = 32;
  int64_t seq_len = 128;
  /// A new order and offset each epoch. If false, consecutive sequences from the first token.
  bool shuffle = true;
  uint64_t seed = 0;
};

/// Endless batches for next-token prediction: int32 inputs and targets of [batch_size, seq_len].
class TokenBatches {
 public:
  TokenBatches(Context context, Tokens tokens, const TokenBatchOptions& options = {});

  Batch next();

 private:
  int64_t next_start();
  void begin_epoch();

  Context context_;
  Tokens tokens_;
  TokenBatchOptions options_;
  std::vector<int64_t> starts_;  // of this epoch's sequences
  size_t taken_ = 0;
  uint64_t epoch_ = 0;
};

}  // namespace hs
