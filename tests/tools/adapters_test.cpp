// What LoRA must learn, what must not be rounded away, and peft's folders.
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class AdaptersTest : public FolderTest {
 protected:
  /// Gives the four added tokens the rows that `untrained` makes from a table.
  void write_base(bool is_tied, const std::function<Tensor(const Tensor&)>& untrained) const {
    std::filesystem::remove_all(path_of("base"));
    write_llama(is_tied, [&](Parameters& parameters) {
      for (const auto& [name, table] : parameters.all()) {
        if (name == kTokenTable || name == kHeadTable)
          slice(table.detach(), 256, 260).copy_from(untrained(table.detach()));
      }
    });
  }

  static Tensor equal_rows(const Tensor& table) {
    return broadcast_to(randn(table.context(), {1, 64}, 0.2F), {4, 64});
  }

  std::vector<int32_t> trained_tokens(const std::string& model = "run") const {
    return SavedModel{path_of(model)}.lora().value_or(LoraOptions{}).tokens;
  }

  double loss_on_chats(const std::string& model, const std::string& precision = "fp32") const {
    return loss_of(model + " --data chats.jsonl --seq-len 32", precision);
  }

  /// Writes `peft` with one adapter of rank 2, and `by_hand`, which is the base with the same
  /// update times `scale`.
  void write_peft(const std::string& layer, double scale, const std::string& settings) {
    const SafetensorsFile base{path_of("base/model.safetensors")};
    const Shape shape = base.shape(layer + ".weight");
    const Tensor a = hs::scale(random({2, shape[1]}), 0.2F);
    const Tensor b = hs::scale(random({shape[0], 2}), 0.2F);
    ASSERT_TRUE(works("rm -rf peft by_hand && mkdir peft && cp -r base by_hand"));
    save_safetensors(path_of("peft/adapter_model.safetensors"),
                     {{"base_model.model." + layer + ".lora_A.weight", a},
                      {"base_model.model." + layer + ".lora_B.weight", b}});
    patch("peft/adapter_config.json",
          R"({"peft_type": "LORA", "r": 2, "lora_alpha": 6, "base_model_name_or_path": "base",
              "use_dora": false, "loftq_config": {}, "init_lora_weights": true})");
    patch("peft/adapter_config.json", settings);
    std::vector<NamedTensor> merged;
    for (const std::string& name : base.names()) {
      const Tensor weight = cast(base.read(context(), name), DType::fp32);
      merged.push_back({name, name == layer + ".weight"
                                  ? add(weight, hs::scale(matmul(b, a), static_cast<float>(scale)))
                                  : weight});
    }
    save_safetensors(path_of("by_hand/model.safetensors"), merged);
  }
};

HS_SUITE(Adapters, AdaptersTest, kBackends);

TEST_P(Adapters, TheRowsOfUntrainedTokensAreTrainedAndSaved) {
  for (const bool is_tied : {false, true}) {
    write_base(is_tied, equal_rows);
    ASSERT_TRUE(works("rm -rf run merged peft && " + tune("--set train.epochs=80")));
    EXPECT_THAT(text("stderr"), HasSubstr("never learned <user>, <assistant>, <eos>,"));
    EXPECT_THAT(trained_tokens(), ElementsAre(256, 257, 258));
    ASSERT_TRUE(
        works("halfstep export run --out merged && halfstep export run --adapter --out peft"));
    // With four equal rows, an end token could never be likelier than 1 in 4.
    const double loss = loss_on_chats("run");
    EXPECT_LT(loss, 0.05);
    for (const std::string model : {"run", "merged", "peft"}) {
      ASSERT_TRUE(works("echo cat | halfstep chat " + model));
      EXPECT_EQ(text("stdout"), "miaow\n") << model;
      EXPECT_NEAR(loss_on_chats(model), loss, 1e-5) << model;
    }
    EXPECT_TRUE(refuses("train --resume run --set train.epochs=81 --set lora.tokens=[1]",
                        "lora.tokens cannot change"));
    EXPECT_TRUE(works("train --resume run --set train.epochs=81"));
  }
}

