#include <gmock/gmock.h>

#include "run/training/forward_passes.h"
#include "tests/support/encoder_folders.h"
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::ElementsAre;

class StreamingTest : public FolderTest {
 protected:
  /// The command, but for its data.
  std::string predict() const {
    write_encoder_files(folder());
    const std::string on = to_string(device());
    EXPECT_TRUE(
        works("train classify.yaml --model bert --data reviews.csv --out run --set "
              "optimizer.lr=0.01 --set device=" +
              on));
    return "halfstep predict run --precision fp32 --device " + on + ' ';
  }

  std::vector<Json> lines_in(const std::string& file) const {
    std::vector<Json> lines;
    std::istringstream stream{text(file)};
    for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
    return lines;
  }
};

HS_SUITE(Streaming, StreamingTest, kBackends);

TEST_P(Streaming, APipeIsAnsweredBeforeItIsClosed) {
  // The second record is written only once the first has its answer.
  ASSERT_TRUE(works(R"({ echo '{"text": "++"}'; for i in $(seq 3000); do [ -s out ] && break; )"
                    R"(sleep 0.01; done; [ -s out ] && echo '{"text": "--"}'; } | )" +
                    predict() + "--data - >out"));
  EXPECT_EQ(lines_in("out").size(), 2);
}

TEST_P(Streaming, ManyWindowsGiveEachRecordItsOwnAnswerInOrder) {
  const std::string command = predict();
  std::string table = "text\n";
  for (int i = 0; i < 40'000; ++i) {
    table += std::string(1 + (i % 23), i % 2 == 0 ? '+' : '-') + '\n';
    if (i == 45) folder().write("few.csv", table);
  }
  folder().write("many.csv", table);
  ASSERT_TRUE(works(command + "--data few.csv --batch 1 >few && cat many.csv | " + command +
                    "--data - >many && gzip <few.csv | " + command + "--data - --batch 1 >packed"));
  EXPECT_EQ(text("packed"), text("few"));
  const std::vector<Json> few = lines_in("few");
  const std::vector<Json> many = lines_in("many");
  ASSERT_EQ(many.size(), 40'000);
  for (size_t i = 0; i < many.size(); ++i) {
    ASSERT_EQ(many[i]["line"], i + 2);
    ASSERT_NEAR(many[i]["scores"][0], few[i % 46]["scores"][0], 1e-4) << i;
  }
}

TEST_P(Streaming, TheFirstBadRecordIsNamedThoughManyAreEncodedAtOnce) {
  const std::string command = predict();
  std::string lines;
  for (int line = 1; line <= 5000; ++line)
    lines += line == 4500 ? "{\"other\": 1}\n" : line == 4600 ? "{oops\n" : "{\"text\": \"+\"}\n";
  folder().write("bad.jsonl", lines);
  EXPECT_TRUE(refuses(command + "--data bad.jsonl", "bad.jsonl:4500: the record has"));
}

TEST_P(Streaming, TopGivesOnlyTheLikeliestLabels) {
  const std::string command = predict() + "--data reviews.csv ";
  ASSERT_TRUE(works(command + ">all && " + command + "--top 1 >top"));
  const Json all = lines_in("all").front();
  const Json top = lines_in("top").front();
  EXPECT_FALSE(top.contains("scores"));
  const Json likeliest{{"label", all["label"]},
                       {"score", std::max(all["scores"][0], all["scores"][1])}};
  EXPECT_EQ(top["top"], Json::array({likeliest}));
}

TEST_P(Streaming, ValidationCountsWhichLabelEachRecordWasGiven) {
  ASSERT_TRUE(works("train --resume run --set train.epochs=4 --set data.val_path=reviews.csv && " +
                    predict() + "--data reviews.csv >all"));
  const Json confusion = metrics().back().at("confusion");
  EXPECT_THAT(confusion["labels"], ElementsAre("bad", "good"));
  std::vector counts(2, std::vector<int>(2));
  std::istringstream records{text("reviews.csv")};
  std::string record;
  std::getline(records, record);
  for (const Json& line : lines_in("all")) {
    std::getline(records, record);
    ++counts[record.find("good") == std::string::npos ? 0 : 1][line["label"] == "bad" ? 0 : 1];
  }
  EXPECT_EQ(confusion["counts"], Json(counts));
}

TEST_P(Streaming, APassIsCapturedOnceForEachShapeUnlessItReadsOnTheHost) {
  for (const bool reads : {false, true}) {
    int calls = 0;
    ForwardPasses passes{context(), "test", [&](const Batch& batch) {
                           ++calls;
                           if (reads) batch.inputs.to_floats();
                           return sum(batch.inputs);
                         }};
    std::vector<Tensor> sums;
    for (int i = 1; i <= 5; ++i)
      sums.push_back(passes({Tensor::full(context(), {1 + (i % 2)}, static_cast<float>(i))}));
    EXPECT_EQ(calls, reads ? 6 : 2);
    for (int i = 1; i <= 5; ++i) EXPECT_EQ(sums[i - 1].item(), i * (1 + (i % 2)));
  }
}

}  // namespace
}  // namespace hs::test
