#include "run/training/memory_plan.h"

#include <algorithm>
#include <ranges>

#include "models/shared/model_shape.h"
#include "run/training/devices.h"
#include "src/base/require.h"
#include "src/base/text.h"

namespace hs {
namespace {

/// It leaves room for what a dry run does not see: graphs, and the code of the libraries' kernels.
int64_t usable_bytes(const DryRunResult& result) {
  return result.free_bytes - std::min<int64_t>(result.free_bytes / 16, 1 << 30);
}

bool fits(const DryRunResult& result) {
  return result.memory.reserved_bytes <= usable_bytes(result);
}

/// Far more than any kernels need, so that a small job starts without a dry run.
bool is_surely_small(const Config& config) {
  const TransformerConfig& model = config.model;
  const int64_t of_a_block = 64 * (model.dim + model.query_width() + model.mlp_width()) +
                             (16 * model.heads * config.data.seq_len);
  const int64_t of_a_token = (2 * model.layers * of_a_block) + (16 * model.vocab_size);
  const auto tokens = static_cast<double>(config.data.batch_size * config.data.seq_len);
  const double bytes = (24 * count_weights(model)) + (tokens * static_cast<double>(of_a_token));
  return 4 * bytes < static_cast<double>(memory_of(chosen_device(config, nullptr)));
}

/// Settings that take less memory than a job's own, and what a dry run found of them.
struct Variant {
  int64_t bytes() const { return result.memory.reserved_bytes; }

