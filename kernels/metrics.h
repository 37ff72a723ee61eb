#pragma once

#include "kernels/kernel.h"
#include "kernels/loss_scale.h"
#include "kernels/optimizer_step.h"

namespace hs::kernels {

struct StepRecord {
  int64_t finished_ns;  // by the device's clock
  float loss;
  float lr;
  float grad_norm;
  float loss_scale;
  int32_t skipped;
};

/// Appends a finished step's numbers to a ring in memory that the host can read.
struct RecordStep {
  const float* loss;
  const OptimizerState* optimizer;
  const GradientReport* gradients;
  const LossScaleState* loss_scale;
  StepRecord* ring;
  int64_t capacity;

  HS_HOST_DEVICE void operator()(int64_t now_ns) const {
    ring[(loss_scale->steps - 1) % capacity] = {.finished_ns = now_ns,
                                                .loss = *loss,
                                                .lr = optimizer->lr,
                                                .grad_norm = gradients->norm,
                                                .loss_scale = loss_scale->last_scale,
                                                .skipped = optimizer->skipped};
  }
};

/// Writes the device's time, once all earlier work has finished.
struct ReadClock {
  int64_t* nanoseconds;
};

void run(const Cpu&, const ReadClock&);
void run(const Cuda&, const ReadClock&);
void run(const Cpu&, const RecordStep&);
void run(const Cuda&, const RecordStep&);

}  // namespace hs::kernels