TEST_P(Adapters, RowsOfZerosOrNearTheMeanAreUntrainedAndDistinctOnesAreNot) {
  const auto tokens_for = [&](const std::function<Tensor(const Tensor&)>& rows,
                              const std::string& more = "") {
    write_base(false, rows);
    EXPECT_TRUE(works("rm -rf run && " + tune("--set train.steps=1 " + more)));
    return trained_tokens();
  };
  const auto zeros = [](const Tensor& table) { return Tensor::zeros(table.context(), {4, 64}); };
  const auto near_mean = [](const Tensor& table) {
    return add(mean(table, 0), randn(table.context(), {4, 64}, 1e-3F));
  };
  const auto distinct = [](const Tensor& table) { return randn(table.context(), {4, 64}, 0.2F); };
  EXPECT_THAT(tokens_for(zeros), ElementsAre(256, 257, 258));
  EXPECT_THAT(tokens_for(near_mean), ElementsAre(256, 257, 258));
  EXPECT_THAT(tokens_for(distinct), IsEmpty());
  EXPECT_THAT(tokens_for(zeros, "--set lora.tokens=[]"), IsEmpty());
  EXPECT_THAT(tokens_for(distinct, "--set lora.tokens=[97]"), ElementsAre(97));
  EXPECT_TRUE(refuses(tune("--set lora.tokens=[260]", "other"), "under the vocabulary's size"));
}

TEST_P(Adapters, AMergeThatRoundsAwayTheUpdateIsRefusedWithTheCure) {
  write_llama();
  ASSERT_TRUE(works(tune("--set optimizer.lr=1e-5 --set train.steps=8 && ") +
                    tune("--set train.steps=8", "strong")));
  EXPECT_TRUE(refuses("halfstep export run --precision bf16 --out merged", "--adapter"));
  EXPECT_THAT(text("stderr"), HasSubstr("% of the update to rounding; export in fp32"));
  EXPECT_FALSE(exists("merged"));
  EXPECT_TRUE(works("halfstep export run --precision bf16 --adapter --out peft"));
  EXPECT_TRUE(refuses("halfstep export peft --precision bf16 --out merged", "to rounding"));
  EXPECT_TRUE(works("halfstep export run --out exact"));
  EXPECT_NEAR(loss_on_chats("exact"), loss_on_chats("run"), 1e-5);
  EXPECT_TRUE(works("halfstep export strong --precision bf16 --out merged"));

  const SavedModel saved{path_of("run")};
  Parameters frozen{context(), any_half()};
  make_model(frozen, saved.config());
  Scope{frozen}.freeze();
  EXPECT_TRUE(throws([&] { saved.load_into(frozen); }, "keep them apart"));
}

TEST_P(Adapters, AHalfPrecisionKeepsALightUpdate) {
  HS_NEEDS(Precision::bf16);
  write_llama();
  // Each weight moves by far less than bf16 can show, but over many tokens the gain is plain.
  std::string story;
  for (const int32_t id : random_ids(8000, 8)) story += static_cast<char>('a' + id);
  folder().write("story.txt", story);
  ASSERT_TRUE(
      works(tune("--set optimizer.lr=4e-5 --set train.steps=8 --set 'data={path: story.txt, "
                 "format: text, batch_size: 16}'")));
  const auto gain = [&](const std::string& precision) {
    const std::string data = " --data story.txt --seq-len 32";
    return loss_of("base" + data, precision) - loss_of("run" + data, precision);
  };
  EXPECT_NEAR(gain("bf16") / gain("fp32"), 1, 0.2);
  EXPECT_TRUE(refuses("halfstep export run --precision bf16 --out merged", "to rounding"));
}

HS_SUITE(PeftFolder, AdaptersTest, kCpuOnly);

