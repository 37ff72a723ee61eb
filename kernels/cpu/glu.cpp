#include "kernels/glu.h"

#include "kernels/cpu/arrays.h"

namespace hs::kernels {

using namespace cpu;

namespace {

/// A run of one row's gates and values, and the gates' sigmoid.
struct Gated {
  Gated(GateFunction f, Input x, int64_t offset, int64_t width, int64_t count,
        std::array<Run, 3>& room)
      : gate(load_array(x, offset, count, room[0].data())),
        value(load_array(x, offset + width, count, room[1].data())),
        sigmoid(room[2].data(), count) {
    // Negative, so that the exponential cannot overflow.
    sigmoid = -gate.abs() * (f.linear + f.cubic * gate * gate);
    exponentiate(sigmoid);
    for (int64_t i = 0; i < count; ++i) {
      sigmoid[i] = (gate[i] < 0 ? sigmoid[i] : 1) / (1 + sigmoid[i]);
    }
  }

  ConstArray gate;
  ConstArray value;
  Array sigmoid;
};

/// Calls `body(gated, offset into x, offset into y)` for runs that cover every row.
template <class Args, class Body>
void for_each_gated(const Cpu& cpu, const Args& args, const Body& body) {
  parallel_for(cpu, args.rows, args.width, [&](int64_t row) {
    std::array<Run, 3> room;
    for (int64_t column = 0; column < args.width; column += kRunSize) {
      const int64_t offset = 2 * row * args.width + column;
      body(Gated{args.f, args.x, offset, args.width, std::min(kRunSize, args.width - column), room},
           offset, row * args.width + column);
    }
  });
}

}  // namespace

void run(const Cpu& cpu, const GluForward& args) {
  for_each_gated(cpu, args, [&](const Gated& x, int64_t /*in_x*/, int64_t in_y) {
    Run y;
    Array{y.data(), x.gate.size()} = x.gate * x.sigmoid * x.value;
    store(args.y, in_y, x.gate.size(), y.data());
  });
}

void run(const Cpu& cpu, const GluBackward& args) {
  for_each_gated(cpu, args, [&](const Gated& x, int64_t in_x, int64_t in_y) {
    const int64_t count = x.gate.size();
    Run scratch;
    Run results;
    const ConstArray dy = load_array(args.dy, in_y, count, scratch.data());
    Array dx{results.data(), count};
    dx = x.gate * (1.0F - x.sigmoid);
    // The sigmoid is 0 or 1 long before the cubic term could overflow.
    dx = dy * x.value * x.sigmoid * (1.0F + dx * args.f.linear) +
         dx * x.sigmoid * (3 * args.f.cubic) * x.gate * x.gate * dy * x.value;
    store(args.dx, in_x, count, dx.data());
    dx = dy * x.gate * x.sigmoid;
    store(args.dx, in_x + args.width, count, dx.data());
  });
}

}  // namespace hs::kernels
