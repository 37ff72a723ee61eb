// What every family gets from the module tree and from Backbone.
#include <gmock/gmock.h>

#include "tests/support/encoder_shapes.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

TransformerConfig small_qwen3(int64_t labels = 0) {
  return {.vocab_size = 11,
          .dim = 16,
          .layers = 2,
          .kv_heads = 2,
          .mlp_dim = 12,
          .norm = NormKind::rmsnorm,
          .activation = Activation::swiglu,
          .position = Position::rope,
          .bias = false,
          .qk_norm = true,
          .labels = labels};
}

class BackboneTest : public DeviceTest {
 protected:
  std::shared_ptr<Backbone> random_model(const Scope& scope, const TransformerConfig& config,
                                         const std::optional<LoraOptions>& lora = {}) {
    std::shared_ptr<Backbone> model = make_model(scope, config, lora);
    for (const Member& member : scope.members()) {
      member.tensor.copy_from(scale(random(member.shape), 0.4F));
    }
    return model;
  }

  Tensor ints(const Shape& shape, const std::vector<int32_t>& values) const {
    return Tensor::from_ints(context(), shape, values);
  }

  Batch one_row() const { return {ints({1, 4}, {3, 10, 0, 7})}; }
  std::filesystem::path folder(const char* name) const { return scratch_.path() / name; }

 private:
  ScratchFolder scratch_;
};

HS_SUITE(Backbones, BackboneTest, kBackends);

TEST_P(Backbones, AnOutlineHasTheNamesAndShapesOfTheModelButNoTensors) {
  for (const TransformerConfig& config : {small_qwen3(), small_bert(), small_flan_t5()}) {
    const Scope outline = Scope::outline();
    make_model(outline, config, LoraOptions{});
    Parameters parameters{context()};
    make_model(parameters, config, LoraOptions{});
    const std::vector<Member> members = outline.members();
    ASSERT_EQ(members.size(), parameters.all().size());
    for (size_t i = 0; i < members.size(); ++i) {
      EXPECT_EQ(members[i].name, parameters.all()[i].name);
      EXPECT_EQ(members[i].shape, parameters.all()[i].tensor.shape());
      EXPECT_FALSE(members[i].tensor);
    }
  }
}

TEST_P(Backbones, TwoModelsAndAHeadShareParametersAndAreAdaptedAndExportedApart) {
  Parameters parameters{context()};
  const Scope teachers = parameters / "teacher";
  const auto teacher = random_model(teachers, small_qwen3());
  const Mlp own{parameters, "own", 16, 4};
  const auto student = make_model(parameters, small_qwen3());
  const LoraOptions lora{.rank = 2};
  EXPECT_TRUE(throws([&] { student->add_adapters(teachers, lora); }, "another scope"));
  student->add_adapters(parameters, lora);
  for (const auto& [name, weight] : parameters.all()) {
    const bool is_adapter = name.find(".lora_") != std::string::npos;
    EXPECT_TRUE(!is_adapter || name.starts_with("blocks.")) << name;
    EXPECT_EQ(weight.requires_grad(),
              is_adapter || name.starts_with("teacher.") || name.starts_with("own."))
        << name;
  }
  teachers.freeze();
  EXPECT_FALSE(parameters.at("teacher.head.weight").requires_grad());
  EXPECT_TRUE(own.up.weight.requires_grad());

  export_to_hugging_face(folder("teacher"), teachers, teacher->config());
  export_to_hugging_face(folder("student"), parameters, student->config(), {.lora = lora});
  EXPECT_THAT(SavedModel{folder("student")}.extra_tensors(),
              testing::ElementsAre(testing::Key("own.down.bias"), testing::Key("own.down.weight"),
                                   testing::Key("own.up.bias"), testing::Key("own.up.weight")));
  Parameters again{context()};
  const auto first = SavedModel{folder("teacher")}.load(again / "first");
  const auto second = SavedModel{folder("student")}.load(again / "second");
  EXPECT_TRUE(close(first->logits(one_row()), doubles(teacher->logits(one_row())), 0));
  EXPECT_TRUE(close(second->logits(one_row()), doubles(student->logits(one_row())), 1e-6));
}

TEST_P(Backbones, ADecodersClassifierReadsTheLastRealTokenOfEachRow) {
  Parameters parameters{context()};
  const auto model = random_model(parameters, small_qwen3(3));
  const Batch padded{.inputs = ints({2, 6}, {5, 1, 2, 2, 9, 4, 3, 10, 0, 7, 8, 8}),
                     .extras = {{"lengths", ints({2}, {6, 4})}}};
  const Tensor last = slice(reshape(model->hidden_states(one_row()), {4, 16}), 3, 4);
  const Doubles expected = doubles(linear(last, parameters.at("classifier.weight")));
  EXPECT_TRUE(close(model->logits(one_row()), expected, 1e-6));
  EXPECT_TRUE(close(slice(model->logits(padded), 1, 2), expected, 1e-5));
  EXPECT_TRUE(throws([&] { generate(*model, {1}); }, "does not write tokens"));
}

