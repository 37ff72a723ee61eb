#include "run/diagnostics/compare.h"

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/error.h"
#include "halfstep/graph.h"
#include "halfstep/precision.h"
#include "run/diagnostics/verdict.h"
#include "run/training/devices.h"
#include "run/training/setup.h"
#include "src/data/batch_layout.h"

namespace hs {
namespace {

std::vector<Variant> variants_for(const Config& config, Device device, bool opt_levels) {
  std::vector<Variant> variants{{"vanilla", Precision::fp32, Kernels::reference()},
                                {"fp32", Precision::fp32, config.kernels}};
  if (device.is_cuda()) variants.push_back({"tf32", Precision::tf32, config.kernels});
  const std::vector levels = opt_levels ? std::vector{OptLevel::O1, OptLevel::O2, OptLevel::O3}
                                        : std::vector{std::max(config.opt_level, OptLevel::O1)};
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    for (const OptLevel level : levels) {
      std::string name{name_of(precision)};
      if (opt_levels || level != OptLevel::O1) name += ' ' + std::string{name_of(level)};
      variants.push_back({name, {precision, level}, config.kernels});
    }
  }
  const Context context{device};
  std::erase_if(variants, [&](const Variant& variant) {
    return why_unsupported(context, variant.amp.precision()).has_value();
  });
  return variants;
}

/// One variant's step, on a fresh batch at each call: a training step, or the loss under Inference.
class Workload {
 public:
  Workload(const Job& job, bool forward_only, std::function<void(const StepMetrics&)> on_step)
      : setup_(make_context(job.config, nullptr), job, nullptr), on_step_(std::move(on_step)) {
    if (!forward_only) training_.emplace(setup_.make_train_step(on_step_));
  }

  const Context& context() const { return setup_.context; }

  void operator()() {
    const Batch batch = setup_.batches->next();
    if (training_) {
      (*training_)(batch);
    } else if (context().kernels().graph) {
      replay_forward(batch);
    } else {
      forward(batch);
    }
  }

  /// Waits, and reports the steps that `on_step` has not had.
  void finish() {
    if (training_) {
      training_->finish();
    } else {
      on_step_({.step = 1, .loss = loss_.item()});
    }
  }

 private:
  void forward(const Batch& batch) {
    const Inference inference{context()};
    const Autocast autocast{context(), setup_.parameters.amp()};
    loss_ = setup_.model.objective.loss(batch);
  }

  void replay_forward(const Batch& batch) {
    if (graph_) {
      copy_batch(batch, captured_);
    } else {
      captured_ = batch;
      graph_.emplace(context(), [&] { forward(captured_); });
    }
    graph_->replay();
  }

  Setup setup_;
  std::function<void(const StepMetrics&)> on_step_;
  std::optional<TrainStep> training_;
  Batch captured_;
  std::optional<Graph> graph_;
  Tensor loss_;
};

class Comparer {
 public:
  Comparer(const Job& job, const CompareOptions& options, const Logger& log)
      : job_(job), config_(job.config), options_(options), log_(log) {
    if (config_.steps == 0 && !options.forward_only) {
      config_.reject("train.steps", "is 0, which leaves nothing to compare");
    }
    if (options.forward_only) config_.grad_accum = 1;
    config_.device = chosen_device(config_, log);
  }

  Comparison run() const {
    const Device device = config_.device.value_or(Device::cpu());
    Comparison comparison{.config_name = config_.name,
                          .device = device,
                          .device_name = Context{device}.device_name(),
                          .forward_only = options_.forward_only,
                          .steps = steps(),
                          .batch_size = config_.data.batch_size * config_.grad_accum,
                          .seq_len = config_.data.seq_len};
    for (const Variant& variant : variants_for(config_, device, options_.opt_levels)) {
      comparison.rows.push_back(measure(variant));
    }
    const Measurement& fp32 = comparison.rows[1];
    if (const Measurement* half = fastest_half(comparison.rows); half && !fp32.failure) {
      Analysis analysis{.fp32 = profiled(fp32), .half = profiled(*half)};
      analysis.verdict = judge(config_, comparison.rows, analysis.fp32, analysis.half);
      comparison.analysis = analysis;
    }
    return comparison;
  }

 private:
  int64_t steps() const { return options_.forward_only ? 1 : config_.steps; }

  static const Measurement* fastest_half(const std::vector<Measurement>& rows) {
    const Measurement* fastest = nullptr;
    for (const Measurement& row : rows) {
      if (row.failure || !is_half(row.variant.amp.dtype())) continue;
      if (!fastest || row.step.median < fastest->step.median) fastest = &row;
    }
    return fastest;
  }

  Workload workload(const Variant& variant, std::function<void(const StepMetrics&)> on_step) const {
    Config config = config_;
    config.precision = variant.amp.precision();
    config.opt_level = variant.amp.level();
    config.kernels = variant.kernels;
    if (!is_half(variant.amp.dtype())) config.loss_scale.reset();
    Job job = job_;
    job.config = config;
    return {job, options_.forward_only, std::move(on_step)};
  }

  /// First the config's steps, for the loss; then more of the same, for the time.
  Measurement measure(const Variant& variant) const {
    log_(LogLevel::info, "measuring " + variant.name);
    Measurement row{.variant = variant};
    try {
      Workload step = workload(variant, [&](const StepMetrics& metrics) {
        if (metrics.step <= steps()) row.history.push_back(metrics);
      });
      step.context().reset_peak_memory();
      for (int64_t i = 0; i < steps(); ++i) step();
      step.finish();
      row.peak_memory_bytes = step.context().memory().peak_bytes;
      row.implementations = step.context().implementations();
      row.step = time_calls(step.context(), std::ref(step), options_.seconds);
    } catch (const Divergence& error) {
      row.failure = error.what();
    } catch (const OutOfMemory& error) {
      row.failure = error.what();
    }
    return row;
  }

  ProfiledMeasurement profiled(const Measurement& row) const {
    log_(LogLevel::info, "profiling " + row.variant.name);
    Variant replayed = row.variant;
    replayed.kernels.graph = true;
    Workload step = workload(replayed, [](const StepMetrics&) {});
    return {row, profile_graph(step.context(), std::ref(step))};
  }

  const Job& job_;
  Config config_;
  CompareOptions options_;
  const Logger& log_;
};

}  // namespace

Comparison compare(const Job& job, const CompareOptions& options, const Logger& log) {
  return Comparer{job.in_one_shape(), options, log}.run();
}

}  // namespace hs
