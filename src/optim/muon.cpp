// Muon replaces each matrix's momentum by a nearly orthogonal matrix with the same singular
// vectors.
#include "kernels/muon.h"

#include <algorithm>
#include <map>

#include "halfstep/precision.h"
#include "halfstep/update_rule.h"
#include "kernels/copy.h"
#include "kernels/matmul.h"
#include "src/optim/rule.h"
#include "src/tensor/encoded.h"

namespace hs {
namespace {

using Exchange = kernels::Collective::Kind;

constexpr DType kStackType = DType::bf16;
/// In elements: enough to fill a GPU, with at most 512 MiB of scratch memory.
constexpr int64_t kStackSize = 64 << 20;

struct MatrixShape {
  int64_t size() const { return rows * columns; }

  friend bool operator<(const MatrixShape& a, const MatrixShape& b) {
    return std::pair{a.rows, a.columns} < std::pair{b.rows, b.columns};
  }

  int64_t rows;
  int64_t columns;
};

/// A parameter, or some rows of a fused one.
struct Matrix {
  int32_t parameter;
  int64_t offset;  // in the parameter
};

std::map<MatrixShape, std::vector<Matrix>> by_shape(const Parameters& parameters,
                                                    std::span<const int32_t> positions) {
  std::map<MatrixShape, std::vector<Matrix>> matrices;
  for (const int32_t position : positions) {
    const int64_t columns = parameters.all()[position].tensor.dim(1);
    int64_t offset = 0;
    for (const int64_t rows : ParameterStore::of(parameters).matrix_rows(position)) {
      matrices[{rows, columns}].push_back({position, offset});
      offset += rows * columns;
    }
  }
  return matrices;
}

/// How many of `count` matrices go in a stack, so that the stacks are even and every rank has work.
int64_t stack_height(int64_t count, MatrixShape shape, int64_t ranks) {
  const int64_t most = std::clamp<int64_t>(kStackSize / shape.size(), 1, kernels::kMostStacked);
  return kernels::round_up(kernels::ceil_div(count, kernels::ceil_div(count, most)), ranks);
}

/// Where this rank's pieces meet the stack of `matrices`.
std::vector<kernels::MatrixSpan> spans_of(std::span<const Matrix> matrices, int64_t size,
                                          std::span<const Piece> pieces) {
  std::vector<kernels::MatrixSpan> spans;
  int64_t place = 0;
  for (const auto& [parameter, offset] : matrices) {
    for (const Piece& piece : std::ranges::equal_range(pieces, parameter, {}, &Piece::parameter)) {
      const int64_t begin = std::max(offset, piece.offset);
      const int64_t end = std::min(offset + size, piece.offset + piece.size);
      if (begin >= end) continue;
      spans.push_back({piece.arena_begin + begin - piece.offset,
                       piece.state_begin + begin - piece.offset, place + begin - offset,
                       end - begin, parameter});
    }
    place += size;
  }
  return spans;
}

/// y = a x + (b G + c G G) x, where G = x x'. A tall x has its G on the right, where it is smaller.
void newton_schulz_step(const Tensor& x, const Tensor& y) {
  constexpr float kA = 3.4445F;
  constexpr float kB = -4.7750F;
  constexpr float kC = 2.0315F;
  const Context& context = x.context();
  const int64_t count = x.dim(0);
  const bool is_tall = x.dim(1) > x.dim(2);
  const int64_t side = x.dim(is_tall ? 2 : 1);
  const Tensor gram = uninitialized(context, {count, side, side}, x.dtype());
  const Tensor polynomial = uninitialized(context, gram.shape(), x.dtype());
  launch(context,
         kernels::Matmul{.shape = {count, side, side, x.dim(is_tall ? 1 : 2), is_tall, !is_tall},
                         .a = in(x),
                         .b = in(x),
                         .c = out(gram)});
  launch(context, kernels::Matmul{.shape = {count, side, side, side},
                                  .a = in(gram),
                                  .b = in(gram),
                                  .c = out(polynomial),
                                  .blend = {kC, kB, in(gram)}});
  launch(context, kernels::Matmul{.shape = {count, x.dim(1), x.dim(2), side},
                                  .a = in(is_tall ? x : polynomial),
                                  .b = in(is_tall ? polynomial : x),
                                  .c = out(y),
                                  .blend = {1, kA, in(x)}});
}

/// In place, for [count, rows, columns]. A GPU without bf16 multiplies in fp16, whose range is
/// enough once the matrices are normalized.
void orthogonalize(const Tensor& matrices) {
  constexpr int kSteps = 5;  // odd, so that the last one writes to the first `to`
  const bool in_fp16 = why_unsupported(matrices.context(), Precision::bf16).has_value();
  const auto room = [&] {
    return uninitialized(matrices.context(), matrices.shape(), in_fp16 ? DType::fp16 : kStackType);
  };
  Tensor from = room();
  Tensor to = in_fp16 ? room() : matrices;
  launch(matrices.context(), kernels::NormalizeMatrices{in(matrices), out(from), matrices.dim(0),
                                                        matrices.dim(1) * matrices.dim(2)});
  for (int i = 0; i < kSteps; ++i) {
    newton_schulz_step(from, to);
    std::swap(from, to);
  }
  if (in_fp16) copy_elements(from, matrices);
}

/// Each rank takes an equal slice of `stack`, of which the first `count` matrices are real.
void orthogonalize_among_ranks(const Tensor& stack, int64_t count, bool is_sharded) {
  const Ranks& ranks = stack.context().ranks();
  const int64_t share = stack.dim(0) / ranks.count();
  const int64_t first = ranks.rank() * share;
  // One rank has written each element, and the others have zeros there, so the sum is exact.
  if (is_sharded) exchange(Exchange::reduce_scatter, stack);
  if (first < count) {
    orthogonalize(view_of(stack, {std::min(share, count - first), stack.dim(1), stack.dim(2)},
                          first * stack.dim(1) * stack.dim(2)));
  }
  if (ranks.count() > 1) exchange(Exchange::all_gather, stack);
}

class MuonRule final : public Rule {
 public:
  MuonRule(const MuonOptions& options, std::shared_ptr<const Rule> for_the_rest)
      : Rule({"muon", {"momentum"}, true, true}),
        options_(options),
        for_the_rest_(std::move(for_the_rest)) {}

