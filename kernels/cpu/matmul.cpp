// Chooses how a product runs, by its shape and type.
#include "kernels/matmul.h"

#include "kernels/cpu/matmul_paths.h"
#include "kernels/cpu/onednn/onednn.h"

namespace hs::kernels {

using namespace cpu;

namespace {

struct Path {
  int64_t (*scratch_bytes)(const Cpu&, const Matmul&);
  void (*multiply)(const Cpu&, const Matmul&);
};

Path choose_path([[maybe_unused]] const Cpu& cpu, const Matmul& args) {
  if (args.is_fp8()) return {fp8::scratch_bytes, fp8::multiply};
  if (one_row::can_run(args)) return {one_row::scratch_bytes, one_row::multiply};
  if constexpr (kWithOnednn) {
    if (few_rows::can_run(args)) return {few_rows::scratch_bytes, few_rows::multiply};
    if (onednn::can_run(cpu, args)) return {onednn::scratch_bytes, onednn::multiply};
  }
  return {tiled::scratch_bytes, tiled::multiply};
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const Matmul& args) {
  return choose_path(cpu, args).scratch_bytes(cpu, args);
}

void run(const Cpu& cpu, const Matmul& args) { choose_path(cpu, args).multiply(cpu, args); }

}  // namespace hs::kernels
