#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "halfstep/batch.h"

namespace hs {
struct MappedTokens;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// A read-only sequence of token ids on the host. Copies and slices share it. Large files are
/// mapped, so they may be larger than memory, and must not change while they are in use.
class Tokens {
 public:
  Tokens() = default;
  /// `name` is what errors call it.
  explicit Tokens(std::vector<int32_t> ids, std::string name = "the data");
  /// One token for each byte of the text, as UTF-8 with Unix line ends and no byte-order mark. The
  /// file may be compressed. One that is not valid text throws InputError.
  static Tokens from_text_file(const std::filesystem::path& path);
  /// A file of llm.c's, or else of nanoGPT's: uint16 ids with no header.
  static Tokens from_token_file(const std::filesystem::path& path);
  /// One after another, without a copy.
  static Tokens joined(const std::vector<Tokens>& parts);

  int64_t size() const { return pieces_.empty() ? 0 : pieces_.back().end; }
  /// Those of [begin, end), without a copy.
  Tokens slice(int64_t begin, int64_t end) const;

  /// Fills `ids` from token `first` on. An id of `vocab_size` or more throws InputError, with its
  /// file and offset.
  void read(int64_t first, std::span<int32_t> ids, int64_t vocab_size = INT32_MAX) const;

 private:
  friend class TokenBatches;
  friend MappedTokens;
  struct Source;

  struct Piece {
    std::shared_ptr<const Source> source;
    int64_t first;  // in the source
    int64_t end;    // in this sequence
  };

  explicit Tokens(Source source);
  template <class Visit>
  void for_each_piece(int64_t begin, int64_t end, const Visit& visit) const;
  void prefetch(int64_t begin, int64_t end) const;

  std::vector<Piece> pieces_;
};

struct TokenBatchOptions {
  int64_t batch_size = 32;
  int64_t seq_len = 128;
  /// A new order and offset each epoch. If false, consecutive sequences from the first token.
  bool shuffle = true;
  uint64_t seed = 0;
  /// As in `Tokens::read`.
  int64_t vocab_size = INT32_MAX;
};

/// Endless batches for next-token prediction: int32 inputs and targets of [batch_size, seq_len].
/// The disk is asked for the tokens several batches before they are due. The context's ranks
/// take consecutive batches, in their order.
class TokenBatches {
 public:
  TokenBatches(Context context, Tokens tokens, const TokenBatchOptions& options = {});

  Batch next();

  /// The number of sequences given so far, to all ranks. Their order does not depend on
  /// `batch_size`.
  int64_t position() const { return position_; }
  void seek(int64_t position);

 private:
  int64_t start_of(int64_t position);
  bool is_own(int64_t position) const;
  void begin_epoch(int64_t epoch);

  Context context_;
  Tokens tokens_;
  TokenBatchOptions options_;
  int64_t position_ = 0;
  int64_t epoch_ = -1;
  std::vector<int64_t> starts_;  // of this epoch's sequences
  int64_t prefetched_ = 0;       // the end of those that the disk has been asked for
};

}  // namespace hs
