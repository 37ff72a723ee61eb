// BERT and T5. tools/encoder_parity.py checks the published models against transformers.
#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "models/t5/buckets.h"
#include "src/base/files.h"
#include "tests/support/encoder_shapes.h"
#include "tests/support/fixture.h"
#include "tests/support/named_values.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

using testing::ElementsAre;
using Model = std::shared_ptr<Backbone>;
using enum BertConfig::Variant;
using TensorsByName = std::map<std::string, Tensor>;

std::vector<double> values_of(const Tensor& tensor) {
  const std::vector<float> values = tensor.to_floats();
  return {values.begin(), values.end()};
}

class EncoderTest : public DeviceTest {
 protected:
  fs::path folder() const { return scratch_.path() / "model"; }

  Tensor ints(const Shape& shape, const std::vector<int32_t>& values) const {
    return Tensor::from_ints(context(), shape, values);
  }

  Batch one_record(const TransformerConfig& config) const {
    const Tensor ids = ints({1, 9}, {3, 10, 2, 7, 7, 4, 9, 5, 6});
    if (config.inputs().kind == ModelKind::encoder)
      return {ids, {}, {{"token_types", ints({1, 9}, {0, 0, 0, 0, 1, 1, 1, 1, 1})}}};
    return {ids, {}, {{"decoder_inputs", ints({1, 8}, {0, 5, 8, 2, 2, 9, 3, 4})}}};
  }

  /// The last three, of the last row.
  std::vector<double> last_logits(const Model& model) const {
    const std::vector<double> all = values_of(model->logits(one_record(model->config())));
    return {all.end() - 3, all.end()};
  }

  Model random_model(Parameters& parameters, const TransformerConfig& config,
                     const std::optional<LoraOptions>& lora = {}) {
    Model model = make_model(parameters, config, lora);
    for (const auto& [name, weight] : parameters.all()) {
      weight.copy_from(
          scale(random(weight.shape()), 2 / static_cast<float>(std::sqrt(2 * config.dim))));
    }
    return model;
  }

  /// Each tensor is a formula of its name in the folder.
  void write_folder(const TransformerConfig& config) const {
    Parameters parameters{context()};
    make_model(parameters, config, {});
    fs::remove_all(folder());
    export_to_hugging_face(folder(), parameters, config);
    change_tensors([&](TensorsByName& tensors) {
      for (auto& [name, tensor] : tensors) tensor = named_values(context(), name, tensor.shape());
    });
  }

  void change_tensors(const std::function<void(TensorsByName&)>& change) const {
    TensorsByName tensors;
    const SafetensorsFile file{folder() / "model.safetensors"};
    for (const std::string& name : file.names()) tensors[name] = file.read(context(), name);
    change(tensors);
    std::vector<NamedTensor> list;
    for (const auto& [name, tensor] : tensors) list.push_back({name, tensor});
    save_safetensors(folder() / "model.safetensors", list);
  }

  void patch_config(const std::string& patch) const {
    nlohmann::json json = nlohmann::json::parse(read_file(folder() / "config.json"));
    json.merge_patch(nlohmann::json::parse(patch));
    write_whole_file(folder() / "config.json", json.dump());
  }

  Model load(const SavedModel& saved) const { return saved.load(Parameters{context()}); }

  std::vector<double> loaded_logits() const { return last_logits(load(SavedModel{folder()})); }

  /// Two records of 5 and 3 tokens, padded with `junk` to `length`.
  Batch padded(const TransformerConfig& config, int64_t length, int32_t junk) const {
    const auto rows = [&](std::vector<int32_t> first, std::vector<int32_t> second,
                          int32_t padding) {
      first.resize(length, padding);
      second.resize(length, padding);
      first.insert(first.end(), second.begin(), second.end());
      return ints({2, length}, first);
    };
    return {rows({3, 1, 4, 1, 5}, {9, 2, 6}, junk),
            config.labels > 0 ? ints({2}, {2, 0}) : rows({7, 1}, {8, 2, 8, 1}, kIgnoredTarget),
            {{"lengths", ints({2}, {5, 3})},
             {"decoder_inputs", config.labels > 0 ? Tensor{} : rows({0, 7}, {0, 8, 2, 8}, junk)}}};
  }

  /// The loss, and then every gradient.
  static std::vector<double> gradients(Parameters& parameters, const Model& model,
                                       const Batch& batch) {
    parameters.zero_grad();
    const Autocast autocast{parameters.context(), parameters.amp()};
    const Tensor loss = model->loss(batch);
    backward(loss);
    std::vector<double> all = values_of(loss);
    for (const auto& [name, weight] : parameters.all()) {
      std::ranges::copy(weight.grad().to_floats(), std::back_inserter(all));
    }
    return all;
  }

