#pragma once

#include "kernels/encoding.h"

namespace hs::kernels {

struct Lookup {
  const int32_t* ids;
  int64_t count;
  int64_t table_rows;
  int64_t width;
};

/// y[i] = table[ids[i]] + positions[i % length]. An id outside the table is reported and gives a
/// row of NaN.
struct EmbeddingForward {
  Lookup lookup;
  Stored table;  // without blocks
  Output y;
  BadIndex* bad_id;
  Stored positions;  // may be absent
  int64_t length;
};

/// dtable[r] = the sum of dy[i] where ids[i] is r, in a fixed order.
struct EmbeddingBackward {
  Lookup lookup;
  Input dy;
  Output dtable;
};

int64_t workspace_bytes(const Cpu&, const EmbeddingBackward&);
void run(const Cpu&, const EmbeddingForward&);
void run(const Cpu&, const EmbeddingBackward&);
int64_t workspace_bytes(const Cuda&, const EmbeddingBackward&);
void run(const Cuda&, const EmbeddingForward&);
void run(const Cuda&, const EmbeddingBackward&);

inline Description describe(const EmbeddingForward&) { return {"embedding"}; }
inline Description describe(const EmbeddingBackward&) { return {"embedding"}; }

}  // namespace hs::kernels
