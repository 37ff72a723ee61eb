#include "run/diagnostics/compare.h"

#include <memory>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/error.h"
#include "halfstep/graph.h"
#include "halfstep/precision.h"
#include "run/training/devices.h"
#include "run/training/setup.h"
#include "src/tensor/batch_layout.h"
#include "src/tensor/context_state.h"

namespace hs {
namespace {

constexpr int kTimedRounds = 9;
constexpr int kProfiledRounds = 5;

std::vector<Variant> variants_for(const Config& config, Device device,
                                  const CompareOptions& options) {
  std::vector<Variant> variants{{"vanilla", Precision::fp32, Kernels::reference()},
                                {"fp32", Precision::fp32, config.kernels}};
  if (device.is_cuda()) variants.push_back({"tf32", Precision::tf32, config.kernels});
  const std::vector levels = options.opt_levels
                                 ? std::vector{OptLevel::O1, OptLevel::O2, OptLevel::O3}
                                 : std::vector{std::max(config.opt_level, OptLevel::O1)};
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    for (const OptLevel level : levels) {
      std::string name{name_of(precision)};
      if (options.opt_levels || level != OptLevel::O1) name += ' ' + std::string{name_of(level)};
      variants.push_back({name, {precision, level}, config.kernels});
    }
  }
  // A CPU only imitates FP8's rounding, and a pass without gradients stays in bf16.
  if (!options.forward_only && (device.is_cuda() || config.precision == Precision::fp8)) {
    variants.push_back({"fp8", {Precision::fp8, levels.front()}, config.kernels});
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
    const Batch batch = setup_.next_batch();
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

/// Runs `work` unless the row has failed. What a variant can cause by itself becomes its failure.
void attempt(Measurement& row, const std::function<void()>& work) {
  if (row.failure) return;
  try {
    work();
  } catch (const Divergence& error) {
    row.failure = error.what();
  } catch (const OutOfMemory& error) {
    row.failure = error.what();
  }
}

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
    for (const Variant& variant : variants_for(config_, device, options_)) {
      comparison.rows.push_back(trained(variant));
    }
    time_in_turns(comparison.rows);
    const Measurement& fp32 = comparison.rows[1];
    if (const Measurement* half = fastest_half(comparison.rows); half && !fp32.failure) {
      Analysis analysis = profiled_in_turns(fp32, *half);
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
      const Amp amp = row.variant.amp;
      if (row.failure || !is_half(amp.dtype()) || amp.precision() == Precision::fp8) continue;
      if (!fastest || speedup_in_turns(row.step, fastest->step) > 1) fastest = &row;
    }
    return fastest;
  }

  std::shared_ptr<Workload> workload(
      const Variant& variant,
      std::function<void(const StepMetrics&)> on_step = [](const StepMetrics&) {}) const {
    Job job = job_;
    Config& config = job.config = config_;
    config.precision = variant.amp.precision();
    config.opt_level = variant.amp.level();
    config.kernels = variant.kernels;
    if (!is_half(variant.amp.dtype())) config.loss_scale.reset();
    return std::make_shared<Workload>(job, options_.forward_only, std::move(on_step));
  }

  /// Runs the config's steps, for the loss and the memory.
  Measurement trained(const Variant& variant) const {
    inform(log_, "measuring ", variant.name);
    Measurement row{.variant = variant};
    attempt(row, [&] {
      const auto step =
          workload(variant, [&](const StepMetrics& metrics) { row.history.push_back(metrics); });
      step->context().reset_peak_memory();
      for (int64_t i = 0; i < steps(); ++i) (*step)();
      step->finish();
      row.peak_memory_bytes = step->context().memory().peak_bytes;
      row.reserved_bytes = step->context().memory().reserved_bytes;
      row.implementations = step->context().implementations();
    });
    return row;
  }

  /// Half of the device is left for its libraries, and on a CPU for other programs.
  bool fit_together(const std::vector<Measurement>& rows) const {
    int64_t bytes = 0;
    for (const Measurement& row : rows) bytes += row.reserved_bytes;
    const Context context{config_.device.value_or(Device::cpu())};
    return bytes <= state_of(context).backend->free_bytes() / 2;
  }

  Contender timed_contender(Measurement& row) const {
    std::optional<BlockTimer> timer;
    attempt(row, [&] {
      const auto step = workload(row.variant);
      timer.emplace(step->context(), [step] { (*step)(); }, options_.seconds / kTimedRounds);
    });
    return [&row, timer] {
      if (timer) attempt(row, [&] { row.step.blocks.push_back(timer->time_block()); });
    };
  }

  void time_in_turns(std::vector<Measurement>& rows) const {
    const bool fit = fit_together(rows);
    inform(log_, fit ? "timing the variants in turns"
                     : "timing the variants in turns, each built again for its turn, since "
                       "they do not fit in memory together");
    std::vector<std::function<Contender()>> makers;
    makers.reserve(rows.size());
    for (Measurement& row : rows) makers.emplace_back([&] { return timed_contender(row); });
    take_turns(makers, kTimedRounds, fit);
    for (Measurement& row : rows) {
      if (!row.failure) row.step = timing_of(row.step.blocks);
    }
  }

  Contender profiled_contender(Variant variant, ProfileSamples& samples) const {
    variant.kernels.graph = true;
    const auto step = workload(variant);
    return samples.contender(step->context(), [step] { (*step)(); });
  }

  Analysis profiled_in_turns(const Measurement& fp32, const Measurement& half) const {
    inform(log_, "profiling ", fp32.variant.name, " and ", half.variant.name);
    ProfileSamples of_fp32;
    ProfileSamples of_half;
    take_turns({[&] { return profiled_contender(fp32.variant, of_fp32); },
                [&] { return profiled_contender(half.variant, of_half); }},
               kProfiledRounds, fit_together({fp32, half}));
    return {.fp32 = {fp32, of_fp32.profile()}, .half = {half, of_half.profile()}};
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