  static testing::AssertionResult near(const std::vector<double>& actual,
                                       const std::vector<double>& expected, double share) {
    const double bound =
        share * std::abs(std::ranges::max(expected, {}, [](double x) { return std::abs(x); }));
    for (size_t i = 0; i < expected.size(); ++i) {
      if (std::abs(actual.at(i) - expected[i]) <= bound) continue;
      return testing::AssertionFailure()
             << actual[i] << " at " << i << " should be " << expected[i];
    }
    return testing::AssertionSuccess();
  }

 private:
  ScratchFolder scratch_;
};

HS_SUITE(Encoders, EncoderTest, kBackends);
HS_SUITE(EncodersInEachType, EncoderTest, kBackendsAndTypes);

TEST_P(Encoders, GiveTheLogitsThatTransformersGivesForTheSameFolder) {
  const std::vector<std::pair<TransformerConfig, std::vector<double>>> cases{
      {small_bert(), {-1.0159338, 1.6499373, 0.1247760}},
      {small_bert(distilbert), {3.1121864, 0.7058848, 1.1505199}},
      {small_bert(roberta), {-1.4666976, 0.5450837, -0.0340643}},
      {small_t5(), {-0.4024030, -0.2733351, 0.1233700}},
      {small_flan_t5(), {0.3408880, 0.6290647, -0.7354687}}};
  for (const auto& [config, expected] : cases) {
    write_folder(config);
    EXPECT_TRUE(near(loaded_logits(), expected, 2e-5));
  }
}

TEST_P(Encoders, PaddingAndRecomputationChangeNoLossAndNoGradient) {
  for (TransformerConfig config : {small_bert(), small_t5(), small_flan_t5()}) {
    Parameters parameters{context()};
    const Model model = random_model(parameters, config);
    const std::vector<double> expected = gradients(parameters, model, padded(config, 5, 0));
    EXPECT_TRUE(near(gradients(parameters, model, padded(config, 33, 10)), expected, 1e-5));

    config.recompute = true;
    Parameters same{context()};
    const Model recomputed = make_model(same, config, {});
    for (const auto& [name, weight] : same.all()) weight.copy_from(parameters.at(name));
    EXPECT_TRUE(near(gradients(same, recomputed, padded(config, 5, 0)), expected, 1e-5));
  }
}

// With heads of 64, which the fastest kernels take.
TEST_P(EncodersInEachType, FollowTheGradientsOfFp32) {
  for (TransformerConfig config : {small_bert(), small_t5(), small_flan_t5()}) {
    config.dim = config.mlp_dim = config.head_dim = config.max_seq_len = 64;
    config.heads = 1;
    // Rounding may move a value across the kink of ReLU, which changes its gradient whole.
    if (config.activation == Activation::relu) config.activation = Activation::gelu;
    Parameters exact{context()};
    const Model reference = make_model(exact, config, {});
    Parameters parameters{context(), precision()};
    const Model model = make_model(parameters, config, {});
    for (const auto& [name, weight] : parameters.all()) weight.copy_from(exact.at(name));
    const std::vector<double> expected = gradients(exact, reference, padded(config, 5, 0));
    const std::vector<double> found = gradients(parameters, model, padded(config, 64, 10));
    EXPECT_TRUE(near({found.begin() + 1, found.end()}, {expected.begin() + 1, expected.end()},
                     is_half(dtype()) ? 0.05 : 1e-5));
  }
}

TEST_P(Encoders, T5sBucketsAreThoseOfThePaper) {
  const T5Config config;
  EXPECT_EQ(position_bucket(-15, true, config), 15);
  EXPECT_EQ(position_bucket(-20, true, config), 17);
  EXPECT_EQ(position_bucket(-64, true, config), 26);
  EXPECT_EQ(position_bucket(-999, true, config), 31);
  EXPECT_EQ(position_bucket(3, true, config), 0);
  for (const auto& [distance, bucket] :
       {std::pair{7, 7}, {15, 9}, {16, 10}, {32, 12}, {64, 14}, {128, 15}}) {
    EXPECT_EQ(position_bucket(-distance, false, config), bucket);
    EXPECT_EQ(position_bucket(distance, false, config), 16 + bucket);
  }
}

