// The families that came after Llama. tools/transformers_parity.py checks larger ones.
#include <nlohmann/json.hpp>

#include "halfstep/autograd.h"
#include "halfstep/optimizer.h"
#include "models/loading/checkpoint_files.h"
#include "models/loading/families.h"
#include "models/loading/links.h"
#include "src/base/files.h"
#include "tests/support/fixture.h"
#include "tests/support/named_values.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

/// A Phi-3 whose heads are half rotated, with other factors for over `original_length` tokens.
std::string phi_with_longrope(int original_length) {
  return concatenate(
      R"({"model_type": "phi3", "num_attention_heads": 2, "partial_rotary_factor": 0.5,
      "rope_scaling": {"type": "longrope", "short_factor": [1.5, 2], "long_factor": [3, 9]},
      "original_max_position_embeddings": )",
      original_length, '}');
}

constexpr const char* kGemma = R"({"model_type": "gemma3_text", "head_dim": 8,
    "query_pre_attn_scalar": 3, "sliding_window": 3, "sliding_window_pattern": 2,
    "rope_local_base_freq": 7, "rope_scaling": {"rope_type": "linear", "factor": 8}})";

std::string modernbert_for(const char* task, const char* more = "") {
  return concatenate(R"({"model_type": "modernbert", "local_attention": 2,
      "global_attn_every_n_layers": 2, "local_rope_theta": 7, "global_rope_theta": 99,
      "architectures": ["ModernBertFor)",
                     task, "Classification\"]", more, '}');
}

/// Keys of config.json, and the last three logits that transformers gives for such a folder.
const std::vector<std::pair<std::string, Doubles>> kFamilyCases{
    {R"({"model_type": "mistral", "sliding_window": null})", {-0.8130139, 1.6276812, 0.6715753}},
    {R"({"model_type": "smollm3", "no_rope_layer_interval": 2})",
     {-0.7566265, 1.8037988, 0.5998701}},
    {R"({"model_type": "smollm3", "no_rope_layers": [0, 1]})", {-0.6999181, 1.4928918, 0.8181287}},
    {R"({"model_type": "granite", "embedding_multiplier": 3, "attention_multiplier": 0.125,
         "residual_multiplier": 0.22, "logits_scaling": 4})",
     {0.0028727, 0.1115466, 0.2026274}},
    {R"({"model_type": "mistral", "sliding_window": 3})", {-1.1859188, 1.4480264, 0.4823682}},
    {R"({"model_type": "qwen3", "head_dim": 4, "use_sliding_window": true, "sliding_window": 2,
         "max_window_layers": 1})",
     {-1.1886742, 1.2758353, 0.3875790}},
    {R"({"model_type": "llama", "head_dim": 16, "rope_scaling": {"rope_type": "yarn", "factor": 4,
         "original_max_position_embeddings": 32}})",
     {0.3791549, 0.0406005, 1.0151817}},
    {R"({"model_type": "qwen2", "num_attention_heads": 2, "rope_scaling": {"type": "yarn",
         "factor": 2, "beta_fast": 8, "truncate": false, "attention_factor": 1.5}})",
     {0.9339208, 1.3225486, 0.6921084}},
    {R"({"model_type": "phi3", "sliding_window": 3})", {-1.7086001, 0.2011894, -0.1341722}},
    {phi_with_longrope(5), {2.7407177, 1.0414393, 0.1106931}},
    {phi_with_longrope(4), {0.9893032, 0.5392909, -0.5042683}},
    {kGemma, {2.6201089, -1.8633337, -0.4747702}},
    {modernbert_for("Sequence"), {0.9588148, 0.0487472, 0.3247236}},
    {modernbert_for("Sequence", R"(, "classifier_pooling": "mean", "norm_bias": true,
         "mlp_bias": true, "attention_bias": true, "classifier_bias": true)"),
     {4.6134712, 0.5859649, -0.5907564}},
    {modernbert_for("Token"), {-0.3938457, 1.9620539, 0.6624297}}};

class FamilyTest : public DeviceTest {
 protected:
  std::filesystem::path path(const char* name) const { return scratch_.path() / name; }

  /// A small model's folder, with `keys` in its config.json. An encoder has three labels.
  SavedModel folder_with(const std::string& keys, int64_t labels = 0) const {
    nlohmann::json json = nlohmann::json::parse(R"({"model_type": "llama", "vocab_size": 11,
        "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "intermediate_size": 5, "max_position_embeddings": 128, "rms_norm_eps": 1e-5,
        "rope_theta": 99, "tie_word_embeddings": false})");
    json.update(nlohmann::json::parse(keys));
    std::filesystem::create_directories(path("model"));
    write_whole_file(path("model/config.json"), json.dump());

    const JsonInput input = JsonInput::read(path("model/config.json"));
    const std::shared_ptr<Family> family = family_named(input["model_type"]);
    TransformerConfig config = family->read_config(input);
    config.family = family;
    config.labels = config.causal ? labels : 3;
    std::vector<NamedTensor> tensors;
    for (const hugging_face::Link& link : hugging_face::links_of(*family, config)) {
      tensors.push_back({link.theirs, named_values(context(), link.theirs, link.shape)});
    }
    save_safetensors(path("model/model.safetensors"), tensors);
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
    if (!model->config().causal || model->config().inputs().short_length == 4) continue;
    KvCache cache{5};
    model->next_logits(slice_axis(ids(), 1, 0, 4), cache);
    EXPECT_TRUE(
        close(last_three(model->next_logits(slice_axis(ids(), 1, 4, 5), cache)), expected, 1e-5));
  }
}

