// A classifier on a frozen trunk, through halfstep::run. A language model first learns sequences
// that count up or down. A new head then learns which way a sequence counts, once in one go and
// once with a stop in between, and both runs end with the same bits.
#include <halfstep/halfstep.h>
#include <halfstep/run.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "device_argument.h"

namespace {

namespace fs = std::filesystem;
using hs::Tensor;

constexpr int64_t kNumbers = 16;
constexpr int64_t kWidth = 12;

/// Example `index` has from 3 to kWidth numbers. An odd one counts down.
int32_t length_of(int64_t index) { return static_cast<int32_t>(3 + index / 2 % (kWidth - 2)); }

int32_t number_at(int64_t index, int64_t place) {
  return static_cast<int32_t>((index / 7 + (index % 2 == 0 ? place : kNumbers - place)) % kNumbers);
}

/// With the next number as each one's target, or with the direction as the row's.
hs::Batch collate(const hs::Context& context, std::span<const int64_t> indices, bool classify) {
  const int64_t rows = std::ssize(indices);
  std::vector<int32_t> ids;
  std::vector<int32_t> next;
  std::vector<int32_t> lengths;
  std::vector<int32_t> last;
  std::vector<int32_t> directions;
  for (const int64_t index : indices) {
    for (int64_t place = 0; place < kWidth; ++place) {
      const bool is_real = place < length_of(index);
      ids.push_back(is_real ? number_at(index, place) : 0);
      next.push_back(is_real ? number_at(index, place + 1) : hs::kIgnoredTarget);
    }
    lengths.push_back(length_of(index));
    last.push_back(length_of(index) - 1);
    directions.push_back(static_cast<int32_t>(index % 2));
  }
  return {Tensor::from_ints(context, {rows, kWidth}, ids),
          classify ? Tensor::from_ints(context, {rows}, directions)
                   : Tensor::from_ints(context, {rows, kWidth}, next),
          {{"lengths", Tensor::from_ints(context, {rows}, lengths)},
           {"last", Tensor::from_ints(context, {rows, 1, 1}, last)}}};
}

hs::Dataset dataset(bool classify) {
  return {2000, [classify](const hs::Context& context, std::span<const int64_t> indices) {
            return collate(context, indices, classify);
          }};
}

struct Classifier {
  /// From the hidden state of each sequence's last real token.
  Tensor logits(const hs::Batch& batch) const {
    const Tensor states = trunk.hidden_states(batch);
    const Tensor last = hs::broadcast_to(batch.at("last"), {states.dim(0), 1, states.dim(2)});
    return head(mlp(hs::reshape(hs::gather(states, 1, last), {states.dim(0), -1})));
  }

  hs::TinyTransformer trunk;

  hs::Mlp mlp;
  hs::Linear head;
};

hs::Objective build_classifier(hs::Parameters& parameters, const hs::SavedModel& pretrained) {
  const hs::TinyTransformer trunk{parameters, pretrained.config()};
  pretrained.load_into(parameters);
  const int64_t dim = pretrained.config().dim;
  const Classifier model{
      trunk, {parameters, "classifier.mlp", dim, 2 * dim}, {parameters, "classifier.head", dim, 2}};
  return {.loss =
              [model](const hs::Batch& batch) {
                return hs::cross_entropy(model.logits(batch), batch.targets);
              },
          .metrics =
              [model](const hs::Batch& batch) {
                const Tensor right = hs::eq(hs::argmax(model.logits(batch)), batch.targets);
                const Tensor rows =
                    Tensor::full(right.context(), {}, static_cast<float>(right.size()));
                return std::vector<hs::Metric>{{"accuracy", hs::sum(right), rows}};
              }};
}

std::vector<float> weight_in(const hs::RunResult& run, const std::string& name) {
  const hs::Context host{hs::Device::cpu()};
  return hs::SafetensorsFile{run.checkpoint / "model.safetensors"}.read(host, name).to_floats();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string device = "device=" + hs::to_string(device_argument(argc, argv));
  const fs::path folder =
      fs::temp_directory_path() / ("frozen_classifier-" + std::to_string(getpid()));
  const auto overrides = [&](const char* name, const char* more) {
    return std::vector<std::string>{device, "optimizer.lr=5e-3",
                                    "train={steps: 150, deterministic: true}", more,
                                    "train.out_dir=" + (folder / name).string()};
  };

  const hs::RunResult pretraining = hs::train(
      {.config = "tiny.yaml",
       .overrides = overrides(
           "trunk", "model={vocab_size: 16, dim: 64, layers: 1, heads: 1, tie_embeddings: true}"),
       .training_data = dataset(false)});
  const hs::SavedModel pretrained{pretraining.folder};

  const char* freeze = "train.freeze=[tokens, positions, blocks, norm]";
  hs::RunOptions options{.config = "tiny.yaml",
                         .overrides = overrides("whole", freeze),
                         .model =
                             [&](hs::Parameters& parameters, const hs::TransformerConfig&) {
                               return build_classifier(parameters, pretrained);
                             },
                         .training_data = dataset(true)};
  const hs::RunResult whole = hs::train(options);

  options.overrides = overrides("stopped", freeze);
  options.should_stop = [](int64_t steps) { return steps == 70; };
  const hs::RunResult stopped = hs::train(options);
  const hs::RunResult resumed = hs::train(
      {.resume = stopped.folder, .model = options.model, .training_data = options.training_data});

  const float accuracy = whole.latest ? whole.latest->metrics.at("accuracy") : 0;
  const bool same_bits =
      weight_in(resumed, "classifier.head.weight") == weight_in(whole, "classifier.head.weight");
  const bool trunk_stood_still = weight_in(resumed, "norm.bias") == weight_in(stopped, "norm.bias");
  std::cout << "accuracy " << accuracy << "; stopped at step " << stopped.steps
            << " and resumed to " << (same_bits ? "the same bits" : "other weights") << '\n';
  fs::remove_all(folder);
  return accuracy > 0.95F && same_bits && trunk_stood_still && stopped.steps == 70 ? 0 : 1;
}
