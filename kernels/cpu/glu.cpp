#include "kernels/glu.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/normal_gate.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

/// A run of one row's gates and values, and the gates' sigmoid or normal distribution.
struct Gated {
  const float* gate;
  const float* value;
  const float* sigmoid;
  int64_t count;
};

/// Calls `body(gated, offset into x, offset into y)` for runs that cover every row.
template <class Args, class Body>
void for_each_gated(const Cpu& cpu, const Args& args, const Body& body) {
  vectorized_for(cpu, args.rows, args.width, [&](int64_t row) {
    Run gates;
    Run values;
    Run sigmoids;
    for (int64_t column = 0; column < args.width; column += kRunSize) {
      const int64_t offset = 2 * row * args.width + column;
      const int64_t count = std::min(kRunSize, args.width - column);
      const float* gate = load(args.x, offset, count, gates.data());
      const float* value = load(args.x, offset + args.width, count, values.data());
      if (args.f.is_exact_gelu) {
        each(count, [&sigmoids, gate](int64_t i) { sigmoids[i] = normal_gate(gate[i]).value; });
      } else {
        each(count, [&sigmoids, gate, f = args.f](int64_t i) {
          sigmoids[i] = sigmoid(gate[i] * (f.linear + f.cubic * gate[i] * gate[i]));
        });
      }
      body(Gated{gate, value, sigmoids.data(), count}, offset, row * args.width + column);
    }
  });
}

}  // namespace

void run(const Cpu& cpu, const GluForward& args) {
  for_each_gated(cpu, args, [&](const Gated x, int64_t /*in_x*/, int64_t in_y) {
    Run y;
    each(x.count, [&](int64_t i) { y[i] = x.gate[i] * x.sigmoid[i] * x.value[i]; });
    store(args.y, in_y, x.count, y.data());
  });
}

void run(const Cpu& cpu, const GluBackward& args) {
  for_each_gated(cpu, args, [&](const Gated x, int64_t in_x, int64_t in_y) {
    Run scratch;
    Run dgate;
    Run dvalue;
    const float* dy = load(args.dy, in_y, x.count, scratch.data());
    each(x.count, [&, f = args.f](int64_t i) {
      const float gate = x.gate[i];
      // The sigmoid is 0 or 1 long before the cubic term could overflow, so this factor goes first.
      const float bend = gate * (1 - x.sigmoid[i]) * x.sigmoid[i];
      const float derivative = x.sigmoid[i] + bend * f.linear + bend * (3 * f.cubic) * gate * gate;
      dgate[i] = dy[i] * x.value[i] * derivative;
      dvalue[i] = dy[i] * gate * x.sigmoid[i];
    });
    if (args.f.is_exact_gelu) {  // its `linear` and `cubic` are 0, so this term is still missing
      each(x.count, [&](int64_t i) {
        dgate[i] += dy[i] * x.value[i] * (x.gate[i] * normal_gate(x.gate[i]).derivative);
      });
    }
    store(args.dx, in_x, x.count, dgate.data());
    store(args.dx, in_x + args.width, x.count, dvalue.data());
  });
}

}  // namespace hs::kernels