TEST_P(Encoders, T5sDecoderGivesTheLogitsOfAWholePassAsItsCacheGrows) {
  Parameters parameters{context()};
  const Model model = random_model(parameters, small_flan_t5());
  const std::vector<int32_t> ids = random_ids(66, 11);
  Batch batch{.inputs = ints({1, 3}, {9, 2, 6}),
              .extras = {{"decoder_inputs", ints({1, 66}, ids)}}};
  const Tensor whole = reshape(model->logits(batch), {66, 11});
  KvCache cache{40};
  model->read_sources(padded(model->config(), 7, 10), cache);
  for (int64_t i = 0; i < 66; ++i) {
    if (i == cache.capacity()) cache.grow(30);
    const Tensor logits = model->next_logits(ints({2, 1}, {4, ids[i]}), cache);
    ASSERT_TRUE(near(values_of(slice(logits, 1, 2)), values_of(slice(whole, i, i + 1)), 1e-4)) << i;
  }
}

TEST_P(Encoders, T5AnswersEachSourceAsItWouldAlone) {
  Parameters parameters{context()};
  const Model model = random_model(parameters, small_flan_t5());
  const std::vector<std::vector<int32_t>> sources{{3}, random_ids(20, 11), {5, 5, 8}};
  const GenerateOptions options{.max_tokens = 8, .temperature = 3, .seed = 1, .end_tokens = {1}};
  const auto together = generate_answers(*model, sources, options);
  EXPECT_FALSE(together[0].empty());
  for (size_t i = 0; i < sources.size(); ++i) {
    EXPECT_EQ(together[i], generate_answers(*model, {sources[i]}, options)[0]);
  }
}

TEST_P(Encoders, T5StaysRightInFp16WhenAnMlpGivesMoreThanFp16Holds) {
  for (const OptLevel level : {OptLevel::O1, OptLevel::O2}) {
    Parameters exact{context()};
    const Model reference = random_model(exact, small_t5());
    // Each of the 12 hidden values is 8 * 64, and they add up to 66246.
    exact.at("encoder.blocks.0.norm2.weight").copy_from(Tensor::full(context(), {8}, 1));
    exact.at("tokens.weight").copy_from(add_scalar(exact.at("tokens.weight").detach(), 1000));
    exact.at("encoder.blocks.0.mlp.up.weight").copy_from(Tensor::full(context(), {12, 8}, 64));
    exact.at("encoder.blocks.0.mlp.down.weight")
        .copy_from(Tensor::full(context(), {8, 12}, 66246.0F / (12 * 512)));
    Parameters parameters{context(), {Precision::fp16, level}};
    const T5 model{parameters, small_t5()};
    for (const auto& [name, weight] : parameters.all()) weight.copy_from(exact.at(name));
    const std::vector<double> expected =
        values_of(reference->hidden_states(one_record(reference->config())));
    const Autocast autocast{context(), parameters.amp()};
    EXPECT_TRUE(near(values_of(model.hidden_states(one_record(model.config()))), expected, 2e-3));
  }
}

TEST_P(Encoders, AThousandForwardsOfT5LeaveMemoryAsTheFirstDid) {
  const Context own = fresh_context();
  TransformerConfig config = small_t5();
  config.layers = 1;
  config.family = t5_family({.decoder_layers = 1});
  Parameters parameters{own};
  const T5 model{parameters, config};
  const Tensor ids = Tensor::from_ints(own, {1, 2}, {3, 1});
  const Batch batch{ids, ids, {{"decoder_inputs", ids}}};
  const NoGrad no_grad{own};
  model.loss(batch);
  const MemoryStats first = own.memory();
  for (int i = 1; i < 1000; ++i) model.loss(batch);
  EXPECT_EQ(own.memory().live_bytes, first.live_bytes);
  const std::vector<Implementation> used = own.implementations();
  EXPECT_EQ(std::ranges::find(used, "rms_norm", &Implementation::op)->name, "fused");
}

TEST_P(Encoders, AdaptersMergeIntoTheSameLogits) {
  for (const TransformerConfig& config : {small_bert(), small_t5(), small_flan_t5()}) {
    for (const LoraOptions& lora :
         {LoraOptions{.rank = 2}, LoraOptions{.rank = 2, .targets = {LoraTarget::qkv}}}) {
      Parameters parameters{context()};
      const Model model = random_model(parameters, config, lora);
      EXPECT_FALSE(parameters.at("tokens.weight").requires_grad());
      fs::remove_all(folder());
      export_to_hugging_face(folder(), parameters, config, {.lora = lora});
      EXPECT_TRUE(near(loaded_logits(), last_logits(model), 1e-4));
    }
  }
}

