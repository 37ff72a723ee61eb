// All that the kernels ask of oneDNN. None of it is defined unless kWithOnednn.
#pragma once

#include <string>

#include "kernels/cpu/gemm.h"
#include "kernels/matmul.h"

namespace hs::kernels::cpu {

inline constexpr bool kWithOnednn = HALFSTEP_WITH_ONEDNN;

namespace onednn {

/// Each has all that those before it have.
enum class InstructionSet : uint8_t { older, avx2, avx512, avx512_bf16, amx };

/// The one that oneDNN chose for this processor.
InstructionSet instruction_set();
std::string version();

/// As `cpu::gemm`.
void gemm(Factor a, Factor b, int64_t depth, Product c);

// A whole product on all threads, with factors in fp32, or in bf16 where the processor has it.
bool can_run(const Cpu&, const Matmul&);
int64_t scratch_bytes(const Cpu&, const Matmul&);
void multiply(const Cpu&, const Matmul&);

}  // namespace onednn
}  // namespace hs::kernels::cpu
