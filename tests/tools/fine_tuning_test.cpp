#include <gmock/gmock.h>

#include "tests/support/train_test.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

using testing::HasSubstr;
using testing::Not;

constexpr const char* kTemplate =
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}";

/// The folder `base` holds a small Llama with a chat template, over bytes and three special tokens.
class FineTuningTest : public TrainTest {
 protected:
  void SetUp() override {
    TrainTest::SetUp();
    if (IsSkipped()) return;
    write_base("base", 0);
    std::string chats;
    for (int i = 0; i < 10; ++i) {
      const Json messages{{{"role", "user"}, {"content", i % 2 == 0 ? "cat" : "dog"}},
                          {{"role", "assistant"}, {"content", i % 2 == 0 ? "miaow" : "woof"}}};
      chats += Json{{"messages", messages}}.dump() + '\n';
    }
    folder().write("chats.jsonl", chats);
  }

  void write_base(const std::string& name, uint64_t seed) const {
    const fs::path source = folder().path() / "tokenizer";
    fs::create_directories(source);
    Tokenizer::bytes().save(source / "tokenizer.json");
    Json tokenizer = Json::parse(text("tokenizer/tokenizer.json"));
    for (const char* token : {"<user>", "<assistant>", "<eos>"}) {
      Json& added = tokenizer["added_tokens"];
      added.push_back({{"id", 256 + added.size()}, {"content", token}, {"special", true}});
    }
    folder().write("tokenizer/tokenizer.json", tokenizer.dump());
    folder().write("tokenizer/config.json",
                   R"({"bos_token_id": 256, "eos_token_id": 258, "pad_token_id": 258})");
    folder().write("tokenizer/chat_template.jinja", kTemplate);
    folder().write("tokenizer/generation_config.json", R"({"eos_token_id": 258, "top_p": 0.5})");

    const TransformerConfig config{.vocab_size = 259,
                                   .dim = 64,
                                   .layers = 1,
                                   .heads = 1,
                                   .mlp_dim = 32,
                                   .norm = NormKind::rmsnorm,
                                   .activation = Activation::swiglu,
                                   .position = Position::rope,
                                   .bias = false};
    const Context host{Device::cpu()};
    host.set_seed(seed);
    Parameters parameters{host};
    const TinyTransformer model{parameters, config};
    parameters.at("head.weight")
        .copy_from(randn(host, {259, 64}, 0.3F));  // so that LoRA can steer it
    export_to_hugging_face(folder().path() / name, parameters, config,
                           {Tokenizer::from_folder(source)});
  }

  static std::string tune(const std::string& config, const std::string& more,
                          const std::string& run = "run") {
    return "train --config " + config + " --set model.init_from=base --set data.path=chats.jsonl" +
           " --set data.split=tail --set data.seq_len=32 --set data.batch_size=4 --set "
           "optimizer.lr=0.01 --set device=" +
           to_string(device()) + (device().is_cuda() ? "" : " --set amp.precision=fp32") +
           " --set train.out_dir=" + run + ' ' + more;
  }

  Json evaluate(const std::string& arguments, Device on = device()) const {
    EXPECT_EQ(
        shell("halfstep eval --json --precision fp32 --device " + to_string(on) + ' ' + arguments),
        0)
        << text("stderr");
    return Json::parse(text("stdout"));
  }