TEST_P(PeftFolder, ItsScaleIsFollowedWhereverAModelIsTaken) {
  write_llama();
  for (const auto& [layer, scale, settings] :
       {std::tuple{"model.layers.0.self_attn.v_proj", 3.0, "{}"},
        {"model.layers.0.mlp.up_proj", 6 / std::sqrt(2), R"({"use_rslora": true})"},
        {"model.layers.0.mlp.gate_proj", 0.5, R"({"r": 8, "alpha_pattern": {"gate_proj": 1}})"},
        {"lm_head", 3.0, "{}"}}) {
    write_peft(layer, scale, settings);
    const double loss = loss_on_chats("by_hand");
    EXPECT_GT(std::abs(loss - loss_on_chats("base")), 1e-3) << layer;
    ASSERT_TRUE(
        works("rm -rf merged run full && halfstep export peft --out merged && " +
              tune("--set model.init_from=peft --set train.steps=1 && ") +
              tune("--set model.init_from=peft --set train.steps=1 --set lora.rank=0", "full")));
    for (const char* model : {"peft", "merged"}) EXPECT_NEAR(loss_on_chats(model), loss, 1e-5);
    for (const char* run : {"run", "full"}) EXPECT_NEAR(metrics(run).at(0)["loss"], loss, 1e-5);
    EXPECT_TRUE(works("rm -r peft && train --resume run --set train.steps=2"));
  }
}

TEST_P(PeftFolder, ItsBaseIsFoundOrCanBeNamed) {
  write_llama();
  write_peft("model.layers.0.self_attn.o_proj", 3, R"({"base_model_name_or_path": "a/model"})");
  const double loss = loss_on_chats("by_hand");
  const std::string evaluate = "HF_HUB_CACHE=cache halfstep eval peft --json --data chats.jsonl";
  EXPECT_TRUE(refuses(evaluate, "its base is a/model: there is no such folder, and"));
  EXPECT_NEAR(loss_on_chats("peft --base base"), loss, 1e-5);
  EXPECT_TRUE(works(tune("--set 'model={init_from: peft, base: base}' --set train.steps=0")));
  folder().write("cache/models--a--model/refs/main", "0123");
  ASSERT_TRUE(
      works("mkdir cache/models--a--model/snapshots && "
            "mv base cache/models--a--model/snapshots/0123 && " +
            evaluate + " --device cpu"));
  EXPECT_NEAR(json_in("stdout")["loss"], loss, 1e-5);
}

TEST_P(PeftFolder, AClassifierAndAT5ComeBackFromTheirExports) {
  write_encoder_files(folder());
  for (const auto& [config, model, data] :
       {std::tuple{"classify", "bert", "reviews.csv"}, {"seq2seq", "t5", "pairs.csv"}}) {
    ASSERT_TRUE(works(fmt::format(
        "rm -rf run peft && train --config {}.yaml --set model.init_from={} --set data.path={} "
        "--set lora.rank=2 --set optimizer.lr=0.01 --set train.steps=4 --set device=cpu "
        "--set train.out_dir=run && halfstep export run --adapter --out peft",
        config, model, data)));
    EXPECT_NEAR(loss_of(fmt::format("peft --data {}", data)),
                loss_of(fmt::format("run --data {}", data)), 1e-5);
    EXPECT_EQ(SavedModel{path_of("peft")}.labels(), SavedModel{path_of("run")}.labels());
  }
}

TEST_P(PeftFolder, WhatIsNotPlainLoraIsRefusedByName) {
  write_llama();
  for (const auto& [settings, message] : {std::pair{R"({"use_dora": true})", "use_dora"},
                                          {R"({"peft_type": "IA3"})", "IA3"},
                                          {R"({"init_lora_weights": "pissa"})", "pissa"},
                                          {R"({"layer_replication": [[0, 1]]})", "replication"},
                                          {R"({"base_model_name_or_path": "peft"})", "peft"}}) {
    write_peft("model.layers.0.self_attn.q_proj", 3, settings);
    EXPECT_TRUE(refuses("halfstep eval peft --data chats.jsonl", message));
  }
  write_peft("model.layers.0.self_attn.q_proj", 3, "{}");
  for (const auto& [name, message] :
       {std::pair{"model.embed_tokens.lora_embedding_A", "lora_embedding_A"},
        {"lm_head.weight", "was trained whole"},
        {"model.layers.0.mlp.up_proj.lora_A.weight", "only one of the two factors"}}) {
    save_safetensors(path_of("peft/adapter_model.safetensors"),
                     {{std::string{"base_model.model."} + name, random({260, 64})}});
    EXPECT_TRUE(refuses("halfstep eval peft --data chats.jsonl", message));
  }
}

}  // namespace
}  // namespace hs::test
