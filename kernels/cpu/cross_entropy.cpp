#include "kernels/cross_entropy.h"

#include <atomic>
#include <cmath>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/parallel.h"

namespace hs::kernels {

using namespace cpu;

namespace {

ThreadScratch scratch_for(const Classification& problem) { return {1, problem.width}; }

struct RowLoss {
  float loss;
  LogSumExp totals;
};

RowLoss row_loss(const Cpu& cpu, const Classification& p, int64_t row, BadIndex* bad_target) {
  const int32_t target = p.targets[row];
  if (target == p.ignored_target) return {};
  if (target < 0 || target >= p.classes) {
    std::atomic_ref{*bad_target}.store({target, static_cast<int32_t>(p.classes - 1)});
    return {NAN, {NAN, NAN}};
  }
  float* scratch = scratch_for(p).get(cpu, 0);
  const float* logits = load(p.logits, row * p.width, p.classes, scratch);
  const float chosen = logits[target];
  const float maximum = maximum_of(p.classes, logits);
  const float log_sum = std::log(exponentiate(p.classes, logits, maximum, scratch));
  return {(maximum - chosen) + log_sum, {maximum, log_sum}};
}

void row_gradient(const Cpu& cpu, const Classification& p, int64_t row, LogSumExp totals,
                  float weight, Output to) {
  float* gradient = scratch_for(p).get(cpu, 0);
  const int32_t target = p.targets[row];
  const int64_t counted = target == p.ignored_target ? 0 : p.classes;
  const float* logits = load(p.logits, row * p.width, counted, gradient);
  each(counted, [=](int64_t i) {
    gradient[i] = exponential((logits[i] - totals.maximum) - totals.log_sum);
  });
  if (target >= 0 && target < counted) gradient[target] -= 1;
  scale(counted, weight, gradient);
  std::fill(gradient + counted, gradient + p.width, 0.0F);
  store(to, row * p.width, p.width, gradient);
}

}  // namespace

int64_t workspace_bytes(const Cpu& cpu, const CrossEntropyForward& args) {
  return scratch_for(args.problem).bytes(cpu);
}

int64_t workspace_bytes(const Cpu& cpu, const CrossEntropyBackward& args) {
  return scratch_for(args.problem).bytes(cpu);
}

int64_t workspace_bytes(const Cpu& cpu, const CrossEntropyInPlace& args) {
  return scratch_for(args.problem).bytes(cpu);
}

void run(const Cpu& cpu, const CrossEntropyForward& args) {
  const Classification& p = args.problem;
  vectorized_for(cpu, p.rows, p.classes, [&](int64_t row) {
    const auto [loss, totals] = row_loss(cpu, p, row, args.bad_target);
    args.row_losses[row] = loss;
    args.row_totals[row] = totals;
  });
}

void run(const Cpu& cpu, const CrossEntropyBackward& args) {
  const Classification& p = args.problem;
  vectorized_for(cpu, p.rows, p.classes, [&](int64_t row) {
    row_gradient(cpu, p, row, args.row_totals[row], args.weight(row), args.dlogits);
  });
}

void run(const Cpu& cpu, const CrossEntropyInPlace& args) {
  const Classification& p = args.problem;
  vectorized_for(cpu, p.rows, p.classes, [&](int64_t row) {
    const auto [loss, totals] = row_loss(cpu, p, row, args.bad_target);
    args.row_losses[row] = loss;
    row_gradient(cpu, p, row, totals, args.weight, args.gradient());
  });
}

void run(const Cpu& /*cpu*/, const CrossEntropyTotal& args) {
  double total = 0;
  int64_t counted = 0;
  for (int64_t row = 0; row < args.rows; ++row) {
    total += args.row_losses[row];
    counted += args.targets[row] != args.ignored_target;
  }
  const double weight = args.mean && counted > 0 ? 1.0 / static_cast<double>(counted) : 1.0;
  *args.row_weight = static_cast<float>(weight);
  *args.loss = static_cast<float>(total * weight);
}

}  // namespace hs::kernels
