#include "kernels/qk_transform.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

enum Buffer : uint8_t { kRow, kRaw, kWeight, kAngles, kBuffers };

ThreadScratch scratch_for(const QkvShape& shape) { return {kBuffers, shape.packed_width()}; }

/// Rotates the queries and keys of one token, or takes their gradients back through that.
void rotate(const Cpu& cpu, const TransformHeads& args, int64_t token, float* row) {
  const QkvShape& s = args.shape;
  const RopeAngles& rope = args.transform.rope;
  const float position = args.position(token);
  const float* table = rope.table_of(token);
  const int64_t half = rope.pairs;
  float* cosines = scratch_for(s).get(cpu, kAngles);
  float* sines = cosines + half;
  for (int64_t pair = 0; pair < half; ++pair) {
    const float angle = position * (table ? table[pair] : rope.frequencies(pair));
    cosines[pair] = rope.amplitude * std::cos(angle);
    sines[pair] = rope.amplitude * std::sin(angle);
  }
  for (float* head = row; head < row + s.qk_width(); head += s.head_size) {
    each(half, [=](int64_t i) {
      const float first = head[i];
      head[i] = first * cosines[i] - head[half + i] * sines[i];
      head[half + i] = head[half + i] * cosines[i] + first * sines[i];
    });
  }
}

float inverse_rms(int64_t d, const float* x, float eps) {
  return 1 / std::sqrt(dot(d, x, x) / static_cast<float>(d) + eps);
}

/// Turns the gradient `g` of a normalized head into that of `x`, and adds to `dweight` if wanted.
void norm_backward(int64_t d, const float* x, const float* weight, float eps, float* g,
                   float* dweight) {
  const float r = inverse_rms(d, x, eps);
  if (dweight) each(d, [=](int64_t i) { dweight[i] += g[i] * x[i] * r; });
  multiply(d, weight, g);
  const float along = dot(d, g, x) * r * r / static_cast<float>(d);
  each(d, [=](int64_t i) { g[i] = (g[i] - x[i] * along) * r; });
}

/// The norm of one token's queries or keys, or its backward. `dweight` may be null.
void normalize(const Cpu& cpu, const TransformHeads& args, int64_t token, bool is_keys, float* row,
               float* dweight) {
  const QkvShape& s = args.shape;
  const QkTransform& t = args.transform;
  const Input norm = is_keys ? t.k_norm : t.q_norm;
  if (!norm.data) return;
  const int64_t d = s.head_size;
  const float* weight = load_gains(norm, t.gain_offset, d, scratch_for(s).get(cpu, kWeight));
  for (int64_t at = is_keys ? s.width() : 0; at < (is_keys ? s.qk_width() : s.width()); at += d) {
    if (args.is_backward) {
      const float* x =
          load(as_input(args.raw), token * s.qk_width() + at, d, scratch_for(s).get(cpu, kRaw));
      norm_backward(d, x, weight, t.eps, row + at, dweight);
    } else {
      scale(d, inverse_rms(d, row + at, t.eps), row + at);
      multiply(d, weight, row + at);
    }
  }
}

float* zeroed_part(float* parts, int64_t part, int64_t size) {
  return parts ? std::fill_n(parts + part * size, size, 0.0F) - size : nullptr;
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const TransformHeads& args) {
  return scratch_for(args.shape).bytes(cpu);
}

void run(const Cpu& cpu, const TransformHeads& args) {
  const QkvShape& s = args.shape;
  const QkTransform& t = args.transform;
  const int64_t width = args.x.data == args.y.data ? s.qk_width() : s.packed_width();
  parallel_for(cpu, args.parts, s.tokens() / args.parts * width, [&](int64_t part) {
    float* row = scratch_for(s).get(cpu, kRow);
    float* dq_norm = zeroed_part(args.dq_norm_parts, part, s.head_size);
    float* dk_norm = zeroed_part(args.dk_norm_parts, part, s.head_size);
    const int64_t end = s.tokens() * (part + 1) / args.parts;
    for (int64_t token = s.tokens() * part / args.parts; token < end; ++token) {
      widen(args.x, token * s.packed_width(), width, row);
      if (!args.is_backward) store(args.raw, token * s.qk_width(), s.qk_width(), row);
      if (args.is_backward && t.rotates()) rotate(cpu, args, token, row);
      normalize(cpu, args, token, false, row, dq_norm);
      normalize(cpu, args, token, true, row, dk_norm);
      if (!args.is_backward && t.rotates()) rotate(cpu, args, token, row);
      store(args.y, token * s.packed_width(), width, row);
    }
  });
}

}  // namespace hs::kernels
