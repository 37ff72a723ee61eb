#pragma once

#include <algorithm>
#include <cmath>
#include <compare>

#include "kernels/random.h"
#include "kernels/rope.h"
#include "kernels/table.h"

namespace hs::kernels {

/// `mixed` is attention's result.
enum class Part : uint8_t { queries, keys, values, mixed };

/// Where one head's [length, head_size] matrix lies in a tensor.
struct HeadPlace {
  int64_t offset;
  int64_t stride;
};

/// The sizes of a bias, each that of the scores or 1. All are 0 if there is none.
struct BiasShape {
  auto operator<=>(const BiasShape&) const = default;

  int64_t batch = 0;
  int64_t heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
};

/// The one description of attention: all that decides which kernel runs, and no address. Each
/// operand is [batch, length, heads, head_size], and each `group()` consecutive query heads share a
/// key head and a value head.
struct AttentionProblem {
  auto operator<=>(const AttentionProblem&) const = default;

  HS_HOST_DEVICE int64_t width() const { return heads * head_size; }
  HS_HOST_DEVICE int64_t kv_width() const { return kv_heads * head_size; }
  // Heads are counted in 32 bits, which a GPU divides several times faster.
  HS_HOST_DEVICE uint32_t group() const {
    return static_cast<uint32_t>(heads) / static_cast<uint32_t>(kv_heads);
  }
  HS_HOST_DEVICE static bool is_per_key(Part part) {
    return part == Part::keys || part == Part::values;
  }
  HS_HOST_DEVICE int64_t length(Part part) const { return is_per_key(part) ? keys : queries; }
  HS_HOST_DEVICE int64_t stride(Part part) const {
    return is_per_key(part) ? key_stride : (part == Part::queries ? query_stride : width());
  }

  /// `index` counts query heads through the whole batch.
  HS_HOST_DEVICE HeadPlace place(Part part, uint32_t index) const {
    const int64_t first_token = index / static_cast<uint32_t>(heads) * length(part);
    uint32_t head = index % static_cast<uint32_t>(heads);
    if (is_per_key(part)) head /= group();
    return {first_token * stride(part) + head * head_size, stride(part)};
  }

  HS_HOST_DEVICE bool has_bias() const { return bias.batch > 0; }
  /// Whether there is more to hide or add than the later tokens of a sequence.
  HS_HOST_DEVICE bool is_masked() const {
    return has_lengths || has_documents || has_bias() || window > 0 || (causal && queries != keys);
  }

  /// The same problem with a bias for every query and key, if it has one.
  AttentionProblem with_dense_bias() const {
    AttentionProblem dense = *this;
    if (has_bias()) dense.bias = {bias.batch, bias.heads, queries, keys};
    return dense;
  }

  /// Of the forward pass's two products.
  double flops() const {
    return (causal ? 2 : 4) * static_cast<double>(batch * queries * width()) *
           static_cast<double>(window > 0 ? std::min<int64_t>(keys, 2 * window) : keys);
  }

  int64_t batch = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  /// From one token to the next, in the operands and in their gradients. Values have the keys'.
  int64_t query_stride = 0;
  int64_t key_stride = 0;

  DType dtype = DType::fp32;
  float scale = 1;
  bool causal = false;
  int32_t window = 0;  // 0 if it hides nothing
  bool deterministic = false;
  float dropout = 0;

  bool has_lengths = false;
  bool has_documents = false;
  BiasShape bias;
  bool has_bias_gradient = false;
};

/// Null where the problem has none.
struct MaskInputs {
  const int32_t* query_lengths = nullptr;  // from CheckLengths
  const int32_t* key_lengths = nullptr;
  const int32_t* query_documents = nullptr;
  const int32_t* key_documents = nullptr;
  /// fp32, unless the kernel `needs_dense_bias`.
  const void* bias = nullptr;
};

template <class Operand>
struct Qkv {
  Operand q;
  Operand k;
  Operand v;