TEST_P(Encoders, ABertLoadsByItsOldNamesAndWithoutItsPrefix) {
  write_folder(small_bert());
  const std::vector<double> expected = loaded_logits();
  change_tensors([&](TensorsByName& tensors) {
    TensorsByName renamed{{"embeddings.position_ids", ints({1, 2}, {0, 1})}};
    for (const auto& [whole, tensor] : tensors) {
      std::string name = whole.starts_with("bert.") ? whole.substr(5) : whole;
      if (name.ends_with("Norm.weight")) name.replace(name.size() - 6, 6, "gamma");
      if (name.ends_with("Norm.bias")) name.replace(name.size() - 4, 4, "beta");
      renamed[name] = tensor;
    }
    tensors = renamed;
  });
  EXPECT_EQ(loaded_logits(), expected);
  EXPECT_THAT(SavedModel{folder()}.mismatch().left_out, testing::IsEmpty());
}

TEST_P(Encoders, ANewHeadAndWhatIsLeftOutAreReported) {
  write_folder(small_bert());
  patch_config(R"({"id2label": {"0": "a", "1": "b", "2": 7}})");
  SavedModel saved{folder()};
  EXPECT_THAT(saved.labels(), ElementsAre("a", "b", "7"));
  saved.set_labels({"a", "b", "7"});
  EXPECT_THAT(saved.mismatch().new_layers, testing::IsEmpty());
  saved.set_labels({"x", "y", "z"});
  EXPECT_THAT(saved.mismatch().new_layers, ElementsAre("classifier"));
  EXPECT_THAT(saved.mismatch().left_out, ElementsAre("classifier.bias", "classifier.weight"));
  EXPECT_NE(last_logits(load(saved)), loaded_logits());

  for (const char* other_head :
       {R"({"architectures": ["BertForMultipleChoice"]})", R"({"problem_type": "regression"})"}) {
    write_folder(small_bert());
    patch_config(other_head);
    EXPECT_EQ(SavedModel{folder()}.config().labels, 0);
    EXPECT_EQ(SavedModel{folder()}.mismatch().left_out.size(), 4);
    EXPECT_TRUE(throws([&] { loaded_logits(); }, "no head to classify with"));
  }
}

TEST_P(Encoders, AT5LoadsAsEitherVersionOfTransformersWritesIt) {
  write_folder(small_flan_t5());
  const std::vector<double> expected = loaded_logits();
  patch_config(R"({"scale_decoder_outputs": null})");
  EXPECT_EQ(loaded_logits(), expected);
  patch_config(R"({"scale_decoder_outputs": false, "tie_word_embeddings": true,
                   "dense_act_fn": "gelu_new", "is_gated_act": true})");
  change_tensors(
      [](TensorsByName& t) { t["encoder.embed_tokens.weight"] = t.at("shared.weight"); });
  EXPECT_EQ(loaded_logits(), expected);
  change_tensors(
      [](TensorsByName& t) { t["decoder.embed_tokens.weight"] = t.at("lm_head.weight"); });
  EXPECT_TRUE(
      throws([&] { loaded_logits(); }, "decoder.embed_tokens.weight differs from shared.weight"));
}

TEST_P(Encoders, WhatWouldChangeTheResultIsRefusedByName) {
  const std::vector<std::tuple<TransformerConfig, std::string, std::string>> cases{
      {small_bert(), R"({"position_embedding_type": "relative_key"})", "relative_key"},
      {small_bert(), R"({"is_decoder": true})", "is_decoder is true"},
      {small_bert(), R"({"num_hidden_layers": 1})", "no use for bert.encoder.layer.1."},
      {small_bert(), R"({"id2label": {"3": "d"}})", "the classifier has 3 labels"},
      {small_bert(roberta), R"({"pad_token_id": 99})", "positions start at 100"},
      {small_t5(), R"({"feed_forward_proj": "gated-relu"})", "not supported with a gate"},
      {small_t5(), R"({"tie_word_embeddings": false})", "no tensor lm_head.weight"},
      {small_t5(), R"({"relative_attention_max_distance": 999999999})", "over the limit"}};
  for (const auto& [config, patch, message] : cases) {
    write_folder(config);
    patch_config(patch);
    EXPECT_TRUE(throws([&] { loaded_logits(); }, message));
  }
  Parameters parameters{context()};
  EXPECT_TRUE(throws([&] { TinyTransformer{parameters, small_bert()}; }, "Bert and T5"));
}

}  // namespace
}  // namespace hs::test
