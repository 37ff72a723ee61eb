// The matmuls on either side of an MLP's activation.
#include "kernels/hopper/activation_epilogue.cuh"
#include "kernels/hopper/fp8_epilogue.cuh"

namespace hs::kernels::hopper {
namespace {

using enum Fp8Format;
using enum Pass;

/// Returns `choose(F{})` for the function that `f` names.
template <class Choose>
auto for_function(Nonlinearity f, const Choose& choose) {
  if (f == Nonlinearity::relu) return choose(cuda::Relu{});
  return f == Nonlinearity::gelu ? choose(cuda::Gelu{}) : choose(cuda::GeluTanh{});
}

auto forward_kernel(const ActivatedLinear& args) {
  const HiddenActivation& activation = args.activation;
  return for_type_of<forward>(args.product, [&]<auto Type>() {
    constexpr DType kHalf = kHalfOf<Type>;
    if constexpr (std::is_same_v<decltype(Type), DType>) {
      if (activation.gate.is_exact_gelu)
        return linear_then<Type, ActivatedLinear, Gate<kHalf, false, true>>();
    }
    if (activation.is_gated) {
      return activation.is_masked() ? linear_then<Type, ActivatedLinear, Gate<kHalf, true>>()
                                    : linear_then<Type, ActivatedLinear, Gate<kHalf, false>>();
    }
    return for_function(activation.f, []<class F>(F) {
      return linear_then<Type, ActivatedLinear, Activate<kHalfOf<Type>, F>>();
    });
  });
}

template <auto Type, class Part>
auto gradient_then() {
  return ping_pong<Type, backward, ActivatedLinear, Scale<Type>, Part>;
}

auto backward_kernel(const ActivatedLinear& args) {
  return for_type_of<backward>(args.product, [&]<auto Type>() {
    constexpr DType kHalf = kHalfOf<Type>;
    if constexpr (std::is_same_v<decltype(Type), DType>) {
      if (args.activation.gate.is_exact_gelu)
        return gradient_then<Type, GateBackward<kHalf, false, true>>();
    }
    if (!args.activation.is_gated) return gradient_then<Type, ActivateBackward<kHalf>>();
    return args.activation.is_masked() ? gradient_then<Type, GateBackward<kHalf, true>>()
                                       : gradient_then<Type, GateBackward<kHalf, false>>();
  });
}

auto rounding_kernel(const ActivatedLinear& args) {
  const HiddenActivation& activation = args.activation;
  if (args.pass == backward) {
    return activation.is_gated ? ping_pong<e5m2, backward, RoundedActivation, BackwardToFp8<2>>
                               : ping_pong<e5m2, backward, RoundedActivation, BackwardToFp8<1>>;
  }
  if (activation.is_gated) return linear_then<e4m3, RoundedActivation, GateToFp8>();
  return for_function(activation.f, []<class F>(F) {
    return linear_then<e4m3, RoundedActivation, ActivateToFp8<F>>();
  });
}

Refusal refusal(const Cuda& /*cuda*/, const ActivatedLinear& args) {
  const MatmulShape& s = args.product.shape;
  // For generation a tile of 128 rows would be nearly empty.
  const bool has_few_rows = s.m == 1 || (s.m <= kBlockRows && s.n * s.k > kCachedWeights);
  if (has_few_rows && !args.is_training && !args.product.is_fp8()) return "";
  if (Refusal refusal = ping_pong_refusal(args.product)) return refusal;
  if (args.activation.gate.is_exact_gelu &&
      (args.product.is_fp8() || args.activation.is_masked())) {
    return "the fused kernel takes geglu_erf only in a half type, and with no dropout";
  }
  const int parts = args.pass == forward ? args.activation.parts() : 1;
  return s.n % (parts * kPack) == 0 ? Refusal{} : kNeedsWholePacks;
}

int64_t survey_bytes(const Cuda& /*cuda*/, const ActivatedLinear& args) {
  return args.rounded.scale ? sizeof(Survey) : 0;
}

void run(const Cuda& cuda, const ActivatedLinear& args) {
  const bool is_forward = args.pass == forward;
  const char* name = is_forward ? "activated linear" : "activated linear backward";
  Mainloop mainloop{args.product, args.pass};
  if (is_forward && args.activation.is_gated) mainloop.pair_halves();
  if (args.rounded.scale) {
    auto* derivatives = static_cast<DerivativeTile*>(args.saved[0]);
    const RoundedActivation rounded{
        args.product, args.activation.gate, derivatives, {args.rounded}};
    start_with_fp8_result(cuda, name, rounding_kernel(args), mainloop, rounded);
  } else {
    start_ping_pong(cuda, name, is_forward ? forward_kernel(args) : backward_kernel(args), mainloop,
                    args);
  }
}

}  // namespace

const Kernel<ActivatedLinear> kActivatedLinear{
    "wgmma", Generation::hopper, refusal, {run, survey_bytes}};

}  // namespace hs::kernels::hopper
