// Hub ids, with a stand-in for Hugging Face's client that copies from the folder `hub`.
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kFakeClient = R"sh(#!/bin/bash
id=$2
echo "$id" >>asked
cat >/dev/null
echo "a line that is no result"
[[ $1 == download && -d hub/$id ]] || { echo "Repository not found" >&2; exit 1; }
model=$4/models--${id//\//--}
mkdir -p "$model/refs" "$model/snapshots/abc" && printf abc >"$model/refs/main"
for ((i = 6; i <= $#; i += 2)); do
  (cd "hub/$id" && find . -path "./${!i}" -exec cp --parents {} "$model/snapshots/abc" ';')
done
)sh";

class HubTest : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    if (IsSkipped()) return;
    write_llama();
    folder().write("bin/hf", kFakeClient);
    ASSERT_TRUE(works("chmod +x bin/hf && mkdir -p hub/owner && cp -r base hub/owner/llama"));
  }

  static std::string online(const std::string& command) {
    return "export PATH=$PWD/bin:$PATH HF_HUB_CACHE=$PWD/cache; { " + command + "; } </dev/null";
  }

  double loss_online(const std::string& model) const {
    EXPECT_TRUE(works(online("halfstep eval --json --data chats.jsonl --device cpu " + model)));
    return json_in("stdout")["loss"];
  }
};

HS_SUITE(Hub, HubTest, kBackends);

TEST_P(Hub, AnIdIsTheModelAndOnlyWhatIsReadIsFetched) {
  for (const std::string file :
       {"pytorch_model.bin", "onnx/config.json", "consolidated.safetensors"})
    folder().write("hub/owner/llama/" + file, "large");
  EXPECT_EQ(loss_online("owner/llama"), loss_online("base"));
  EXPECT_TRUE(works("diff -r base cache/models--owner--llama/snapshots/abc")) << text("stdout");

  ASSERT_TRUE(works(online("echo cat | halfstep chat base --max-tokens 3")));
  const std::string answer = text("stdout");
  ASSERT_TRUE(works(online("echo cat | halfstep chat owner/llama --max-tokens 3")));
  EXPECT_EQ(text("stdout"), answer);
  EXPECT_TRUE(works(online("halfstep export owner/llama --out copy")));
}

TEST_P(Hub, ARunAndItsAdaptersFindTheirBaseThere) {
  ASSERT_TRUE(works(online(tune("--model owner/llama --set train.steps=2") +
                           " && train --resume run --set train.steps=3 && halfstep export run "
                           "--adapter --out hub/owner/adapter")));
  EXPECT_EQ(text("asked"), "owner/llama\n");
  EXPECT_EQ(json_in("hub/owner/adapter/adapter_config.json")["base_model_name_or_path"],
            "owner/llama");
  const double loss = loss_online("run");
  for (const std::string model : {"run --base owner/llama", "owner/adapter"}) {
    ASSERT_TRUE(works("rm -r cache"));
    EXPECT_NEAR(loss_online(model), loss, 1e-5) << model;
  }
  patch("hub/owner/adapter/adapter_config.json", R"({"base_model_name_or_path": "/gone"})");
  EXPECT_TRUE(works(online(
      "rm -r cache; " +
      tune("--model owner/adapter --set model.base=owner/llama --set train.steps=1", "more"))));
}

TEST_P(Hub, APathThatExistsWinsAndAMistypedOneGetsBothReadings) {
  EXPECT_TRUE(works(
      online("mkdir owner && cp -r base owner/llama && halfstep export owner/llama --out copy")));
  EXPECT_TRUE(refuses(online("halfstep eval owner/lama"),
                      "no such folder, and it is not taken for a model of the Hub"));
  for (const std::string path : {"./bas", "a/b/c", "'a;b'", "-- --token"})
    EXPECT_TRUE(refuses(online("halfstep eval " + path), "there is no such folder"));
  EXPECT_FALSE(exists("asked"));

  EXPECT_EQ(shell(online(tune("--model bas"))), 2);
  EXPECT_THAT(text("stderr"),
              AllOf(HasSubstr("Repository not found"),
                    HasSubstr("bas: there is no such folder, and hf download got no such model")));
  EXPECT_FALSE(exists("run"));
}

TEST_P(Hub, WithoutTheClientOnlyTheCacheIsRead) {
  const std::string command =
      "program=$(command -v halfstep); PATH=/absent $program export owner/llama --out copy";
  EXPECT_TRUE(refuses(online(command), "pipx install huggingface_hub"));
  loss_online("owner/llama");
  EXPECT_TRUE(works(online(command)));
}

}  // namespace
}  // namespace hs::test
