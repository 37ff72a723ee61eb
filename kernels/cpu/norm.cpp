#include "kernels/norm.h"

#include <cmath>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

ThreadScratch scratch_for(const NormShape& shape) { return {3, shape.width}; }

/// Multiplies the row that begins at element `offset` by its dropout mask.
void drop(const BranchDropout& dropout, int64_t offset, int64_t width, float* row) {
  if (!dropout.key) return;
  const DropoutMask mask{dropout.key, dropout.rate};
  each(width, [=](int64_t i) { row[i] *= mask(offset + i); });
}

/// Writes a row of x + dropout(branch), and returns it as backward will read it.
const float* residual_sum(const NormForward& args, int64_t offset, float* room, float* scratch) {
  const int64_t width = args.shape.width;
  const float* x = load(args.x, offset, width, scratch);
  if (!args.branch.data) return x;
  widen(args.branch, offset, width, room);
  drop(args.dropout, offset, width, room);
  add(width, x, room);
  store(args.sum, offset, width, room);
  return is_half(args.sum.dtype) ? load(as_input(args.sum), offset, width, room) : room;
}

/// The mean comes off before anything is squared, so that a large one costs no precision.
RowStatistics standardize(const NormShape& shape, float eps, const float* x, float* to) {
  const auto width = static_cast<float>(shape.width);
  const float mean = shape.centered ? sum(shape.width, x) / width : 0;
  each(shape.width, [=](int64_t i) { to[i] = x[i] - mean; });
  const float inverse_deviation = 1 / std::sqrt(dot(shape.width, to, to) / width + eps);
  scale(shape.width, inverse_deviation, to);
  return {mean, inverse_deviation};
}

/// Takes a row's gradient back through `standardize`, in place.
void unstandardize(const NormShape& shape, float inverse_deviation, const float* normalized,
                   float* gradient) {
  const auto width = static_cast<float>(shape.width);
  const float along_ones = shape.centered ? sum(shape.width, gradient) / width : 0;
  const float along_row = dot(shape.width, gradient, normalized) / width;
  each(shape.width, [=](int64_t i) {
    gradient[i] = inverse_deviation * (gradient[i] - along_ones - normalized[i] * along_row);
  });
}

/// Writes one row's gradients, and adds its share to `dweight` and `dbias`, which may be null.
void differentiate_row(const Cpu& cpu, const NormBackward& args, int64_t row, float* dweight,
                       float* dbias) {
  const int64_t width = args.shape.width;
  const int64_t offset = row * width;
  float* normalized = scratch_for(args.shape).get(cpu, 0);
  float* gradient = scratch_for(args.shape).get(cpu, 1);
  float* scratch = scratch_for(args.shape).get(cpu, 2);

  const RowStatistics by = args.kept == KeptRows::sum ? args.statistics[row] : RowStatistics{0, 1};
  const float* x = load(args.rows, offset, width, scratch);
  each(width, [=](int64_t i) { normalized[i] = (x[i] - by.mean) * by.inverse_deviation; });
  if (args.kept == KeptRows::y && args.weight.data) {
    const float* gains = load_gains(args.weight, args.gain_offset, width, scratch);
    each(width, [=](int64_t i) { normalized[i] /= invertible(gains[i]); });
  }
  widen(args.dy, offset, width, gradient);
  if (args.dwide_y.data) add(width, load(args.dwide_y, offset, width, scratch), gradient);
  if (dweight) each(width, [=](int64_t i) { dweight[i] += gradient[i] * normalized[i]; });
  if (dbias) add(width, gradient, dbias);
  if (args.weight.data)
    multiply(width, load_gains(args.weight, args.gain_offset, width, scratch), gradient);
  unstandardize(args.shape, args.statistics[row].inverse_deviation, normalized, gradient);
  if (args.dsum.data) add(width, load(args.dsum, offset, width, scratch), gradient);
  store(args.dx, offset, width, gradient);
  drop(args.dropout, offset, width, gradient);
  store(args.dbranch, offset, width, gradient);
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
  vectorized_for(cpu, args.shape.rows, width, [&](int64_t row) {
    const int64_t offset = row * width;
    float* y = scratch_for(args.shape).get(cpu, 0);
    float* scratch = scratch_for(args.shape).get(cpu, 1);
    const float* x = residual_sum(args, offset, y, scratch);
    args.statistics[row] = standardize(args.shape, args.eps, x, y);
    store(args.standardized, offset, width, y);
    if (args.weight.data) {
      const float* gains = load_gains(args.weight, args.gain_offset, width, scratch);
      const bool keeps_y = args.kept == KeptRows::y;
      each(width, [=](int64_t i) { y[i] *= keeps_y ? invertible(gains[i]) : gains[i]; });
    }
    if (args.bias.data) add(width, load(args.bias, 0, width, scratch), y);
    store(args.y, offset, width, y);
    store(args.wide_y, offset, width, y);
  });
}

void run(const Cpu& cpu, const NormBackward& args) {
  const int64_t rows = args.shape.rows;
  const int64_t width = args.shape.width;
  vectorized_for(cpu, args.parts, rows * width / args.parts, [&](int64_t part) {
    const auto zeroed_part_of = [&](float* parts) -> float* {
      if (!parts) return nullptr;
      std::fill_n(parts + part * width, width, 0.0F);
      return parts + part * width;
    };
    float* dweight = zeroed_part_of(args.dweight_parts);
    float* dbias = zeroed_part_of(args.dbias_parts);
    for (int64_t row = rows * part / args.parts; row < rows * (part + 1) / args.parts; ++row) {
      differentiate_row(cpu, args, row, dweight, dbias);
    }
  });
}

}  // namespace hs::kernels
