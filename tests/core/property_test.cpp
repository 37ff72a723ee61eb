// Seeded, so that a failure repeats.
#include "tests/support/op_test.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

/// An op that takes two [rows, width] and a [width, width], and gives another [rows, width].
struct Node {
  std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)> op;
  std::function<ref::Array(const ref::Array&, const ref::Array&, const ref::Array&)> reference;
};

std::vector<Node> nodes_for(int64_t rows, int64_t width) {
  using T = const Tensor&;
  using A = const ref::Array&;
  const auto first_row = [=](T w) { return reshape(slice(w, 0, 1), {width}); };
  const auto exact_first_row = [=](A w) { return ref::Array{w.begin(), w.begin() + width}; };
  return {{[](T a, T b, T) { return add(a, b); }, [](A a, A b, A) { return ref::add(a, b); }},
          {[](T a, T b, T) { return mul(a, softmax(b)); },
           [=](A a, A b, A) {
             return ref::zip(a, ref::softmax(b, width), std::multiplies<ref::Real>{});
           }},
          {[](T a, T, T) { return gelu(a); }, [](A a, A, A) { return ref::map(a, ref::gelu); }},
          {[](T a, T b, T) { return add(a, mean(b, 0)); },
           [=](A a, A b, A) {
             return ref::add(a, ref::sum(b, rows, width, 1 / static_cast<double>(rows)));
           }},
          {[=](T a, T, T w) { return scale(linear(a, w, first_row(w)), 0.25F); },
           [=](A a, A, A w) {
             return ref::map(ref::linear(a, w, exact_first_row(w), width),
                             [](ref::Real x) { return x * 0.25; });
           }},
          {[=](T a, T b, T w) {
             return add_layer_norm(a, b, first_row(w), {}, {.eps = 0.5F}).normalized;
           },
           [=](A a, A b, A w) {
             return ref::norm(ref::add(a, b), exact_first_row(w), {}, width, true, 0.5);
           }},
          {[](T a, T b, T) {
             return recompute(a.context(),
                              [=] { return Tensors{rms_norm(a, {}, {.eps = 0.5F}), b}; })[0];
           },
           [=](A a, A, A) { return ref::norm(a, {}, {}, width, false, 0.5); }}};
}

class PropertyTest : public OpTest {
 protected:
  int64_t below(int64_t limit) { return random_ids(1, static_cast<int32_t>(limit))[0]; }
};

HS_SUITE(Properties, PropertyTest, kBackends);

TEST_P(Properties, RandomGraphsMatchTheReferenceAndFiniteDifferences) {
  struct Step {
    int64_t node;
    int64_t a;
    int64_t b;
  };
  for (int graph = 0; graph < 60; ++graph) {
    SCOPED_TRACE("graph " + std::to_string(graph));
    const int64_t rows = 1 + below(9);
    const int64_t width = 2 + below(19);
    const std::vector<Node> nodes = nodes_for(rows, width);
    std::vector<Step> steps(2 + below(9));
    for (int64_t i = 0; i < std::ssize(steps); ++i) {
      steps[i] = {below(std::ssize(nodes)), 1 + below(i + 2), 1 + below(i + 2)};
    }
    // The first input is the weight. Values may be used twice or never; the tail uses every input.
    steps.insert(steps.end(), {{0, std::ssize(steps) + 2, 1}, {5, std::ssize(steps) + 3, 2}});
    const auto run = [&](auto values, auto member) {
      for (const auto& [node, a, b] : steps) {
        values.push_back((nodes[node].*member)(values[a], values[b], values[0]));
      }
      return decltype(values){values.back()};
    };
    check({{{width, width}, {rows, width}, {rows, width}},
           [&](const Tensors& x) { return run(x, &Node::op); },
           [&](const Arrays& x) { return run(x, &Node::reference); }});
  }
}

HS_SUITE(PropertiesInAnyType, PropertyTest, kBackendsAndTypes);

TEST_P(PropertiesInAnyType, OpsMatchTheReferenceAtRandomShapes) {
  for (int round = 0; round < 8; ++round) {
    const int64_t rows = 2 + below(30);
    const int64_t width = 4 + below(70);
    const int64_t outputs = 2 + below(40);
    check({{{rows, width}, {outputs, width}, {outputs}},
           [](const Tensors& x) { return Tensors{linear(x[0], x[1], x[2])}; },
           [&](const Arrays& x) { return Arrays{ref::linear(x[0], x[1], x[2], width)}; }});
    check(
        {{{rows, width}, {width}, {width}},
         [](const Tensors& x) { return Tensors{layer_norm(x[0], x[1], x[2])}; },
         [&](const Arrays& x) { return Arrays{ref::norm(x[0], x[1], x[2], width, true, 1e-5)}; }});
    const ref::AttentionShape s{1 + below(2), 2 + below(12), 1 + below(3), 2 + below(15),
                                below(2) == 0};
    check({{{s.batch, s.length, s.packed_width()}},
           [&](const Tensors& x) { return Tensors{attention(x[0], {s.heads, s.causal})}; },
           [&](const Arrays& x) { return Arrays{ref::attention(x[0], s)}; }});
  }
}

TEST_P(PropertiesInAnyType, ARandomModelGoesOnFromItsFilesToTheSameBits) {
  const ScratchFolder folder;
  for (int round = 0; round < 8; ++round) {
    const int64_t heads = 1 + below(3);
    const TransformerConfig config{.vocab_size = 2 + below(40),
                                   .dim = 2 * heads * (1 + below(5)),
                                   .layers = 1 + below(2),
                                   .heads = heads,
                                   .kv_heads = below(2),
                                   .mlp_dim = 1 + below(20),
                                   .norm = static_cast<NormKind>(below(2)),
                                   .activation = static_cast<Activation>(below(4)),
                                   .position = static_cast<Position>(below(3)),
                                   .bias = below(2) == 0,
                                   .tie_embeddings = below(2) == 0,
                                   .dropout = 0.1F};
    const std::vector<int32_t> ids = random_ids(14, static_cast<int32_t>(config.vocab_size));
    const Amp amp{precision(), static_cast<OptLevel>(1 + below(3))};
    const auto finish = [&](bool resumed) {
      Parameters parameters{fresh_context({.seed = resumed ? 1U : 2U, .deterministic = true}), amp};
      const TinyTransformer model{parameters, config};
      TrainStep step{FusedAdam{parameters}, [&](const Batch& batch) { return model.loss(batch); }};
      const Tensor tokens = Tensor::from_ints(parameters.context(), {2, 7}, ids);
      if (resumed) {
        SafetensorsFile{folder.path() / "weights"}.read_into(parameters.all());
        step.load_state(folder.path() / "state");
      } else {
        step({tokens, tokens});
        save_safetensors(folder.path() / "weights", parameters.all());
        step.save_state(folder.path() / "state");
      }
      step({tokens, tokens});
      std::vector<float> numbers{step.finish().loss};
      append_weights(parameters, numbers);
      return numbers;
    };
    const std::vector<float> expected = finish(false);
    EXPECT_TRUE(same_bits(finish(true), expected)) << "round " << round;
  }
}

}  // namespace
}  // namespace hs::test