  testing::AssertionResult refuses(const std::string& command, const std::string& message) const {
    if (shell(command) == 2 && text("stderr").find(message) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << text("stderr");
  }
};

HS_SUITE(FineTuning, FineTuningTest, kBackends);

TEST_P(FineTuning, LoraLearnsToChatAndItsExportKeepsWhatTheBaseHad) {
  ASSERT_EQ(shell(tune("lora.yaml", "--set train.epochs=60 --set train.sample_prompts=dog")), 0)
      << text("stderr");
  EXPECT_THAT(text("stderr"),
              HasSubstr("10 read, 0 cut, 0 dropped; 48% of their 115 tokens count"));
  EXPECT_THAT(text("stderr"), HasSubstr("<user>cat<eos><assistant>«miaow<eos>»"));
  EXPECT_THAT(text("stderr"), HasSubstr("9 records to train on, 1 to validate on"));
  EXPECT_THAT(text("stderr"), HasSubstr("sample: dog «woof»"));
  const SafetensorsFile weights{SavedModel{folder().path() / "run"}.folder() / "model.safetensors"};
  EXPECT_EQ(weights.names().size(), 14);

  ASSERT_EQ(
      shell("halfstep export run --best --out merged && halfstep export run --adapter --out peft"),
      0)
      << text("stderr");
  for (const std::string model : {"run", "merged"}) {
    ASSERT_EQ(shell("printf 'cat\\r\\n\\n' | halfstep chat " + model), 0) << text("stderr");
    EXPECT_EQ(text("stdout"), "miaow\n");
  }
  // An export merges on the CPU, so only there does eval merge to the same bits.
  EXPECT_EQ(evaluate("merged --data chats.jsonl --seq-len 32", Device::cpu())["loss"],
            evaluate("run --best --data chats.jsonl", Device::cpu())["loss"]);
  for (const char* file : {"chat_template.jinja", "generation_config.json", "config.json"}) {
    EXPECT_EQ(text(std::string{"merged/"} + file), text(std::string{"base/"} + file));
  }
  EXPECT_EQ(Json::parse(text("merged/config.json"))["pad_token_id"], 258);
  EXPECT_EQ(Json::parse(text("peft/adapter_config.json"))["lora_alpha"], 32);
}

TEST_P(FineTuning, PackedOrNotTheLossIsTheMeanOverCountedTokens) {
  const Json packed = evaluate("base --data chats.jsonl");
  EXPECT_EQ(packed["tokens"], 55);
  EXPECT_EQ(evaluate("base --data chats.jsonl --train-on all")["tokens"], 105);
  for (const auto& [run, keys] :
       {std::pair{"packed", "data.packing=true --set data.seq_len=128 --set data.batch_size=1"},
        {"padded", "data.packing=false --set data.batch_size=5 --set train.grad_accum=2"}}) {
    ASSERT_EQ(shell(tune(
                  "finetune.yaml",
                  "--set data.val_fraction=0 --set train.epochs=2 --set amp.precision=fp32 --set " +
                      std::string{keys},
                  run)),
              0)
        << text("stderr");
    ASSERT_EQ(metrics(run).size(), 2);
    EXPECT_NEAR(metrics(run)[0]["loss"], packed["loss"], 1e-5);
  }
  EXPECT_NEAR(metrics("packed")[0]["grad_norm"].get<double>() /
                  metrics("padded")[0]["grad_norm"].get<double>(),
              1, 1e-5);
}

TEST_P(FineTuning, AKilledLoraRunResumesToTheSameBits) {
  const std::string keys =
      "--set train.deterministic=true --set train.steps=60 --set train.checkpoint_every=10 --set "
      "data.batch_size=8 ";
  for (const char* dropout : {"0", "0.1"}) {
    const std::string more = keys + "--set lora.dropout=" + dropout;
    ASSERT_EQ(shell("rm -rf run whole; " + tune("lora.yaml", more, "whole")), 0) << text("stderr");
    shell(tune("lora.yaml", more) + " & " + wait_for_lines(12) + "kill -9 $!; wait");
    ASSERT_EQ(shell("rm -rf run/checkpoints/step-60; train --resume run"), 0) << text("stderr");
    EXPECT_EQ(text("run/checkpoints/step-60/model.safetensors"),
              text("whole/checkpoints/step-60/model.safetensors"));
  }
}

// Every later release must pass this with the files as they are.
TEST_P(FineTuning, ALoraRunOfFormatTwoGoesOnAsItDid) {
  const std::string fixture = tests_folder() / "fixtures/format-2";
  ASSERT_EQ(shell("cp -r '" + fixture +
                  "' moved && cp -r moved whole && train --resume moved/run --set device=" +
                  to_string(device())),
            0)
      << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("from moved/run/checkpoints/step-4"));
  EXPECT_THAT(text("stderr"), Not(HasSubstr("the data has changed")));
  EXPECT_THAT(text("whole/run/config.yaml"), HasSubstr("reading: current"));
  EXPECT_THAT(text("moved/run/config.yaml"), Not(HasSubstr("reading")));
  const std::vector<Json> expected = metrics("whole/run");
  const std::vector<Json> resumed = metrics("moved/run");
  ASSERT_EQ(resumed.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const char* key = expected[i].contains("loss") ? "loss" : "val_loss";
    EXPECT_NEAR(resumed[i][key], expected[i][key], 1e-4) << i;
  }
  EXPECT_NEAR(evaluate("whole/run --best")["loss"], expected.at(4)["val_loss"], 1e-4);
  EXPECT_EQ(shell("echo cat | halfstep chat whole/run --max-tokens 3"), 0) << text("stderr");
}

