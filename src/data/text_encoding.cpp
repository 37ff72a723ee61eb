#include "src/data/text_encoding.h"

#include <algorithm>
#include <iomanip>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/formats/checkpoint.h"
#include "src/formats/text_file.h"
#include "src/formats/token_file.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

using TakeIds = std::function<void(std::span<const int32_t>)>;

/// Calls `use` with the file's text, and adds the file's name to what it complains of.
void with_text(const fs::path& path, const std::function<void(std::string_view)>& use) {
  const FileBytes file = read_text(path);
  try {
    use(file.view());
  } catch (const InputError& error) {
    refuse(path.native(), error.what());
  }
}

std::string alphabet_of(const std::vector<fs::path>& texts) {
  std::vector<bool> seen(0x110000);
  std::string alphabet;
  for (const fs::path& path : texts) {
    with_text(path, [&](std::string_view text) {
      for_each_character(text, [&](char32_t code, size_t /*offset*/) {
        if (!seen[code]) alphabet += to_utf8(code);
        seen[code] = true;
      });
    });
  }
  return alphabet;
}

void encode_document(const fs::path& path, bool first, const Tokenizer& tokenizer,
                     const TakeIds& take) {
  const std::span<const int32_t> ends = tokenizer.end_tokens();
  if (!first && !ends.empty()) take(ends.first(1));
  with_text(path, [&](std::string_view text) { tokenizer.encode(text, take); });
}

fs::path tokenizer_path(const DataFiles& files) {
  return files.paths.front().parent_path() / Checkpoint::kTokenizer;
}

/// Variants of one tokenizer, as for a base and a chat model, differ in a few special tokens.
void check_made_with(const Tokenizer& tokenizer, const DataFiles& files, const Logger& log) {
  const std::optional<Tokenizer> theirs = tokenizer_beside(files, nullptr);
  if (!theirs) return;
  const int64_t shared = std::min(tokenizer.vocab_size(), theirs->vocab_size());
  int64_t differing = 0;
  for (int32_t id = 0; id < shared; ++id) {
    differing +=
        tokenizer.decode_continuation({&id, 1}) != theirs->decode_continuation({&id, 1}) ? 1 : 0;
  }
  if (differing == 0) return;
  const std::string problem =
      concatenate("the token files were made with this, and ", differing,
                  " of its ids mean something else to the model's tokenizer");
  require(differing <= shared / 100, tokenizer_path(files).native(), problem,
          "; tokenize the text again with that one");
  log(LogLevel::warning, tokenizer_path(files).string() + ": " + problem);
}

/// Bytes need no encoding, so the file itself can be mapped.
Tokens range_of(const fs::path& path, const Logger& log) {
  constexpr int64_t kSample = 1 << 16;
  Tokens tokens = Tokens::from_text_file(path);
  std::vector<int32_t> sample(std::min(kSample, tokens.size()));
  tokens.read(0, sample);
  if (std::ranges::count(sample, 0) > 0) {
    log(LogLevel::warning,
        path.string() +
            " has NUL bytes, so it may not be UTF-8 text; each byte is taken as a token");
  }
  return tokens;
}

}  // namespace

Tokenizer make_tokenizer(const TokenizerChoice& choice, const std::vector<fs::path>& texts) {
  if (choice.kind == Tokenizer::Kind::bytes) return Tokenizer::bytes();
  if (choice.kind == Tokenizer::Kind::characters) return Tokenizer::characters(alphabet_of(texts));
  const bool is_folder = fs::is_directory(choice.path);
  return Tokenizer::from_file(is_folder ? choice.path / Checkpoint::kTokenizer : choice.path);
}

std::optional<Tokenizer> tokenizer_beside(const DataFiles& files, const Logger& log) {
  if (!fs::exists(tokenizer_path(files))) return std::nullopt;
  return if_supported([&] { return Tokenizer::from_file(tokenizer_path(files)); }, log);
}

std::optional<Tokenizer> if_supported(const std::function<std::optional<Tokenizer>()>& load,
                                      const Logger& log) {
  try {
    return load();
  } catch (const InputError& error) {
    if (log) log(LogLevel::warning, concatenate("going on without a tokenizer: ", error.what()));
    return std::nullopt;
  }
}

Tokens read_tokens(const DataFiles& files, const std::optional<Tokenizer>& tokenizer,
                   const Logger& log) {
  if (files.are_tokens && tokenizer) check_made_with(*tokenizer, files, log);
  std::vector<Tokens> parts;
  for (const fs::path& path : files.paths) {
    if (files.are_tokens) {
      parts.push_back(Tokens::from_token_file(path));
    } else if (!tokenizer) {
      refuse(path.native(), "this is text, and there is no tokenizer for it; name one");
    } else if (tokenizer->kind() == Tokenizer::Kind::bytes) {
      parts.push_back(range_of(path, log));
    } else {
      std::vector<int32_t> ids;
      encode_document(path, parts.empty(), *tokenizer, [&](std::span<const int32_t> run) {
        ids.insert(ids.end(), run.begin(), run.end());
      });
      parts.emplace_back(std::move(ids), path);
    }
  }
  return Tokens::joined(parts);
}

int64_t write_token_folder(const fs::path& folder, const std::vector<fs::path>& texts,
                           const Tokenizer& tokenizer, int64_t tokens_per_file) {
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
    for (size_t i = 0; i < texts.size(); ++i) {
      encode_document(texts[i], i == 0, tokenizer, [&](std::span<const int32_t> run) {
        for (const int32_t id : run) {
          if (std::ssize(pending) == tokens_per_file) write_pending();
          pending.push_back(id);
        }
      });
    }
    write_pending();
    tokenizer.save(staging / Checkpoint::kTokenizer);
  });
  return written;
}

}  // namespace hs
