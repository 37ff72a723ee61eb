#include "run/data/record_kind.h"

#include <algorithm>

namespace hs {
namespace {

RecordKind kind_of(const Record& record, const Task& task) {
  const RecordFormat& format = record.format();
  if (std::ranges::count(format.optional, "text_pair") > 0)
    return record.text("text_pair").empty() ? RecordKind::text : RecordKind::pair;
  const std::string& first = format.needed.front();
  if (!task.writes_text) return RecordKind::text;
  if (first == "instruction") return RecordKind::instruction;
  if (first == "prompt" && !record.is_list(first)) return RecordKind::prompt;
  const bool is_chat =
      first == "prompt" || first == "messages" || first == "conversations" || first == "chosen";
  return is_chat ? RecordKind::messages : RecordKind::text;
}

}  // namespace

void RecordKinds::add(const Record& record, const Task& task) {
  const RecordKind kind = kind_of(record, task);
  if (kind != RecordKind::text || !task.writes_text) ++counts_[kind];
  all_have_pairs_ &= record.has("text_pair");
}

RecordKind RecordKinds::commonest() const {
  if (counts_.empty()) return RecordKind::text;
  const RecordKind most =
      std::ranges::max_element(counts_, {}, [](const auto& kind) { return kind.second; })->first;
  return most == RecordKind::pair && !all_have_pairs_ ? RecordKind::text : most;
}

Document typed_prompt(std::optional<RecordKind> kind, const std::string& text,
                      const std::string& system) {
  if (kind.value_or(RecordKind::text) == RecordKind::text) return {.text = text};
  Document document = Document::of({system, text, "", kind == RecordKind::instruction});
  if (kind == RecordKind::messages) document.kind = Document::Kind::messages;
  return document;
}

}  // namespace hs
