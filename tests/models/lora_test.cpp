// tools/fine_tuning_parity.py checks these against peft itself.
#include <nlohmann/json.hpp>

#include "src/base/files.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

using enum LoraTarget;

/// y = x (w + 2 b a)' + bias in float64, and the gradients of sum(y * dy).
struct AdaptedReference {
  AdaptedReference(const Tensor& x_in, const Tensor& w_in, const Tensor& bias_in,
                   const std::vector<LoraAdapter>& adapters, const Tensor& dy_in)
      : y(dy_in.size()), dx(x_in.size()) {
    const int64_t inputs = w_in.dim(1);
    const int64_t outputs = w_in.dim(0);
    const Doubles x = doubles(x_in);
    const Doubles dy = doubles(dy_in);
    const Doubles bias = doubles(bias_in);
    Doubles w = doubles(w_in);
    Doubles dw(w.size());
    for (int64_t i = 0; i < x_in.size() * outputs; ++i) {
      const int64_t at = i / outputs;  // in x
      dw[(i % outputs * inputs) + (at % inputs)] +=
          dy[(at / inputs * outputs) + (i % outputs)] * x[at];
    }
    for (const LoraAdapter& adapter : adapters) add_adapter(adapter, dw, w);
    for (int64_t i = 0; i < dy_in.size(); ++i) {
      y[i] = bias[i % outputs];
      for (int64_t j = 0; j < inputs; ++j) {
        y[i] += x[(i / outputs * inputs) + j] * w[(i % outputs * inputs) + j];
        dx[(i / outputs * inputs) + j] += dy[i] * w[(i % outputs * inputs) + j];
      }
    }
  }

  void add_adapter(const LoraAdapter& adapter, const Doubles& dw, Doubles& w) {
    const int64_t rank = adapter.a.dim(0);
    const int64_t inputs = adapter.a.dim(1);
    const Doubles a = doubles(adapter.a);
    const Doubles b = doubles(adapter.b);
    da.emplace_back(a.size());
    db.emplace_back(b.size());
    for (int64_t i = 0; i < adapter.b.size(); ++i) {
      for (int64_t j = 0; j < inputs; ++j) {
        const int64_t in_w = ((adapter.first_row + (i / rank)) * inputs) + j;
        const int64_t in_a = (i % rank * inputs) + j;
        w[in_w] += adapter.scale * b[i] * a[in_a];
        da.back()[in_a] += adapter.scale * b[i] * dw[in_w];
        db.back()[i] += adapter.scale * a[in_a] * dw[in_w];
      }
    }
  }

  Doubles y;
  Doubles dx;
  std::vector<Doubles> da;
  std::vector<Doubles> db;
};

HS_SUITE(AdaptedLinear, DeviceTest, kBackendsAndTypes);

TEST_P(AdaptedLinear, MatchesFloat64WhetherOrNotItMergesTheWeight) {
  struct Part {
    int64_t first_row;
    int64_t rows;
    int64_t rank;
  };
  for (const int64_t rows : {3, 90}) {
    for (const std::vector<Part>& parts :
         {std::vector<Part>{{0, 40, 8}}, {{0, 16, 3}, {29, 11, 3}}}) {
      const Tensor x = variable(random({rows, 24}, dtype()));
      const Tensor weight = random({40, 24}, dtype());
      const Tensor bias = random({40}, dtype());
      const Tensor dy = random({rows, 40}, dtype());
      std::vector<LoraAdapter> adapters;
      adapters.reserve(parts.size());
      for (const Part& part : parts) {
        adapters.push_back({variable(random({part.rank, 24}, dtype())),
                            variable(random({part.rows, part.rank}, dtype())), part.first_row,
                            0.5F});
      }
      const Tensor y = linear(x, {weight, bias, adapters});
      backward(y, dy);

      const AdaptedReference expected{x, weight, bias, adapters, dy};
      EXPECT_TRUE(close(y, expected.y, tolerance_of(dtype())));
      EXPECT_TRUE(close(x.grad(), expected.dx, tolerance_of(dtype())));
      for (size_t i = 0; i < adapters.size(); ++i) {
        EXPECT_TRUE(close(adapters[i].a.grad(), expected.da[i], tolerance_of(dtype())));
        EXPECT_TRUE(close(adapters[i].b.grad(), expected.db[i], tolerance_of(dtype())));
      }
    }
  }
  std::vector<std::string> ran;
  for (const Implementation& used : context().implementations()) {
    if (used.op == "adapters") ran.push_back(used.name);
  }
  EXPECT_EQ(ran, (std::vector<std::string>{"as further terms of the sums"}));
}

