// cuBLASLt is column-major, so it is asked for the transpose, c' = b' a'. That is also the only
// layout in which it adds a bias.
#include "kernels/matmul.h"

#include <cublasLt.h>

#include <algorithm>
#include <map>
#include <string>

#include "halfstep/error.h"
#include "kernels/cuda/libraries.h"

namespace hs::kernels {
namespace {

constexpr uint64_t kMaxWorkspace = 32 << 20;

void check(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error{std::string{"cuBLASLt, "} + what + ": " + cublasLtGetStatusString(status)};
  }
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <class Handle, class Create, class... Arguments>
Owned<Handle> make(Create create, cublasStatus_t (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  check(create(&handle, arguments...), "creating a descriptor");
  return {handle, destroy};
}

template <class Value>
void set(cublasLtMatmulDesc_t on, cublasLtMatmulDescAttributes_t name, Value value) {
  check(cublasLtMatmulDescSetAttribute(on, name, static_cast<void*>(&value), sizeof(Value)),
        "describing a matmul");
}

template <class Value>
void set(cublasLtMatrixLayout_t on, cublasLtMatrixLayoutAttribute_t name, Value value) {
  check(cublasLtMatrixLayoutSetAttribute(on, name, &value, sizeof value), "describing a matrix");
}

template <class Value>
void set(cublasLtMatmulPreference_t on, cublasLtMatmulPreferenceAttributes_t name, Value value) {
  check(cublasLtMatmulPreferenceSetAttribute(on, name, &value, sizeof value), "setting a limit");
}

cudaDataType_t cuda_type(DType dtype) {
  if (dtype == DType::fp32) return CUDA_R_32F;
  return dtype == DType::fp16 ? CUDA_R_16F : CUDA_R_16BF;
}

cudaDataType_t type_of_a(const Matmul& args) {
  if (!args.is_fp8()) return cuda_type(args.a.dtype);
  return args.scales.a_format == Fp8Format::e4m3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
}

cudaDataType_t type_of_b(const Matmul& args) {
  return args.is_fp8() ? CUDA_R_8F_E4M3 : cuda_type(args.b.dtype);
}

/// The layout of `batches` row-major [rows, columns] matrices, each stored transposed if so marked.
Owned<cublasLtMatrixLayout_t> layout(cudaDataType_t type, int64_t batches, int64_t rows,
                                     int64_t columns, bool transposed = false) {
  if (transposed) std::swap(rows, columns);
  auto result =
      make(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type, columns, rows, columns);
  if (batches > 1) {
    set(result.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batches));
    set(result.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }
  return result;
}

/// The largest power of two, up to 256, that divides the address.
uint32_t alignment(const void* data) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(data) | 256;
  return static_cast<uint32_t>(bits & -bits);
}

uint32_t output_alignment(const Matmul& args) {
  return std::min(
      {alignment(args.c.data), alignment(args.bias.data), alignment(args.blend.addend.data)});
}

/// NVIDIA's bug 6580689, in toolkits 12.6.2 to 13.4.0: algorithm 66 may give a wrong sum if its
/// splits leave a remainder of k and are whole stages, which are multiples of 16.
bool splits_wrongly(const cublasLtMatmulAlgo_t& algorithm, int64_t k) {
  const auto setting = [&](cublasLtMatmulAlgoConfigAttributes_t name) {
    int32_t value = 0;
    check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, name, &value, sizeof value, nullptr),
          "looking at an algorithm");
    return value;
  };
  const int32_t splits = setting(CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  return setting(CUBLASLT_ALGO_CONFIG_ID) == 66 && splits > 1 && k % splits != 0 &&
         k / splits % 16 == 0;
}

class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Matmul& args)
      : operation_(make(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                        args.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        a_(layout(type_of_a(args), args.shape.batches, args.shape.m, args.shape.k,
                  args.shape.transpose_a)),
        b_(layout(type_of_b(args), args.shape.batches, args.shape.k, args.shape.n,
                  args.shape.transpose_b)),
        c_(layout(cuda_type(args.c.dtype), args.shape.batches, args.shape.m, args.shape.n)) {
    const auto as_stored = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    set(operation_.get(), CUBLASLT_MATMUL_DESC_TRANSA, as_stored(args.shape.transpose_b));
    set(operation_.get(), CUBLASLT_MATMUL_DESC_TRANSB, as_stored(args.shape.transpose_a));
    if (args.bias.data)
      set(operation_.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    if (args.is_fp8() && args.shape.k <= kLongestFastSum) {
      set(operation_.get(), CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    }
    point_at_bias_and_scales(args);
    choose_algorithm(handle, args);
  }

  int64_t workspace_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }

  void run(cublasLtHandle_t handle, const Cuda& cuda, const Matmul& args) {
    const auto [alpha, beta, addend] =
        args.blend.addend.data ? args.blend
                               : Blend{1, args.c.accumulate ? 1.0F : 0.0F, as_input(args.c)};
    point_at_bias_and_scales(args);
    check(cublasLtMatmul(handle, operation_.get(), &alpha, args.b.data, b_.get(), args.a.data,
                         a_.get(), &beta, addend.data, c_.get(), args.c.data, c_.get(),
                         &choice_.algo, cuda.workspace, choice_.workspaceSize, cuda.stream),
          "matmul");
  }

 private:
  void point_at_bias_and_scales(const Matmul& args) {
    const void* bias = args.bias.data;
    if (bias) set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (!args.is_fp8()) return;
    set(operation_.get(), CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, args.scales.b);
    set(operation_.get(), CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, args.scales.a);
  }

  void choose_algorithm(cublasLtHandle_t handle, const Matmul& args) {
    const auto limits = make(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    set(limits.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    set(limits.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(args.b.data));
    set(limits.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(args.a.data));
    set(limits.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, output_alignment(args));
    set(limits.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, output_alignment(args));
    const auto choose = [&](cublasLtReductionScheme_t split_k) {
      set(limits.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{split_k});
      int found = 0;
      check(cublasLtMatmulAlgoGetHeuristic(handle, operation_.get(), b_.get(), a_.get(), c_.get(),
                                           c_.get(), limits.get(), 1, &choice_, &found),
            "choosing an algorithm");
      if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED, "choosing an algorithm");
    };
    // The other split-K schemes add their partial sums in the output's type.
    choose(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    if (splits_wrongly(choice_.algo, args.shape.k)) choose(CUBLASLT_REDUCTION_SCHEME_NONE);
  }

  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> c_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

/// Everything about a matmul that its plan depends on.
auto signature(const Matmul& args) {
  const MatmulShape& s = args.shape;
  return std::tuple{s.batches,
                    s.m,
                    s.n,
                    s.k,
                    s.transpose_a,
                    s.transpose_b,
                    type_of_a(args),
                    args.c.dtype,
                    args.tf32,
                    args.bias.data != nullptr,
                    alignment(args.a.data),
                    alignment(args.b.data),
                    output_alignment(args)};
}

}  // namespace

class Cublas {
 public:
  cublasLtHandle_t handle() const { return handle_.get(); }

  Plan& plan(const Matmul& args) {
    return plans_.try_emplace(signature(args), handle(), args).first->second;
  }

 private:
  Owned<cublasLtHandle_t> handle_ = make(cublasLtCreate, cublasLtDestroy);
  std::map<decltype(signature({})), Plan> plans_;
};

std::shared_ptr<Cublas> open_cublas() { return std::make_shared<Cublas>(); }

int64_t workspace_bytes(const Cuda& cuda, const Matmul& args) {
  return cuda.cublas->plan(args).workspace_bytes();
}

void run(const Cuda& cuda, const Matmul& args) {
  cuda.cublas->plan(args).run(cuda.cublas->handle(), cuda, args);
}

}  // namespace hs::kernels
