// What the commands read: pipes, moved projects, runs of release 1, and half-finished folders.
#include <gmock/gmock.h>

#include "halfstep/tokenizer.h"
#include "src/base/require.h"
#include "src/tokenizer/rules.h"
#include "tests/support/token_files.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

using testing::HasSubstr;
using testing::Not;

class DataCommandTest : public TrainTest {
 protected:
  void SetUp() override {
    TrainTest::SetUp();
    write_story();
  }

  testing::AssertionResult succeeds(const std::string& command) const {
    if (shell(command) == 0) return testing::AssertionSuccess();
    return testing::AssertionFailure() << text("stderr");
  }

  /// What the command says as it exits with the code for bad input.
  std::string refusal(const std::string& command) const {
    return shell(command) == 2 ? text("stderr") : "it was not refused";
  }

  std::string evaluation(const std::string& arguments, const std::string& before = "") const {
    EXPECT_TRUE(succeeds(before + "halfstep eval --json " + arguments));
    const Json result = Json::parse(text("stdout"));
    return result["tokens"].dump() + " tokens, loss " + result["loss"].dump();
  }

  /// Fills the FIFO `pipe` once.
  static std::string piped(const std::string& file) {
    return "rm -f pipe; mkfifo pipe; timeout 60 sh -c 'cat " + file + " > pipe' & ";
  }
};

HS_SUITE(DataCommands, DataCommandTest, kCpuOnly);

TEST_P(DataCommands, APipeIsReadOnceAndWhole) {
  folder().write("b.txt", "XYZ");
  const std::string tokenize = "timeout 60 halfstep tokenize --tokenizer char story.txt ";
  ASSERT_TRUE(succeeds(tokenize + "b.txt --out files"));
  ASSERT_TRUE(succeeds(piped("b.txt") + tokenize + "pipe --out fifo"));
  ASSERT_TRUE(succeeds("cat b.txt | " + tokenize + "- --out dash"));
  ASSERT_TRUE(succeeds("cat b.txt | " + tokenize + "/dev/stdin --out named"));
  for (const std::string out : {"fifo", "dash", "named"}) {
    EXPECT_EQ(text(out + "/tokens-000000.bin"), text("files/tokens-000000.bin"));
  }
  EXPECT_THAT(refusal("true | " + tokenize + "- --out none"), HasSubstr("-: it is empty"));
  EXPECT_THAT(refusal(tokenize + "- - --out none"), HasSubstr("named twice"));

  const std::string run = train("--set train.steps=2 --set data.tokenizer=char --set data.path=");
  ASSERT_TRUE(succeeds(run + "story.txt --set train.out_dir=plain"));
  ASSERT_TRUE(succeeds(piped("story.txt") + "timeout 60 " + run + "pipe"));
  EXPECT_EQ(metrics(), metrics("plain"));
  EXPECT_EQ(evaluation("run --data -", "cat story.txt | "), evaluation("run --data story.txt"));

  ASSERT_TRUE(succeeds(R"(yes '{"text": "the fox"}' | head -40 | )" + run +
                       "- --set data.format=records --set train.out_dir=records"));
  EXPECT_THAT(text("stderr"), HasSubstr("40 read"));
}

TEST_P(DataCommands, TokenizeTakesTheTextOfRecords) {
  folder().write("a.jsonl", "{\"text\": \"Hi\\nthere\"}\n{\"text\": \"you\"}\n");
  folder().write("b.csv", "id,body\n1,\"a, b\"\n");
  folder().write("c.jsonl", R"({"prompt": "a", "completion": "b"})");
  const std::string tokenize = "rm -rf ids; halfstep tokenize --tokenizer byte --out ids ";
  const auto tokenized = [&](const std::string& more) {
    EXPECT_TRUE(succeeds(tokenize + more));
    return Tokenizer::bytes().decode(
        ids_of(Tokens::from_token_file(folder().path() / "ids/tokens-000000.bin")));
  };
  EXPECT_EQ(tokenized("a.jsonl"), "Hi\nthereyou");
  EXPECT_EQ(tokenized("- --format records < a.jsonl"), "Hi\nthereyou");
  EXPECT_EQ(tokenized("a.jsonl --format text"), text("a.jsonl"));
  EXPECT_EQ(tokenized("b.csv --text-field body"), "a, b");
  EXPECT_THAT(refusal(tokenize + "c.jsonl"), HasSubstr("c.jsonl:1: token files cannot tell"));
}

