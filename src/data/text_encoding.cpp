#include "src/data/text_encoding.h"

#include <algorithm>
#include <iomanip>
#include <set>
#include <utility>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/data/tokens.h"
#include "src/formats/checkpoint.h"
#include "src/formats/text_file.h"
#include "src/formats/token_file.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

using TakeIds = std::function<void(std::span<const int32_t>)>;

/// Adds the file's name to what `take` complains of.
void for_each_document(const InputFile& file, const DocumentReader& read, const TakeText& take) {
  const auto take_or_blame = [&](std::string_view text) {
    try {
      take(text);
    } catch (const InputError& error) {
      refuse(file.path().native(), error.what());
    }
  };
  if (read) {
    read(file, take_or_blame);
  } else {
    take_or_blame(read_text(file).view());
  }
}

std::string alphabet_of(const DataFiles& texts, const DocumentReader& read) {
  std::vector<bool> seen(0x110000);
  std::string alphabet;
  for (const InputFile& file : texts.inputs) {
    for_each_document(file, read, [&](std::string_view text) {
      for_each_character(text, [&](char32_t code, size_t /*offset*/) {
        if (!seen[code]) alphabet += to_utf8(code);
        seen[code] = true;
      });
    });
  }
  require(!alphabet.empty(), texts.inputs.front().path().native(), "there is no text in it");
  return alphabet;
}

void encode_document(std::string_view text, bool first, const Tokenizer& tokenizer,
                     const TakeIds& take) {
  const std::span<const int32_t> ends = tokenizer.end_tokens();
  if (!first && !ends.empty()) take(ends.first(1));
  tokenizer.encode(text, take);
}

/// One for each folder of token files that has one, and none twice.
std::vector<fs::path> tokenizer_paths(const DataFiles& files) {
  std::set<fs::path> folders;
  std::vector<fs::path> paths;
  for (const InputFile& file : files.inputs) {
    const fs::path folder = file.path().parent_path();
    if (file.is_pipe() || !folders.insert(folder).second) continue;
    const fs::path path = folder / Checkpoint::kTokenizer;
    if (fs::exists(path)) paths.push_back(path);
  }
  return paths;
}

std::optional<Tokenizer> tokenizer_at(const fs::path& path, const Logger& log) {
  return if_supported([&] { return Tokenizer::from_file(path); }, log);
}

void check_made_with(const Tokenizer& tokenizer, const fs::path& theirs_path, const Logger& log) {
  const std::optional<Tokenizer> theirs = tokenizer_at(theirs_path, nullptr);
  if (!theirs) return;
  const TokenizerDifference difference = difference_between(tokenizer, *theirs);
  if (difference.differing == 0) return;
  const std::string problem =
      concatenate("the token files were made with this, and ", difference.differing,
                  " of its ids mean something else to the model's tokenizer");
  require(difference.is_slight(), theirs_path.native(), problem,
          "; tokenize the text again with that one");
  warn(log, theirs_path.string(), ": ", problem);
}

void check_same_tokenizer(const fs::path& first_path, const fs::path& other_path) {
  if (FileBytes{first_path}.view() == FileBytes{other_path}.view()) return;
  const std::optional<Tokenizer> first = tokenizer_at(first_path, nullptr);
  const std::optional<Tokenizer> other = tokenizer_at(other_path, nullptr);
  const auto agree = [](const Tokenizer& a, const Tokenizer& b) {
    TokenizerDifference difference = difference_between(a, b);
    difference.differing += std::abs(a.vocab_size() - b.vocab_size());
    return a.kind() == Tokenizer::Kind::bpe ? difference.is_slight() : difference.differing == 0;
  };
  require((!first && !other) || (first && other && agree(*first, *other)), other_path.native(),
          "it differs from ", first_path.string(),
          ", so the token files beside them were made with different tokenizers; tokenize all the "
          "text in one command, or with one tokenizer.json");
}

void check_tokenizers(const DataFiles& files, const std::optional<Tokenizer>& tokenizer,
                      const Logger& log) {
  const std::vector<fs::path> paths = tokenizer_paths(files);
  if (paths.empty()) return;
  for (const fs::path& other : std::span{paths}.subspan(1)) {
    check_same_tokenizer(paths.front(), other);
  }
  if (tokenizer) check_made_with(*tokenizer, paths.front(), log);
}

Tokens ids_in(const InputFile& file) {
  const FileBytes bytes = file.bytes();
  check_plausible_ids(bytes.view(), file.path());
  return MappedTokens::of_ids(file.path(), bytes, token_layout(bytes.view(), file.path()));
}

