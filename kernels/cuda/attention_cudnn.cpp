// The only file that includes cudnn-frontend, which is slow to compile.
#include <cudnn_frontend.h>

#include <map>
#include <unordered_map>
#include <utility>

#include "halfstep/error.h"
#include "kernels/cuda/attention_padding.h"
#include "kernels/cuda/cudnn_hazards.h"

namespace hs::kernels {
namespace {

namespace fe = cudnn_frontend;

enum Id : uint8_t {
  kQ = 1,
  kK,
  kV,
  kY,
  kLogSumExp,
  kSeed,
  kOffset,
  kQueryLengths,
  kKeyLengths,
  kBias,
  kDy,
  kDq,
  kDk,
  kDv,
  kDbias
};
enum class Pass : uint8_t { forward, backward };

using Operand = std::shared_ptr<fe::graph::Tensor_attributes>;
using Pointers = std::unordered_map<int64_t, void*>;

void check(cudnnStatus_t status, const char* what) {
  if (status != CUDNN_STATUS_SUCCESS) {
    throw Error{std::string{"cuDNN, "} + what + ": " + cudnnGetErrorString(status)};
  }
}

class Plan {
 public:
  Plan(cudnnHandle_t handle, const AttentionProblem& problem, Pass pass) : p_(problem) {
    graph_
        .set_io_data_type(p_.dtype == DType::fp16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (pass == Pass::forward) {
      describe_forward();
    } else {
      describe_backward();
    }
    auto status = graph_.build(handle, {fe::HeurMode_t::A});
    if (status.is_bad()) refusal_ = "cuDNN refuses it: " + status.get_message();
  }

  const std::optional<std::string>& refusal() const { return refusal_; }
  int64_t workspace_bytes() const { return graph_.get_workspace_size(); }

  void run(cudnnHandle_t handle, const Cuda& cuda, Pointers& pointers) const {
    check(cudnnSetStream(handle, cuda.stream), "setting the stream");
    auto status = graph_.execute(handle, pointers, cuda.workspace);
    if (status.is_bad()) throw Error{"cuDNN, attention: " + status.get_message()};
  }

 private:
  Operand heads(Operand operand, Id id, Part part) const {
    const int64_t count = AttentionProblem::is_per_key(part) ? p_.kv_heads : p_.heads;
    const int64_t token = p_.stride(part);
    operand->set_uid(id)
        .set_dim({p_.batch, count, p_.length(part), p_.head_size})
        .set_stride({p_.length(part) * token, p_.head_size, token, 1});
    return operand;
  }

  Operand log_sum_exp(Operand operand) const {
    operand->set_uid(kLogSumExp)
        .set_dim({p_.batch, p_.heads, p_.queries, 1})
        .set_stride({p_.heads * p_.queries, p_.queries, 1, 1})
        .set_data_type(fe::DataType_t::FLOAT);
    return operand;
  }

  Operand input() { return graph_.tensor(fe::graph::Tensor_attributes{}); }

  Operand numbers(Id id, int64_t count, fe::DataType_t type) {
    Operand operand = input();
    operand->set_uid(id).set_dim({count, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(type);
    return operand;
  }

  Operand bias(Id id) {
    const BiasShape& s = p_.bias;
    Operand operand = input();
    operand->set_uid(id)
        .set_dim({s.batch, s.heads, s.queries, s.keys})
        .set_stride({s.heads * s.queries * s.keys, s.queries * s.keys, s.keys, 1});
    return operand;
  }

  template <class Attributes>
  Attributes options() {
    Attributes attributes;
    attributes.set_attn_scale(p_.scale);
    if (p_.causal && p_.queries == p_.keys) attributes.set_causal_mask(true);
    if (p_.causal && p_.queries != p_.keys) attributes.set_causal_mask_bottom_right(true);
    if (p_.dropout > 0) {
      attributes.set_dropout(p_.dropout, numbers(kSeed, 1, fe::DataType_t::INT64),
                             numbers(kOffset, 1, fe::DataType_t::INT64));
    }
    if (p_.has_lengths) {
      attributes.set_padding_mask(true)
          .set_seq_len_q(numbers(kQueryLengths, p_.batch, fe::DataType_t::INT32))
          .set_seq_len_kv(numbers(kKeyLengths, p_.batch, fe::DataType_t::INT32));
    }
    if (p_.has_bias()) attributes.set_bias(bias(kBias));
    return attributes;
  }

  void describe_forward() {
    const auto [y, statistics] =
        graph_.sdpa(heads(input(), kQ, Part::queries), heads(input(), kK, Part::keys),
                    heads(input(), kV, Part::values),
                    options<fe::graph::SDPA_attributes>().set_generate_stats(true));
    heads(y, kY, Part::mixed)->set_output(true);
    log_sum_exp(statistics)->set_output(true);
  }

  void describe_backward() {
    auto attributes = options<fe::graph::SDPA_backward_attributes>();
    attributes.set_deterministic_algorithm(p_.deterministic);
    if (p_.has_bias_gradient) attributes.set_dbias(bias(kDbias));
    const auto [dq, dk, dv] =
        graph_.sdpa_backward(heads(input(), kQ, Part::queries), heads(input(), kK, Part::keys),
                             heads(input(), kV, Part::values), heads(input(), kY, Part::mixed),
                             heads(input(), kDy, Part::mixed), log_sum_exp(input()), attributes);
    heads(dq, kDq, Part::queries)->set_output(true);
    heads(dk, kDk, Part::keys)->set_output(true);
    heads(dv, kDv, Part::values)->set_output(true);
  }

  AttentionProblem p_;
  fe::graph::Graph graph_;
  std::optional<std::string> refusal_;
};

// cuDNN takes every pointer as writable, inputs too.
void* writable(const void* pointer) { return const_cast<void*>(pointer); }

/// The pointers that both passes use.
template <class Args>
Pointers shared_pointers(const Args& args) {
  Pointers pointers{{kQ, writable(args.x.q.data)},
                    {kK, writable(args.x.k.data)},
                    {kV, writable(args.x.v.data)},
                    {kY, writable(args.y.data)},
                    {kLogSumExp, writable(args.log_sum_exp)}};
  if (args.key) {
    pointers.insert({{kSeed, writable(&args.key->key)}, {kOffset, writable(&args.key->zero)}});
  }
  if (args.problem.has_lengths) {
    pointers.insert({{kQueryLengths, writable(args.mask.query_lengths)},
                     {kKeyLengths, writable(args.mask.key_lengths)}});
  }
  if (args.mask.bias) pointers.emplace(kBias, writable(args.mask.bias));
  return pointers;
}

}  // namespace

class Cudnn {
 public:
  /// Opened at first use: fp32 runs never pay for loading cuDNN's engines.
  cudnnHandle_t handle() {
    if (!handle_) {
      cudnnHandle_t created = nullptr;
      check(cudnnCreate(&created), "starting");
      handle_.reset(created);
    }
    return handle_.get();
  }

  const Plan& plan(const AttentionProblem& problem, Pass pass) {
    return plans_.try_emplace({problem, pass}, handle(), problem, pass).first->second;
  }

 private:
  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle_{nullptr, cudnnDestroy};
  std::map<std::pair<AttentionProblem, Pass>, Plan> plans_;
};

std::shared_ptr<Cudnn> open_cudnn() { return std::make_shared<Cudnn>(); }

namespace {

Refusal cudnn_refusal(const Cuda& cuda, const AttentionProblem& given, bool with_backward) {
  // Our mma.sync kernels serve Turing, and skip the tiles outside a document or a window.
  if (cuda.architecture < kAmpere || given.has_documents || given.window > 0) return "";
  if (!is_half(given.dtype)) return "cuDNN has no fp32 attention";
  // On a GPU that emulates another, cuDNN still runs the kernels of the real one.
  for (const int architecture : {cuda.architecture, physical_architecture()}) {
    if (auto hazard = cudnn_hazard(given, with_backward, architecture, cudnn_version())) {
      return hazard;
    }
  }
  const AttentionProblem problem = given.with_dense_bias();
  if (problem.head_size % 8 != 0 || problem.head_size > 256) {
    return "cuDNN needs a head size that is a multiple of 8, at most 256; this is " +
           std::to_string(problem.head_size);
  }
  if (problem.causal && problem.queries != problem.keys && problem.has_lengths) {
    return "cuDNN would align a causal mask with the ends of the lengths, not of the tensors";
  }
  if (problem.has_bias_gradient && problem.deterministic) {
    return "cuDNN adds up the gradient of a bias in no fixed order";
  }
  // There cudnn-frontend adds a mask that it copies from a temporary on the host, so a replayed
  // graph would read freed memory.
  if (with_backward && !problem.has_lengths && problem.keys % 128 != 0 &&
      cudnn_version() <= 91500) {
    return "cuDNN up to 9.15.0 needs a sequence length that is a multiple of 128; this is " +
           std::to_string(problem.keys);
  }
  const auto& refusal = cuda.cudnn->plan(problem, Pass::forward).refusal();
  return refusal || !with_backward ? refusal : cuda.cudnn->plan(problem, Pass::backward).refusal();
}

template <Pass Which, class Args>
int64_t plan_bytes(const Cuda& cuda, const Args& args) {
  return cuda.cudnn->plan(args.problem, Which).workspace_bytes();
}

void forward(const Cuda& cuda, const AttentionForward& pass) {
  Pointers pointers = shared_pointers(pass);
  cuda.cudnn->plan(pass.problem, Pass::forward).run(cuda.cudnn->handle(), cuda, pointers);
  cuda::clear_unseen_rows(cuda, pass);
}

void backward(const Cuda& cuda, const AttentionBackward& pass) {
  const AttentionProblem& p = pass.problem;
  Pointers pointers = shared_pointers(pass);
  pointers.insert({{kDy, writable(pass.dy.data)},
                   {kDq, pass.dx.q.data},
                   {kDk, pass.dx.k.data},
                   {kDv, pass.dx.v.data}});
  if (pass.dbias) pointers.emplace(kDbias, pass.dbias);
  cuda.cudnn->plan(p, Pass::backward).run(cuda.cudnn->handle(), cuda, pointers);
  cuda::clear_unseen_rows(cuda, pass);
}

}  // namespace

const AttentionKernel cuda::kCudnnAttention{.name = "cuDNN",
                                            .generation = Generation::any,
                                            .refusal = cudnn_refusal,
                                            .forward = {forward, plan_bytes<Pass::forward>},
                                            .backward = {backward, plan_bytes<Pass::backward>},
                                            .needs_dense_bias = true};

}  // namespace hs::kernels
