// `predict`, `eval --generate` and `chat` on a language model.
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

class AnswersTest : public FolderTest {
 protected:
  static std::string on_device(const std::string& command) {
    return fmt::format("halfstep {} --precision fp32 --device {}", command, to_string(device()));
  }

  std::vector<Json> predict(const std::string& arguments) const {
    EXPECT_TRUE(works(on_device("predict " + arguments)));
    std::vector<Json> lines;
    std::istringstream stream{text("stdout")};
    for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
    return lines;
  }

  double exact_match(const std::string& arguments) const {
    EXPECT_TRUE(works(on_device("eval --generate --json " + arguments)));
    return json_in("stdout")["exact_match"];
  }
};

HS_SUITE(Answers, AnswersTest, kBackends);

TEST_P(Answers, AFineTuneIsAnsweredAndScoredOnAFile) {
  write_llama();
  ASSERT_TRUE(works(tune("--set train.epochs=100 --set data.val_path=chats.jsonl")));
  folder().write("test.csv",
                 "id,prompt,completion\n7,dog,woof\n8,cat,woof\n9,cat, miaow \n10,cat,miao\n");
  const std::vector<Json> lines = predict("run --data test.csv");
  ASSERT_EQ(lines.size(), 4);
  EXPECT_EQ(lines[0],
            Json::parse(R"({"line": 2, "id": "7", "completion": "woof", "finished": true})"));
  EXPECT_EQ(lines[3]["completion"], "miaow");
  EXPECT_EQ(predict("run --data test.csv --max-tokens 3")[1],
            Json::parse(R"({"line": 3, "id": "8", "completion": "mia", "finished": false})"));
  EXPECT_THAT(text("stderr"), HasSubstr("4 of the completions had not ended"));

  EXPECT_EQ(exact_match("run --data test.csv"), 0.5);
  EXPECT_EQ(exact_match("run"), 1);
  EXPECT_TRUE(refuses("halfstep eval run --generate --train-on all", "it scores answers"));
  EXPECT_EQ(exact_match("base --data test.csv"), 0);
  folder().write("texts.jsonl", R"({"text": "cat"})");
  folder().write("plain.txt", "cat and dog");
  for (const std::string file : {"texts.jsonl", "plain.txt"})
    EXPECT_TRUE(
        refuses("halfstep eval run --generate --data " + file, "needs records with answers"));
}

TEST_P(Answers, OnlyTheWholeLastAnswerThatIsToBeLearnedMatches) {
  write_llama();
  ASSERT_TRUE(works(tune("--set train.epochs=100")));
  folder().write("pairs.csv", "prompt,chosen,rejected\ncat,miaow,woof\ndog,woof,grrrrrrrrrrrr\n");
  ASSERT_TRUE(works(
      "train preference.yaml --model run --data pairs.csv --out liked --set optimizer.lr=0 --set "
      "data.val_path=pairs.csv --set device=" +
      to_string(device())));
  EXPECT_EQ(exact_match("liked"), 1);
  EXPECT_EQ(exact_match("liked --data pairs.csv --seq-len 12"), 1);

  // Six tokens come before the answer, and its end is a token too.
  folder().write("cut.csv", "prompt,completion\ncat,miaowmiaow\ndog,woof\n");
  EXPECT_EQ(exact_match("run --data cut.csv --seq-len 11"), 0.5);
  EXPECT_EQ(exact_match("run --data cut.csv --seq-len 10"), 0);
  folder().write("turns.jsonl",
                 R"({"history": [["cat", "miaow"]], "instruction": "dog", "output": "moo"})");
  EXPECT_EQ(exact_match("run --data turns.jsonl --seq-len 14"), 0);
}

TEST_P(Answers, SamplesFollowTheSeedAndNotTheBatch) {
  write_llama();
  const std::string ask = "base --data chats.jsonl --max-tokens 9 ";
  const std::vector<Json> samples = predict(ask + "--samples 5");
  ASSERT_EQ(samples.size(), 2);
  const std::vector<std::string> texts = samples[1]["completions"];
  EXPECT_EQ(std::set(texts.begin(), texts.end()).size(), 5);
  EXPECT_EQ(samples[1]["finished"].size(), 5);
  EXPECT_EQ(predict(ask + "--samples 5 --batch 3"), samples);
  EXPECT_NE(predict(ask + "--samples 5 --seed 1"), samples);

  const std::vector<Json> greedy = predict(ask);
  EXPECT_EQ(predict(ask + "--top-k 1"), greedy);
  EXPECT_NE(predict(ask + "--top-p 0.99"), greedy);
  EXPECT_TRUE(refuses("halfstep predict " + ask + "--samples 100000", "from 1 to 65536"));
}

TEST_P(Answers, APipeGetsEachAnswerBeforeItSendsTheNextPrompt) {
  write_llama();
  ASSERT_TRUE(
      works("mkfifo back && { head -1 chats.jsonl; read -r first < back; tail -1 chats.jsonl; } | "
            "timeout 100 " +
            on_device("predict base --data - --max-tokens 4") +
            " | { read -r first; echo > back; cat; }"));
  EXPECT_EQ(json_in("stdout")["line"], 2);
}

}  // namespace
}  // namespace hs::test
