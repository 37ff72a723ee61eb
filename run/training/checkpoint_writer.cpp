#include "run/training/checkpoint_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "halfstep/error.h"
#include "src/base/text.h"
#include "src/data/widened_safetensors.h"
#include "src/distributed/agreement.h"
#include "src/ops/finite.h"
#include "src/optim/engine.h"
#include "src/train/step_state.h"

namespace hs {
namespace {

using namespace std::chrono_literals;

std::vector<NamedTensor> saved_weights(const Setup& setup) {
  std::vector<NamedTensor> weights;
  for (const auto& [name, weight] : setup.parameters.all()) {
    if (!setup.model.unsaved.contains(name)) weights.push_back({name, weight.detach()});
  }
  return weights;
}

/// An update can overflow although its gradients were finite.
void require_finite(const std::vector<NamedTensor>& weights, int64_t step) {
  for (const auto& [name, weight] : weights) {
    if (is_finite(weight)) continue;
    throw Divergence{fmt::format(
        "step {}: the weight {} is not finite, so nothing was saved. Try a lower learning rate",
        step, name)};
  }
}

bool saves_before_its_end(const Job& job) {
  const auto comes_early = [&](int64_t every) { return every > 0 && every < job.config.steps; };
  return comes_early(job.config.checkpoint_every) ||
         job.config.optimizer.schedule.kind == Schedule::Kind::wsd ||
         (comes_early(job.config.eval_every) && job.data.validation.count > 0);
}

/// Half of what training leaves, since the system and the files' cache need some too.
int64_t host_memory_to_spare(const Context& context) {
  const int64_t taken =
      context.device().is_cuda() ? 0 : context.ranks().count() * context.memory().reserved_bytes;
  return std::max<int64_t>(host_memory_limit() - taken, 0) / 2;
}

/// A step on the CPU is slow beside a write, and the copy would take training's own memory.
int64_t most_copy_bytes(const Context& context) {
  return context.device().is_cuda() ? int64_t{8} << 30 : int64_t{256} << 20;
}

void warn_of_no_copy(const Logger& log, int64_t bytes, const std::string& cause) {
  warn(log, "training will wait while checkpoints are written, since a copy takes ",
       mebibytes(bytes), ": ", cause);
}

}  // namespace

int64_t checkpoint_bytes(const Setup& setup) {
  int64_t elements = 0;
  const std::vector<NamedTensor>& all = setup.parameters.all();
  for (size_t i = 0; i < all.size(); ++i) {
    if (!all[i].tensor.requires_grad()) continue;
    const auto rule = OptimizerEngine::rule_for(setup.job.update_rule, setup.parameters, i);
    elements += std::ssize(rule->description().state) * all[i].tensor.size();
  }
  for (const auto& [name, weight] : saved_weights(setup)) elements += weight.size();
  return std::max<int64_t>(4 * elements, 1);
}

int64_t checkpoint_copy_bytes(const Setup& setup, const TrainStep& step, const Logger& log) {
  if (!saves_before_its_end(setup.job)) return 0;
  int64_t bytes = TrainStepParts::state_bytes(step);
  for (const auto& [name, weight] : saved_weights(setup)) {
    bytes += HostCopies::bytes_for(weight.shape(), weight.dtype());
  }
  if (bytes > most_copy_bytes(setup.context)) return 0;
  const int64_t spare = host_memory_to_spare(setup.context);
  if (bytes <= spare) return bytes;
  warn_of_no_copy(log, bytes, "the host can spare " + mebibytes(spare));
  return 0;
}

CheckpointWriter::CheckpointWriter(const Setup& setup, Logger log)
    : setup_(setup), ranks_(setup.context.ranks()), log_(std::move(log)) {}

void CheckpointWriter::start_in(RunFolder* folder, const std::optional<EarlierRun>& earlier) {
  folder_ = folder;
  if (earlier && earlier->checkpoint) saved_ = earlier->progress;
}

void CheckpointWriter::reserve_copy(const TrainStep& step) {
  if (!folder_ || std::exchange(has_reserved_, true)) return;
  const int64_t bytes = checkpoint_copy_bytes(setup_, step, log_);
  try {
    if (bytes > 0) copies_.emplace(setup_.context, bytes);
  } catch (const OutOfMemory& error) {
    warn_of_no_copy(log_, bytes, error.what());
  }
}

void CheckpointWriter::save(const TrainStep& step, const RunProgress& progress) {
  const auto paused_at = Clock::now();
  wait_on_all_ranks();
  std::vector<NamedTensor> weights = saved_weights(setup_);
  run_collectively(ranks_, [&] {
    if (folder_) require_finite(weights, progress.step);
    if (!copies_) return;
    copies_->clear();
    for (NamedTensor& weight : weights) weight.tensor = copies_->add(weight.tensor);
  });
  const StepState state = TrainStepParts::state(step, copies_ ? &*copies_ : nullptr);

  const auto write_model = [this, weights, state](const std::filesystem::path& folder) {
    setup_.job.describe_model(folder);
    save_widened_safetensors(folder / Checkpoint::kWeights, weights);
    save_safetensors(folder / Checkpoint::kStepState, state.tensors, state.metadata);
  };
  const auto write = [this, write_model, progress, older = saved_] {
    if (older) folder_->remove_old_checkpoints(*older, progress.trend);
    folder_->save_checkpoint(progress, write_model);
  };
  run_collectively(ranks_, [&] {
    if (!folder_) return;
    start(write, copies_.has_value());
    pending_ = Pending{progress, Clock::now() - paused_at};
    if (!copies_) wait();
  });
}

void CheckpointWriter::poll(const LossTrend& trend) {
  if (!folder_ || is_busy_after(0s)) return;
  wait();
  if (!saved_ || trend.sound_step < saved_->step || std::exchange(has_pruned_, true)) return;
  start([this, saved = *saved_, trend] { folder_->remove_old_checkpoints(saved, trend); }, true);
}

void CheckpointWriter::wait() {
  if (!work_.valid()) return;
  const std::optional<Pending> written = std::exchange(pending_, std::nullopt);
  const Seconds writing = work_.get();
  if (!written) return;
  saved_ = written->progress;
  has_pruned_ = false;
  const std::string path = checkpoint_path(folder_->path(), written->progress.step);
  inform(log_,
         copies_ ? fmt::format(
                       "saved {} (training paused {:.3f} s; written in the background in {:.3f} s)",
                       path, written->pause.count(), writing.count())
                 : fmt::format("saved {} (in {:.3f} s)", path, (written->pause + writing).count()));
}

void CheckpointWriter::finish(const LossTrend& trend) {
  wait_on_all_ranks();
  run_collectively(ranks_, [&] {
    if (folder_ && saved_) folder_->remove_old_checkpoints(*saved_, trend, true);
  });
}

bool CheckpointWriter::is_busy_after(Seconds patience) const {
  return work_.valid() && work_.wait_for(patience) == std::future_status::timeout;
}

void CheckpointWriter::wait_on_all_ranks() {
  // In short spells, or the others would take a slow disk for a rank that has stopped.
  while (on_any_rank(ranks_, is_busy_after(100ms))) {
  }
  run_collectively(ranks_, [&] { wait(); });
}

void CheckpointWriter::start(std::function<void()> work, bool in_background) {
  // Deferred work is done by `wait`. That also serves if no thread can be started.
  const auto policy =
      in_background ? std::launch::async | std::launch::deferred : std::launch::deferred;
  work_ = std::async(policy, [work = std::move(work)] {
    const auto started = Clock::now();
    work();
    return Seconds{Clock::now() - started};
  });
}

}  // namespace hs