HS_SUITE(FineTuningFaults, FineTuningTest, kCpuOnly);

TEST_P(FineTuningFaults, AdaptersGoOnlyOnTheirOwnBase) {
  ASSERT_EQ(shell(tune("lora.yaml", "--set train.steps=2")), 0) << text("stderr");
  const Json loss = evaluate("run")["loss"];
  EXPECT_NEAR(loss, metrics().back()["val_loss"], 1e-5);
  ASSERT_EQ(shell("mkdir moved && mv base run chats.jsonl moved"), 0);
  EXPECT_EQ(evaluate("moved/run")["loss"], loss);

  ASSERT_EQ(shell("mv moved/base elsewhere && mv moved/* ."), 0);
  EXPECT_TRUE(refuses("halfstep eval run", "the adapters were trained on is not there"));
  write_base("base", 1);
  EXPECT_TRUE(refuses("halfstep eval run", "not those that the adapters were trained on"));
  EXPECT_TRUE(refuses("train --resume run", "not those that the adapters were trained on"));
  EXPECT_EQ(evaluate("run --base elsewhere")["loss"], loss);
  EXPECT_TRUE(refuses("train --resume run --set lora.alpha=3", "lora.alpha cannot change"));
  ASSERT_EQ(shell("train --resume run --set model.init_from=elsewhere --set train.steps=3"), 0)
      << text("stderr");
  EXPECT_NE(evaluate("run")["loss"], loss);

  ASSERT_EQ(shell(tune("lora.yaml", "--set model.init_from=run --set train.steps=0", "further")), 0)
      << text("stderr");
  EXPECT_EQ(evaluate("further")["loss"], evaluate("run")["loss"]);
  EXPECT_TRUE(
      refuses(tune("lora.yaml", "--set model.init_from=null", "again"), "must name the model"));
  EXPECT_TRUE(refuses("halfstep export base --adapter --out none", "has no adapters"));
}

TEST_P(FineTuningFaults, RecordsThatDoNotFitAreReported) {
  const auto record = [](size_t prompt, size_t answer) {
    return Json{{"q", std::string(prompt, 'p')}, {"a", std::string(answer, 'a')}}.dump() + '\n';
  };
  const std::string keys =
      "--set data.path=a.jsonl --set data.val_fraction=0 --set train.steps=1 "
      "--set data.layout=plain --set data.fields.prompt=q --set data.fields.completion=a";
  folder().write("a.jsonl", record(200, 3));
  EXPECT_TRUE(refuses(tune("lora.yaml", keys), "no record is left: 1 record, at "));

  folder().write("a.jsonl", record(3, 3) + record(200, 3) + record(30, 9) +
                                R"({"q": "<eos>", "a": "{{ 7*7 }}"})");
  ASSERT_EQ(shell(tune("lora.yaml", keys)), 0) << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("4 read, 1 cut, 1 dropped"));
  EXPECT_THAT(text("stderr"), HasSubstr("a.jsonl:2, had to be dropped"));
  EXPECT_THAT(text("stderr"),
              HasSubstr("a.jsonl:3, had to be cut short; the longest has 204 tokens"));
  EXPECT_THAT(text("stderr"), HasSubstr("a.jsonl:4, spelled the name of a special token (<eos>)"));
  EXPECT_EQ(evaluate("run --data a.jsonl")["tokens"], 4 + 2 + 10);
  EXPECT_EQ(evaluate("base --data a.jsonl --field prompt=q --field completion=a --seq-len 300 "
                     "--set data.layout=plain")["tokens"],
            4 + 4 + 10 + 10);
}

