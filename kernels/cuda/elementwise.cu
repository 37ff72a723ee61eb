// A thread takes one pack of one row, so it works out its place in each operand only once.
#include "kernels/cuda/each_pack.cuh"
#include "kernels/elementwise.h"

namespace hs::kernels {

using namespace cuda;

namespace {

using Operands = StridedOperands;

/// For an input whose rows are not consecutive, as in a transposition.
__device__ __noinline__ Pack load_strided(Input from, int64_t offset, int64_t stride, int count) {
  return generate([&](int i) { return i < count ? load(from, offset + i * stride, 1)[0] : 0; });
}

/// One pack of an input. Making several before reading any keeps their loads in flight.
template <int Place, bool Dense>
class PendingPack {
 public:
  __device__ PendingPack(const Operands& x, const Operands::Offsets& offsets, int count)
      : x_(x), offset_(offsets.of[Place]), count_(count) {
    if (stride() <= 1) raw_ = fetch(x.inputs[Place], offset_, stride() == 0 ? 1 : count);
  }

  __device__ Pack values() const {
    const Input from = x_.inputs[Place];
    if (from.data && stride() > 1) return load_strided(from, offset_, stride(), count_);
    const Pack pack = unpack(raw_, from.dtype);
    if (from.data && stride() == 1) return pack;
    const float repeated = from.data ? pack[0] : x_.constants[Place];
    return generate([&](int) { return repeated; });
  }

 private:
  __device__ int64_t stride() const { return Dense ? 1 : x_.strides[Place][0]; }

  const Operands& x_;
  int64_t offset_;
  int count_;
  RawPack raw_{};
};

/// `Dense` is a forward pass with nothing broadcast or strided. Knowing that at compile time takes
/// the half types the last few percent to the speed of memory.
template <class F, bool Dense>
struct ApplyToPack {
  F f;
  int input;
  Operands x;
  int64_t padded_row;  // in whole packs

  __device__ void operator()(int64_t index, int /*count*/) const {
    const int64_t row = Dense || x.axes == 1 ? 0 : index / padded_row;
    const int64_t column = index - row * padded_row;
    const int count = valid(column, x.row_length());
    const Operands::Offsets offsets =
        Dense ? Operands::Offsets{{index, index, index, index, index}} : x.locate(row, column);

    // Past its arity, a function takes its first input again, which compiles to nothing.
    const PendingPack<0, Dense> first{x, offsets, count};
    const PendingPack<(F::kArity > 1 ? 1 : 0), Dense> second{x, offsets, count};
    const PendingPack<(F::kArity > 2 ? 2 : 0), Dense> third{x, offsets, count};
    const Pack a = first.values();
    const Pack b = F::kArity > 1 ? second.values() : a;
    const Pack c = F::kArity > 2 ? third.values() : a;

    Pack y{};
    if (Dense || input == Elementwise::kForward) {
      y = generate([&](int i) { return value_of(f, a[i], b[i], c[i]); });
    } else if constexpr (Differentiable<F>) {
      const Pack dy = PendingPack<Operands::kDy, false>{x, offsets, count}.values();
      y = generate([&](int i) { return gradient_of(f, input, dy[i], a[i], b[i], c[i]); });
    }
    store(x.y, offsets.of[Operands::kOutput], count, y);
  }
};

bool is_dense(const Elementwise& args) {
  const Operands& x = args.operands;
  for (int i = 0; i < Operands::kMostInputs; ++i) {
    if (x.inputs[i].data && x.strides[i][0] != 1) return false;
  }
  return x.axes == 1 && args.gradient_of == Elementwise::kForward;
}

}  // namespace

void run(const Cuda& cuda, const Elementwise& args) {
  const Operands& x = args.operands;
  const int64_t padded_row = round_up(x.row_length(), kPack);
  std::visit(
      [&]<class F>(const F& f) {
        const auto launch = [&](auto body) {
          for_each_pack(cuda, "elementwise", x.rows * padded_row, body);
        };
        if (is_dense(args)) {
          launch(ApplyToPack<F, true>{f, args.gradient_of, x, padded_row});
        } else {
          launch(ApplyToPack<F, false>{f, args.gradient_of, x, padded_row});
        }
      },
      args.function);
}

}  // namespace hs::kernels
