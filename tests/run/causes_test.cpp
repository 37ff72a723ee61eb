// Each message names the cause, and not something that looks like it.
#include <gmock/gmock.h>

#include "run/config/config_keys.h"
#include "run/config/foreign_keys.h"
#include "src/formats/text_file.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

class Causes : public testing::Test {
 protected:
  Config load(const std::string& text) const { return load_config(folder.write("my.yaml", text)); }
  testing::AssertionResult refused(const std::string& text, const std::string& message) const {
    return throws([&] { load(text); }, message);
  }

  ScratchFolder folder;
};

TEST_F(Causes, OtherToolsKeysPointToOurs) {
  EXPECT_TRUE(
      refused("learning_rate: 1e-4", "unknown key learning_rate; here that is optimizer.lr"));
  EXPECT_TRUE(refused("lora: {r: 8}", "unknown key lora.r; here that is lora.rank"));
  EXPECT_TRUE(refused("train: {num_train_epochs: 3}", "here that is train.epochs"));
  EXPECT_TRUE(refused("load_in_4bit: true", "here that is model.frozen_dtype (nf4 or int8)"));
  EXPECT_TRUE(refused("cutoff_len: 512", "here that is data.seq_len"));
  EXPECT_TRUE(refused("optimizer: adamw_torch", "here that is optimizer.kind"));
  EXPECT_TRUE(refused("flash_attention: true", "leave it out"));
  Config config;
  const std::vector<config::Key> keys = config::keys_of(config);
  for (const config::ForeignKey& key : config::foreign_keys())
    EXPECT_EQ(std::ranges::count(keys, key.ours, &config::Key::name), 1) << key.ours;
}

TEST_F(Causes, LoraTargetsMayHavePeftsNames) {
  using enum LoraTarget;
  const auto targets = [&](const std::string& value) {
    return load("lora:\n  targets: " + value).lora.targets;
  };
  EXPECT_EQ(targets("q_proj, v_proj"), (std::vector{q, v}));
  EXPECT_EQ(targets("[self_attn.k_proj, mlp.c_proj, attn.c_proj]"), (std::vector{k, down, o}));
  EXPECT_EQ(targets("[attention.self.query, dense]"), (std::vector{q, o, up, down}));
  EXPECT_THAT(targets("[all-linear]"), testing::IsEmpty());
  EXPECT_TRUE(refused("lora: {targets: [q, layers.0.self_attn.v_proj, k]}",
                      "has \"layers.0.self_attn.v_proj\" as item 2"));
}

TEST_F(Causes, TheItemOfAListIsNamed) {
  EXPECT_TRUE(refused(R"(train: {sample_prompts: [a, "", b]})",
                      "has an empty text as item 2, but must be"));
  EXPECT_FALSE(refused(R"(train: {sample_prompts: [a, "", b]})", "decimal"));
  EXPECT_TRUE(refused("train:\n  sample_prompts:\n  - Q: why\n", "has a section as item 1"));
}

TEST_F(Causes, ASpaceThatIsNotPlainIsNamed) {
  for (const char* text :
       {"optimizer:\n  lr:\u00A00.1\n  eps: 1", "seed: 1\u00A0# one", "seed\u202F: 1",
        "lora: {rank: 1,\u00A0alpha: 2}", "train:\n  sample_prompts:\n  -\u00A0Hi"}) {
    EXPECT_TRUE(refused(text, "this line has a no-break space")) << text;
  }
  EXPECT_TRUE(
      refused("model:\n\u3000dim: 8", "my.yaml:2: this line is indented with a Unicode space"));
  EXPECT_TRUE(refused("seed: 1\u200B", "zero-width space"));
  const Config config =
      load("train: {sample_prompts: [\"Q:\u00A0oui,\u00A0non\", 5\u00A0km]}  # a,\u00A0b");
  EXPECT_THAT(load(to_yaml(config)).sample_prompts,
              testing::ElementsAre("Q:\u00A0oui,\u00A0non", "5\u00A0km"));
}

TEST_F(Causes, AWholeZstdFileIsNotCalledDamaged) {
  const auto refusal = [&](const std::string& header, const std::string& message) {
    const std::string frame = "\x28\xB5\x2F\xFD" + header + std::string{"\x11\0\0hi", 5};
    return throws(
        [&] {
          stream_text(std::filesystem::path{folder.write("a.zst", frame)}, [](std::string_view) {});
        },
        message);
  };
  EXPECT_TRUE(refusal({"\0\xA8", 2}, "zstd -d --long=31"));
  EXPECT_TRUE(refusal({"\0\x90", 2}, "zstd -d --long=31"));
  EXPECT_TRUE(refusal({"\x01\0\x07", 3}, "with a dictionary"));
}

}  // namespace
}  // namespace hs::test
