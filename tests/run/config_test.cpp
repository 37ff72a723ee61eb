#include "run/config/config.h"

#include <gmock/gmock.h>

#include "run/config/doubts.h"
#include "run/config/shipped_configs.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

class Configs : public testing::Test {
 protected:
  Config load(const std::string& text, const std::vector<std::string>& overrides = {}) const {
    return load_config(folder_.write("my.yaml", text), overrides);
  }

  testing::AssertionResult refused(const std::string& text, const std::string& message) const {
    return throws([&] { load(text); }, message);
  }

  static testing::AssertionResult refused_override(const std::string& assignment,
                                                   const std::string& message) {
    return throws([&] { load_config("tiny", {assignment}); }, message);
  }

 private:
  ScratchFolder folder_;
};

TEST_F(Configs, TinyStatesTheDefaults) {
  EXPECT_EQ(to_yaml(load_config("tiny.yaml")), to_yaml(load("")));
}

TEST_F(Configs, EveryDocumentedKeyIsKnown) {
  const Config config = load(
      "model: {kv_heads: auto, init_from: null}\ndata: {tokenizer: auto}\namp: {opt_level: O1}\n"
      "kernels: {norm: fused, adam: fused, attention: fused}\ntrain: {grad_accum: 1}\n");
  EXPECT_EQ(to_yaml(config), to_yaml(load("")));
}

TEST_F(Configs, OverridesTakeYamlValuesAndTheLastWins) {
  const Config config =
      load("model: {dim: 64}\ntrain:\n  steps: 5\n",
           {"train.steps=7", "train.steps=1e3", "optimizer.betas=[0.5, 0.25]", "device=cuda:1",
            "schedule={kind: cosine, warmup_steps: 1_0}", "amp.precision=FP16",
            "amp.loss_scale=128", "model.vocab_size=auto", "data.path=a=b.txt"});
  EXPECT_EQ(config.steps, 1000);
  EXPECT_EQ(config.model.mlp_dim, 256);
  EXPECT_EQ(config.model.vocab_size, Config::kAuto);
  EXPECT_EQ(config.adam.betas, (std::array{0.5F, 0.25F}));
  EXPECT_EQ(config.optimizer.schedule.warmup_steps, 10);
  EXPECT_EQ(config.optimizer.schedule.total_steps, 1000);
  EXPECT_EQ(config.device, Device::cuda(1));
  EXPECT_EQ(config.precision, Precision::fp16);
  EXPECT_EQ(config.data.path, "a=b.txt");
  EXPECT_FALSE(load("data: {path: x}", {"data.path=null"}).data.path);
}

TEST_F(Configs, PathsAndOtherTextsAreTakenAsTyped) {
  for (const std::string text :
       {"book #2.txt", "Dune: part 1.txt", "[draft] b.txt", "*.txt", "{a}", "&a b", "!x",
        "'tis.txt", "@a", "a, b ", "%a", "- a", "|", "1e3"}) {
    const Config config =
        load("", {"data.path=" + text, "data.val_path=" + text, "model.init_from=" + text,
                  "train.out_dir=" + text, "data.tokenizer=" + text, "data.fields.text=" + text});
    for (const auto& path :
         {config.data.path, config.data.val_path, config.init_from, config.out_dir}) {
      EXPECT_EQ(path, text);
    }
    EXPECT_EQ(config.data.tokenizer.value_or(TokenizerChoice{}).path, text);
    EXPECT_EQ(config.data.fields.at("text"), text);
    EXPECT_EQ(load(to_yaml(config)).data.path, std::filesystem::absolute(text));
  }
  EXPECT_EQ(load("", {"data.path='null'"}).data.path, "null");
  EXPECT_EQ(load("", {R"(data.path="a\tb")"}).data.path, "a\tb");
  EXPECT_EQ(load(to_yaml(load("", {"data.path=-"}))).data.path, "-");
  EXPECT_THAT(load("", {"train.sample_prompts=Q: #1?"}).sample_prompts,
              testing::ElementsAre("Q: #1?"));
  EXPECT_THAT(load("", {"train.sample_prompts=[a, b]"}).sample_prompts,
              testing::ElementsAre("a", "b"));
}

TEST_F(Configs, WhatCanHardlyBeMeantIsDoubted) {
  const std::map<std::string, std::string> doubts{
      {"# nothing", "my.yaml sets no key"},
      {"model: {init_from: gpt2}", "model.init_from is set, but data.path is not"},
      {"data: {val_path: a}", "data.val_path is set, but data.path is not"},
      {"schedule: {warmup_steps: 61}", "warmup_steps (61) is more than the run's 60 steps"},
      {"schedule: {kind: cosine, min_lr: 1e-3}", "min_lr (0.001) is above optimizer.lr (0.0003)"},
      {"schedule: {kind: linear, decay_steps: 5}", "schedule.kind is not wsd"},
      {"schedule: {kind: wsd, warmup_steps: 9, decay_steps: 52}", "more than the run's 60 steps"},
      {"schedule: {min_lr: 1e-5}", "schedule.kind is constant"},
      {"optimizer: {lr: 0}", "no weight changes"},
      {"optimizer: {lr: 0.1, weight_decay: 10}", "wipes out the weights"},
      {"lora: {alpha: 32}", "lora.rank is 0"},
      {"data: {path: a, val_fraction: 0}\ntrain: {eval_every: 5}", "there is no validation data"}};
  for (const auto& [yaml, doubt] : doubts) {
    EXPECT_THAT(doubts_about(load(yaml)), testing::ElementsAre(testing::HasSubstr(doubt)));
  }
  for (const auto& [name, text] : shipped_configs()) {
    EXPECT_THAT(doubts_about(load_config(name, {"data.path=a"})), testing::IsEmpty()) << name;
  }
}

