#include <oneapi/dnnl/dnnl.h>

#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/onednn/thread_count.h"

namespace hs::kernels::cpu::onednn {

InstructionSet instruction_set() {
  // oneDNN's values are sets of bits, each with those of the instruction sets that it includes.
  const auto has = [chosen = dnnl_get_effective_cpu_isa()](dnnl_cpu_isa_t wanted) {
    return (chosen & wanted) == wanted;
  };
  if (has(dnnl_cpu_isa_avx512_core_amx)) return InstructionSet::amx;
  if (has(dnnl_cpu_isa_avx512_core_bf16)) return InstructionSet::avx512_bf16;
  if (has(dnnl_cpu_isa_avx512_core)) return InstructionSet::avx512;
  return has(dnnl_cpu_isa_avx2) ? InstructionSet::avx2 : InstructionSet::older;
}

std::string version() {
  const dnnl_version_t& v = *dnnl_version();
  return std::to_string(v.major) + '.' + std::to_string(v.minor) + '.' + std::to_string(v.patch);
}

void gemm(Factor a, Factor b, int64_t depth, Product c) {
  const ThreadCount alone{1};
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', c.rows, c.columns, depth, 1,
                 a.data, a.stride, b.data, b.stride, c.accumulate ? 1 : 0, c.data, c.stride);
  // It gives up, before it writes, if it gets no memory to pack the factors into.
  if (status != dnnl_success) eigen_gemm(a, b, depth, c);
}

}  // namespace hs::kernels::cpu::onednn
