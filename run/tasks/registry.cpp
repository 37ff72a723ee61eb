#include "run/tasks/registry.h"

// Declares the function too, so that a task needs no header.
#define HS_TASK(make) \
  extern Task make(); \
  tasks.push_back(make())

namespace hs {

std::vector<Task> built_in_tasks() {
  std::vector<Task> tasks;
  HS_TASK(lm_task);
  HS_TASK(seq2seq_task);
  HS_TASK(classify_task);
  HS_TASK(regress_task);
  HS_TASK(preference_task);
  HS_TASK(tag_task);
  HS_TASK(embed_task);
  return tasks;
}

}  // namespace hs
