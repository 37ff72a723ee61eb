// cuDNN does not say what it leaves in the rows of padding, or of a query that sees no key. These
// make them what our own kernels write.
#pragma once

#include "kernels/attention.h"

namespace hs::kernels::cuda {

void clear_unseen_rows(const Cuda& cuda, const AttentionForward& args);
void clear_unseen_rows(const Cuda& cuda, const AttentionBackward& args);

}  // namespace hs::kernels::cuda