TEST_P(Families, LongRopeGeneratesAsAWholePassOnEitherSideOfItsOriginalLength) {
  const auto model = folder_with(phi_with_longrope(20)).load(Parameters{context()});
  const std::vector<int32_t> longest = random_ids(40, 11);
  std::vector<std::vector<int32_t>> prompts;
  for (const int size : {3, 17, 40, 20, 21, 18})
    prompts.emplace_back(longest.begin(), longest.begin() + size);
  const std::vector<Completion> written =
      generate_all(*model, prompts, {.max_tokens = 12, .temperature = 0});
  for (size_t i = 0; i < prompts.size(); ++i) {
    for (const int32_t id : written[i].ids) {
      const Tensor text = Tensor::from_ints(context(), {1, std::ssize(prompts[i])}, prompts[i]);
      ASSERT_EQ(id, hs::argmax(model->logits({text})).to_ints().back()) << i;
      prompts[i].push_back(id);
    }
  }
  KvCache cache{40};
  const Tensor text = Tensor::from_ints(context(), {40}, longest);
  model->next_logits(slice(text, 0, 20), cache);
  EXPECT_TRUE(throws([&] { model->next_logits(slice(text, 20, 21), cache); }, "changes every key"));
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

    std::filesystem::remove_all(path("peft"));
    export_to_peft(path("peft"), parameters, model->config(), path("model"), {.lora = lora});
    const auto adapted = SavedModel{path("peft")}.load(Parameters{context()});
    EXPECT_TRUE(close(adapted->logits({ids()}), doubles(model->logits({ids()})), 1e-5)) << keys;
  }
}

TEST_P(Families, ARecordIsAsAloneWhenItIsPackedOrPadded) {
  const auto row = [&](const std::vector<int32_t>& values) {
    return Tensor::from_ints(context(), {1, std::ssize(values)}, values);
  };
  for (const auto& [keys, expected] : kFamilyCases) {
    const auto model = folder_with(keys).load(Parameters{context()});
    if (!model->config().causal) {
      const Tensor logits =
          model->logits({row({3, 10, 0, 7, 7, 1, 1}),
                         {},
                         {{"lengths", Tensor::from_ints(context(), {1}, std::vector{5})}}});
      EXPECT_TRUE(close(last_three(logits.rank() == 3 ? slice_axis(logits, 1, 0, 5) : logits),
                        expected, 1e-5))
          << keys;
      continue;
    }
    // The record starts inside the window of the one before, and a longer one follows.
    const Tensor logits =
        model->logits({row({5, 3, 10, 0, 7, 7, 1, 2, 3, 4, 5, 6}),
                       {},
                       {{"positions", row({0, 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5})},
                        {"documents", row({0, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2})}}});
    EXPECT_TRUE(close(last_three(slice_axis(logits, 1, 0, 6)), expected, 1e-5)) << keys;
  }
}

TEST_P(Families, GemmasGainsDecayTowardsOneAndAreStoredLessOne) {
  Parameters parameters{context()};
  const auto model = folder_with(kGemma).load(parameters);
  const Tensor weight = Scope{parameters}.at("norm.weight").tensor;
  weight.copy_from(Tensor::zeros(context(), {16}));
  Optimizer optimizer{
      parameters, UpdateRule::sgd(), {.lr = 0.1F, .weight_decay = 1, .decay = DecayOn::all}};
  backward(scale(sum(model->logits({ids()})), 0));
  optimizer.step();
  const Tensor states = model->hidden_states({ids()});
  EXPECT_TRUE(close(mean(mul(states, states)), {1}, 1e-4));
  export_to_hugging_face(path("export"), parameters, model->config());
  EXPECT_EQ(SafetensorsFile{path("export/model.safetensors")}
                .read(context(), "model.norm.weight")
                .to_floats(),
            std::vector<float>(16));
}

TEST_P(Families, WhatWouldChangeTheResultIsRefusedByName) {
  for (
      const auto& [keys, message] : std::vector<std::pair<std::string, std::string>>{
          {R"({"model_type": "gemma2"})", "not built. The nearest that is built is gemma3_text"},
          {R"({"model_type": "deberta-v2"})", "The nearest that is built is bert;"},
          {R"({"model_type": "olmo2"})", "The nearest that is built is llama;"},
          {R"({"model_type": "gemma3_text", "final_logit_softcapping": 30})",
           "final_logit_softcapping is 30"},
          {R"({"model_type": "gemma3_text", "use_bidirectional_attention": true})",
           "use_bidirectional_attention is true"},
          {R"({"model_type": "gemma3_text", "layer_types": ["full_attention"]})",
           "the model has 2 layers"},
          {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is 0.5"},
          {R"({"model_type": "phi3", "partial_rotary_factor": 0.75})", "rotate 3 of a head's 4"},
          {R"({"model_type": "phi3", "rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]}})",
           "short_factor has 1 numbers, but 2 pairs"},
          {R"({"model_type": "modernbert", "hidden_activation": "relu"})", "hidden_activation is"},
          {R"({"model_type": "smollm3", "use_sliding_window": true, "sliding_window": 4})",
           "sliding_window is 4"},
          {R"({"model_type": "smollm3", "no_rope_layers": [1]})", "the model has 2 layers"},
          {R"({"model_type": "granite", "logits_scaling": 0})", "logits_scaling is 0"}}) {
    EXPECT_TRUE(throws([&, own = keys] { folder_with(own); }, message));
  }
}

}  // namespace
}  // namespace hs::test
