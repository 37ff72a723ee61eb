#include "run/data/own_dataset.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/kernel.h"
#include "run/data/step_size.h"
#include "src/base/host_random.h"
#include "src/base/require.h"

namespace hs {
namespace {

void refuse_data_keys(const Config& config) {
  const auto refuse_if = [&](bool is_set, const char* key) {
    if (is_set) config.reject(key, "is set, but the program brings its own data; leave it out");
  };
  refuse_if(config.data.path.has_value(), "data.path");
  refuse_if(config.data.val_path.has_value(), "data.val_path");
  refuse_if(config.data.tokenizer.has_value(), "data.tokenizer");
}

int64_t held_out_of(const Config& config, int64_t size) {
  const int64_t count = std::llround(static_cast<double>(size) * config.data.val_fraction);
  if (config.data.val_fraction > 0 && (count == 0 || count == size)) {
    config.reject("data.val_fraction", "would hold out ", count, " of the ", size,
                  " examples; change it, or set it to 0");
  }
  return count;
}

/// The same examples, with a random `count` of them at the end, in mixed order.
Dataset with_sample_last(const Dataset& dataset, int64_t count) {
  const auto order = std::make_shared<std::vector<int64_t>>(
      HostRandom{0, RandomUse::split}.permutation(dataset.size));
  std::sort(order->begin(), order->end() - count);
  return {dataset.size, [dataset, order](const Context& context, std::span<const int64_t> places) {
            std::vector<int64_t> indices;
            for (const int64_t place : places) indices.push_back((*order)[place]);
            return dataset.collate(context, indices);
          }};
}

}  // namespace

void require_examples(const char* options, const char* name, const Dataset& dataset) {
  require(dataset.size > 0 && dataset.collate, options, name,
          " needs at least one example, and a collate function");
}

ValidationBatches batches_in_order(const Dataset& dataset, int64_t first, int64_t count,
                                   int64_t rows) {
  return {kernels::ceil_div(count, rows), [=](const Context& context, int64_t index) {
            std::vector<int64_t> indices(std::min(rows, count - index * rows));
            std::iota(indices.begin(), indices.end(), first + index * rows);
            return dataset.collate(context, indices);
          }};
}

TaskData own_dataset_data(Config& config, const Dataset& training,
                          const std::optional<Dataset>& validation) {
  refuse_data_keys(config);
  require_examples("RunOptions", "training_data", training);
  if (validation) require_examples("RunOptions", "validation_data", *validation);

  choose_usual_sizes(config);
  const int64_t rows = rows_of_eval_batch(config);
  const int64_t held_out = validation ? 0 : held_out_of(config, training.size);
  const bool mixes = config.data.split == Split::hash;
  const Dataset all = mixes && held_out > 0 ? with_sample_last(training, held_out) : training;
  const Dataset kept{all.size - held_out, all.collate};
  choose_step_for_records(config, kept.size, config.data.seq_len);
  settle_step_rows(config, config.data.seq_len, false);
  int64_t validated = validation ? validation->size : held_out;
  if (config.eval_batches > 0) validated = std::min(validated, config.eval_batches * rows);
  Dataset scored = validation.value_or(all);
  if (validation && mixes && validated < scored.size)
    scored = with_sample_last(scored, scored.size);

  return {.description = "the program's own",
          .unit = "examples",
          .training_size = kept.size,
          .validation_size = validated,
          .rows_per_epoch = kept.size,
          .training = batches_from<DatasetBatches>(
              kept, DatasetBatchOptions{.shuffle = config.data.shuffle,
                                        .seed = static_cast<uint64_t>(config.seed)}),
          .validation = batches_in_order(scored, validation ? 0 : kept.size, validated, rows)};
}

}  // namespace hs