  Config config;
  DryRunResult result;
  std::string flags{};
};

struct Setting {
  std::string text;
  std::function<void(Config&)> apply;
};

Variant try_with(Job job, Variant variant, const Setting& setting) {
  setting.apply(variant.config);
  // Its batches have the job's own size, and would need less than a step.
  if (variant.config.data.batch_size != job.config.data.batch_size) job.data.validation.count = 0;
  job.config = variant.config;
  job.size_validation();
  return {variant.config, dry_run(job, nullptr), variant.flags + " --set " + setting.text};
}

/// The largest micro-batch that fits, or else one of one row.
Variant in_smaller_batches(const Job& job, const Variant& base) {
  const int64_t rows = job.config.data.batch_size;
  for (int64_t size = rows / 2;; --size) {
    if (rows % size != 0) continue;
    const int64_t parts = job.config.grad_accum * rows / size;
    const auto apply = [&](Config& config) {
      config.data.batch_size = size;
      config.grad_accum = parts;
    };
    Variant smaller =
        try_with(job, base,
                 {concatenate("data.batch_size=", size, " --set train.grad_accum=", parts), apply});
    if (size == 1 || fits(smaller.result)) return smaller;
  }
}

/// The job itself, and then what changes only the speed and the rounding. Each includes the last.
std::vector<Variant> exact_variants(const Job& job, const DryRunResult& own) {
  std::vector<Variant> variants{{job.config, own}};
  if (!job.config.model.recompute || job.config.model.kept_blocks > 0) {
    const auto apply = [](Config& config) {
      config.model.recompute = true;
      config.model.kept_blocks = 0;
    };
    variants.push_back(try_with(job, variants.back(), {"train.recompute=true", apply}));
  }
  if (job.config.data.batch_size > 1) variants.push_back(in_smaller_batches(job, variants.back()));
  return variants;
}

/// These can cost accuracy, so Halfstep never chooses them.
std::vector<Setting> inexact_settings(const Config& own) {
  std::vector<Setting> settings;
  if (!own.from_program.empty()) return settings;
  if (own.optimizer.state == StateStorage::fp32) {
    settings.push_back({"optimizer.state=compact",
                        [](Config& config) { config.optimizer.state = StateStorage::compact; }});
  }
  const bool adds_lora = own.init_from && own.lora.rank == 0;
  if (!adds_lora && own.lora.rank == 0 && own.freeze.empty()) return settings;
  for (const auto& [name, type] : names_of(FrozenType{})) {
    if (type < own.frozen_dtype || (type == own.frozen_dtype && !adds_lora)) continue;
    const std::string dtype = type == own.frozen_dtype ? "" : "model.frozen_dtype=" + name;
    settings.push_back(
        {adds_lora ? "lora.rank=16" + (dtype.empty() ? "" : " --set " + dtype) : dtype,
         [adds_lora, type = type](Config& config) {
           if (adds_lora) config.lora.rank = 16;
           config.frozen_dtype = type;
         }});
  }
  return settings;
}

/// Over the first of `bases` with which it fits, or else the one with which it needs least. That
/// need not be the last, since accumulating takes fp32 gradients. Nothing if the job refuses it.
std::optional<Variant> best_with(const Job& job, const std::vector<Variant>& bases,
                                 const Setting& setting) try {
  std::vector<Variant> tried;
  for (const Variant& base : bases) {
    tried.push_back(try_with(job, base, setting));
    if (fits(tried.back().result)) return tried.back();
  }
  return std::ranges::min(tried, {}, &Variant::bytes);
} catch (const InputError&) {
  return std::nullopt;
}

std::string sentence_on(const char* opening, std::span<const Variant> variants) {
  std::vector<std::string> choices;
  for (const Variant& variant : variants) {
    choices.push_back(concatenate(mebibytes(variant.bytes()),
                                  fits(variant.result) ? ", which fits," : "", " with",
                                  variant.flags));
  }
  return choices.empty() ? ""
                         : concatenate(". ", opening, " it would need ", listed(choices, "; "));
}

/// Activations grow in line with the rows, so the first guess mostly fits.
void shrink_micro_batches(Job& job, DryRunResult& result) {
  const int64_t& rows = job.config.data.batch_size;
  for (bool is_first = true; !fits(result) && rows > 1; is_first = false) {
    const int64_t room = usable_bytes(result) - result.state_bytes;
    const int64_t of_a_row = (result.memory.reserved_bytes - result.state_bytes) / rows;
    const int64_t guess = room / std::max<int64_t>(of_a_row, 1);
    job.split_steps(std::clamp<int64_t>(guess, 1, is_first ? rows - 1 : rows / 2));
    result = dry_run(job, nullptr);
  }
}

/// The fewest with which the job fits, or all of them.
void recompute_blocks(Job& job, DryRunResult& result) {
  TransformerConfig& model = job.config.model;
  model.recompute = true;
  std::map<int64_t, DryRunResult> tried;
  const auto fits_with = [&](int64_t kept) {
    model.kept_blocks = kept;
    if (!tried.contains(kept)) tried[kept] = dry_run(job, nullptr);
    return fits(result = tried[kept]);
  };
  if (!fits_with(0)) return;
  const auto counts = std::views::iota(1, static_cast<int>(model.layers));
  fits_with(std::ranges::partition_point(counts, fits_with) - counts.begin());
}

}  // namespace

std::optional<DryRunResult> plan_memory(Job& job, const Logger& log) {
  Config& config = job.config;
  // A dry run would call the program's own functions, which it does not expect.
  if (!config.from_program.empty() || is_surely_small(config)) return std::nullopt;
  DryRunResult result = dry_run(job, nullptr);
  const int64_t fastest = config.data.batch_size;
  const int64_t fewest_parts = config.grad_accum;
  if (config.chooses(Choice::batch_size)) shrink_micro_batches(job, result);
  if (config.recompute || fits(result)) return result;

  recompute_blocks(job, result);
  if (!fits(result) && fewest_parts == 1 && config.grad_accum > 1) {
    Job whole = job;  // which needs no fp32 gradients to accumulate in
    DryRunResult of_whole;
    whole.split_steps(fastest);
    recompute_blocks(whole, of_whole);
    if (fits(of_whole)) std::tie(job, result) = std::pair{whole, of_whole};
  }
  const TransformerConfig& model = config.model;
  inform(log, "train.recompute: ", model.layers - model.kept_blocks, " of ",
         quantity(model.layers, "block"), ", since the run does not fit with fewer");
  return result;
}

std::string advice_on_memory(const Job& job, const DryRunResult& result) {
  const std::vector<Variant> exact = exact_variants(job, result);
  std::vector<Variant> inexact;
  for (const Setting& setting : inexact_settings(job.config)) {
    if (const auto variant = best_with(job, exact, setting)) inexact.push_back(*variant);
  }
  const bool any_fits = std::ranges::any_of(exact, fits, &Variant::result) ||
                        std::ranges::any_of(inexact, fits, &Variant::result);
  return concatenate("The run needs ", mebibytes(result.memory.reserved_bytes),
                     ", of which weights, gradients and the optimizer's state take ",
                     mebibytes(result.state_bytes), ", and ", to_string(result.device), " has ",
                     mebibytes(result.free_bytes), " free",
                     sentence_on("With the same results,", std::span{exact}.subspan(1)),
                     sentence_on("At some cost in accuracy,", inexact),
                     any_fits ? ""
                              : ". Lower data.seq_len, choose a smaller model, or set "
                                "parallel.shard_optimizer=true on several ranks");
}

}  // namespace hs
