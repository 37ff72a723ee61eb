// From data files to tokens.
#pragma once

#include <functional>
#include <optional>

#include "halfstep/data.h"
#include "halfstep/tokenizer.h"
#include "src/data/data_files.h"

namespace hs {

struct TokenizerChoice {
  Tokenizer::Kind kind = Tokenizer::Kind::bytes;
  std::filesystem::path path;  // with `bpe`, which stands for whatever that file holds
};

using TakeText = std::function<void(std::string_view)>;

/// Gives the documents of a file. Without one, each file is one document.
using DocumentReader = std::function<void(const InputFile& file, const TakeText& take)>;

/// The char tokenizer takes its characters from `texts`.
Tokenizer make_tokenizer(const TokenizerChoice& choice, const DataFiles& texts,
                         const DocumentReader& read = {});

/// Of the ids that two tokenizers both have.
struct TokenizerDifference {
  /// Variants of one tokenizer, as for a base and a chat model, differ in a few special tokens.
  bool is_slight() const { return differing <= shared / 100; }

  int64_t shared = 0;
  int64_t differing = 0;
};

TokenizerDifference difference_between(const Tokenizer& one, const Tokenizer& other);

/// The one that `write_token_folder` left beside token files, if any.
std::optional<Tokenizer> tokenizer_beside(const DataFiles& files, const Logger& log);

/// For work that can do without one: what `load` refuses is only warned of.
std::optional<Tokenizer> if_supported(const std::function<std::optional<Tokenizer>()>& load,
                                      const Logger& log);

/// Token files as they are, unless any were made with another tokenizer; text files encoded, with
/// the tokenizer's end token between them.
Tokens read_tokens(const DataFiles& files, const std::optional<Tokenizer>& tokenizer,
                   const Logger& log);

/// Makes a new folder of token files, with the tokenizer beside them. It holds one file's ids in
/// memory at a time. Returns the number of tokens.
int64_t write_token_folder(const std::filesystem::path& folder, const DataFiles& texts,
                           const Tokenizer& tokenizer, int64_t tokens_per_file,
                           const DocumentReader& read = {});

}  // namespace hs
