// What a file claims costs neither memory nor time before it is refused.
#include <gmock/gmock.h>

#include "src/base/require.h"
#include "tests/support/token_files.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

class LimitsTest : public TrainTest {
 protected:
  /// Under caps of 1 GB and one second of the CPU, past which the system kills it. The sanitizers
  /// need more of both.
  void expect_refusal(const std::string& command, int code, const std::string& message) const {
    const std::string caps = kSanitized ? "" : "ulimit -d 976562 && ulimit -t 1 && ";
    EXPECT_EQ(shell(caps + command), code) << command;
    EXPECT_THAT(text("stderr"), testing::HasSubstr(message));
    EXPECT_FALSE(exists("run"));
  }

  void expect_config_refusal(const std::string& yaml, const std::string& message) const {
    folder().write("my.yaml", yaml);
    expect_refusal("train --config my.yaml", 2, message);
  }
};

HS_SUITE(Limits, LimitsTest, kCpuOnly);

TEST_P(Limits, OfAConfig) {
  std::string bomb = "model:\n  <<:\n  - &0 {}\n";
  for (int i = 1; i < 60; ++i) {
    const std::string alias = '*' + std::to_string(i - 1);
    bomb += concatenate("  - &", i, " {<<: [", alias, " , ", alias, " ]}\n");
  }
  expect_config_refusal(bomb, "more than 256 merges");
  expect_config_refusal("model: &m {<<: *m }", "more than 256 merges");
  expect_config_refusal("seed: &s [*s , *s ]", "seed is a list of 2");
  expect_config_refusal(std::string(250'000, '['), "nested more than 64 deep");
  expect_config_refusal("? " + std::string(250'000, 'a') + "\n: 1", "unknown key aaa");
  expect_config_refusal("model: {layers: 2e9}", "from 1 to 1024");
  expect_config_refusal("model: {dim: 1048573, heads: 5}", "does not divide");
  expect_refusal("train --config /dev/zero", 2, "over 256 KiB");
}

TEST_P(Limits, OfAModelThatIsTooLargeForTheMachine) {
  expect_refusal(train("--set 'model={dim: 1e6, layers: 1000, vocab_size: 4e6}'"), 1,
                 "a model of 1.2e+16 parameters needs at least");
  folder().write("ids.bin",
                 llmc_header(20240801, 7, 99) + bytes_of(std::vector(99, INT32_MAX - 1)));
  expect_refusal(train("--set data.path=ids.bin --set model.vocab_size=auto"), 2, "over the limit");
}

TEST_P(Limits, OfAModelsFiles) {
  folder().write("m/config.json", R"({"model_type": "llama", "num_hidden_layers": 2000000000})");
  expect_refusal("halfstep generate m", 2, "m/config.json: the model's depth is 2000000000, over");
  folder().write("m/config.json", R"({"model_type": "llama", "num_hidden_layers": 1024})");
  folder().write("m/model.safetensors", bytes_of<uint64_t>({2}) + "{}");
  expect_refusal("halfstep generate m", 2, "there is no tensor model.embed_tokens.weight");
  folder().write("m/model.safetensors", bytes_of<uint64_t>({1ULL << 40}) + "{}");
  expect_refusal("halfstep generate m", 2, "claims a header of 1099511627776 bytes");
  expect_refusal("truncate -s 2T m/model.safetensors && halfstep generate m", 2,
                 "its header is over the limit of 16 MiB");
  folder().write("m/config.json", std::string(15 << 20, '['));
  expect_refusal("halfstep generate m", 2, "nested more than 64 deep");
  expect_refusal("truncate -s 1T m/config.json && halfstep generate m", 2, "over 16384 KiB");
}

TEST_P(Limits, OfATokenizer) {
  const std::string command = train("--set data.tokenizer=t.json");
  folder().write("t.json", R"({"model": {"type": "BPE", "vocab": {"a": 2000000000}}})");
  expect_refusal(command, 2, "must be a whole number from 0 to 4194303");
  std::string lists = "[";
  while (lists.size() < 20 << 20) lists += "[],";
  folder().write("t.json", lists);
  expect_refusal(command, 2, "more than 3000000 values");
  expect_refusal("truncate -s 1T t.json && " + command, 2, "over 65536 KiB");
}

}  // namespace
}  // namespace hs::test