TEST_P(DataCommands, AProjectResumesWhateverItsNameAndAfterAMove) {
  folder().write("proj [v2]/data/a #1.txt", text("story.txt"));
  const std::string start = "cd 'proj [v2]' && " + train("--set train.steps=1 --set data.path=");
  ASSERT_TRUE(succeeds(start + "'data/*.txt' --set train.out_dir=runs/glob"));
  ASSERT_TRUE(succeeds(start + ". --set train.out_dir=runs/all"));
  const std::string before = evaluation("'proj [v2]/runs/glob'");
  const auto resumes = [&](const std::string& project, const std::string& steps) {
    for (const char* run : {"glob", "all"}) {
      ASSERT_TRUE(succeeds(
          concatenate("train --resume '", project, "/runs/", run, "' --set train.steps=", steps)));
      EXPECT_THAT(text("stderr"), HasSubstr("1 text file, from"));
      for (const char* sign : {"data.path", "changed", "stored_in"}) {
        EXPECT_THAT(text("stderr"), Not(HasSubstr(sign)));
      }
    }
  };
  resumes("proj [v2]", "2");
  ASSERT_TRUE(succeeds("mkdir new && mv 'proj [v2]' new/name"));
  EXPECT_EQ(evaluation("new/name/runs/glob/checkpoints/step-1"), before);
  resumes("new/name", "3");
}

TEST_P(DataCommands, ARunThatReadAsRelease1GetsTheFormatThatReadsItsFiles) {
  folder().write("old.csv", "first\n" + text("story.txt") + "\r\ncaf\xE9\r\n");
  const std::string settings = "--set model.vocab_size=256 --set data.path=old.csv ";
  EXPECT_THAT(refusal(train(settings + "--set data.format=text")),
              HasSubstr("old.csv: the text is not UTF-8"));
  EXPECT_THAT(refusal(train(settings + "--set data.reading=release1")),
              HasSubstr("set data.format: bytes"));
  const std::string start = train(settings + "--set data.format=bytes ");
  ASSERT_TRUE(succeeds(start + "--set train.steps=4 --set train.out_dir=unbroken"));
  // As release 1 stored it, and as release 2 did.
  for (const std::string edit : {"/^  format:/d; /^  stored_in:/d",
                                 "s/^  format:.*/  format: text\\n  reading: release1/"}) {
    ASSERT_TRUE(succeeds("rm -rf run && " + start + "--set train.steps=1"));
    ASSERT_TRUE(succeeds("sed -i '" + edit + "' run/config.yaml"));
    ASSERT_TRUE(succeeds("train --resume run --set train.steps=2"));
    EXPECT_THAT(text("stderr"), HasSubstr("4063 tokens"));
    EXPECT_THAT(text("run/config.yaml"), Not(HasSubstr("reading")));
    ASSERT_TRUE(succeeds(train(settings + "--resume run --set train.steps=3")));
    ASSERT_TRUE(succeeds("train --resume run --set train.steps=4"));
    EXPECT_EQ(metrics().back(), metrics("unbroken").back());
    EXPECT_EQ(evaluation("run --data old.csv"), evaluation("unbroken --data old.csv"));
  }
}

