#include "run/training/reference_scores.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/safetensors.h"
#include "models/loading/lora_file.h"
#include "run/data/examples.h"
#include "run/training/devices.h"
#include "src/distributed/agreement.h"
#include "src/formats/checkpoint.h"

namespace hs {
namespace {

constexpr const char* kReferenceFile = "reference.safetensors";
/// Fixed, so that the scores' rounding does not follow the run's micro-batch.
constexpr int64_t kScoredTokens = 4096;
/// An index travels in fp32.
constexpr size_t kMostScores = 1U << 24;

/// Stored as in training, so that the first step finds the same numbers.
std::shared_ptr<Backbone> load_as_trained(const SavedModel& start, Parameters parameters,
                                          const Config& run) {
  const bool has_frozen_base = run.lora.rank > 0;
  return start.load(parameters, start.config(), start.lora(), [&] {
    for (const Member& member : Scope{parameters}.members()) {
      if (member.owner == Owner::body && (has_frozen_base || !member.projections.empty()))
        parameters.freeze(member.name);
    }
    if (has_frozen_base) quantize_frozen(parameters, run.frozen_dtype);
  });
}

}  // namespace

std::shared_ptr<ReferenceScores> ReferenceScores::attach(Task& task, Opener open_start) {
  if (!task.reference) return nullptr;
  auto scores = std::make_shared<ReferenceScores>();
  scores->score_ = task.reference;
  scores->open_start_ = std::move(open_start);
  task.finish = [scores, before = task.finish](std::span<Example> examples) {
    if (before) before(examples);
    for (Example& example : examples) scores->note(example);
  };
  return scores;
}

void ReferenceScores::note(Example& example) {
  const auto [found, is_new] = indices_.emplace(hash_of_tokens(example), scores_.size());
  example.values = {static_cast<float>(found->second)};
  if (is_new) {
    require(scores_.size() < kMostScores, "the records", "they have over ", kMostScores,
            " sequences to score");
    scores_.push_back(0);
    missing_.push_back(
        {example.ids, example.token_types, example.targets, example.label, example.values});
  }
  for (Example& part : example.parts) note(part);
}

void ReferenceScores::read(const std::filesystem::path& checkpoint) {
  if (!std::filesystem::exists(checkpoint / kReferenceFile)) return;
  const SafetensorsFile file{Checkpoint{checkpoint}.file(kReferenceFile)};
  const Context host{Device::cpu(), {.log = nullptr}};
  const std::vector<int32_t> halves = file.read(host, "hashes").to_ints();
  scores_ = file.read(host, "scores").to_floats();
  require(halves.size() == 2 * scores_.size(), checkpoint.native(), kReferenceFile,
          " needs a hash for each score");
  for (size_t i = 0; i < scores_.size(); ++i)
    indices_[std::bit_cast<uint64_t>(std::array{halves[2 * i], halves[(2 * i) + 1]})] = i;
}

void ReferenceScores::write(const std::filesystem::path& checkpoint) const {
  std::vector<int32_t> halves(2 * scores_.size());
  for (const auto& [hash, index] : indices_)
    std::ranges::copy(std::bit_cast<std::array<int32_t, 2>>(hash), &halves[2 * index]);
  const Context host{Device::cpu(), {.log = nullptr}};
  save_safetensors(checkpoint / kReferenceFile,
                   {{"hashes", Tensor::from_ints(host, {std::ssize(scores_), 2}, halves)},
                    {"scores", Tensor::from_floats(host, {std::ssize(scores_)}, scores_)}});
}

std::vector<std::span<const Example>> ReferenceScores::missing_batches() {
  std::ranges::sort(missing_, {}, [](const Example& one) {
    return std::pair{-std::ssize(one.ids), one.values[0]};
  });
  std::vector<std::span<const Example>> batches;
  for (std::span<const Example> rest{missing_}; !rest.empty();
       rest = rest.subspan(batches.back().size())) {
    const size_t rows = std::max<size_t>(kScoredTokens / rest.front().ids.size(), 1);
    batches.push_back(rest.first(std::min(rows, rest.size())));
  }
  return batches;
}

std::vector<float> ReferenceScores::score_own_batches(
    const std::vector<std::span<const Example>>& batches, const Config& run,
    const Logger& log) const {
  const SavedModel start = open_start_();
  const Context context{chosen_device(run, nullptr),
                        {.kernels = run.kernels, .log = only_warnings(log)}};
  const Parameters parameters{
      context, {chosen_precision(run.precision, context.device()), run.opt_level, run.fp8}};
  const std::shared_ptr<const Backbone> model = load_as_trained(start, parameters, run);
  const Inference inference{context};
  const Autocast autocast{context, parameters.amp()};
  std::vector<float> scores;
  for (size_t i = run.ranks.rank(); i < batches.size(); i += run.ranks.count()) {
    const Tensor found = score_(*model, pad_batch(context, batches[i], start.config()));
    require(found.size() == std::ssize(batches[i]), "Task",
            "its reference must give one number for each row");
    std::ranges::copy(found.to_floats(), std::back_inserter(scores));
  }
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); }))
    throw Error{"the starting model's scores are not finite; try a precision with more range"};
  return scores;
}

void ReferenceScores::score_missing(const Config& run, const Logger& log) {
  if (missing_.empty()) return;
  inform(log, "scoring ", missing_.size(), " sequences with the starting model");
  const std::vector<std::span<const Example>> batches = missing_batches();
  std::vector<float> own;
  run_collectively(run.ranks, [&] { own = score_own_batches(batches, run, log); });
  const std::string bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(float));
  for (int rank = 0; rank < run.ranks.count(); ++rank) {
    const std::string theirs = broadcast(run.ranks, rank, bytes);
    const char* next = theirs.data();
    for (size_t i = rank; i < batches.size(); i += run.ranks.count()) {
      for (const Example& one : batches[i]) {
        std::memcpy(&scores_[static_cast<size_t>(one.values[0])], next, sizeof(float));
        next += sizeof(float);
      }
    }
  }
  missing_ = {};
}

std::function<Tensor(const Batch&)> ReferenceScores::lookup(const Context& context) const {
  return
      [table = Tensor::from_floats(context, {std::ssize(scores_)}, scores_)](const Batch& batch) {
        return gather(table, 0, reshape(cast(batch.at("values"), DType::int32), {-1}));
      };
}

SavedModel open_starting_model(const Config& run, const SavedModel& checkpoint) {
  const std::filesystem::path start = run.init_from.value_or("");
  // A run that began with adapters has stored their base as `model.base`.
  const bool began_with_adapters = holds_adapters(start) || (run.base && !exists(start));
  if (checkpoint.lora() && !began_with_adapters) return SavedModel{checkpoint.base(), nullptr};
  require(exists(start), start.native(),
          "the model that the run started from is not there, and records that the run has not seen "
          "need its scores");
  return SavedModel{start, nullptr, RunCheckpoint::newest, checkpoint.base()};
}

}  // namespace hs
