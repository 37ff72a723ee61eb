#include "kernels/activation.h"
#include "kernels/cuda/each_pack.cuh"
#include "kernels/cuda/nonlinearities.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

template <class F>
void activate(const Cuda& cuda, const Activate& args) {
  if (!args.dy.data) {
    for_each_pack(cuda, "activation", args.size, [args] __device__(int64_t index, int count) {
      const Pack x = load(args.x, index, count);
      store(args.y, index, count, generate([&](int i) { return F::at(x[i]).value; }));
    });
    return;
  }
  for_each_pack(cuda, "activation backward", args.size,
                [args] __device__(int64_t index, int count) {
                  const RawPack dy = fetch(args.dy, index, count);
                  const Pack x = load(args.x, index, count);
                  const Pack derivative = generate([&](int i) { return F::at(x[i]).derivative; });
                  store(args.y, index, count, derivative * unpack(dy, args.dy.dtype));
                });
}

}  // namespace

void run(const Cuda& cuda, const Activate& args) {
  switch (args.f) {
    case Nonlinearity::relu: activate<Relu>(cuda, args); break;
    case Nonlinearity::gelu: activate<Gelu>(cuda, args); break;
    case Nonlinearity::gelu_tanh: activate<GeluTanh>(cuda, args); break;
  }
}

}  // namespace hs::kernels
