// A model of your own, in the autocast and GradScaler loop that PyTorch users know. It learns which
// of ten outputs of a random linear map is the largest.
#include <halfstep/halfstep.h>

#include <algorithm>
#include <iostream>

namespace {

constexpr int64_t kFeatures = 32;
constexpr int64_t kClasses = 10;

struct Classifier {
  explicit Classifier(hs::Parameters& parameters)
      : hidden(parameters, "hidden", kFeatures, 128),
        norm(parameters, "norm", 128),
        output(parameters, "output", 128, kClasses) {}

  hs::Tensor operator()(const hs::Tensor& x) const { return output(hs::relu(norm(hidden(x)))); }

  hs::Linear hidden;
  hs::FusedLayerNorm norm;
  hs::Linear output;
};

hs::Batch make_data(const hs::Context& context, int64_t rows) {
  const hs::Tensor inputs = hs::randn(context, {rows, kFeatures});
  const std::vector<float> scores =
      hs::linear(inputs, hs::randn(context, {kClasses, kFeatures})).to_floats();
  std::vector<int32_t> labels;
  for (auto row = scores.begin(); row != scores.end(); row += kClasses) {
    labels.push_back(static_cast<int32_t>(std::max_element(row, row + kClasses) - row));
  }
  return {inputs, hs::Tensor::from_ints(context, {rows}, labels)};
}

}  // namespace

int main() {
  const hs::Context context{hs::best_device()};
  hs::Parameters parameters{context, hs::Precision::fp16};
  const Classifier model{parameters};
  hs::FusedAdam adam{parameters, {.lr = 3e-3F}};
  hs::GradScaler scaler{context};
  const hs::Batch data = make_data(context, 512);

  hs::Tensor loss;
  for (int i = 0; i < 100; ++i) {
    adam.zero_grad();
    {
      const hs::Autocast autocast{context, hs::Precision::fp16};
      loss = hs::cross_entropy(model(data.inputs), data.targets);
    }
    hs::backward(scaler.scale(loss));
    scaler.step(adam);
    scaler.update();
  }
  std::cout << "loss " << loss.item() << " at loss scale " << scaler.state().scale << '\n';
  return loss.item() < 0.1 ? 0 : 1;
}