  std::shared_ptr<const Rule> stand_in(const ParameterStore& store,
                                       size_t position) const override {
    return store.matrix_rows(position).empty() ? for_the_rest_ : nullptr;
  }

  /// A matrix may begin anywhere in its parameter, so its momentum cannot be in blocks.
  Tensor compact_state(const Context& context, size_t /*index*/, int64_t size) const override {
    return Tensor::zeros(context, {size}, DType::bf16);
  }

  void update(const StepContext& step, const RuleOperands& operands) const override {
    const int64_t ranks = step.parameters.context().ranks().count();
    for (const auto& [shape, matrices] : by_shape(step.parameters, operands.parameters)) {
      const size_t height = stack_height(std::ssize(matrices), shape, ranks);
      for (size_t first = 0; first < matrices.size(); first += height) {
        update_stack(step, operands, shape,
                     std::span{matrices}.subspan(first, std::min(height, matrices.size() - first)));
      }
    }
  }

 private:
  void update_stack(const StepContext& step, const RuleOperands& operands, MatrixShape shape,
                    std::span<const Matrix> matrices) const {
    const Context& context = step.parameters.context();
    const Arena& arena = operands.arena;
    const std::vector<kernels::MatrixSpan> own = spans_of(matrices, shape.size(), operands.pieces);
    const auto list = DeviceArray<kernels::MatrixSpan>::constant(context, own);
    kernels::MatrixSpans spans{list.data(), list.count(), 0};
    for (const kernels::MatrixSpan& span : own) spans.longest = std::max(spans.longest, span.size);

    const int64_t height = kernels::round_up(std::ssize(matrices), context.ranks().count());
    const Tensor stack = uninitialized(context, {height, shape.rows, shape.columns}, kStackType);
    if (step.is_sharded) launch(context, kernels::Fill{out(stack), stack.size(), 0});
    launch(context, kernels::MuonMomentum{step.optimizer.data(), spans, in(arena.gradients),
                                          out(operands.state[0]), out(stack), options_.momentum,
                                          options_.nesterov});
    orthogonalize_among_ranks(stack, std::ssize(matrices), step.is_sharded);
    // This gives an orthogonal matrix the root mean square that AdamW's updates usually have.
    const float scale = 0.2F * std::sqrt(static_cast<float>(std::max(shape.rows, shape.columns)));
    launch(context,
           kernels::MuonUpdate{step.optimizer.data(), step.on_device.data(), spans, in(stack),
                               scale, stored(arena.weights), out(arena.shadows)});
  }

  MuonOptions options_;
  std::shared_ptr<const Rule> for_the_rest_;
};

}  // namespace

UpdateRule UpdateRule::muon(const MuonOptions& options) {
  require_fraction("Muon", "momentum", options.momentum);
  return UpdateRule{std::make_shared<MuonRule>(options, adam(options.adam).rule_)};
}

}  // namespace hs