TEST_P(AdaptedLinear, DropoutReachesOnlyTheAdapter) {
  const auto ones = [&](const Shape& shape) { return Tensor::full(context(), shape, 1, dtype()); };
  const Tensor y =
      linear(ones({400, 1}), {ones({1, 1}), {}, {{ones({1, 1}), ones({1, 1}), 0, 1, 0.5F}}});
  const std::vector<float> values = y.to_floats();
  EXPECT_EQ(std::ranges::count(values, 1) + std::ranges::count(values, 3), 400);
  EXPECT_NEAR(static_cast<double>(std::ranges::count(values, 3)), 200, 50);
  EXPECT_NE(chosen_for("adapters").reason, "");
  EXPECT_TRUE(throws([&] { linear(y, {ones({2, 1}), {}, {{ones({1, 1}), ones({2, 1}), 1}}}); },
                     "2 rows from row 1, but the weight has 2"));
}

const TransformerConfig kAdaptedLlama{.vocab_size = 11,
                                      .dim = 16,
                                      .layers = 2,
                                      .kv_heads = 2,
                                      .mlp_dim = 12,
                                      .norm = NormKind::rmsnorm,
                                      .activation = Activation::swiglu,
                                      .position = Position::rope,
                                      .bias = false};
const TransformerConfig kAdaptedGpt2{
    .vocab_size = 11, .dim = 8, .layers = 1, .heads = 2, .tie_embeddings = true};

class LoraTest : public DeviceTest {
 protected:
  /// With adapters that have an effect.
  TinyTransformer adapted(Parameters& parameters, const TransformerConfig& config,
                          const LoraOptions& options) {
    TinyTransformer model{parameters, config};
    model.add_adapters(parameters, options);
    for (const auto& [name, weight] : parameters.all())
      weight.copy_from(scale(random(weight.shape()), 0.3F));
    return model;
  }

  Batch random_batch(int64_t rows) {
    const auto ids = [&] {
      return Tensor::from_ints(context(), {rows, 20}, random_ids(rows * 20, 11));
    };
    return {ids(), ids()};
  }

  std::filesystem::path out() const { return scratch_.path() / "out"; }

 private:
  ScratchFolder scratch_;
};

HS_SUITE(Lora, LoraTest, kBackends);

TEST_P(Lora, AdaptersStartWithNoEffectAndAreAllThatTrains) {
  for (const bool recompute : {false, true}) {
    TransformerConfig config = kAdaptedLlama;
    config.recompute = recompute;
    Parameters parameters{context()};
    TinyTransformer model{parameters, config};
    const Batch batch = random_batch(4);
    const float before = model.loss(batch).item();
    model.add_adapters(parameters, {.rank = 2});
    const Tensor loss = model.loss(batch);
    EXPECT_FLOAT_EQ(loss.item(), before);
    backward(loss);
    for (const auto& [name, weight] : parameters.all()) {
      EXPECT_EQ(weight.requires_grad(), name.find(".lora_") != std::string::npos) << name;
      if (name.ends_with(".lora_b")) {
        EXPECT_GT(sum(hs::abs(weight.grad())).item(), 0) << name;
      }
    }
    EXPECT_TRUE(throws([&] { model.add_adapters(parameters, {}); }, "has adapters already"));
  }
}

TEST_P(Lora, ATrainedTokenCostsOneCopyOfTheHeadInAHalfType) {
  HS_NEEDS(Precision::bf16);
  const TransformerConfig config{.vocab_size = 16384, .dim = 256, .layers = 1};
  const auto peak_with = [&](const std::vector<int32_t>& tokens) {
    const Context own = fresh_context();
    const Parameters parameters{own, Precision::bf16};
    const auto model = make_model(parameters, config, LoraOptions{.rank = 8, .tokens = tokens});
    const Tensor ids = Tensor::from_ints(own, {1, 8}, random_ids(8, 9));
    const Autocast autocast{own, Precision::bf16};
    own.reset_peak_memory();
    backward(model->loss({ids, ids}));
    return own.memory().peak_bytes;
  };
  EXPECT_LT(peak_with({3}) - peak_with({}), 3 * config.vocab_size * config.dim);
}

