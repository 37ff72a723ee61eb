// Teaches a small Transformer to count. The whole step is one replayed graph. Under mpirun,
// the ranks share the work.
#include <halfstep/halfstep.h>

#include <iostream>

int main() {
  const hs::Ranks ranks = hs::Ranks::from_launcher();
  const hs::Context context{hs::best_device(ranks), {.ranks = ranks}};
  hs::Parameters parameters{context, hs::best_precision(context.device())};
  const hs::TinyTransformer model{parameters, {.vocab_size = 256, .dim = 64, .layers = 2}};
  const hs::FusedAdam adam{parameters, {.lr = 3e-3F}};
  hs::TrainStep step{adam, [&](const hs::Batch& batch) { return model.loss(batch); }};

  std::vector<int32_t> ids(10000);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(i % 256);
  hs::TokenBatches batches{context, hs::Tokens{ids}, {.batch_size = 8, .seq_len = 32}};

  for (int i = 0; i < 100; ++i) step(batches.next());
  const float loss = step.finish().loss;
  if (ranks.rank() == 0) std::cout << "loss " << loss << " on " << context.device_name() << '\n';
  return loss < 0.5 ? 0 : 1;
}
