#include "src/nn/initialization.h"

#include "halfstep/error.h"
#include "halfstep/ops.h"
#include "src/base/scoped_value.h"
#include "src/nn/parameter_store.h"
#include "src/tensor/storage.h"

namespace hs {

struct DeferredDraw {
  Tensor weight;
  float deviation;
  kernels::RandomState generator;  // as it was when the weight was added
};

Tensor Scope::add_normal(const std::string& name, const Shape& shape, float deviation) const {
  std::vector<DeferredDraw>* deferred = ParameterStore::of(parameters_).deferred_draws;
  if (!deferred) return add(name, shape, [&] { return randn(context(), shape, deviation); });

  const kernels::RandomState generator = state_of(context()).random.read();
  state_of(context()).random.write({generator.seed, generator.draws + 1});
  Tensor weight = add(name, shape, nullptr);
  deferred->push_back({weight.detach(), deviation, generator});
  return weight;
}

void with_deferred_initialization(Parameters& parameters, const std::function<void()>& build,
                                  const std::function<void()>& load) {
  ParameterStore& store = ParameterStore::of(parameters);
  std::vector<DeferredDraw> deferred;
  try {
    const ScopedValue deferring{store.deferred_draws, &deferred};
    build();
  } catch (const InputError&) {
    store.place();  // so that the program is left with no parameter that lacks memory
    throw;
  }
  store.place();
  load();

  const RandomGenerator& random = state_of(parameters.context()).random;
  const kernels::RandomState now = random.read();
  for (const auto& [weight, deviation, generator] : deferred) {
    if (TensorParts::view(weight).storage->version > 0) continue;
    random.write(generator);
    weight.copy_from(randn(parameters.context(), weight.shape(), deviation));
  }
  random.write(now);
}

}  // namespace hs