TEST_F(Configs, WhatIsWrittenReadsBackTheSame) {
  const Config config =
      load("", {"optimizer.lr=0.00012345678", "data.path='/a b/#c: d'", "amp.loss_scale=dynamic",
                "seed=9007199254740993", "model.norm=rmsnorm", "data.tokenizer=/a/tokenizer.json",
                "model.vocab_size=auto"});
  const Config again = load(to_yaml(config));
  EXPECT_EQ(to_yaml(again), to_yaml(config));
  EXPECT_EQ(again.optimizer.lr, 0.00012345678F);
  EXPECT_EQ(again.seed, 9007199254740993);
  EXPECT_EQ(again.data.path, "/a b/#c: d");
}

TEST_F(Configs, AnUnknownKeyGetsItsLineAndTheNearestValidOne) {
  EXPECT_TRUE(refused("seed: 1\nmodel:\n  haeds: 4\n",
                      "my.yaml:3: unknown key model.haeds; the nearest valid one is model.heads"));
  EXPECT_TRUE(refused("optimiser:\n  lr: 1\n",
                      "my.yaml:1: unknown key optimiser; the nearest valid one is optimizer"));
  EXPECT_TRUE(refused("train: {batch_size: 4}", "nearest valid one is data.batch_size"));
  EXPECT_TRUE(
      refused_override("lr=1", "--set: unknown key lr; the nearest valid one is optimizer.lr"));
}

TEST_F(Configs, ABadValueGetsItsLineAndWhatWouldWork) {
  EXPECT_TRUE(refused("model:\n  dim: wide\n",
                      "my.yaml:2: model.dim is \"wide\", but must be a whole number"));
  EXPECT_TRUE(
      refused("\nmodel:\n  heads: 5\n",
              "my.yaml:3: model.heads is 5, which does not divide model.dim (256); try 4 or 8"));
  EXPECT_TRUE(refused("amp: {precision: fp4}", "must be fp32, tf32, fp16, bf16 or fp8, or auto"));
  EXPECT_TRUE(refused("model: 3", "model is \"3\", but must hold lines of the form key: value"));
  for (const char* assignment :
       {"model.dim=2.5", "model.dim=0", "model.dim=", "model.dim=1e30", "train.steps=-1",
        "optimizer.lr=0,001", "optimizer.lr=nan", "optimizer.betas=[0.9]", "model.dropout=1",
        "model.causal=2", "device=gpu", "amp.loss_scale=0", "data.path=", "data.val_path=",
        "model.init_from=", "train.out_dir=", "data.tokenizer=", "data={path: [a]}"}) {
    EXPECT_TRUE(refused_override(assignment, "but must be")) << assignment;
  }
}

TEST_F(Configs, KeysThatDoNotFitTogetherAreRefused) {
  EXPECT_TRUE(refused("model: {kv_heads: 3}", "does not divide model.heads (4); try 2 or 4"));
  EXPECT_TRUE(refused("model: {dim: 20, position: rope}", "needs an even head size"));
  EXPECT_TRUE(
      refused("model: {max_seq_len: 64}", "data.seq_len is 128, but the model has 64 positions"));
  EXPECT_TRUE(refused("data: {batch_size: 2e9}", "must be under 2^31"));
}

TEST_F(Configs, EveryShippedOneLoads) {
  for (const auto& [name, text] : shipped_configs()) {
    EXPECT_EQ(to_yaml(load(to_yaml(load_config(name)))), to_yaml(load(text))) << name;
  }
}

TEST_F(Configs, LorasTargetsMayHavePeftsNames) {
  using enum LoraTarget;
  const auto targets = [](const std::string& value) {
    return load_config("lora.yaml", {"lora.targets=" + value}).lora.targets;
  };
  EXPECT_EQ(targets("[Q_proj, v, lm_head]"), (std::vector{q, v, head}));
  EXPECT_EQ(targets("c_proj"), (std::vector{o, down}));
  EXPECT_TRUE(targets("all-linear").empty());
  EXPECT_TRUE(throws([&] { targets("[]"); }, "must be all, or a list of q, k, v"));
  EXPECT_TRUE(throws([&] { targets("[embed_tokens]"); }, "must be all, or a list of q, k, v"));
}

TEST_F(Configs, MalformedTextIsRefused) {
  EXPECT_TRUE(refused("seed: 1\nseed: 2\n", "my.yaml:2: seed is given twice"));
  EXPECT_TRUE(refused("seed: 1\nmodel: {dim: [\n", "not valid YAML"));
  EXPECT_TRUE(refused("seed: 1\n---\nseed: 2\n", "my.yaml:3: a config is one YAML document"));
  EXPECT_TRUE(refused_override("train.steps", "expected key=value"));
  EXPECT_TRUE(throws(
      [] { load_config("absent.yaml"); },
      "those that ship with Halfstep are bert.yaml, char.yaml, char_cpu.yaml, "
      "char_muon.yaml, "
      "classify.yaml, embed.yaml, finetune.yaml, gpt2.yaml, llama.yaml, lora.yaml, overfit.yaml, "
      "preference.yaml, pretrain.yaml, regress.yaml, seq2seq.yaml, tag.yaml, tiny.yaml"));
}

}  // namespace
}  // namespace hs::test
