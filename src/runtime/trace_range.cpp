#include "src/runtime/trace_range.h"

#if HALFSTEP_WITH_CUDA
#include <nvtx3/nvToolsExt.h>

hs::TraceRange::TraceRange(const char* name) { nvtxRangePushA(name); }
hs::TraceRange::~TraceRange() { nvtxRangePop(); }
#else
hs::TraceRange::TraceRange(const char* /*name*/) {}
hs::TraceRange::~TraceRange() = default;
#endif
