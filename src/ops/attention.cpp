#include "kernels/attention.h"

#include "src/autograd/tape.h"
#include "src/ops/qkv.h"
#include "src/ops/reference.h"

namespace hs {
namespace {

enum class Path : uint8_t { plain, cudnn, hopper };

Path choose_path(const Context& context, const kernels::AttentionProblem& problem,
                 bool with_backward) {
  Runtime& runtime = runtime_of(context);
  if (runtime.ask_gpu([&](const auto& gpu) { return runs_on_hopper(gpu, problem); })) {
    runtime.note("attention", "fused, on wgmma");
    return Path::hopper;
  }
  std::optional<std::string> refusal;
  const auto cudnn_takes_it = [&](const auto& gpu) {
    refusal = cudnn_refusal(gpu, problem, with_backward);
    return !refusal;
  };
  if (runtime.ask_gpu(cudnn_takes_it)) {
    runtime.note("attention", "cuDNN");
    return Path::cudnn;
  }
  runtime.note("attention", refusal ? "tiled fp32 kernel" : "blocked, on Eigen",
               refusal.value_or(""));
  return Path::plain;
}

template <class Pass>
void launch_pass(const Context& context, Path path, const Pass& pass) {
  switch (path) {
    case Path::plain: launch(context, pass); break;
    case Path::cudnn: runtime_of(context).launch_on_gpu(kernels::ViaCudnn<Pass>{pass}); break;
    case Path::hopper: runtime_of(context).launch_on_gpu(kernels::OnHopper<Pass>{pass}); break;
  }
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
  const Path path = empty ? Path::plain : choose_path(context, p, will_record({qkv}));
  if (!empty) {
    launch_pass(context, path,
                kernels::AttentionForward{p, draw.key(), in(packed), out(y), log_sum_exp.data()});
  }

  return record(kAttention.name, {qkv}, y, [=](const Backward& turn) {
    const Tensor dy = aligned(turn.gradient());
    const Tensor dqkv = uninitialized(context, packed.shape(), dtype);
    if (!empty) {
      launch_pass(context, path,
                  kernels::AttentionBackward{p, draw.key(), in(packed), in(y), log_sum_exp.data(),
                                             in(dy), out(dqkv)});
    }
    turn.accumulate(0, dqkv);
  });
}

}  // namespace hs