TEST_P(Lora, AMergedExportGivesTheSameLogitsAndLoss) {
  for (const auto& [config, targets] : {std::pair{kAdaptedLlama, std::vector<LoraTarget>{}},
                                        {kAdaptedLlama, {qkv, up, head}},
                                        {kAdaptedGpt2, {}},
                                        {kAdaptedGpt2, {q, v}}}) {
    const LoraOptions options{.rank = 3, .alpha = 5, .targets = targets};
    Parameters parameters{context()};
    const TinyTransformer model = adapted(parameters, config, options);
    std::filesystem::remove_all(out());
    EXPECT_TRUE(
        throws([&] { export_to_hugging_face(out(), parameters, config); }, "ExportOptions::lora"));
    export_to_hugging_face(out(), parameters, config, {.lora = options});

    Parameters merged{context()};
    const TinyTransformer plain{merged, config};
    SavedModel{out()}.load_into(merged);
    for (const int64_t rows : {1, 4}) {
      const Batch batch = random_batch(rows);
      EXPECT_TRUE(close(model.logits(batch), doubles(plain.logits(batch)), 1e-5));
      EXPECT_TRUE(close(model.loss(batch), doubles(plain.loss(batch)), 1e-5));
    }
  }
}

TEST_P(Lora, TheMergeHasTheScaleAndLeavesOtherRowsAlone) {
  const LoraOptions options{.rank = 16, .alpha = 32, .targets = {q, v}};
  Parameters parameters{context()};
  adapted(parameters, kAdaptedLlama, options);
  export_to_hugging_face(out(), parameters, kAdaptedLlama, {.lora = options});
  const SafetensorsFile file{out() / "model.safetensors"};
  const auto exported = [&](const std::string& part) {
    return file.read(context(), "model.layers.1.self_attn." + part + "_proj.weight");
  };
  const auto ours = [&](const std::string& name) { return parameters.at("blocks.1.attn." + name); };
  EXPECT_TRUE(same_bits(exported("k").to_floats(), slice(ours("qkv.weight"), 16, 24).to_floats()));
  EXPECT_TRUE(close(sub(exported("v"), slice(ours("qkv.weight"), 24, 32)),
                    doubles(scale(matmul(ours("v.lora_b"), ours("v.lora_a")), 2)), 1e-5));
  EXPECT_NE(ours("q.lora_a").to_floats(), ours("v.lora_a").to_floats());
}

TEST_P(Lora, PeftGetsOneAdapterForEachOfItsLayers) {
  const LoraOptions options{.rank = 3, .targets = {q, v, down}};
  Parameters parameters{context()};
  adapted(parameters, kAdaptedGpt2, options);
  export_to_peft(out(), parameters, kAdaptedGpt2, "base", {.lora = options});
  const auto config = nlohmann::json::parse(read_file(out() / "adapter_config.json"));
  EXPECT_EQ(config["target_modules"], nlohmann::json({"c_attn", "mlp.c_proj"}));
  EXPECT_EQ(config["rank_pattern"]["c_attn"], 6);
  EXPECT_EQ(config["alpha_pattern"]["c_attn"], 12);

  const SafetensorsFile file{out() / "adapter_model.safetensors"};
  const std::string layer = "base_model.model.transformer.h.0.attn.c_attn";
  const Tensor update = matmul(file.read(context(), layer + ".lora_B.weight"),
                               file.read(context(), layer + ".lora_A.weight"));
  const auto ours = [&](const std::string& part) {
    return matmul(parameters.at("blocks.0.attn." + part + ".lora_b"),
                  parameters.at("blocks.0.attn." + part + ".lora_a"));
  };
  EXPECT_TRUE(close(
      update, doubles(concat({ours("q"), Tensor::zeros(context(), {8, 8}), ours("v")})), 1e-6));
}

TEST_P(Lora, ATargetThatCannotBeAdaptedIsRefused) {
  const auto refuses = [&](const std::vector<LoraTarget>& targets, const std::string& message) {
    Parameters parameters{context()};
    return throws([&] { adapted(parameters, kAdaptedGpt2, {.targets = targets}); }, message);
  };
  EXPECT_TRUE(refuses({head}, "the head is tied"));
  EXPECT_TRUE(refuses({gate}, "only a model with swiglu"));
  EXPECT_TRUE(refuses({qkv, v}, "cannot go with any of them"));
}

}  // namespace
}  // namespace hs::test
