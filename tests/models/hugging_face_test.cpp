// tools/transformers_parity.py checks these formats against transformers itself.
#include <map>
#include <nlohmann/json.hpp>

#include "src/base/files.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

using Json = nlohmann::json;

const TransformerConfig kGpt2{
    .vocab_size = 11, .dim = 8, .layers = 2, .heads = 2, .max_seq_len = 6, .tie_embeddings = true};
const TransformerConfig kLlama{.vocab_size = 11,
                               .dim = 16,
                               .layers = 2,
                               .kv_heads = 2,
                               .mlp_dim = 5,
                               .norm = NormKind::rmsnorm,
                               .activation = Activation::swiglu,
                               .position = Position::rope,
                               .rope_base = 99,
                               .bias = false};

TransformerConfig qwen2() {
  TransformerConfig config = kLlama;
  config.qkv_bias = true;
  config.rope_scaling = {RopeScaling::Kind::linear, 2};
  return config;
}

TransformerConfig qwen3() {
  TransformerConfig config = kLlama;
  config.qk_norm = true;
  config.head_dim = 6;
  config.rope_scaling = {RopeScaling::Kind::llama3, 8, 1, 4, 16};
  return config;
}

class HuggingFaceTest : public DeviceTest {
 protected:
  fs::path model_folder() const { return scratch_.path() / "model"; }

  Tensor logits(const TinyTransformer& model) const {
    return model(Tensor::from_ints(context(), {1, 5}, {3, 10, 0, 7, 7}));
  }

  /// Exports a model with random weights, and returns its logits.
  std::vector<double> export_random(const TransformerConfig& config, DType stored = DType::fp32) {
    Parameters parameters{context()};
    const TinyTransformer model{parameters, config};
    for (const auto& [name, tensor] : parameters.all()) {
      tensor.copy_from(scale(random(tensor.shape(), stored), 0.5F));
    }
    fs::remove_all(model_folder());
    export_to_hugging_face(model_folder(), parameters, config, {Tokenizer::bytes(), stored});
    const std::vector<float> values = logits(model).to_floats();
    return {values.begin(), values.end()};
  }

  Tensor loaded_logits() const {
    const SavedModel saved{model_folder()};
    Parameters parameters{context()};
    const TinyTransformer model{parameters, saved.config()};
    saved.load_into(parameters);
    return logits(model);
  }

  /// Takes the tensors out of the folder.
  std::map<std::string, Tensor> take_tensors() const {
    std::map<std::string, Tensor> tensors;
    const SafetensorsFile file{model_folder() / "model.safetensors"};
    for (const std::string& name : file.names()) tensors[name] = file.read(context(), name);
    fs::remove(model_folder() / "model.safetensors");
    return tensors;
  }

  void put_tensors(const std::map<std::string, Tensor>& tensors) const {
    std::vector<NamedTensor> list;
    list.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) list.push_back({name, tensor});
    save_safetensors(model_folder() / "model.safetensors", list);
  }

  Json config_json() const { return Json::parse(read_file(model_folder() / "config.json")); }

  void patch_config(const std::string& patch) const {
    Json json = config_json();
    json.merge_patch(Json::parse(patch));
    write_whole_file(model_folder() / "config.json", json.dump());
  }

  testing::AssertionResult refuses_config(const TransformerConfig& config, const std::string& patch,
                                          const std::string& message) {
    export_random(config);
    patch_config(patch);
    return throws([&] { loaded_logits(); }, message);
  }

 private:
  ScratchFolder scratch_;
};

HS_SUITE(HuggingFace, HuggingFaceTest, kBackends);

TEST_P(HuggingFace, AnExportLoadsBackWithTheSameLogitsInEachType) {
  for (const TransformerConfig& config : {kGpt2, kLlama, qwen2(), qwen3()}) {
    for (const DType stored : {DType::fp32, DType::fp16, DType::bf16}) {
      const std::vector<double> expected = export_random(config, stored);
      EXPECT_TRUE(close(loaded_logits(), expected, 0));
    }
  }
  EXPECT_TRUE(SavedModel{model_folder()}.tokenizer());
}

TEST_P(HuggingFace, WhatGpt2LacksOrInsistsOnIsMadeUpFor) {
  TransformerConfig head_bias = kGpt2;
  head_bias.tie_embeddings = false;
  TransformerConfig bare = kGpt2;
  bare.bias = false;
  bare.position = Position::none;
  bare.activation = Activation::relu;
  for (const TransformerConfig& config : {head_bias, bare}) {
    const std::vector<double> expected = export_random(config);
    EXPECT_TRUE(close(loaded_logits(), expected, tolerance_of(DType::fp32)));
  }
}

