#include "src/runtime/trace_range.h"

// A toolkit that was installed in parts may lack NVTX.
#if HALFSTEP_WITH_CUDA && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

hs::TraceRange::TraceRange(const char* name) { nvtxRangePushA(name); }
hs::TraceRange::~TraceRange() { nvtxRangePop(); }
#else
hs::TraceRange::TraceRange(const char* /*name*/) {}
hs::TraceRange::~TraceRange() = default;
#endif
