#include <map>

#include "tests/support/op_test.h"

namespace hs::test {
namespace {

constexpr int64_t kBatch = 2;
constexpr int64_t kLength = 11;

using Weights = std::map<std::string, ref::Array>;  // an absent tensor reads as empty

ref::Real reference_loss(const TransformerConfig& c, Weights& w, const std::vector<int32_t>& ids,
                         const std::vector<int32_t>& targets) {
  const auto linear = [&](const std::string& name, const ref::Array& x, int64_t inputs) {
    return ref::linear(x, w[name + ".weight"], w[name + ".bias"], inputs);
  };
  const auto norm = [&](const std::string& name, const ref::Array& x) {
    return ref::norm(x, w[name + ".weight"], w[name + ".bias"], c.dim,
                     c.norm == NormKind::layernorm, c.norm_eps);
  };
  const std::map<Activation, ref::Real (*)(ref::Real)> activations{
      {Activation::gelu, ref::gelu},
      {Activation::gelu_tanh, ref::gelu_tanh},
      {Activation::relu, ref::relu}};

  ref::Array positions = w["positions.weight"];
  if (!positions.empty()) positions.resize(kLength * c.dim);
  ref::Array x = ref::add(ref::embedding(ids, w["tokens.weight"], c.dim), positions);
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string block = "blocks." + std::to_string(i);
    const ref::AttentionShape shape{kBatch,          kLength,  c.heads,
                                    c.dim / c.heads, c.causal, c.kv_head_count()};
    ref::Array qkv = linear(block + ".attn.qkv", norm(block + ".norm1", x), c.dim);
    if (c.position == Position::rope) qkv = ref::rope(qkv, shape, c.rope_base);
    const ref::Array mixed = ref::attention(qkv, shape);
    x = ref::add(x, linear(block + ".attn.proj", mixed, c.dim));
    const ref::Array hidden = linear(block + ".mlp.up", norm(block + ".norm2", x), c.dim);
    const ref::Array active = c.activation == Activation::swiglu
                                  ? ref::swiglu(hidden, c.mlp_width())
                                  : ref::map(hidden, activations.at(c.activation));
    x = ref::add(x, linear(block + ".mlp.down", active, c.mlp_width()));
  }
  return ref::cross_entropy(linear(c.tie_embeddings ? "tokens" : "head", norm("norm", x), c.dim),
                            targets, true);
}

class TransformerTest : public DeviceTest {
 protected:
  void check(const TransformerConfig& config, OptLevel level = OptLevel::O1) {
    Parameters parameters{context(), {precision(), level}};
    const TinyTransformer model{parameters, config};
    ref::Trace::get().clear();
    Weights weights;
    for (const auto& [name, tensor] : parameters.all()) {
      // Away from the initial zeros and ones, which would hide a misplaced tensor.
      tensor.copy_from(cast(add(tensor, scale(random(tensor.shape()), 0.125F)), dtype()));
      weights[name] = ref::variables(tensor.to_floats());
    }
    const FusedAdam packs_the_arenas{parameters};
    const auto ids = random_ids(kBatch * kLength, static_cast<int32_t>(config.vocab_size));
    const auto targets = random_ids(kBatch * kLength, static_cast<int32_t>(config.vocab_size));

    const Autocast autocast{context(), parameters.amp()};
    const Tensor loss = model.loss({Tensor::from_ints(context(), {kBatch, kLength}, ids),
                                    Tensor::from_ints(context(), {kBatch, kLength}, targets)});
    backward(loss);

    const ref::Real exact = reference_loss(config, weights, ids, targets);
    const std::vector<double> derivatives = ref::Trace::get().derivatives(exact.id);
    EXPECT_TRUE(close(loss, {exact.value}, tolerance_of(dtype())));
    for (const auto& [name, tensor] : parameters.all()) {
      // Twice one op's tolerance, for some thirty ops in a row.
      EXPECT_TRUE(close(tensor.grad(), ref::gradient_of(weights[name], derivatives),
                        2 * tolerance_of(dtype())))
          << name;
    }
  }
};

HS_SUITE(Transformer, TransformerTest, both_implementations());

TEST_P(Transformer, DefaultsMatchTheReference) {
  check({.vocab_size = 37, .dim = 16, .layers = 2, .heads = 2, .max_seq_len = 13});
}

// One layer: with a half stream, it rounds about as often as two do at O1.
TEST_P(Transformer, AHalfStreamMatchesTheReference) {
  for (const OptLevel level : {OptLevel::O2, OptLevel::O3}) {
    SCOPED_TRACE(name_of(level));
    check({.vocab_size = 37, .dim = 16, .layers = 1, .heads = 2, .max_seq_len = 13}, level);
  }
}

TEST_P(Transformer, EveryOptionChangedMatchesTheReference) {
  check({.vocab_size = 19,
         .dim = 18,
         .layers = 2,
         .heads = 3,
         .mlp_dim = 23,
         .norm = NormKind::rmsnorm,
         .norm_eps = 0.01F,
         .activation = Activation::gelu_tanh,
         .position = Position::none,
         .causal = false,
         .bias = false,
         .tie_embeddings = true});
}

TEST_P(Transformer, LlamasOptionsMatchTheReference) {
  for (const bool recompute : {false, true}) {
    check({.vocab_size = 21,
           .dim = 24,
           .layers = 2,
           .heads = 4,
           .kv_heads = 2,
           .mlp_dim = 13,
           .norm = NormKind::rmsnorm,
           .activation = Activation::swiglu,
           .position = Position::rope,
           .rope_base = 50,
           .bias = false,
           .recompute = recompute});
  }
}

HS_SUITE(TransformerFp32, TransformerTest, kBackends);

// In a half type, an input that rounds across the kink would change a whole gradient.
TEST_P(TransformerFp32, ReluMatchesTheReference) {
  check({.vocab_size = 9, .dim = 8, .layers = 1, .heads = 2, .activation = Activation::relu});
}

TEST_P(TransformerFp32, NamesShapesAndInitialDeviations) {
  Parameters parameters{context()};
  const TinyTransformer model{parameters, {.layers = 2}};
  const auto deviation = [&](const char* name) {
    return std::sqrt(mean(mul(parameters.at(name), parameters.at(name))).item());
  };
  EXPECT_EQ(parameters.all().size(), 2 + 2 * 12 + 4);
  EXPECT_EQ(parameters.at("blocks.1.attn.qkv.weight").shape(), (Shape{768, 256}));
  EXPECT_EQ(parameters.at("positions.weight").shape(), (Shape{128, 256}));
  for (const char* name :
       {"tokens.weight", "positions.weight", "blocks.0.mlp.up.weight", "head.weight"}) {
    EXPECT_NEAR(deviation(name), 0.02, 3e-4) << name;
  }
  EXPECT_NEAR(deviation("blocks.0.attn.proj.weight"), 0.01, 2e-4);
  EXPECT_NEAR(deviation("blocks.1.mlp.down.weight"), 0.01, 2e-4);
  EXPECT_EQ(deviation("head.bias"), 0);
  EXPECT_EQ(deviation("norm.weight"), 1);
  EXPECT_TRUE(throws([&] { model(Tensor::zeros(context(), {1, 129}, DType::int32)); },
                     "max_seq_len is 128"));
  EXPECT_TRUE(
      throws([&] { TinyTransformer(parameters, {.heads = 5}); }, "does not divide dim (256)"));
}

TEST_P(TransformerFp32, TheCacheGivesTheLogitsOfTheWholeSequence) {
  for (const Position position : {Position::learned, Position::rope}) {
    Parameters parameters{context()};
    const TinyTransformer model{
        parameters,
        {.vocab_size = 11, .dim = 16, .layers = 2, .kv_heads = 2, .position = position}};
    for (const auto& [name, tensor] : parameters.all()) {
      tensor.copy_from(scale(random(tensor.shape()), 0.5F));
    }
    const Tensor ids = Tensor::from_ints(context(), {9}, random_ids(9, 11));
    const Tensor whole = reshape(model(reshape(ids, {1, 9})), {9, 11});
    KvCache cache{9};
    for (const int64_t end : {4, 5, 6, 9}) {
      const std::vector<float> expected = slice(whole, end - 1, end).to_floats();
      EXPECT_TRUE(close(model.next_logits(slice(ids, cache.length(), end), cache),
                        {expected.begin(), expected.end()}, tolerance_of(DType::fp32)));
    }
    EXPECT_TRUE(throws([&] { model.next_logits(slice(ids, 0, 1), cache); }, "in a cache for 9"));
  }
}

}  // namespace
}  // namespace hs::test