/// Bytes need no encoding, so the file itself can be mapped.
Tokens bytes_in(const InputFile& file, const Logger& log) {
  constexpr size_t kSample = 1 << 16;
  const FileBytes text = read_text(file);
  if (text.view().substr(0, kSample).find('\0') != std::string_view::npos) {
    warn(log, file.path().string(),
         " has NUL bytes, so it may not be UTF-8 text; each byte is taken as a token");
  }
  return MappedTokens::of_bytes(file.path(), text);
}

}  // namespace

Tokenizer make_tokenizer(const TokenizerChoice& choice, const DataFiles& texts,
                         const DocumentReader& read) {
  if (choice.kind == Tokenizer::Kind::bytes) return Tokenizer::bytes();
  if (choice.kind == Tokenizer::Kind::characters)
    return Tokenizer::characters(alphabet_of(texts, read));
  std::error_code reported_when_read;
  const bool is_folder = fs::is_directory(choice.path, reported_when_read);
  require_finished(is_folder ? choice.path : choice.path.parent_path());
  return Tokenizer::from_file(is_folder ? choice.path / Checkpoint::kTokenizer : choice.path);
}

TokenizerDifference difference_between(const Tokenizer& one, const Tokenizer& other) {
  TokenizerDifference difference{.shared = std::min(one.vocab_size(), other.vocab_size())};
  for (int32_t id = 0; id < difference.shared; ++id) {
    if (one.decode_continuation({&id, 1}) != other.decode_continuation({&id, 1})) {
      ++difference.differing;
    }
  }
  return difference;
}

std::optional<Tokenizer> tokenizer_beside(const DataFiles& files, const Logger& log) {
  const std::vector<fs::path> paths = tokenizer_paths(files);
  return paths.empty() ? std::nullopt : tokenizer_at(paths.front(), log);
}

std::optional<Tokenizer> if_supported(const std::function<std::optional<Tokenizer>()>& load,
                                      const Logger& log) {
  try {
    return load();
  } catch (const InputError& error) {
    warn(log, "going on without a tokenizer: ", error.what());
    return std::nullopt;
  }
}

Tokens read_tokens(const DataFiles& files, const std::optional<Tokenizer>& tokenizer,
                   const Logger& log) {
  if (files.are_tokens) check_tokenizers(files, tokenizer, log);
  std::vector<Tokens> parts;
  for (const InputFile& file : files.inputs) {
    if (files.are_tokens) {
      parts.push_back(ids_in(file));
    } else if (files.are_bytes) {
      require(tokenizer && tokenizer->kind() == Tokenizer::Kind::bytes, file.path().native(),
              "the format bytes needs the tokenizer byte");
      parts.push_back(MappedTokens::of_bytes(file.path(), file.bytes()));
    } else if (!tokenizer) {
      refuse(file.path().native(), "this is text, and there is no tokenizer for it; name one");
    } else if (tokenizer->kind() == Tokenizer::Kind::bytes) {
      parts.push_back(bytes_in(file, log));
    } else {
      std::vector<int32_t> ids;
      for_each_document(file, {}, [&](std::string_view text) {
        encode_document(text, parts.empty(), *tokenizer, [&](std::span<const int32_t> run) {
          ids.insert(ids.end(), run.begin(), run.end());
        });
      });
      parts.emplace_back(std::move(ids), file.path());
    }
  }
  return Tokens::joined(parts);
}

int64_t write_token_folder(const fs::path& folder, const DataFiles& texts,
                           const Tokenizer& tokenizer, int64_t tokens_per_file,
                           const DocumentReader& read) {
  int64_t written = 0;
  write_new_folder(folder, [&](const fs::path& staging) {
    std::vector<int32_t> pending;
    const auto write_pending = [&] {
      write_token_file(staging / concatenate("tokens-", std::setfill('0'), std::setw(6),
                                             written / tokens_per_file, ".bin"),
                       pending, tokenizer.vocab_size());
      written += std::ssize(pending);
      pending.clear();
    };
    const auto add = [&](std::span<const int32_t> run) {
      for (const int32_t id : run) {
        if (std::ssize(pending) == tokens_per_file) write_pending();
        pending.push_back(id);
      }
    };
    bool first = true;
    bool has_text = false;
    for (const InputFile& file : texts.inputs) {
      for_each_document(file, read, [&](std::string_view text) {
        encode_document(text, std::exchange(first, false), tokenizer, add);
        has_text = has_text || !text.empty();
      });
    }
    require(has_text, texts.inputs.front().path().native(), "there is no text in it");
    write_pending();
    tokenizer.save_to_folder(staging);
  });
  return written;
}

}  // namespace hs
