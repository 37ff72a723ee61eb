#include <cstring>
#include <optional>
#include <utility>

#include "src/base/require.h"
#include "src/data/tokens.h"
#include "src/formats/text_file.h"

namespace hs {

/// Unsigned ids of one width, in a file or in memory.
struct Tokens::Source {
  template <class Id>
  void read_as(int64_t first, std::span<int32_t> to, int64_t vocab_size) const {
    const char* bytes =
        file ? file->view().data() + layout.offset : reinterpret_cast<const char*>(ids.data());
    for (size_t i = 0; i < to.size(); ++i) {
      Id id = 0;
      std::memcpy(&id, bytes + (first + i) * sizeof id, sizeof id);
      if (id >= vocab_size) {
        throw input_error(name, " has token ", int64_t{id}, " at offset ", first + i,
                          ", outside a vocabulary of ", vocab_size);
      }
      to[i] = static_cast<int32_t>(id);
    }
  }

  void read(int64_t first, std::span<int32_t> to, int64_t vocab_size) const {
    switch (layout.width) {
      case 1: read_as<uint8_t>(first, to, vocab_size); break;
      case 2: read_as<uint16_t>(first, to, vocab_size); break;
      default: read_as<uint32_t>(first, to, vocab_size);
    }
  }

  std::string name;
  TokenLayout layout;
  std::optional<FileBytes> file;
  std::vector<int32_t> ids;  // if there is no file
};

Tokens::Tokens(Source source) {
  const int64_t count = source.layout.count;
  if (count > 0) pieces_.push_back({std::make_shared<const Source>(std::move(source)), 0, count});
}

Tokens::Tokens(std::vector<int32_t> ids, std::string name)
    : Tokens(Source{std::move(name), {.width = 4, .count = std::ssize(ids)}, {}, std::move(ids)}) {}

Tokens MappedTokens::of_bytes(std::string name, const FileBytes& text) {
  return of_ids(std::move(name), text, {.width = 1, .count = std::ssize(text.view())});
}

Tokens MappedTokens::of_ids(std::string name, const FileBytes& file, const TokenLayout& layout) {
  return Tokens{Tokens::Source{std::move(name), layout, file}};
}

Tokens Tokens::from_text_file(const std::filesystem::path& path) {
  return MappedTokens::of_bytes(path, read_text(path));
}

Tokens Tokens::from_token_file(const std::filesystem::path& path) {
  const FileBytes file{path};
  check_plausible_ids(file.view(), path);
  return MappedTokens::of_ids(path, file, token_layout(file.view(), path));
}

Tokens Tokens::joined(const std::vector<Tokens>& parts) {
  Tokens all;
  for (const Tokens& part : parts) {
    const int64_t before = all.size();
    for (const Piece& piece : part.pieces_) {
      all.pieces_.push_back({piece.source, piece.first, before + piece.end});
    }
  }
  return all;
}

/// Calls `visit(source, first in the source, count)` for the pieces that make up [begin, end).
template <class Visit>
void Tokens::for_each_piece(int64_t begin, int64_t end, const Visit& visit) const {
  require(0 <= begin && begin <= end && end <= size(), "Tokens", begin, " to ", end,
          " is not within ", size(), " tokens");
  for (auto piece = std::ranges::upper_bound(pieces_, begin, {}, &Piece::end); begin < end;
       ++piece) {
    const int64_t start = piece == pieces_.begin() ? 0 : std::prev(piece)->end;
    const int64_t count = std::min(end, piece->end) - begin;
    visit(piece->source, piece->first + begin - start, count);
    begin += count;
  }
}

Tokens Tokens::slice(int64_t begin, int64_t end) const {
  Tokens part;
  for_each_piece(begin, end, [&](const auto& source, int64_t first, int64_t count) {
    part.pieces_.push_back({source, first, part.size() + count});
  });
  return part;
}

void Tokens::read(int64_t first, std::span<int32_t> ids, int64_t vocab_size) const {
  for_each_piece(first, first + std::ssize(ids),
                 [&](const auto& source, int64_t from, int64_t count) {
                   source->read(from, ids.first(count), vocab_size);
                   ids = ids.subspan(count);
                 });
}

void Tokens::prefetch(int64_t begin, int64_t end) const {
  for_each_piece(begin, end, [](const auto& source, int64_t first, int64_t count) {
    const TokenLayout& layout = source->layout;
    if (source->file) {
      source->file->prefetch(layout.offset + first * layout.width, count * layout.width);
    }
  });
}

}  // namespace hs
