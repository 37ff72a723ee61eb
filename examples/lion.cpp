// An update rule of your own: Lion (Chen et al., 2023). The optimizer adds the schedule, clipping
// and loss scaling, and the whole step is still one replayed graph.
#include <halfstep/halfstep.h>

#include <iostream>

#include "device_argument.h"

namespace {

using hs::Tensor;

Tensor blend(const Tensor& momentum, const Tensor& gradient, float beta) {
  return hs::add(hs::scale(momentum, beta), hs::scale(gradient, 1 - beta));
}

void lion(hs::ParameterUpdate& p) {
  Tensor& momentum = p.state[0];
  const Tensor direction = hs::sign(blend(momentum, p.gradient, 0.9F));
  const Tensor change = hs::add(direction, hs::scale(p.weight, p.weight_decay));
  p.weight = hs::sub(p.weight, hs::mul(change, p.lr));
  momentum = blend(momentum, p.gradient, 0.99F);
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kSteps = 150;
  const hs::Context context{device_argument(argc, argv)};
  hs::Parameters parameters{context, hs::Precision::fp16};
  const hs::TinyTransformer model{parameters, {.vocab_size = 256, .dim = 64, .layers = 2}};
  const hs::Optimizer optimizer{
      parameters,
      hs::UpdateRule::custom(
          {.name = "lion", .state = {"momentum"}, .update = lion, .elementwise = true}),
      {.lr = 2e-3F,
       .weight_decay = 0.1F,
       .clip_norm = 1,
       .schedule = {hs::Schedule::Kind::cosine, 10, kSteps}}};

  int captures = 0;
  hs::TrainStep step{optimizer, [&](const hs::Batch& batch) {
                       ++captures;
                       return model.loss(batch);
                     }};
  std::vector<int32_t> ids(10000);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(i % 256);
  hs::TokenBatches batches{context, hs::Tokens{ids}, {.batch_size = 8, .seq_len = 32}};
  for (int i = 0; i < kSteps; ++i) step(batches.next());

  const float loss = step.finish().loss;
  std::cout << "loss " << loss << " with " << captures << " graph on " << context.device_name()
            << '\n';
  return loss < 0.5F && captures == 1 ? 0 : 1;
}
