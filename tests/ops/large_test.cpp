// Sizes at which 32-bit offsets and half-precision sums go wrong.
#include <algorithm>

#include "src/ops/op.h"
#include "src/tensor/context_state.h"
#include "tests/support/op_test.h"

namespace hs::test {
namespace {

class LargeTest : public DeviceTest {
 protected:
  /// Uses the caching allocator. It skips only if the device has under `gibibytes` free, which is
  /// more than `body` should take: running out of memory after that is a failure.
  static void with_room(int64_t gibibytes, const std::function<void(const Context&)>& body) {
    const Context context = fresh_context();
    if (state_of(context).backend->free_bytes() < gibibytes << 30)
      GTEST_SKIP() << "needs " << gibibytes << " GiB of free memory";
    body(context);
  }

  static Tensor last_row(const Tensor& x) { return slice(x.detach(), x.dim(0) - 1, x.dim(0)); }
};

HS_SUITE(Large, LargeTest, kBackends);
HS_SUITE(LargeOnGpu, LargeTest, kGpuOnly);

TEST_P(Large, HalfLossDoesNotOverflow) {
  with_room(2, [](const Context& context) {
    const Tensor logits = Tensor::zeros(context, {20500, 14749}, DType::fp16);
    EXPECT_NEAR(cross_entropy(logits, Tensor::zeros(context, {20500}, DType::int32)).item(), 9.5989,
                1e-4);
  });
}

TEST_P(LargeOnGpu, HalfLossGradientDoesNotUnderflow) {
  with_room(6, [](const Context& context) {
    const Tensor logits = variable(Tensor::zeros(context, {8192, 50257}, DType::fp16));
    backward(GradScaler{context}.scale(
        cross_entropy(logits, Tensor::zeros(context, {8192}, DType::int32))));
    EXPECT_NEAR(last_row(logits.grad()).to_floats().back(), 1.59e-4, 1e-6);
  });
}

TEST_P(LargeOnGpu, NormReachesTheLastRow) {
  with_room(40, [](const Context& context) {
    const Shape shape{4194305, 512};
    const Tensor x = variable(randn(context, shape, 1, DType::fp16));
    const Tensor dy = randn(context, shape, 1, DType::fp16);
    for (const bool centered : {true, false}) {
      const Tensor input = variable(x);
      const Tensor y = centered ? layer_norm(input) : rms_norm(input);
      backward(y, dy);

      ref::Trace::get().clear();
      const ref::Array row = ref::variables(last_row(x).to_floats());
      const ref::Array normalized = ref::norm(row, {}, {}, 512, centered, 1e-5);
      const ref::Array total =
          ref::linear(normalized, ref::variables(last_row(dy).to_floats()), {}, 512);
      const auto gradient = ref::gradient_of(row, ref::Trace::get().derivatives(total[0].id));
      EXPECT_TRUE(close(last_row(y), ref::values_of(normalized), tolerance_of(DType::fp16)));
      EXPECT_TRUE(close(last_row(input.grad()), gradient, tolerance_of(DType::fp16)));
    }
  });
}

/// Compares `op` and its gradients under autocast with the CPU in fp32, which other tests hold to
/// float64 at sizes that such a reference can reach.
void expect_as_on_the_cpu(const std::vector<Shape>& shapes,
                          const std::function<Tensor(const Tensors&)>& op) {
  for (const Precision half : {Precision::fp16, Precision::bf16}) {
    if (why_unsupported(Context{Device::cuda()}, half)) continue;
    const auto results = [&](Device device, Precision precision) {
      const Context context{device, {.log = nullptr}};
      Tensors x;
      for (const Shape& shape : shapes) {
        const float deviation = shape.size() == 2 ? 1 / std::sqrt(static_cast<float>(shape[1])) : 1;
        x.push_back(variable(cast(randn(context, shape, deviation, dtype_of(half)), DType::fp32)));
      }
      const Autocast autocast{context, precision};
      Tensors all{op(x)};
      backward(all[0], randn(context, all[0].shape(), 1, dtype_of(half)));
      for (const Tensor& input : x) all.push_back(input.grad());
      return all;
    };
    const Tensors actual = results(Device::cuda(), half);
    const Tensors expected = results(Device::cpu(), Precision::fp32);
    for (size_t i = 0; i < actual.size(); ++i) {
      const std::vector<float> values = expected[i].to_floats();
      EXPECT_TRUE(close(actual[i], {values.begin(), values.end()}, tolerance_of(dtype_of(half))))
          << i;
    }
  }
}

TEST_P(LargeOnGpu, FeedForwardWithSeveralPiecesForEachBlock) {
  for (const int64_t width : {200, 256}) {
    const int64_t hidden = width == 256 ? 3072 : 2824;
    expect_as_on_the_cpu({{7, 650, width}, {hidden, width}, {hidden}, {width, hidden}, {width}},
                         [](const Tensors& x) {
                           return feed_forward(x[0], {x[1], x[2], x[3], x[4]}, Activation::gelu);
                         });
  }
}

// Smaller norms have a backward kernel of their own.
TEST_P(LargeOnGpu, NormsWithSeveralRowsForEachThread) {
  for (const Shape& shape : {Shape{1, 9001, 264}, Shape{1, 600, 4104}}) {
    for (const bool centered : {false, true}) {
      expect_as_on_the_cpu({shape, shape, {shape[2]}, {shape[2]}}, [=](const Tensors& x) {
        const Tensor branch = cast(x[1], autocast_half(x[1].context()).value_or(DType::fp32));
        const NormOptions options{.feeds_matmul = true};
        const Residual y = centered ? add_layer_norm(x[0], branch, x[2], x[3], options)
                                    : add_rms_norm(x[0], branch, add(x[2], x[3]), options);
        return add(y.sum, y.normalized);
      });
    }
  }
}

TEST_P(LargeOnGpu, FeedForwardWithAGate) {
  // The second has more weights than one band of pieces.
  for (const Shape& sizes : {Shape{4550, 200, 2824}, Shape{2700, 2048, 2568}}) {
    const int64_t width = sizes[1];
    const int64_t hidden = sizes[2];
    expect_as_on_the_cpu(
        {{1, sizes[0], width}, {2 * hidden, width}, {width, hidden}}, [](const Tensors& x) {
          return feed_forward(x[0], {.up_weight = x[1], .down_weight = x[2]}, Activation::swiglu);
        });
  }
}

TEST_P(LargeOnGpu, AdaptersWithSeveralTilesForEachBlock) {
  for (const int64_t length : {1000, 3000}) {
    const Shape x{1, length, 520};
    const auto weight = [](const Tensors& t, size_t at) {
      return Weight{t[at], {}, {{t[at + 1], t[at + 2], 0, 0.5F}}};
    };
    expect_as_on_the_cpu(
        {x, {9232, 520}, {16, 520}, {9232, 16}, {520, 4616}, {72, 4616}, {520, 72}},
        [&](const Tensors& t) {
          return feed_forward(t[0], weight(t, 1), weight(t, 4), {Activation::swiglu});
        });
  }
}

// Its tiles fill a Hopper GPU in both passes, and the adapters' gradients share a launch.
TEST_P(LargeOnGpu, AdaptersOfALayerWithNoEpilogue) {
  expect_as_on_the_cpu(
      {{2, 4075, 1000},
       {2008, 1000},
       {2008},
       {16, 1000},
       {1224, 16},
       {8, 1000},
       {264, 8},
       {16, 1000},
       {520, 16}},
      [](const Tensors& x) {
        return linear(
            x[0],
            {x[1], x[2], {{x[3], x[4], 0, 0.5F}, {x[5], x[6], 1224, 2}, {x[7], x[8], 1488, 1}}});
      });
}

TEST_P(LargeOnGpu, LossInsideTheMatmul) {
  HS_NEEDS(Precision::bf16);
  constexpr int64_t kRows = 1300;
  constexpr int32_t kClasses = 10007;
  std::vector<int32_t> targets = random_ids(kRows, kClasses);
  targets[1] = targets[kRows - 1] = kIgnoredTarget;
  targets[2] = kClasses - 1;
  // At the larger factor, many logits are over 88 above their targets', which is past bf16's range.
  for (const float factor : {1.0F, 32.0F}) {
    for (const int64_t most_bytes : {600'000'000, 11'000'000}) {
      const auto results = [&](Device device, Precision precision) {
        const Context context{device, {.log = nullptr}};
        const auto leaf = [&](const Shape& shape, float deviation) {
          return variable(cast(randn(context, shape, deviation, DType::bf16), DType::fp32));
        };
        const Tensor x = leaf({kRows, 72}, factor);
        const Tensor weight = leaf({kClasses, 72}, 0.125F);
        const Autocast autocast{context, precision};
        const Tensor ids = Tensor::from_ints(context, {kRows}, targets);
        const Tensor loss =
            linear_cross_entropy(x, weight, {}, ids, {.max_logit_bytes = most_bytes});
        backward(scale(loss, 3));
        return Tensors{loss, x.grad(), weight.grad(),
                       linear_cross_entropy(x.detach(), weight.detach(), {}, ids)};
      };
      const Tensors actual = results(Device::cuda(), Precision::bf16);
      if (std::ranges::none_of(actual[0].context().implementations(),
                               [](const Implementation& one) {
                                 return one.name.starts_with("inside the matmul");
                               })) {
        GTEST_SKIP() << "the kernel needs Hopper";
      }
      const Tensors expected = results(Device::cpu(), Precision::fp32);
      for (size_t i = 0; i < actual.size(); ++i) {
        const std::vector<float> values = expected[i].to_floats();
        const DType accuracy = values.size() == 1 ? DType::fp32 : DType::bf16;
        EXPECT_TRUE(close(actual[i], {values.begin(), values.end()}, tolerance_of(accuracy)))
            << i << ' ' << factor << ' ' << most_bytes;
      }
    }
  }
}

TEST_P(LargeOnGpu, EachRowsLossTakesItsOwnGradient) {
  constexpr int64_t kRows = 2600;
  constexpr int32_t kClasses = 10007;
  std::vector<int32_t> targets = random_ids(kRows, kClasses);
  targets[1] = kIgnoredTarget;
  // Both chunks are large enough for Hopper's loss inside the matmul.
  for (const int64_t most_bytes : {600'000'000, 31'000'000}) {
    for (const bool is_frozen : {false, true}) {
      const auto results = [&](Device device, Precision precision) {
        const Context context{device, {.log = nullptr}};
        const auto values = [&](const Shape& shape, float deviation) {
          return cast(randn(context, shape, deviation, DType::bf16), DType::fp32);
        };
        const Tensor x = variable(values({kRows, 72}, 1));
        const Tensor weight = variable(values({kClasses, 72}, 0.125F));
        const Tensor dlosses = values({kRows}, 1);
        const Autocast autocast{context, precision};
        const Tensor losses =
            linear_cross_entropy(x, Weight{is_frozen ? weight.detach() : weight},
                                 Tensor::from_ints(context, {kRows}, targets),
                                 {.reduction = Reduction::none, .max_logit_bytes = most_bytes});
        backward(losses, dlosses);
        return is_frozen ? Tensors{losses, x.grad()} : Tensors{losses, x.grad(), weight.grad()};
      };
      const Tensors actual = results(Device::cuda(), any_half());
      const Tensors expected = results(Device::cpu(), Precision::fp32);
      for (size_t i = 0; i < actual.size(); ++i) {
        const std::vector<float> values = expected[i].to_floats();
        EXPECT_TRUE(
            close(actual[i], {values.begin(), values.end()}, tolerance_of(dtype_of(any_half()))))
            << i << ' ' << most_bytes << ' ' << is_frozen;
      }
    }
  }
}

TEST_P(LargeOnGpu, MatmulsThatAreSplitUnevenlyKeepTheirLastTerms) {
  for (const int64_t size : {16, 64, 256}) {
    for (const int64_t k : {2049, 4097, 4104, 8200, 12296, 16392, 32776, 65544}) {
      const Tensor x = variable(Tensor::full(context(), {k, size}, 1, dtype_of(any_half())));
      const Tensor weight = variable(Tensor::zeros(context(), {size, size}));
      const Autocast autocast{context(), any_half()};
      backward(matmul(x, weight), x.detach());
      EXPECT_TRUE(close(weight.grad(), std::vector(size * size, static_cast<double>(k)), 0))
          << size << ' ' << k;
    }
  }
}

TEST_P(LargeOnGpu, AttentionOverManyTiles) {
  for (const int64_t head_size : {32, 64, 128, 256}) {
    for (const bool causal : {false, true}) {
      expect_as_on_the_cpu({{3, 1100, 8 * head_size}}, [=](const Tensors& x) {
        return attention(x[0], {.heads = 4, .causal = causal, .kv_heads = 2});
      });
    }
  }
}

TEST_P(LargeOnGpu, AttentionInAWindowOfManyTiles) {
  for (const int64_t head_size : {64, 256}) {
    for (const bool causal : {false, true}) {
      expect_as_on_the_cpu({{1, 1100, 6 * head_size}}, [=](const Tensors& x) {
        return attention(x[0], {.heads = 4, .causal = causal, .kv_heads = 1, .window = 300});
      });
    }
  }
}

TEST_P(LargeOnGpu, AttentionUpToAndPastTheLengthThatKeepsItsScores) {
  for (const int64_t length : {2048, 2049}) {
    expect_as_on_the_cpu({{1, length, 5 * 128}}, [](const Tensors& x) {
      return attention(x[0], {.heads = 3, .causal = true, .kv_heads = 1});
    });
  }
}

TEST_P(LargeOnGpu, AttentionOverPackedRecordsWithRope) {
  constexpr int32_t kLength = 1100;
  std::vector<int32_t> documents;
  std::vector<int32_t> positions;
  for (const int32_t length : {700, 3, 397, 64, 130, 906}) {
    documents.insert(documents.end(), length, length);
    for (int32_t i = 0; i < length; ++i) positions.push_back(i);
  }
  for (const int64_t head_size : {64, 128, 256}) {
    const auto attend = [&](const Tensors& x) {
      const auto ints = [&](const std::vector<int32_t>& values) {
        return Tensor::from_ints(x[0].context(), {2, kLength}, values);
      };
      QkTransform transform{.rope = RopeOptions{}, .positions = ints(positions)};
      if (x.size() > 2) {
        // Weights with heavy tails would make the softmax magnify the rounding of its scores.
        transform.q_norm = add_scalar(scale(x[2], 0.125F), 0.5F);
        transform.k_norm = add_scalar(scale(x[3], 0.125F), 0.5F);
      }
      return self_attention(x[0], {x[1]}, transform, {3, true, 0, 1},
                            {.documents = ints(documents)});
    };
    expect_as_on_the_cpu({{2, kLength, 72}, {5 * head_size, 72}}, attend);
    expect_as_on_the_cpu({{2, kLength, 72}, {5 * head_size, 72}, {head_size}, {head_size}}, attend);
  }
}

TEST_P(LargeOnGpu, QkNormSumsItsGradientsOverMoreTokensThanOneWaveTakes) {
  const auto gradients = [](Device device) {
    const Context context{device, {.log = nullptr}};
    const Tensors x{variable(randn(context, {9001, 2, 8})), variable(randn(context, {128})),
                    variable(randn(context, {128}))};
    const Tensor y =
        self_attention(x[0], {randn(context, {384, 8})}, {x[1], x[2], 1e-5F, RopeOptions{}}, {});
    backward(y, randn(context, y.shape()));
    return Tensors{x[0].grad(), x[1].grad(), x[2].grad()};
  };
  const Tensors actual = gradients(Device::cuda());
  const Tensors expected = gradients(Device::cpu());
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::vector<float> values = expected[i].to_floats();
    EXPECT_TRUE(close(actual[i], {values.begin(), values.end()}, tolerance_of(DType::fp32))) << i;
  }
}

TEST_P(LargeOnGpu, AdamReachesTheLastElement) {
  with_room(56, [this](const Context& context) {
    Parameters parameters{context, any_half()};
    const Tensor p =
        parameters.add("p", Tensor::full(context, {(int64_t{1} << 31) + 5}, 1, DType::bf16));
    FusedAdam adam{parameters, {.lr = 0.25F, .weight_decay = 0, .clip_norm = 1e9F}};
    backward(sum(p));
    adam.step();
    EXPECT_TRUE(close(slice(p, 0, 1), {0.75}, 1e-6));
    EXPECT_TRUE(close(last_row(p), {0.75}, 1e-6));
    const Autocast autocast{context, any_half()};
    EXPECT_TRUE(
        close(linear(Tensor::full(context, {1}, 1), reshape(last_row(p), {1, 1})), {0.75}, 0));
  });
}

}  // namespace
}  // namespace hs::test
