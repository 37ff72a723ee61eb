#include "kernels/muon.h"

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/stored.h"

namespace hs::kernels {

using namespace cpu;

namespace {

/// Calls `body(run)` for spans of at most kRunSize that cover `spans`.
template <class Body>
void for_each_run_of(const Cpu& cpu, const MatrixSpans& spans, const Body& body) {
  const int64_t runs = ceil_div(spans.longest, kRunSize);
  parallel_for(cpu, spans.count * runs, kRunSize, [&](int64_t index) {
    const MatrixSpan& span = spans.list[index / runs];
    const int64_t done = index % runs * kRunSize;
    if (done >= span.size) return;
    body(MatrixSpan{span.arena_begin + done, span.state_begin + done, span.stack_begin + done,
                    std::min(kRunSize, span.size - done), span.parameter});
  });
}

}  // namespace

void run(const Cpu& cpu, const MuonMomentum& args) {
  if (args.optimizer->skipped) return;
  const float factor = args.optimizer->gradient_factor;
  for_each_run_of(cpu, args.spans, [args, factor](const MatrixSpan& span) {
    Run directions;
    Run momenta;
    widen(args.gradients, span.arena_begin, span.size, directions.data());
    widen(as_input(args.momenta), span.state_begin, span.size, momenta.data());
    each(span.size,
         [&](int64_t i) { directions[i] = args.direction(directions[i] * factor, momenta[i]); });
    store(args.momenta, span.state_begin, span.size, momenta.data());
    store(args.stack, span.stack_begin, span.size, directions.data());
  });
}

void run(const Cpu& cpu, const NormalizeMatrices& args) {
  parallel_for(cpu, args.count, args.size, [&](int64_t matrix) {
    Run values;
    const auto each_run = [&](const auto& body) {
      for (int64_t done = 0; done < args.size; done += kRunSize) {
        const int64_t count = std::min(kRunSize, args.size - done);
        widen(args.x, matrix * args.size + done, count, values.data());
        body(matrix * args.size + done, count);
      }
    };
    double squares = 0;
    each_run([&](int64_t /*offset*/, int64_t count) {
      for (int64_t i = 0; i < count; ++i) squares += values[i] * values[i];
    });
    const float factor = NormalizeMatrices::factor(static_cast<float>(squares));
    each_run([&](int64_t offset, int64_t count) {
      for (int64_t i = 0; i < count; ++i) values[i] *= factor;
      store(args.y, offset, count, values.data());
    });
  });
}

void run(const Cpu& cpu, const MuonUpdate& args) {
  if (args.optimizer->skipped) return;
  for_each_run_of(cpu, args.spans, [args](const MatrixSpan& span) {
    const ParameterState parameter = args.parameters[span.parameter];
    Run scratch;
    Run directions;
    float* weights = decode(args.weights, span.arena_begin, span.size, scratch.data());
    widen(args.stack, span.stack_begin, span.size, directions.data());
    for (int64_t i = 0; i < span.size; ++i) {
      weights[i] = args.updated(parameter, weights[i], directions[i]);
    }
    encode(args.weights, span.arena_begin, span.size, weights,
           UpdateDithers{*args.optimizer, span.arena_begin}.weights);
    store(args.shadows, span.arena_begin, span.size, weights);
  });
}

}  // namespace hs::kernels
