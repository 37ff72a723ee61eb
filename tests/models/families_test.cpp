// The families that are a Llama with a difference. tools/transformers_parity.py checks larger ones.
#include <nlohmann/json.hpp>

#include "models/loading/checkpoint_files.h"
#include "src/base/files.h"
#include "tests/support/fixture.h"
#include "tests/support/named_values.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

/// Keys of config.json, and the last three logits that transformers gives for such a folder.
const std::vector<std::pair<std::string, Doubles>> kFamilyCases{
    {R"({"model_type": "mistral", "sliding_window": null})", {-0.8130139, 1.6276812, 0.6715753}},
    {R"({"model_type": "smollm3", "no_rope_layer_interval": 2})",
     {-0.7566265, 1.8037988, 0.5998701}},
    {R"({"model_type": "smollm3", "no_rope_layers": [0, 1]})", {-0.6999181, 1.4928918, 0.8181287}},
    {R"({"model_type": "granite", "embedding_multiplier": 3, "attention_multiplier": 0.125,
         "residual_multiplier": 0.22, "logits_scaling": 4})",
     {0.0028727, 0.1115466, 0.2026274}}};

class FamilyTest : public DeviceTest {
 protected:
  std::filesystem::path path(const char* name) const { return scratch_.path() / name; }

  /// A Llama's folder, with `keys` in its config.json.
  SavedModel folder_with(const std::string& keys, int64_t labels = 0) const {
    const TransformerConfig llama{.vocab_size = 11,
                                  .dim = 16,
                                  .layers = 2,
                                  .kv_heads = 2,
                                  .mlp_dim = 5,
                                  .norm = NormKind::rmsnorm,
                                  .activation = Activation::swiglu,
                                  .position = Position::rope,
                                  .rope_base = 99,
                                  .bias = false,
                                  .labels = labels};
    Parameters parameters{context()};
    make_model(parameters, llama);
    std::filesystem::remove_all(path("model"));
    export_to_hugging_face(path("model"), parameters, llama);

    std::vector<NamedTensor> tensors;
    const SafetensorsFile file{path("model/model.safetensors")};
    for (const std::string& name : file.names()) {
      tensors.push_back({name, named_values(context(), name, file.shape(name))});
    }
    save_safetensors(path("model/model.safetensors"), tensors);
    nlohmann::json json = nlohmann::json::parse(read_file(path("model/config.json")));
    json.update(nlohmann::json::parse(keys));
    write_whole_file(path("model/config.json"), json.dump());
    return SavedModel{path("model")};
  }

  Tensor ids() const { return Tensor::from_ints(context(), {1, 5}, {3, 10, 0, 7, 7}); }

  static Tensor last_three(const Tensor& logits) {
    return slice(reshape(logits, {-1}), logits.size() - 3, logits.size());
  }

 private:
  ScratchFolder scratch_;
};

HS_SUITE(Families, FamilyTest, kBackends);

TEST_P(Families, GiveTheLogitsOfTransformersWithAndWithoutACache) {
  for (const auto& [keys, expected] : kFamilyCases) {
    const auto model = folder_with(keys).load(Parameters{context()});
    EXPECT_TRUE(close(last_three(model->logits({ids()})), expected, 1e-5)) << keys;
    KvCache cache{5};
    model->next_logits(slice_axis(ids(), 1, 0, 4), cache);
    EXPECT_TRUE(
        close(last_three(model->next_logits(slice_axis(ids(), 1, 4, 5), cache)), expected, 1e-5));
  }
}

TEST_P(Families, AClassifierGivesTheLogitsOfTransformers) {
  const auto model = folder_with("{}", 3).load(Parameters{context()});
  EXPECT_TRUE(close(model->logits({ids()}), {-0.0863442, 1.1259596, -0.6329245}, 1e-5));
}

TEST_P(Families, KeepTheirSettingsThroughACheckpointAdaptersAndAnExport) {
  for (const auto& [keys, unadapted] : kFamilyCases) {
    const SavedModel saved = folder_with(keys);
    write_model_shape(path("model.json"), saved.config());
    Parameters parameters{context()};
    const LoraOptions lora{.rank = 2};
    const auto model = saved.load(parameters, read_model_shape(path("model.json")), lora);
    EXPECT_TRUE(close(last_three(model->logits({ids()})), unadapted, 1e-5)) << keys;
    for (const auto& [name, weight] : parameters.all()) {
      if (name.ends_with(".lora_b")) weight.copy_from(scale(random(weight.shape()), 0.2F));
    }
    std::filesystem::remove_all(path("export"));
    export_to_hugging_face(path("export"), parameters, model->config(), {.lora = lora});
    EXPECT_EQ(nlohmann::json::parse(read_file(path("export/config.json")))["model_type"],
              nlohmann::json::parse(keys)["model_type"]);
    const auto merged = SavedModel{path("export")}.load(Parameters{context()});
    EXPECT_TRUE(close(merged->logits({ids()}), doubles(model->logits({ids()})), 1e-5)) << keys;
    EXPECT_FALSE(close(last_three(merged->logits({ids()})), unadapted, 1e-3));
  }
}

TEST_P(Families, WhatWouldChangeTheResultIsRefusedByName) {
  for (const auto& [keys, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model_type": "mistral", "sliding_window": 4})", "sliding_window is 4"},
           {R"({"model_type": "mistral", "max_position_embeddings": 8192})", "which means 4096"},
           {R"({"model_type": "smollm3", "use_sliding_window": true, "sliding_window": 4})",
            "sliding_window is 4"},
           {R"({"model_type": "smollm3", "no_rope_layers": [1]})", "the model has 2 layers"},
           {R"({"model_type": "granite", "logits_scaling": 0})", "logits_scaling is 0"}}) {
    EXPECT_TRUE(throws([&, own = keys] { folder_with(own); }, message));
  }
}

}  // namespace
}  // namespace hs::test
