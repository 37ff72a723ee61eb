#include "kernels/norm.h"

#include <cmath>

#include "kernels/cpu/arrays.h"

namespace hs::kernels {

using namespace cpu;

namespace {

ThreadScratch scratch_for(const NormShape& shape) { return {3, shape.width}; }

/// Multiplies the row that begins at element `offset` by its dropout mask.
void drop(const BranchDropout& dropout, int64_t offset, Array row) {
  if (!dropout.key) return;
  const DropoutMask mask{dropout.key, dropout.rate};
  for (int64_t i = 0; i < row.size(); ++i) row[i] *= mask(offset + i);
}

}  // namespace

int64_t norm_backward_parts(const Cpu& /*cpu*/, const NormShape& shape) {
  return std::min<int64_t>(64, ceil_div(shape.rows, 8));
}

int64_t workspace_bytes(const Cpu& cpu, const NormForward& args) {
  return scratch_for(args.shape).bytes(cpu);
}

int64_t workspace_bytes(const Cpu& cpu, const NormBackward& args) {
  return scratch_for(args.shape).bytes(cpu);
}

void run(const Cpu& cpu, const NormForward& args) {
  const int64_t width = args.shape.width;
  parallel_for(cpu, args.shape.rows, width, [&](int64_t row) {
    const int64_t offset = row * width;
    Array x{scratch_for(args.shape).get(cpu, 0), width};
    float* scratch = scratch_for(args.shape).get(cpu, 1);
    widen(args.x, offset, width, x.data());
    if (args.branch.data) {
      widen(args.branch, offset, width, scratch);
      drop(args.dropout, offset, {scratch, width});
      x += Array{scratch, width};
      store(args.sum, offset, width, x.data());
      // Backward reads the sum as it was rounded, so normalize that.
      if (is_half(args.sum.dtype)) widen({args.sum.data, args.sum.dtype}, offset, width, x.data());
    }
    const float mean = args.shape.centered ? x.mean() : 0;
    x -= mean;
    const float inverse_deviation = 1 / std::sqrt(x.square().mean() + args.eps);
    args.statistics[row] = {mean, inverse_deviation};
    x *= inverse_deviation;
    store(args.standardized, offset, width, x.data());
    if (args.weight.data) x *= load_array(args.weight, 0, width, scratch);
    if (args.bias.data) x += load_array(args.bias, 0, width, scratch);
    store(args.y, offset, width, x.data());
    store(args.wide_y, offset, width, x.data());
  });
}

void run(const Cpu& cpu, const NormBackward& args) {
  const int64_t rows = args.shape.rows;
  const int64_t width = args.shape.width;
  parallel_for(cpu, args.parts, rows * width / args.parts, [&](int64_t part) {
    Array normalized{scratch_for(args.shape).get(cpu, 0), width};
    Array gradient{scratch_for(args.shape).get(cpu, 1), width};
    float* scratch = scratch_for(args.shape).get(cpu, 2);
    const auto part_of = [&](float* parts) { return Array{parts + part * width, width}; };
    if (args.dweight_parts) part_of(args.dweight_parts).setZero();
    if (args.dbias_parts) part_of(args.dbias_parts).setZero();

    for (int64_t row = rows * part / args.parts; row < rows * (part + 1) / args.parts; ++row) {
      const int64_t offset = row * width;
      const float inverse_deviation = args.statistics[row].inverse_deviation;
      const auto [mean, factor] = args.standardizing(args.statistics[row]);
      normalized = (load_array(args.sum, offset, width, scratch) - mean) * factor;
      widen(args.dy, offset, width, gradient.data());
      if (args.dwide_y.data) gradient += load_array(args.dwide_y, offset, width, scratch);
      if (args.dweight_parts) part_of(args.dweight_parts) += gradient * normalized;
      if (args.dbias_parts) part_of(args.dbias_parts) += gradient;
      if (args.weight.data) gradient *= load_array(args.weight, 0, width, scratch);
      const float along_ones = args.shape.centered ? gradient.mean() : 0;
      const float along_row = (gradient * normalized).mean();
      gradient = inverse_deviation * (gradient - along_ones - normalized * along_row);
      if (args.dsum.data) gradient += load_array(args.dsum, offset, width, scratch);
      store(args.dx, offset, width, gradient.data());
      drop(args.dropout, offset, gradient);
      store(args.dbranch, offset, width, gradient.data());
    }
  });
}

}  // namespace hs::kernels
