// What a run's records were, so that its model is asked in the same way.
#pragma once

#include "halfstep/task.h"
#include "run/config/config.h"

namespace hs {

class RecordKinds {
 public:
  void add(const Record& record, const Task& task);
  /// Any prompts or chats outweigh texts, and pairs count only if no record lacks that field.
  RecordKind commonest() const;

 private:
  std::map<RecordKind, int64_t> counts_;
  bool all_have_pairs_ = true;
};

/// A text that a user typed, as a model that was trained on records of that kind is asked it.
Document typed_prompt(std::optional<RecordKind> kind, const std::string& text,
                      const std::string& system = {});

}  // namespace hs
