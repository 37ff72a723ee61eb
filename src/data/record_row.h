// What a Record holds: a row, and the way from our names to its fields.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "src/data/record_files.h"
#include "src/data/rows.h"

namespace hs {

using Names = std::vector<std::string>;

inline const Names kNamesOfReasoning{"reasoning_content", "reasoning", "thinking"};

std::string in_quotes(const std::string& name);
/// For a message, with those that are null marked.
std::string names_in(const Field& object);
bool is_among(const Names& names, std::string_view name);
/// Even if it is null. A name that is spelled exactly so comes before any other.
const Field* member_named(const Field& object, std::string_view name);

/// What the records of one file share.
struct RecordSource {
  /// The names that a record may have for ours, the best first.
  Names candidates(const std::string& ours) const;
  /// For messages.
  std::string theirs(const std::string& ours) const;
  bool is_renamed(const std::string& ours) const;
  bool is_ignored(std::string_view name) const { return is_among(options.ignore_fields, name); }

  std::string file;
  RecordOptions options;
};

class RecordRow {
 public:
  /// Null if `object` lacks it. It follows a dotted name.
  const Field* find(const Field& object, const std::string& ours) const;
  /// Null too if it is null.
  const Field* peek(const std::string& ours) const;
  /// As `peek`, and the field no longer counts as ignored.
  const Field* read(const std::string& ours) const;
  /// Empty if there is none.
  std::string text(const std::string& ours) const;
  /// A list or an object, which a table's cell holds as JSON.
  Field nested(const std::string& ours) const;
  Field parsed(const Field& field) const;

  /// A list that two dotted names go through. It holds a record in each item.
  const Field* shared_list() const;
  /// The filled ones that nothing has read so far, each with its dotted name.
  std::vector<std::pair<std::string, const Field*>> unread() const;

  std::shared_ptr<const RecordSource> source;
  std::shared_ptr<const Field> values;
  int64_t line = 0;
  RecordFormat format{};
  /// Whether `data.fields` has chosen the format.
  bool is_chosen = false;
  /// This record's item of each shared list.
  std::map<const Field*, size_t> items{};

  // What the task has made of it.
  mutable std::set<const Field*> read_fields{};
  /// The objects into which a dotted name has led, each with the start of its members' names.
  mutable std::map<const Field*, std::string> entered{};
  mutable IgnoredFields ignored_in_messages{};

 private:
  struct Path {
    const Field* last = nullptr;
    /// Each object on the way, with the member that it took.
    std::vector<std::pair<const Field*, const Field*>> steps{};
    /// The first list of which it took the first item for want of an index.
    const Field* open_list = nullptr;
    bool is_dotted = false;
  };

  Path follow(const Field& from, std::string_view name) const;
  Path path_of(const Field& object, const std::string& ours) const;
};

/// Throws InputError for a record with "chosen" and "rejected".
void refuse_preferences(const RecordRow& row);

}  // namespace hs