TEST_P(HuggingFace, NamesAndLayoutsAreTheirs) {
  export_random(kGpt2);
  EXPECT_EQ(take_tensors().at("transformer.h.1.attn.c_attn.weight").shape(), (Shape{8, 24}));
  EXPECT_EQ(config_json()["n_ctx"], 6);
  export_random(qwen2());
  EXPECT_EQ(config_json()["model_type"], "llama");  // since its tokenizer is not Qwen's
  EXPECT_EQ(take_tensors().at("model.layers.0.self_attn.v_proj.bias").shape(), Shape{8});
  export_random(qwen3());
  EXPECT_EQ(config_json()["model_type"], "qwen3");
  EXPECT_EQ(take_tensors().at("model.layers.0.self_attn.q_proj.weight").shape(), (Shape{24, 16}));
  export_random(kLlama);
  const auto tensors = take_tensors();
  EXPECT_EQ(tensors.size(), 2 * 9 + 3);
  EXPECT_EQ(tensors.at("model.layers.0.self_attn.k_proj.weight").shape(), (Shape{8, 16}));
  EXPECT_EQ(tensors.at("lm_head.weight").shape(), (Shape{11, 16}));
}

TEST_P(HuggingFace, ATiedTensorLoadsByEitherNameAndStaysShared) {
  const std::vector<double> expected = export_random(kGpt2);
  auto tensors = take_tensors();
  const Tensor tied = tensors.extract("transformer.wte.weight").mapped();
  put_tensors(tensors);
  EXPECT_TRUE(throws([&] { loaded_logits(); }, "there is no tensor transformer.wte.weight"));
  for (const char* name : {"lm_head.weight", "wte.weight"}) {
    auto with_one = tensors;
    with_one[name] = tied;
    put_tensors(with_one);
    EXPECT_TRUE(close(loaded_logits(), expected, 0)) << name;
  }
  EXPECT_TRUE(SavedModel{model_folder()}.config().tie_embeddings);
}

TEST_P(HuggingFace, NoTensorIsIgnored) {
  const std::vector<double> expected = export_random(kGpt2);
  auto tensors = take_tensors();
  tensors["lm_head.weight"] = tensors.at("transformer.wte.weight");
  put_tensors(tensors);
  EXPECT_TRUE(close(loaded_logits(), expected, 0));
  tensors["lm_head.weight"] = random({11, 8});
  put_tensors(tensors);
  EXPECT_TRUE(throws([&] { loaded_logits(); }, "lm_head.weight differs from transformer.wte"));
  tensors["wpe.weight"] = random({6, 8});
  put_tensors(tensors);
  EXPECT_TRUE(throws([&] { loaded_logits(); }, "holds the tensor transformer.wpe.weight twice"));
}

TEST_P(HuggingFace, NoParameterIsLeftOutOfALoadOrAnExport) {
  export_random(kLlama);
  const auto load_into = [&](const TransformerConfig& config) {
    Parameters parameters{context()};
    const TinyTransformer model{parameters, config};
    const Linear programs_own{parameters, "classifier", config.dim, 2};
    SavedModel{model_folder()}.load_into(parameters);
    return parameters;
  };
  TransformerConfig other = kLlama;
  other.layers = 3;
  EXPECT_TRUE(throws([&] { load_into(other); }, "no tensor for the parameter blocks.2."));
  other = kLlama;
  other.vocab_size = 12;
  EXPECT_TRUE(throws([&] { load_into(other); }, "tokens.weight has shape [12, 16]"));
  EXPECT_TRUE(throws([&] { load_into(qwen2()); }, "the parameter blocks.0.attn.qkv.bias"));

  other.vocab_size = kLlama.vocab_size;
  other.layers = 1;
  const Parameters with_more = load_into(kLlama);
  const fs::path again = model_folder() / "again";
  EXPECT_TRUE(throws([&] { export_to_hugging_face(again, with_more, other); },
                     "no place for the parameter blocks.1."));
  export_to_hugging_face(again, with_more, kLlama);
  Parameters reloaded{context()};
  const Linear own{reloaded, "classifier", kLlama.dim, 2};
  SavedModel{again}.load_extra_tensors(reloaded);
  EXPECT_EQ(own.weight.to_floats(), with_more.at("classifier.weight").to_floats());
  EXPECT_EQ(SavedModel{again}.extra_tensors().size(), 2);
}

TEST_P(HuggingFace, KeysAreReadAsBothVersionsOfTransformersWriteThem) {
  const std::vector<double> expected = export_random(qwen3());
  patch_config(R"({"rope_theta": null, "rope_scaling": null, "rope_parameters": {
      "rope_type": "llama3", "rope_theta": 99, "factor": 8, "low_freq_factor": 1,
      "high_freq_factor": 4, "original_max_position_embeddings": 16},
      "sliding_window": 2, "use_sliding_window": true, "max_window_layers": 2})");
  EXPECT_TRUE(close(loaded_logits(), expected, 0));
  export_random(kGpt2);
  patch_config(R"({"num_attention_heads": 4})");
  EXPECT_EQ(SavedModel{model_folder()}.config().heads, 4);
}