  HS_HOST_DEVICE Operand operator[](Part part) const {
    return part == Part::queries ? q : (part == Part::keys ? k : v);
  }
};

struct AttentionForward {
  AttentionProblem problem;
  const RandomKey* key;  // null without dropout
  Qkv<Input> x;
  MaskInputs mask;
  Output y;
  /// [batch, heads, queries]. It is +infinity for a query that sees no key.
  float* log_sum_exp;
};

/// A transform that the queries and keys have been through.
struct AppliedQkTransform {
  static constexpr int64_t kPartsOfATile = 4;
  /// Of a norm's gradient, for so many heads and tokens in each sequence.
  static int64_t parts(const QkvShape& shape, int64_t heads) {
    return shape.batch * heads * ceil_div(shape.length, 64) * kPartsOfATile;
  }

  QkTransform transform;
  /// [tokens, qk_width]: the queries and keys before their norms. Without it the norms are left
  /// out.
  Input raw;
  float* dq_norm_parts = nullptr;  // [parts, head_size], or null
  float* dk_norm_parts = nullptr;
};

struct AttentionBackward {
  AttentionProblem problem;
  const RandomKey* key;
  Qkv<Input> x;
  MaskInputs mask;
  Input y;
  const float* log_sum_exp;
  Input dy;
  Qkv<Output> dx;  // overwritten, in the problem's type
  /// If wanted, it starts as zeros. Our kernels write the gradient of every score that is seen, as
  /// fp32 [batch, heads, queries, keys]. cuDNN writes that of the bias, in its shape and type.
  void* dbias;
  /// For a kernel that `inverts_transform`: dq and dk are taken back through this.
  AppliedQkTransform applied{};
};

/// Gives the kernels both lengths of each sequence, within range. If either is 0, both are.
struct CheckLengths {
  const int32_t* query_lengths;  // null for `queries`
  const int32_t* key_lengths;
  int64_t batch;
  int32_t queries;
  int32_t keys;
  int32_t* checked;  // [2, batch]
  BadIndex* bad_length;

  /// Calls `report(length, most)` for one that is out of range.
  template <class Report>
  HS_HOST_DEVICE void check(int64_t sequence, const Report& report) const {
    const auto within = [&](const int32_t* lengths, int32_t most) {
      const int32_t length = lengths ? lengths[sequence] : most;
      if (length >= 0 && length <= most) return length;
      report(length, most);
      return 0;
    };
    const int32_t real_queries = within(query_lengths, queries);
    const int32_t real_keys = within(key_lengths, keys);
    checked[sequence] = real_keys == 0 ? 0 : real_queries;
    checked[batch + sequence] = real_queries == 0 ? 0 : real_keys;
  }
};

void run(const Cpu&, const CheckLengths&);
void run(const Cuda&, const CheckLengths&);

int64_t workspace_bytes(const Cpu&, const AttentionForward&);
int64_t workspace_bytes(const Cpu&, const AttentionBackward&);
void run(const Cpu&, const AttentionForward&);
void run(const Cpu&, const AttentionBackward&);

// Tiled fp32 kernels, for what every entry of the table declines.
int64_t workspace_bytes(const Cuda&, const AttentionBackward&);
void run(const Cuda&, const AttentionForward&);
void run(const Cuda&, const AttentionBackward&);

/// Both passes, on 16-byte aligned tensors. They are one entry since their dropout masks must
/// agree.
struct AttentionKernel {
  const char* name;
  Generation generation;
  Refusal (*refusal)(const Cuda&, const AttentionProblem&, bool with_backward);
  Launcher<AttentionForward> forward;
  Launcher<AttentionBackward> backward;
  /// Whether it takes the problem `with_dense_bias`, and that bias in the problem's type.
  bool needs_dense_bias = false;
  /// Whether its backward pass can take dq and dk back through QK-norm and plain RoPE. Null if it
  /// never can.
  bool (*inverts_transform)(int64_t head_size) = nullptr;
};

namespace cuda {
extern const AttentionKernel kCudnnAttention;
extern const AttentionKernel kMmaAttention;
}  // namespace cuda

namespace hopper {
extern const AttentionKernel kWgmmaAttention;
}  // namespace hopper

inline auto kernels_for(const AttentionProblem& /*problem*/) {
  return std::array{&hopper::kWgmmaAttention, &cuda::kCudnnAttention, &cuda::kMmaAttention};
}

inline Description describe(const AttentionForward& args) {
  return {"attention", args.problem.flops()};
}
inline Description describe(const AttentionBackward& args) {
  return {"attention", 2 * args.problem.flops()};
}

}  // namespace hs::kernels