TEST_P(DataCommands, AHalfFinishedFolderIsRefusedAndCanBeRedone) {
  const auto interrupt = [&](const std::string& out, const std::string& file) {
    fs::create_directory(folder().path() / out / ".unfinished");
    fs::rename(folder().path() / out / file, folder().path() / out / ".unfinished" / file);
  };
  const std::string tokenize = "halfstep tokenize --tokenizer char --out ids ";
  ASSERT_TRUE(succeeds(tokenize + "story.txt --tokens-per-file 1000"));
  interrupt("ids", "tokens-000002.bin");
  EXPECT_THAT(refusal(tokenize + "absent.txt"), HasSubstr("No such file"));
  folder().write("mark.txt", "\uFEFF");
  EXPECT_THAT(refusal(tokenize + "mark.txt"), HasSubstr("mark.txt: there is no text in it"));
  folder().write("ids/notes.txt", "the user's own");
  EXPECT_THAT(refusal(tokenize + "story.txt"), HasSubstr("ids holds notes.txt"));
  for (const char* path : {"ids", "'ids/*.bin'", "ids/tokens-000000.bin"}) {
    EXPECT_THAT(refusal(train("--set data.path=") + path), HasSubstr("ids is half-finished"));
  }
  ASSERT_TRUE(succeeds("rm ids/notes.txt && " + tokenize + "story.txt && ls -A ids"));
  EXPECT_THAT(text("stdout"), testing::EndsWith("\ntokenizer.json\ntokens-000000.bin\n"));

  ASSERT_TRUE(
      succeeds(train("--set data.path=ids --set model.tie_embeddings=true --set train.steps=1")));
  ASSERT_TRUE(succeeds("halfstep export run --out hf"));
  interrupt("hf", "tokenizer.json");
  EXPECT_THAT(refusal("halfstep eval hf --data ids"), HasSubstr("hf is half-finished"));
  EXPECT_TRUE(succeeds("halfstep export run --out hf && halfstep eval hf --data story.txt"));
}

TEST_P(DataCommands, ATokenizerThatIsNotTheModelsIsWarnedOf) {
  const auto write_tokenizer = [&](const std::string& file, const std::vector<std::string>& added) {
    Json json = Json::parse(byte_tokenizer_json());
    for (size_t i = 0; i < added.size(); ++i) {
      json["added_tokens"].push_back({{"id", 256 + i}, {"content", added[i]}});
    }
    folder().write(file, json.dump());
  };
  const auto warning = [&](const std::string& more) {
    EXPECT_TRUE(
        succeeds(train("--set model.init_from=hf --set data.path=story.txt --dry-run " + more)));
    return text("stderr");
  };
  write_tokenizer("own.json", {"aa", "bb", "cc", "<|endoftext|>"});
  ASSERT_TRUE(succeeds(train(
      "--set data.path=story.txt --set data.tokenizer=own.json --set model.vocab_size=auto "
      "--set model.tie_embeddings=true --set train.steps=0 && halfstep export run --out hf")));
  EXPECT_THAT(warning(""), Not(HasSubstr("does not seem")));
  write_tokenizer("other.json", {"<|endoftext|>", "xx", "yy", "zz"});
  EXPECT_THAT(warning("--set data.tokenizer=other.json"),
              HasSubstr("4 of its ids mean something else"));

  ASSERT_TRUE(succeeds("rm -f hf/tokenizer_config.json; cp other.json hf/tokenizer.json"));
  EXPECT_THAT(warning(""), HasSubstr("eos_token_id is 259, which to it is the ordinary token"));
  write_tokenizer("hf/tokenizer.json", {"<|endoftext|>"});
  EXPECT_THAT(warning(""), HasSubstr("eos_token_id is 259, which it does not have"));
  write_tokenizer("hf/tokenizer.json", {"aa", "bb", "cc", "<|endoftext|>", "dd"});
  EXPECT_TRUE(succeeds("halfstep eval hf --data story.txt"));
  EXPECT_THAT(text("stderr"), HasSubstr("it has 261 tokens, and the model 260"));
  write_tokenizer("hf/tokenizer.json", {"aa", "bb", "cc", "<|endoftext|>", "<image_soft_token>"});
  EXPECT_THAT(warning(""), Not(HasSubstr("does not seem")));
}

TEST_P(DataCommands, TheRateNeverClimbsAboveLr) {
  ASSERT_TRUE(succeeds(train("--set 'schedule={kind: cosine, min_lr: 0.5}' --set train.steps=3")));
  EXPECT_THAT(text("stderr"), HasSubstr("schedule.min_lr (0.5) is above optimizer.lr (0.01)"));
  for (int step = 0; step < 3; ++step) EXPECT_EQ(metrics()[step]["lr"].get<float>(), 0.01F);
}

}  // namespace
}  // namespace hs::test
