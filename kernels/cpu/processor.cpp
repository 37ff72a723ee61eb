#include "kernels/cpu/processor.h"

#include <fstream>

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/onednn/onednn.h"

namespace hs::kernels::cpu {
namespace {

bool detect_avx512() {
  if constexpr (kWithOnednn) return onednn::instruction_set() >= onednn::InstructionSet::avx512;
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
#else
  return false;
#endif
}

std::string products_of(DType factors) {
  if constexpr (kWithOnednn) {
    using enum onednn::InstructionSet;
    if (factors == DType::bf16 && multiplies_bf16()) {
      return onednn::instruction_set() == amx ? "oneDNN, bf16 on AMX" : "oneDNN, bf16 on AVX-512";
    }
    if (has_avx512()) return "oneDNN, fp32 on AVX-512";
    return onednn::instruction_set() == avx2 ? "oneDNN, fp32 on AVX2" : "oneDNN, fp32";
  }
  return "Eigen, fp32";
}

std::string why_slower(DType factors, bool tf32) {
  if (tf32) return "the CPU has no TF32";
  if (factors == DType::fp16) return "on a CPU, fp16 is widened to fp32 to be multiplied";
  if (!kWithOnednn) return "this build has no oneDNN, which is faster, and can multiply bf16";
  if (factors == DType::fp32 || multiplies_bf16()) return "";
  return "this processor has no bf16 instructions, neither AVX512-BF16 nor AMX, so bf16 is widened "
         "to fp32 to be multiplied";
}

}  // namespace

std::string processor_name() {
  std::ifstream info{"/proc/cpuinfo"};
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "unknown";
}

bool has_avx512() {
  static const bool found = detect_avx512();
  return found;
}

bool multiplies_bf16() {
  if constexpr (kWithOnednn) {
    return onednn::instruction_set() >= onednn::InstructionSet::avx512_bf16;
  }
  return false;
}

std::string matmul_library() {
  if constexpr (kWithOnednn) return "oneDNN " + onednn::version();
  return "Eigen " + eigen_version();
}

MatmulChoice matmul_choice(DType factors, bool tf32) {
  return {products_of(factors), why_slower(factors, tf32)};
}

}  // namespace hs::kernels::cpu
