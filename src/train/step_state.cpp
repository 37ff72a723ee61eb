#include "src/train/step_state.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/distributed/agreement.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

constexpr const char* kFormatKey = "halfstep_state";
constexpr const char* kFormat = "1";
constexpr const char* kRulesKey = "update_rules";

/// The host's copy of what the device counts.
struct Counters {
  Counters(const StepContext& step, const LossScaler& scaler)
      : optimizer(step.optimizer.read()),
        parameters(step.on_device.read_all()),
        scale(scaler.state().read()),
        random(state_of(step.parameters.context()).random.read()) {}

  template <class Visit>
  void for_each(const Parameters& names, const Visit& visit) {
    visit("steps", scale.steps);
    visit("adam_steps", optimizer.steps);  // so named whatever the rule
    visit("loss_scale", scale.scale);
    visit("clean_steps", scale.clean_steps);
    visit("stuck_steps", scale.stuck_steps);
    visit("random_seed", random.seed);
    visit("random_draws", random.draws);
    for (size_t i = 0; i < parameters.size(); ++i) {
      visit("updates." + names.all()[i].name, parameters[i].updates);
    }
  }

  kernels::OptimizerState optimizer;
  std::vector<kernels::ParameterState> parameters;
  kernels::LossScaleState scale;
  kernels::RandomState random;
};

Tensor all_gathered(const Context& context, const StateTensor& state) {
  Tensor all = Tensor::zeros(context, state.shape);
  for (const auto& [offset, piece] : state.pieces)
    copy_elements(piece, view_of(all, piece.shape(), offset));
  // As integers, for which adding zeros keeps every bit.
  exchange(kernels::Collective::Kind::all_reduce,
           tensor_over(context, TensorParts::view(all).storage->memory, state.shape, DType::int32));
  return all;
}

/// Sharded ones are gathered in the host's memory of rank 0, since no device need have room.
std::vector<NamedTensor> whole_state(OptimizerEngine& optimizer, HostCopies* copies) {
  const Context& context = optimizer.parameters().context();
  const bool is_sharded = optimizer.step().is_sharded;
  std::optional<HostCopies> unpinned;
  if (is_sharded && !copies) copies = &unpinned.emplace(context, 0);

  std::vector<NamedTensor> tensors;
  for (const StateTensor& state : optimizer.state_tensors()) {
    const Tensor whole =
        is_sharded ? all_gathered(context, state) : view_of(state.pieces.at(0).second, state.shape);
    if (context.ranks().rank() > 0) continue;
    tensors.push_back({state.name, copies ? copies->add(whole) : whole});
  }
  return tensors;
}

/// A parameter that was never updated has a state of zeros, which the file lacks if it was frozen.
/// One that was updated gets its state back even if it is frozen now, so that nothing is lost.
void load_rule_state(const SafetensorsFile& file, const std::string& path,
                     OptimizerEngine& optimizer, const Counters& counters) {
  std::vector<size_t> updated;
  for (size_t i = 0; i < counters.parameters.size(); ++i) {
    if (counters.parameters[i].updates > 0) updated.push_back(i);
  }
  ParameterStore::of(optimizer.parameters()).give_arenas(updated);

  const std::vector<StateTensor> states = optimizer.state_tensors();
  const std::vector<std::string> names = file.names();
  const auto is_stored = [&](const StateTensor& state) {
    return counters.parameters[state.parameter].updates > 0 ||
           std::ranges::binary_search(names, state.name);
  };
  for (const StateTensor& state : states) {
    if (!is_stored(state)) continue;
    require(file.shape(state.name) == state.shape, path, state.name, " has shape ",
            file.shape(state.name), ", but the model needs ", state.shape);
  }
  for (const StateTensor& state : states) {
    for (const auto& [offset, piece] : state.pieces) {
      is_stored(state) ? file.read_part(state.name, offset, piece)
                       : piece.copy_from(Tensor::zeros(piece.context(), piece.shape()));
    }
  }
}

const char* kind_of(const LossScaler& scaler) { return scaler.is_dynamic() ? "dynamic" : "fixed"; }

}  // namespace

StepState step_state_of(OptimizerEngine& optimizer, const LossScaler& scaler, HostCopies* copies) {
  Metadata metadata{{kFormatKey, kFormat},
                    {"loss_scaling", kind_of(scaler)},
                    {kRulesKey, optimizer.rule_names()}};
  Counters{optimizer.step(), scaler}.for_each(
      optimizer.parameters(), [&](const std::string& key, auto value) {
        std::array<char, 32> text{};
        metadata[key] = {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
      });
  return {whole_state(optimizer, copies), std::move(metadata)};
}

void save_step_state(const std::filesystem::path& path, OptimizerEngine& optimizer,
                     const LossScaler& scaler) {
  const StepState state = step_state_of(optimizer, scaler, nullptr);
  const Ranks& ranks = optimizer.parameters().context().ranks();
  run_collectively(ranks, [&] {
    if (ranks.rank() == 0) save_safetensors(path, state.tensors, state.metadata);
  });
}

int64_t load_step_state(const std::filesystem::path& path, OptimizerEngine& optimizer,
                        const LossScaler& scaler) {
  const Context& context = optimizer.parameters().context();
  const SafetensorsFile file{path};
  Metadata metadata = file.metadata();
  require(metadata[kFormatKey] == kFormat, path.native(),
          "this is not a TrainStep's state of format ", kFormat);
  const std::string& rules =
      metadata.try_emplace(kRulesKey, "adam").first->second;  // as in release 1
  require(rules == optimizer.rule_names(), path.native(), "it holds the state of ",
          printable(shortened(rules)), ", but the update rule is ", optimizer.rule_names(),
          "; to change the rule, start anew from the weights alone");

  Counters counters{optimizer.step(), scaler};
  const kernels::LossScaleState configured = counters.scale;
  counters.for_each(optimizer.parameters(), [&](const std::string& key, auto& value) {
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

  load_rule_state(file, path, optimizer, counters);
  optimizer.step().optimizer.write({&counters.optimizer, 1});
  optimizer.step().on_device.write(counters.parameters);
  scaler.state().write({&counters.scale, 1});
  state_of(context).random.write(counters.random);
  return counters.scale.steps;
}

}  // namespace hs
