// From a tag for each word to the runs of words that name something.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace hs {

struct Entity {
  auto operator<=>(const Entity&) const = default;

  int64_t first;  // of its words
  int64_t end;
  std::string type;
};

/// Whether such tags mark entities, as B-PER and O do and parts of speech do not.
bool marks_entities(const std::vector<std::string>& names);

/// `tags` are indices into `names`. As in seqeval's default mode and CoNLL's script, an I- that
/// goes on with nothing starts an entity. It reads IOB, IOBES and BILOU, and a bare type as an I-.
std::vector<Entity> entities_in(std::span<const int32_t> tags,
                                const std::vector<std::string>& names);

}  // namespace hs
