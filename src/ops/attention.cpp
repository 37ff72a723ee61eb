#include "kernels/attention.h"

#include <type_traits>

#include "src/autograd/tape.h"
#include "src/ops/qkv.h"
#include "src/ops/reference.h"

namespace hs {
namespace {

template <class Lane>
constexpr bool kIsCuda = std::is_same_v<Lane, kernels::Cuda>;

bool choose_cudnn(const Context& context, const kernels::AttentionProblem& problem,
                  bool with_backward) {
  Runtime& runtime = runtime_of(context);
  return runtime.with_lane([&]<class Lane>(const Lane& lane) {
    if constexpr (kIsCuda<Lane>) {
      const auto refusal = cudnn_refusal(lane, problem, with_backward);
      runtime.note("attention", refusal ? "tiled fp32 kernel" : "cuDNN", refusal.value_or(""));
      return !refusal;
    } else {
      runtime.note("attention", "blocked, on Eigen");
      return false;
    }
  });
}

template <class Pass>
void launch_pass(const Context& context, bool via_cudnn, const Pass& pass) {
  if constexpr (kWithCuda) {
    if (via_cudnn) {
      runtime_of(context).launch_on_gpu(kernels::ViaCudnn<Pass>{pass});
      return;
    }
  }
  launch(context, pass);
}

/// cuDNN needs 16-byte alignment, which only a slice can lack.
Tensor aligned(const Tensor& tensor) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(address_of(tensor)) % 16 == 0;
  return is_aligned ? tensor : copy_of(tensor, tensor.dtype());
}

}  // namespace

Tensor attention(const Tensor& qkv, const AttentionOptions& options) {
  const DType dtype = result_type(kAttention, {qkv});
  const kernels::QkvShape shape = qkv_shape(kAttention, qkv, options.heads, options.kv_heads);
  const Context& context = qkv.context();
  if (context.kernels().attention == KernelChoice::reference) {
    return cast(reference_attention(cast(qkv, dtype), shape, options), dtype);
  }
  const DropoutDraw draw{kAttention, context, options.dropout};
  const kernels::AttentionProblem p{shape, dtype, options.causal,
                                    runtime_of(context).deterministic(), draw.rate()};
  const Tensor packed = aligned(autocast_to(qkv, dtype));
  const Tensor y = uninitialized(context, {p.batch, p.length, p.width()}, dtype);
  const DeviceArray<float> log_sum_exp{context, p.batch * p.heads * p.length};
  const bool empty = y.size() == 0;
  const bool via_cudnn = !empty && choose_cudnn(context, p, will_record({qkv}));
  if (!empty) {
    launch_pass(context, via_cudnn,
                kernels::AttentionForward{p, draw.key(), in(packed), out(y), log_sum_exp.data()});
  }

  return record(kAttention.name, {qkv}, y, [=](const Backward& turn) {
    const Tensor dy = aligned(turn.gradient());
    const Tensor dqkv = uninitialized(context, packed.shape(), dtype);
    if (!empty) {
      launch_pass(context, via_cudnn,
                  kernels::AttentionBackward{p, draw.key(), in(packed), in(y), log_sum_exp.data(),
                                             in(dy), out(dqkv)});
    }
    turn.accumulate(0, dqkv);
  });
}

}  // namespace hs