TEST_P(Backbones, AHeadOfOneOutputHasTheSquaredError) {
  Parameters parameters{context()};
  const auto model = random_model(parameters, small_qwen3(1));
  const double error = model->logits(one_row()).item() - 2.5;
  EXPECT_NEAR(model->loss({one_row().inputs, floats({2.5F})}).item(), error * error, 1e-5);
}

TEST_P(Backbones, ALanguageModelTakesLabelsAndIsExportedWithThem) {
  Parameters parameters{context()};
  const auto base = random_model(parameters, small_qwen3());
  export_to_hugging_face(folder("base"), parameters, base->config());
  SavedModel saved{folder("base")};
  saved.set_labels({"no", "yes"});
  EXPECT_THAT(saved.mismatch().new_layers, testing::ElementsAre("classifier"));
  EXPECT_THAT(saved.mismatch().left_out, testing::ElementsAre("lm_head.weight"));

  Parameters tuned{context()};
  const auto model = saved.load(tuned);
  EXPECT_TRUE(close(model->hidden_states(one_row()), doubles(base->hidden_states(one_row())), 0));
  export_to_hugging_face(folder("tuned"), tuned, model->config(), {.labels = saved.labels()});
  const SavedModel exported{folder("tuned")};
  EXPECT_EQ(exported.labels(), saved.labels());
  EXPECT_TRUE(close(exported.load(Parameters{context()})->logits(one_row()),
                    doubles(model->logits(one_row())), 0));
}

TEST_P(Backbones, EachRowOfACacheGoesOnFromItsOwnPosition) {
  TransformerConfig learned = small_qwen3();
  learned.position = Position::learned;
  for (const TransformerConfig& config : {small_qwen3(), learned}) {
    const auto model = random_model(Parameters{context()}, config, LoraOptions{.rank = 2});
    KvCache cache{8};
    model->next_logits(ints({2, 5}, {5, 1, 2, 2, 9, 3, 10, 0, 8, 8}), cache);
    const Tensor logits = model->next_logits_at(ints({2, 1}, {4, 7}), ints({2}, {5, 3}), cache);
    const auto last_of = [&](const Batch& batch) {
      const int64_t length = batch.inputs.dim(1);
      return doubles(slice(reshape(model->logits(batch), {length, -1}), length - 1, length));
    };
    EXPECT_TRUE(close(slice(logits, 0, 1), last_of({ints({1, 6}, {5, 1, 2, 2, 9, 4})}), 1e-5));
    EXPECT_TRUE(close(slice(logits, 1, 2), last_of(one_row()), 1e-5));
    EXPECT_TRUE(throws([&] { model->next_logits(ints({1}, {1}), cache); }, "another batch's"));
  }
}

TEST_P(Backbones, AnAnswerLongerThanItsFirstCacheFollowsAWholePass) {
  constexpr int64_t kLength = 70;
  const auto model = random_model(Parameters{context()}, small_flan_t5());
  const std::vector<int32_t> answer =
      generate_answers(*model, {{9, 2, 6}, {4}}, {.max_tokens = kLength, .temperature = 0})[0];
  ASSERT_EQ(answer.size(), kLength);
  std::vector<int32_t> read{0};
  read.insert(read.end(), answer.begin(), answer.end() - 1);
  const Tensor logits = model->logits({.inputs = ints({1, 3}, {9, 2, 6}),
                                       .extras = {{"decoder_inputs", ints({1, kLength}, read)}}});
  EXPECT_EQ(hs::argmax(logits).to_ints(), answer);
  EXPECT_TRUE(throws([&] { generate(*model, {1}); }, "call generate_answers"));
}

TEST_P(Backbones, AnExtraThatIsMeantForAModelAndWouldNotBeReadIsRefused) {
  for (const auto& [config, name, taken] :
       {std::tuple{small_bert(), "attention_mask", "lengths, token_types, positions"},
        {small_bert(), "documents", "lengths, token_types, positions"},
        {small_qwen3(), "position_ids", "lengths, documents, positions"},
        {small_qwen3(), "Lenghts", "lengths, documents, positions"},
        {small_t5(), "decoder_attention_mask", "lengths, decoder_inputs"}}) {
    const auto model = random_model(Parameters{context()}, config);
    Batch batch = one_row();
    batch.extras["teacher_scores"] = floats({1});  // a program's own
    EXPECT_TRUE(close(model->hidden_states(batch), doubles(model->hidden_states(one_row())), 0));
    batch.extras[name] = ints({1, 4}, {1, 1, 0, 0});
    EXPECT_TRUE(throws([&] { model->hidden_states(batch); },
                       std::string{name} + "; the extras that it takes are " + taken));
  }
}

}  // namespace
}  // namespace hs::test
