// What replaying a graph on one batch after another needs.
#pragma once

#include "halfstep/batch.h"

namespace hs {

/// The names, types and shapes, such as {inputs: int32[8][128]}. Batches that agree in it can share
/// a graph.
std::string layout_of(const Batch& batch);

/// Along the first axis of its first tensor that has one; 1 if all are scalars.
int64_t count_rows(const Batch& batch);

/// An uninitialized batch of the same layout.
Batch allocate_like(const Batch& batch);

void copy_batch(const Batch& from, const Batch& to);

}  // namespace hs
