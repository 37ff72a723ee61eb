#include "src/train/step_state.h"

#include <array>
#include <charconv>
#include <cmath>

#include "halfstep/safetensors.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

constexpr const char* kFormatKey = "halfstep_state";
constexpr const char* kFormat = "1";

/// The host's copy of what the device counts.
struct Counters {
  Counters(const AdamEngine& engine, const LossScaler& scaler, const Context& context)
      : adam(engine.state().read()),
        parameters(engine.per_parameter().read_all()),
        scale(scaler.state().read()) {
    runtime_of(context).download(&random, runtime_of(context).random_state(), sizeof random);
  }

  template <class Visit>
  void for_each(const Parameters& names, const Visit& visit) {
    visit("steps", scale.steps);
    visit("adam_steps", adam.steps);
    visit("loss_scale", scale.scale);
    visit("clean_steps", scale.clean_steps);
    visit("stuck_steps", scale.stuck_steps);
    visit("random_seed", random.seed);
    visit("random_draws", random.draws);
    for (size_t i = 0; i < parameters.size(); ++i) {
      visit("updates." + names.all()[i].name, parameters[i].updates);
    }
  }

  kernels::AdamState adam;
  std::vector<kernels::AdamParameter> parameters;
  kernels::LossScaleState scale;
  kernels::RandomState random{};
};

std::vector<NamedTensor> moments_of(AdamEngine& adam) {
  const std::vector<int64_t>& offsets = store_of(adam.parameters()).arenas().offsets;
  std::vector<NamedTensor> moments;
  for (size_t i = 0; i < offsets.size(); ++i) {
    const auto& [name, weight] = adam.parameters().all()[i];
    moments.push_back(
        {"first_moment." + name, view_of(adam.first_moments(), weight.shape(), offsets[i])});
    moments.push_back(
        {"second_moment." + name, view_of(adam.second_moments(), weight.shape(), offsets[i])});
  }
  return moments;
}

const char* kind_of(const LossScaler& scaler) { return scaler.is_dynamic() ? "dynamic" : "fixed"; }

}  // namespace

void save_step_state(const std::filesystem::path& path, AdamEngine& adam,
                     const LossScaler& scaler) {
  Metadata metadata{{kFormatKey, kFormat}, {"loss_scaling", kind_of(scaler)}};
  Counters{adam, scaler, adam.parameters().context()}.for_each(
      adam.parameters(), [&](const std::string& key, auto value) {
        std::array<char, 32> text{};
        metadata[key] = {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
      });
  save_safetensors(path, moments_of(adam), metadata);
}

int64_t load_step_state(const std::filesystem::path& path, AdamEngine& adam,
                        const LossScaler& scaler) {
  const Context& context = adam.parameters().context();
  const SafetensorsFile file{path};
  Metadata metadata = file.metadata();
  require(metadata[kFormatKey] == kFormat, path.native(),
          "this is not a TrainStep's state of format ", kFormat);
  Counters counters{adam, scaler, context};
  const kernels::LossScaleState configured = counters.scale;
  counters.for_each(adam.parameters(), [&](const std::string& key, auto& value) {
    const std::string& text = metadata[key];
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    require(error == std::errc{} && end == text.data() + text.size() && text[0] != '-' &&
                std::isfinite(value),
            path.native(), key, " is \"", text, "\", but must be a number of at least 0");
  });
  // Only a dynamic scale was learned; any other is the new run's to choose.
  if (!scaler.is_dynamic() || metadata["loss_scaling"] != kind_of(scaler)) {
    counters.scale.scale = configured.scale;
  }

  file.read_into(moments_of(adam));
  adam.state().write({&counters.adam, 1});
  adam.per_parameter().write(counters.parameters);
  scaler.state().write({&counters.scale, 1});
  runtime_of(context).upload(runtime_of(context).random_state(), &counters.random,
                             sizeof counters.random);
  return counters.scale.steps;
}

}  // namespace hs
