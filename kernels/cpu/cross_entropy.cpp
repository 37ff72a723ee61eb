#include "kernels/cross_entropy.h"

#include <atomic>
#include <cmath>

#include "kernels/cpu/arrays.h"

namespace hs::kernels {

using namespace cpu;

namespace {

ThreadScratch scratch_for(const Classification& problem) { return {1, problem.width}; }

float row_loss(const Cpu& cpu, const CrossEntropyForward& args, int64_t row) {
  const Classification& p = args.problem;
  const int32_t target = p.targets[row];
  if (target == p.ignored_target) return 0;
  if (target < 0 || target >= p.classes) {
    std::atomic_ref{*args.bad_target}.store({target, static_cast<int32_t>(p.classes - 1)});
    args.row_totals[row] = {NAN, NAN};
    return NAN;
  }
  Array scratch{scratch_for(p).get(cpu, 0), p.classes};
  const ConstArray logits = load_array(p.logits, row * p.width, p.classes, scratch.data());
  const float chosen = logits[target];
  const float maximum = shifted_exp(logits, scratch);
  const float log_sum = std::log(scratch.sum());
  args.row_totals[row] = {maximum, log_sum};
  return (maximum - chosen) + log_sum;
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const CrossEntropyForward& args) {
  return scratch_for(args.problem).bytes(cpu);
}

int64_t workspace_bytes(const Cpu& cpu, const CrossEntropyBackward& args) {
  return scratch_for(args.problem).bytes(cpu);
}

void run(const Cpu& cpu, const CrossEntropyForward& args) {
  const Classification& p = args.problem;
  parallel_for(cpu, p.rows, p.classes,
               [&](int64_t row) { args.row_losses[row] = row_loss(cpu, args, row); });
  double total = 0;
  int64_t counted = 0;
  for (int64_t row = 0; row < p.rows; ++row) {
    total += args.row_losses[row];
    counted += p.targets[row] != p.ignored_target;
  }
  const double weight = args.mean && counted > 0 ? 1.0 / static_cast<double>(counted) : 1.0;
  *args.row_weight = static_cast<float>(weight);
  *args.loss = static_cast<float>(total * weight);
}

void run(const Cpu& cpu, const CrossEntropyBackward& args) {
  const Classification& p = args.problem;
  const float weight = *args.dloss * *args.row_weight;
  parallel_for(cpu, p.rows, p.classes, [&](int64_t row) {
    Array gradient{scratch_for(p).get(cpu, 0), p.classes};
    const int32_t target = p.targets[row];
    if (target == p.ignored_target) {
      gradient.setZero();
    } else {
      const LogSumExp total = args.row_totals[row];
      const ConstArray logits = load_array(p.logits, row * p.width, p.classes, gradient.data());
      gradient = (logits - total.maximum) - total.log_sum;
      exponentiate(gradient);
      if (target >= 0 && target < p.classes) gradient[target] -= 1;
      gradient *= weight;
    }
    std::fill(gradient.data() + p.classes, gradient.data() + p.width, 0.0F);
    store(args.dlogits, row * p.width, p.width, gradient.data());
  });
}

}  // namespace hs::kernels