TEST_P(HuggingFace, ANameOnTheHubGetsTheCommandThatDownloadsIt) {
  EXPECT_TRUE(throws([] { SavedModel{"Qwen/Qwen3-0.6B"}; },
                     "hf download Qwen/Qwen3-0.6B --local-dir Qwen3-0.6B"));
}

TEST_P(HuggingFace, LoadingReachesTheHalfWeightsOfACapturedGraph) {
  const std::vector<double> expected = export_random(kLlama, DType::fp16);
  Parameters parameters{context(), Precision::fp16};
  const TinyTransformer model{parameters, kLlama};
  const Tensor ids = Tensor::from_ints(context(), {1, 5}, {3, 10, 0, 7, 7});
  const Inference inference{context()};
  const Autocast autocast{context(), Precision::fp16};
  Tensor output;
  const Graph graph{context(), [&] { output = model(ids); }};
  graph.replay();
  SavedModel{model_folder()}.load_into(parameters);
  graph.replay();
  EXPECT_TRUE(close(output, expected, 2 * tolerance_of(DType::fp16)));
}

TEST_P(HuggingFace, ShardsAreReadButOnlyInsideTheFolder) {
  const std::vector<double> expected = export_random(kLlama);
  Json index;
  for (const auto& [name, tensor] : take_tensors()) {
    index["weight_map"][name] = name + ".safetensors";
    save_safetensors(model_folder() / (name + ".safetensors"), {{name, tensor}});
  }
  EXPECT_TRUE(throws([&] { loaded_logits(); }, "holds no model.safetensors"));
  write_whole_file(model_folder() / "model.safetensors.index.json", index.dump());
  EXPECT_TRUE(close(loaded_logits(), expected, 0));
  for (const fs::path& outside :
       std::vector<fs::path>{"../model/lm_head.weight.safetensors", "..",
                             model_folder() / "lm_head.weight.safetensors"}) {
    index["weight_map"]["lm_head.weight"] = outside;
    write_whole_file(model_folder() / "model.safetensors.index.json", index.dump());
    EXPECT_TRUE(throws([&] { loaded_logits(); }, "must name a file of this folder"));
  }
}

TEST_P(HuggingFace, AWeightThatIsNoNumberIsRefusedByName) {
  export_random(kGpt2);
  std::map<std::string, Tensor> tensors = take_tensors();
  tensors["transformer.ln_f.bias"] = Tensor::full(context(), {8}, NAN);
  put_tensors(tensors);
  EXPECT_TRUE(throws([&] { loaded_logits(); }, "the weight norm.bias is not finite"));
  tensors["transformer.ln_f.bias"] = Tensor::zeros(context(), {8}, DType::int32);
  put_tensors(tensors);
  EXPECT_TRUE(throws([&] { loaded_logits(); }, "ln_f.bias is of type I32"));
}

TEST_P(HuggingFace, AFeatureThatWeLackIsRefusedByName) {
  EXPECT_TRUE(refuses_config(kGpt2, R"({"model_type": "bart"})", "model_type is \"bart\""));
  EXPECT_TRUE(refuses_config(kGpt2, R"({"scale_attn_by_inverse_layer_idx": true})",
                             "scale_attn_by_inverse_layer_idx is true"));
  EXPECT_TRUE(refuses_config(kGpt2, R"({"activation_function": "mish"})", "\"mish\""));
  EXPECT_TRUE(refuses_config(kGpt2, R"({"n_layer": 1})", "has no use for transformer.h.1."));
  EXPECT_TRUE(refuses_config(kGpt2, R"({"n_positions": 9})", "wpe.weight has shape [6, 8]"));
  EXPECT_TRUE(refuses_config(kLlama, R"({"rope_scaling": {"rope_type": "llama3"}})",
                             "rope_scaling.factor"));
  EXPECT_TRUE(refuses_config(kLlama, R"({"is_causal": false})", "is_causal is false"));
  EXPECT_TRUE(
      refuses_config(kLlama, R"({"rope_parameters": {"rope_type": "dynamic"}})", "\"dynamic\""));
  EXPECT_TRUE(refuses_config(kLlama, R"({"head_dim": 8})", "q_proj.weight has shape [16, 16]"));
  EXPECT_TRUE(refuses_config(kLlama, R"({"mlp_bias": true})", "must equal attention_bias"));
  EXPECT_TRUE(
      refuses_config(kLlama, R"({"quantization_config": {"bits": 4}})", "quantization_config"));
}

TEST_P(HuggingFace, AModelThatIsNeitherIsNotExported) {
  TransformerConfig mixed = kGpt2;
  mixed.position = Position::rope;
  EXPECT_TRUE(throws([&] { export_random(mixed); }, "a Llama, which needs model.norm: rmsnorm"));
  mixed = kGpt2;
  mixed.causal = false;
  EXPECT_TRUE(throws([&] { export_random(mixed); }, "model.causal: true"));
  EXPECT_FALSE(fs::exists(model_folder()));
}

}  // namespace
}  // namespace hs::test
