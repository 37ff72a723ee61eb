#include "kernels/activation.h"
#include "kernels/cuda/elementwise.cuh"

namespace hs::kernels {

using namespace cuda;

namespace {

struct Relu {
  __device__ static float value(float x) { return x <= 0 ? 0 : x; }
  __device__ static float slope(float x) { return x <= 0 ? 0 : 1; }
};

struct Gelu {
  __device__ static float gate(float x) { return 0.5F + 0.5F * erff(x * kInvSqrt2); }
  __device__ static float value(float x) { return x * gate(x); }
  __device__ static float slope(float x) {
    return gate(x) + x * kInvSqrt2Pi * __expf(-0.5F * x * x);
  }
};

struct GeluTanh {
  __device__ static float gate(float x) {
    return __fdividef(1, 1 + __expf(-x * (kGeluLinear + kGeluCubic * x * x)));
  }
  __device__ static float value(float x) { return x * gate(x); }
  __device__ static float slope(float x) {
    const float g = gate(x);
    const float saturation = x * g * (1 - g);  // zero long before the cubic term could overflow
    return g + saturation * kGeluLinear + saturation * x * x * (3 * kGeluCubic);
  }
};

struct Rsqrt {
  __device__ static float value(float x) { return rsqrtf(x); }
  __device__ static float slope(float x) { return -0.5F * rsqrtf(x) / x; }
};

template <class F>
struct Forward {
  Activate args;

  __device__ void operator()(int64_t index, int count) const {
    const Pack x = load(args.x, index, count);
    store(args.y, index, count, generate([&](int i) { return F::value(x[i]); }));
  }
};

template <class F>
struct Backward {
  Activate args;

  __device__ void operator()(int64_t index, int count) const {
    const RawPack dy = fetch(args.dy, index, count);
    const Pack x = load(args.x, index, count);
    const Pack slope = generate([&](int i) { return F::slope(x[i]); });
    store(args.y, index, count, slope * unpack(dy, args.dy.dtype));
  }
};

template <class F>
void activate(const Cuda& cuda, const Activate& args) {
  if (args.dy.data) {
    for_each_pack(cuda, "activation backward", args.size, Backward<F>{args});
  } else {
    for_each_pack(cuda, "activation", args.size, Forward<F>{args});
  }
}

}  // namespace

void run(const Cuda& cuda, const Activate& args) {
  switch (args.f) {
    case Nonlinearity::relu: activate<Relu>(cuda, args); break;
    case Nonlinearity::gelu: activate<Gelu>(cuda, args); break;
    case Nonlinearity::gelu_tanh: activate<GeluTanh>(cuda, args); break;
    case Nonlinearity::rsqrt: activate<Rsqrt>(cuda, args); break;
  }
}

}  // namespace hs::kernels
