#include "kernels/qk_transform.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

enum Buffer : uint8_t { kRow, kRaw, kWeight, kAngles, kBuffers };

ThreadScratch scratch_for(const QkvShape& shape) { return {kBuffers, shape.packed_width()}; }

/// The elements of a token that a pass reads and writes.
int64_t moved_width(const QkvShape& s, Input from, Output to) {
  return from.data == to.data ? s.qk_width() : s.packed_width();
}

/// Rotates the queries and keys of one token. A negative `position` undoes that.
void rotate(const Cpu& cpu, const QkvShape& s, const RopeAngles& rope, float position, float* row) {
  const int64_t half = s.head_size / 2;
  float* cosines = scratch_for(s).get(cpu, kAngles);
  float* sines = cosines + half;
  for (int64_t pair = 0; pair < half; ++pair) {
    const float angle = position * rope.frequencies(pair);
    cosines[pair] = std::cos(angle);
    sines[pair] = std::sin(angle);
  }
  for (float* head = row; head < row + s.qk_width(); head += s.head_size) {
    each(half, [=](int64_t i) {
      const float first = head[i];
      head[i] = first * cosines[i] - head[half + i] * sines[i];
      head[half + i] = head[half + i] * cosines[i] + first * sines[i];
    });
  }
}

/// Calls `body(column, weight)` for each head of a token that has a norm.
template <class Body>
void for_each_norm(const Cpu& cpu, const QkvShape& s, const QkTransform& t, const Body& body) {
  const auto visit = [&](Input norm, int64_t first, int64_t end) {
    if (!norm.data) return;
    const float* weight = load(norm, 0, s.head_size, scratch_for(s).get(cpu, kWeight));
    for (int64_t column = first; column < end; column += s.head_size) body(column, weight);
  };
  visit(t.q_norm, 0, s.width());
  visit(t.k_norm, s.width(), s.qk_width());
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

void token_backward(const Cpu& cpu, const QkTransformBackward& args, int64_t token, int64_t part) {
  const QkvShape& s = args.shape;
  const QkTransform& t = args.transform;
  const int64_t d = s.head_size;
  const int64_t width = moved_width(s, args.dy, args.dx);
  float* row = scratch_for(s).get(cpu, kRow);
  widen(args.dy, token * s.packed_width(), width, row);
  if (t.rotates()) rotate(cpu, s, t.rope, -t.rope.position(token), row);
  for_each_norm(cpu, s, t, [&](int64_t column, const float* weight) {
    const float* x =
        load(args.raw, token * s.qk_width() + column, d, scratch_for(s).get(cpu, kRaw));
    float* parts = column < s.width() ? args.dq_norm_parts : args.dk_norm_parts;
    norm_backward(d, x, weight, t.eps, row + column, parts ? parts + part * d : nullptr);
  });
  store(args.dx, token * s.packed_width(), width, row);
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const QkTransformForward& args) {
  return scratch_for(args.shape).bytes(cpu);
}

int64_t workspace_bytes(const Cpu& cpu, const QkTransformBackward& args) {
  return scratch_for(args.shape).bytes(cpu);
}

void run(const Cpu& cpu, const QkTransformForward& args) {
  const QkvShape& s = args.shape;
  const QkTransform& t = args.transform;
  const int64_t width = moved_width(s, args.x, args.y);
  parallel_for(cpu, s.tokens(), width, [&](int64_t token) {
    float* row = scratch_for(s).get(cpu, kRow);
    widen(args.x, token * s.packed_width(), width, row);
    store(args.raw, token * s.qk_width(), s.qk_width(), row);
    for_each_norm(cpu, s, t, [&](int64_t column, const float* weight) {
      scale(s.head_size, inverse_rms(s.head_size, row + column, t.eps), row + column);
      multiply(s.head_size, weight, row + column);
    });
    if (t.rotates()) rotate(cpu, s, t.rope, args.position(token), row);
    store(args.y, token * s.packed_width(), width, row);
  });
}

void run(const Cpu& cpu, const QkTransformBackward& args) {
  const QkvShape& s = args.shape;
  parallel_for(cpu, args.parts, s.tokens() / args.parts * s.qk_width(), [&](int64_t part) {
    for (float* parts : {args.dq_norm_parts, args.dk_norm_parts}) {
      if (parts) std::fill_n(parts + part * s.head_size, s.head_size, 0.0F);
    }
    const int64_t end = s.tokens() * (part + 1) / args.parts;
    for (int64_t token = s.tokens() * part / args.parts; token < end; ++token) {
      token_backward(cpu, args, token, part);
    }
  });
}

}  // namespace hs::kernels
