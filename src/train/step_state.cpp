#include "src/train/step_state.h"

#include <array>
#include <charconv>
#include <cmath>
#include <utility>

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

/// One moment of one parameter, of which this rank may hold only pieces.
class Moment {
 public:
  Moment(std::string name, const Tensor& held, const Partition& partition, Shape shape,
         int64_t offset)
      : name_(std::move(name)), shape_(std::move(shape)), context_(held.context()) {
    for (const Partition::Piece& piece : partition.owned_of({offset, count_elements(shape_)})) {
      pieces_.emplace_back(piece.begin - offset, view_of(held, {piece.size}, piece.moments));
    }
  }

  const std::string& name() const { return name_; }
  const Shape& shape() const { return shape_; }

  /// If the state is not sharded.
  Tensor whole() const { return view_of(pieces_.at(0).second, shape_); }

  Tensor gathered() const {
    Tensor all = Tensor::zeros(context_, shape_);
    for (const auto& [offset, piece] : pieces_)
      view_of(all, piece.shape(), offset).copy_from(piece);
    // As integers, for which adding zeros keeps every bit.
    runtime_of(context_).exchange(kernels::Collective::Kind::all_reduce, all.data(), all.size(),
                                  DType::int32);
    return all;
  }

  void take_from(const Tensor& all) const {
    for (const auto& [offset, piece] : pieces_)
      piece.copy_from(view_of(all, piece.shape(), offset));
  }

 private:
  std::string name_;
  Shape shape_;
  Context context_;
  std::vector<std::pair<int64_t, Tensor>> pieces_;  // each with its offset in the parameter
};

std::vector<Moment> moments_of(AdamEngine& adam) {
  const std::vector<int64_t>& offsets = store_of(adam.parameters()).arenas().offsets;
  std::vector<Moment> moments;
  for (size_t i = 0; i < offsets.size(); ++i) {
    const auto& [name, weight] = adam.parameters().all()[i];
    moments.emplace_back("first_moment." + name, adam.first_moments(), adam.partition(),
                         weight.shape(), offsets[i]);
    moments.emplace_back("second_moment." + name, adam.second_moments(), adam.partition(),
                         weight.shape(), offsets[i]);
  }
  return moments;
}

/// Sharded ones are gathered in the host's memory of rank 0, since no device need have room.
std::vector<NamedTensor> whole_moments(AdamEngine& adam) {
  const Context host{Device::cpu()};
  std::vector<NamedTensor> tensors;
  for (const Moment& moment : moments_of(adam)) {
    if (!adam.partition().is_sharded()) {
      tensors.push_back({moment.name(), moment.whole()});
    } else if (const Tensor all = moment.gathered(); all.context().ranks().rank() == 0) {
      tensors.push_back({moment.name(), Tensor::from_floats(host, all.shape(), all.to_floats())});
    }
  }
  return tensors;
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
  const std::vector<NamedTensor> moments = whole_moments(adam);
  const Ranks& ranks = adam.parameters().context().ranks();
  together(ranks, [&] {
    if (ranks.rank() == 0) save_safetensors(path, moments, metadata);
  });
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

  const std::vector<Moment> moments = moments_of(adam);
  for (const Moment& moment : moments) {
    require(file.shape(moment.name()) == moment.shape(), path.native(), moment.name(),
            " has shape ", file.shape(moment.name()), ", but the model needs ", moment.shape());
  }
  for (const Moment& moment : moments) moment.take_from(file.read(context, moment.name()));
  adam.state().write({&counters.adam, 1});
  adam.per_parameter().write(counters.parameters);
  scaler.state().write({&counters.scale, 1});
  runtime_of(context).upload(runtime_of(context).random_state(), &counters.random,
                             sizeof counters.random);
  return counters.scale.steps;
}

}  // namespace hs
