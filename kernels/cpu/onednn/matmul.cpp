// oneDNN generates a kernel for each shape. It packs the second factor, which is a layer's weight,
// for the processor's dot products as it goes.
#include <compare>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "halfstep/error.h"
#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/onednn/thread_count.h"

namespace hs::kernels::cpu::onednn {
namespace {

using Layout = dnnl::memory::desc;

/// All that decides which kernel runs, and no address.
struct Problem {
  auto operator<=>(const Problem&) const = default;

  int64_t batches;
  int64_t m;
  int64_t n;
  int64_t k;
  bool transpose_a;
  bool transpose_b;
  DType factors;
  DType result;
  bool has_bias;
  bool accumulates;
  int threads;
};

Problem problem_of(const Cpu& cpu, const Matmul& args) {
  const auto [batches, m, n, k, transpose_a, transpose_b] = args.shape;
  return {batches,
          m,
          n,
          k,
          transpose_a,
          transpose_b,
          args.a.dtype,
          args.c.dtype,
          args.bias.data != nullptr,
          args.c.accumulate,
          cpu.threads};
}

Layout layout_of(int64_t batches, int64_t rows, int64_t columns, DType dtype,
                 bool transposed = false) {
  using Tag = dnnl::memory::format_tag;
  using Type = dnnl::memory::data_type;
  return {{batches, rows, columns},
          dtype == DType::bf16 ? Type::bf16 : Type::f32,
          transposed ? Tag::acb : Tag::abc};
}

const dnnl::engine& engine() {
  static const dnnl::engine cpu{dnnl::engine::kind::cpu, 0};
  return cpu;
}

/// Empty if oneDNN has no kernel for the problem.
dnnl::matmul::primitive_desc choose_kernel(const Problem& p) {
  const Layout a = layout_of(p.batches, p.m, p.k, p.factors, p.transpose_a);
  const Layout b = layout_of(p.batches, p.k, p.n, p.factors, p.transpose_b);
  const Layout bias = p.has_bias ? layout_of(1, 1, p.n, p.factors) : Layout{};
  const Layout c = layout_of(p.batches, p.m, p.n, p.result);
  dnnl::post_ops epilogue;
  if (p.accumulates) epilogue.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(epilogue);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);  // whatever the environment allows
#if DNNL_VERSION_MAJOR >= 3
  return {engine(), a, b, bias, c, attributes, true};
#else
  return {{a, b, bias, c}, attributes, engine(), true};
#endif
}

/// A kernel, and the descriptions of its operands, which each call points at its own memory.
class Plan {
 public:
  explicit Plan(const dnnl::matmul::primitive_desc& kernel)
      : primitive_(kernel),
        scratch_bytes_(static_cast<int64_t>(kernel.scratchpad_desc().get_size())) {
    for (const int role :
         {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
      const Layout layout = kernel.query_md(dnnl::query::exec_arg_md, role);
      if (!layout.is_zero()) operands_[role] = {layout, engine(), DNNL_MEMORY_NONE};
    }
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }

  void execute(const Cpu& cpu, const Matmul& args) const {
    point(DNNL_ARG_SRC, args.a.data);
    point(DNNL_ARG_WEIGHTS, args.b.data);
    point(DNNL_ARG_BIAS, args.bias.data);
    point(DNNL_ARG_DST, args.c.data);
    point(DNNL_ARG_SCRATCHPAD, cpu.workspace);
    primitive_.execute(stream_, operands_);
  }

 private:
  void point(int role, const void* address) const {
    if (address) operands_.at(role).set_data_handle(const_cast<void*>(address));
  }

  dnnl::matmul primitive_;
  int64_t scratch_bytes_;
  dnnl::stream stream_{engine()};
  std::unordered_map<int, dnnl::memory> operands_;
};

/// oneDNN's last resort, which it calls ref, is a scalar loop, so that counts as no kernel.
std::optional<Plan> make_plan(const Problem& problem) {
  const ThreadCount threads{problem.threads};
  const dnnl::matmul::primitive_desc kernel = choose_kernel(problem);
  if (!kernel || std::string_view{kernel.impl_info_str()}.starts_with("ref")) return std::nullopt;
  return Plan{kernel};
}

/// Each thread has its own plans, since a call writes to one.
const std::optional<Plan>& plan_for(const Cpu& cpu, const Matmul& args) {
  constexpr size_t kMostPlans = 1024;
  thread_local std::map<Problem, std::optional<Plan>> plans;
  const Problem problem = problem_of(cpu, args);
  if (const auto found = plans.find(problem); found != plans.end()) return found->second;
  if (plans.size() == kMostPlans) plans.clear();
  return plans.emplace(problem, make_plan(problem)).first->second;
}

const Plan& existing_plan(const Cpu& cpu, const Matmul& args) {
  const std::optional<Plan>& plan = plan_for(cpu, args);
  if (!plan) throw Error{"oneDNN was given a matmul that it has refused"};
  return *plan;
}

/// Gives oneDNN's exceptions our types.
template <class Work>
auto checked(const Work& work) {
  try {
    return work();
  } catch (const dnnl::error& error) {
    const std::string message = std::string{"oneDNN "} + error.what();
    if (error.status == dnnl_out_of_memory) throw OutOfMemory{"out of host memory: " + message};
    throw Error{message};
  }
}

}  // namespace

bool can_run(const Cpu& cpu, const Matmul& args) {
  const bool has_bf16 = instruction_set() >= InstructionSet::avx512_bf16;
  const bool has_type = args.a.dtype == DType::fp32 || (args.a.dtype == DType::bf16 && has_bf16);
  return has_type && !args.blend.addend.data &&
         checked([&] { return plan_for(cpu, args).has_value(); });
}

int64_t scratch_bytes(const Cpu& cpu, const Matmul& args) {
  return existing_plan(cpu, args).scratch_bytes();
}

void multiply(const Cpu& cpu, const Matmul& args) {
  const ThreadCount threads{cpu.threads};
  checked([&] { existing_plan(cpu, args).execute(cpu, args); });
}

}  // namespace hs::kernels::cpu::onednn