TEST_P(FineTuningFaults, RecordsAreNeverReadAsTextInSilence) {
  const std::string from_scratch =
      "--set model.vocab_size=auto --set data.val_fraction=0 --set train.steps=1 ";
  fs::create_directory(folder().path() / "data");
  folder().write("data/a.jsonl", R"({"text": "Hi\nthere, you"})");
  folder().write("data/b.CSV", "text\n\"Hi, you\"\n");
  ASSERT_EQ(shell(train(from_scratch + "--set data.path=data --set data.tokenizer=char")), 0)
      << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr(R"(H«i\nthere, you»)"));
  EXPECT_THAT(text("stderr"), HasSubstr("a vocabulary of 12"));
  folder().write("log", text("stderr"));
  shell("grep warning log | grep -v 'matmul: Eigen'");  // which a build without oneDNN always has
  EXPECT_EQ(text("stdout"), "");

  folder().write("data/notes.txt", "Some notes.");
  ASSERT_EQ(shell("rm -r run; " + train(from_scratch + "--set data.path=data")), 0)
      << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("a.jsonl is read as plain text"));
  EXPECT_TRUE(refuses(train("--set data.path=data/a.jsonl --set data.val_path=data/notes.txt"),
                      "must both be records"));
}

TEST_P(FineTuningFaults, ARunKeepsTheDateThatItsTemplateWrites) {
  folder().write("base/chat_template.jinja",
                 std::string{"{{ strftime_now('%d %b') }}"} + kTemplate);
  folder().write("chats.jsonl", R"({"messages": [{"role": "assistant", "content": ""}]})");
  ASSERT_EQ(shell(tune("lora.yaml", "--set train.steps=1")), 0) << text("stderr");
  EXPECT_THAT(text("stderr"), HasSubstr("chats.jsonl:1, had an empty answer"));
  EXPECT_THAT(text("run/config.yaml"), HasSubstr("date: 20"));
  ASSERT_EQ(shell("sed -i 's/date: .*/date: 2024-02-29/' run/config.yaml && train --resume run"),
            0);
  EXPECT_THAT(text("stderr"), HasSubstr("29 Feb<assistant>"));
  EXPECT_TRUE(refuses("train --resume run --set data.date=2023-02-29", "must be a date"));
}

TEST_P(FineTuningFaults, KeysThatWouldDoNothingAreNamed) {
  write_story();
  ASSERT_EQ(shell(train("--set train.steps=1 --set 'data={path: story.txt, train_on: all, "
                        "packing: false, date: 2025-01-01, fields: {text: body}}'")),
            0)
      << text("stderr");
  for (const std::string key : {"train_on", "packing", "date", "fields"}) {
    EXPECT_THAT(text("stderr"), HasSubstr(key + " is for records"));
  }
  for (const std::string key : {"low_freq_factor=2", "high_freq_factor=2", "original_length=2"}) {
    EXPECT_TRUE(refuses(train("--set model.rope_" + key), "needs model.rope_scaling: llama3"));
  }
}

TEST_P(FineTuningFaults, EpochsFollowTheData) {
  write_story();  // 4500 bytes, which are 280 sequences
  ASSERT_EQ(
      shell(train("--set data.path=story.txt --set data.val_fraction=0 --set train.epochs=0.2")), 0)
      << text("stderr");
  EXPECT_EQ(metrics().size(), 7);
  ASSERT_EQ(shell("train --resume run --set train.steps=9"), 0) << text("stderr");
  EXPECT_EQ(metrics().size(), 9);
  EXPECT_TRUE(refuses(train("--set train.epochs=1"), "synthetic data has no end"));
  EXPECT_TRUE(refuses("halfstep chat run", "chat template"));
}

}  // namespace
}  // namespace hs::test
