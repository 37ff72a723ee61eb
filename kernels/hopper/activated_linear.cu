// The matmuls on either side of an MLP's activation.
#include "kernels/hopper/activation_epilogue.cuh"
#include "kernels/hopper/fp8_activation_epilogue.cuh"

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
    if (activation.is_gated) {
      return activation.is_masked() ? linear_then<Type, ActivatedLinear, Gate<kHalf, true>>()
                                    : linear_then<Type, ActivatedLinear, Gate<kHalf, false>>();
    }
    return for_function(activation.f, []<class F>(F) {
      return linear_then<Type, ActivatedLinear, Activate<kHalfOf<Type>, F>>();
    });
  });
}

auto rounding_forward_kernel(const HiddenActivation& activation) {
  if (activation.is_gated) return linear_then<e4m3, RoundedActivation, GateToFp8>();
  return for_function(activation.f, []<class F>(F) {
    return linear_then<e4m3, RoundedActivation, ActivateToFp8<F>>();
  });
}

template <auto Type, class Part>
auto gradient_then() {
  return ping_pong<Type, backward, ActivatedLinearBackward, Scale<Type>, Part>;
}

auto backward_kernel(const ActivatedLinearBackward& args) {
  return for_type_of<backward>(args.product, [&]<auto Type>() {
    constexpr DType kHalf = kHalfOf<Type>;
    if (!args.activation.is_gated) return gradient_then<Type, ActivateBackward<kHalf>>();
    return args.activation.is_masked() ? gradient_then<Type, GateBackward<kHalf, true>>()
                                       : gradient_then<Type, GateBackward<kHalf, false>>();
  });
}

auto rounding_backward_kernel(const HiddenActivation& activation) {
  return activation.is_gated ? ping_pong<e5m2, backward, RoundedActivation, BackwardToFp8<2>>
                             : ping_pong<e5m2, backward, RoundedActivation, BackwardToFp8<1>>;
}

template <class Args>
RoundedActivation rounding(const Args& args) {
  const auto* derivatives = static_cast<const DerivativeTile*>(args.saved[0]);
  return {
      args.product, args.activation.gate, const_cast<DerivativeTile*>(derivatives), {args.rounded}};
}

template <class Args>
int64_t survey_bytes(const Cuda& /*cuda*/, const Args& args) {
  return args.rounded.scale ? sizeof(Survey) : 0;
}

Refusal forward_refusal(const Cuda& /*cuda*/, const ActivatedLinear& args) {
  const MatmulShape& s = args.product.shape;
  // For generation a tile of 128 rows would be nearly empty.
  if (s.m == 1 && !args.is_training && !args.product.is_fp8()) return "";
  if (Refusal refusal = ping_pong_refusal(args.product)) return refusal;
  return s.n % (args.activation.parts() * kPack) == 0 ? Refusal{} : kNeedsWholePacks;
}

Refusal backward_refusal(const Cuda& /*cuda*/, const ActivatedLinearBackward& args) {
  return ping_pong_refusal(args.product);
}

void run_forward(const Cuda& cuda, const ActivatedLinear& args) {
  constexpr const char* kName = "activated linear";
  Mainloop mainloop{args.product, forward};
  if (args.activation.is_gated) mainloop.pair_halves();
  if (!args.rounded.scale)
    return start_ping_pong(cuda, kName, forward_kernel(args), mainloop, args);
  start_with_fp8_result(cuda, kName, rounding_forward_kernel(args.activation), mainloop,
                        rounding(args));
}

void run_backward(const Cuda& cuda, const ActivatedLinearBackward& args) {
  constexpr const char* kName = "activated linear backward";
  const Mainloop mainloop{args.product, backward};
  if (!args.rounded.scale)
    return start_ping_pong(cuda, kName, backward_kernel(args), mainloop, args);
  start_with_fp8_result(cuda, kName, rounding_backward_kernel(args.activation), mainloop,
                        rounding(args));
}

}  // namespace

const Kernel<ActivatedLinear> kActivatedLinear{
    "wgmma", Generation::hopper, forward_refusal, {run_forward, survey_bytes}};
const Kernel<ActivatedLinearBackward> kActivatedLinearBackward{
    "wgmma", Generation::hopper, backward_refusal, {run_backward, survey_bytes}};

}  // namespace hs::kernels::hopper
