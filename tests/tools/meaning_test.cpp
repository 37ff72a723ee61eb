// A run trains on what its records mean, and its model is asked as it was trained.
#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

class MeaningTest : public FolderTest {
 protected:
  /// On `data`, from the folder `model`.
  static std::string start(const std::string& config, const std::string& model,
                           const std::string& data, const std::string& more = "") {
    return fmt::format(
        "rm -rf run; train --config {}.yaml --set model.init_from={} --set data.path={} "
        "--set device=cpu --set train.out_dir=run --set train.steps=1 --set data.seq_len=64 {}",
        config, model, data, more);
  }

  std::vector<Json> printed_lines() const {
    std::vector<Json> lines;
    std::istringstream stream{text("stdout")};
    for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
    return lines;
  }

  /// A table of one text for each of `labels`.
  void write_labels(const std::vector<std::string>& labels) const {
    std::string table = "text,label\n";
    for (size_t i = 0; i < labels.size(); ++i) table += fmt::format("t{},{}\n", i, labels[i]);
    folder().write("a.csv", table);
  }

  void write_alpaca() const {
    folder().write("alpaca.csv", "instruction,output\ncat,miaow\ndog,woof\n");
  }

  std::string answer_of(const std::string& model, const std::string& turns) const {
    EXPECT_TRUE(
        works(fmt::format("printf '{}\\n' | halfstep chat {} --max-tokens 12", turns, model)));
    return text("stdout");
  }
};

HS_SUITE(Meaning, MeaningTest, kCpuOnly);

TEST_P(Meaning, AlpacaRecordsGiveTheRunOfTheirMessages) {
  write_llama();
  write_alpaca();
  ASSERT_TRUE(works(tune("--set train.epochs=60", "chats")));
  ASSERT_TRUE(works(
      tune("--set train.epochs=60 --set data.path=alpaca.csv --set train.sample_prompts=dog")));
  EXPECT_THAT(text("stderr"), HasSubstr("sample: dog «woof»"));
  const std::string weights = "/checkpoints/step-60/model.safetensors";
  EXPECT_TRUE(text("run" + weights) == text("chats" + weights));
  EXPECT_EQ(answer_of("run", "cat"), "miaow\n");
  for (const char* prompt : {"dog", "<user>dog<eos><assistant>"}) {
    ASSERT_TRUE(works(fmt::format("halfstep generate run --temperature 0 --prompt '{}'", prompt)));
    EXPECT_THAT(text("stdout"), testing::EndsWith("woof\n"));
  }
}

TEST_P(Meaning, APlainRunIsAskedPlainlyAndSoIsItsExport) {
  write_llama();
  folder().write("alpaca.csv", "instruction,output\ncat,miaow\ndog,bark\n");
  ASSERT_TRUE(
      works(tune("--set train.epochs=100 --set data.path=alpaca.csv --set data.layout=plain")));
  EXPECT_THAT(text("stderr"), HasSubstr(R"(\n\n«miaow<eos>»)"));
  ASSERT_TRUE(works(
      "halfstep export run --out exported && cp -r exported alone && rm alone/halfstep.yaml"));
  for (const char* model : {"run", "exported", "alone"}) {
    EXPECT_EQ(answer_of(model, "cat\\ndog"), "miaow\nbark\n") << model;
    ASSERT_TRUE(works(fmt::format("halfstep predict {} --data alpaca.csv", model)));
    EXPECT_EQ(printed_lines().at(1)["completion"], "bark") << model;
  }
}

TEST_P(Meaning, TemplateOptionsAreStoredAndBecomeTheExportsDefaults) {
  write_llama();
  folder().write("base/chat_template.jinja", "{{ mood }}" + text("base/chat_template.jinja"));
  ASSERT_TRUE(works(tune("--set train.steps=1 --set data.template_options.mood=calm")));
  EXPECT_THAT(text("stderr"), HasSubstr("calm<user>"));
  ASSERT_TRUE(works("halfstep export run --out exported && rm exported/halfstep.yaml"));
  const double loss = loss_of("run --data chats.jsonl");
  EXPECT_NEAR(loss_of("exported --data chats.jsonl"), loss, 1e-4);
  EXPECT_GT(
      std::abs(loss_of("run --data chats.jsonl --set data.template_options.mood=wild") - loss),
      1e-3);
  EXPECT_TRUE(refuses("halfstep eval run --set optimizer.lr=1", "data.layout"));
}

TEST_P(Meaning, ChatStopsAtTheEndOfATurnThatIsNotTheEndToken) {
  write_llama();
  for (const char* file : {"base/config.json", "base/generation_config.json"})
    patch(file, R"({"eos_token_id": 259})");
  patch("base/tokenizer_config.json", R"({"eos_token": "<spare>"})");
  ASSERT_TRUE(works(tune("--set train.epochs=60") + " && halfstep export run --out exported"));
  EXPECT_EQ(answer_of("run", "cat"), "miaow\n");
  EXPECT_EQ(json_in("exported/generation_config.json")["eos_token_id"], Json::parse("[259, 258]"));
}

TEST_P(Meaning, IgnoredFieldsAreListedOnce) {
  write_llama();
  const std::string record =
      R"({"source": "a", "messages": [{"role": "user", "content": "a", "name": "b"},
      {"role": "assistant", "content": "c"}]})";
  folder().write("chats.jsonl", record + record);
  ASSERT_TRUE(works(
      tune("--set train.steps=1 --set data.val_path=chats.jsonl 2>&1 | grep -e ignored -e also")));
  EXPECT_THAT(text("stdout"),
              testing::MatchesRegex("[^\n]*also has 2 of the 2 records[^\n]*\n[^\n]*ignored "
                                    "fields: \"messages.name\", \"source\"\n"));
}

TEST_P(Meaning, AMarkOfNoLabelIsNoClass) {
  write_encoder(folder(), "bert", small_bert());
  write_encoder(folder(), "nli", small_bert(), {"yes", "maybe", "no"});
  for (const char* mark : {"-1", "-1.0", "-100", "-", "NaN"}) {
    write_labels({"0", "1", "2", mark, mark});
    ASSERT_TRUE(works(start("classify", "nli", "a.csv"))) << mark;
    EXPECT_THAT(text("stderr"), HasSubstr("5 read, 0 cut, 2 dropped"));
    EXPECT_THAT(text("stderr"), HasSubstr("labels: 0 is \"yes\", 1 is \"maybe\", 2 is \"no\"\n"));
  }
  write_labels({"-1", "0", "1"});
  ASSERT_TRUE(works(start("classify", "bert", "a.csv")));
  EXPECT_THAT(text("stderr"), HasSubstr("-1, which beside 0 and 1 is taken for a class"));
  write_labels({"-1", "1", "-1"});
  ASSERT_TRUE(works(start("classify", "bert", "a.csv")));
  EXPECT_THAT(text("stderr"), HasSubstr("labels: 0 is \"-1\", 1 is \"1\"\n"));
}

TEST_P(Meaning, LabelsThatLookAlikeAreOne) {
  write_encoder(folder(), "bert", small_bert());
  write_labels(
      {"été", "été", "e\u0301te\u0301", "Été", "ÉTÉ\u200B", "no way", "no way", "No\u00A0way"});
  ASSERT_TRUE(works(start("classify", "bert", "a.csv")));
  EXPECT_THAT(text("stderr"), HasSubstr("labels: 0 is \"no way\", 1 is \"été\"\n"));
}

TEST_P(Meaning, TheFirstValidationBatchIsASampleOfASortedFile) {
  write_encoder(folder(), "bert", small_bert(), {"a", "b"});
  std::vector<std::string> labels(200, "a");
  labels.resize(400, "b");
  write_labels(labels);
  // The untrained model gives all of these texts one label, so a batch of one label scores 0 or 1.
  for (const char* more : {"data.val_fraction=0.5", "data.val_path=a.csv"}) {
    ASSERT_TRUE(works(
        start("classify", "bert", "a.csv",
              "--set optimizer.lr=1e-9 --set data.batch_size=32 --set train.eval_batches=1 --set " +
                  std::string{more})));
    EXPECT_NEAR(metrics().back()["val_accuracy"].get<double>(), 0.5, 0.25) << more;
  }
}

TEST_P(Meaning, ACutCompletionTeachesNoEnding) {
  write_encoder(folder(), "t5", small_flan_t5());
  folder().write("a.csv", "prompt,completion\na,abcdefghijkl\nb,abcde\nc,abcdef\n");
  ASSERT_TRUE(
      works(start("seq2seq", "t5", "a.csv", "--set data.seq_len=6 --set data.val_fraction=0")));
  EXPECT_THAT(text("stderr"), HasSubstr("«abcdef»"));
  EXPECT_THAT(text("stderr"), HasSubstr("3 read, 2 cut, 0 dropped, 2 answers cut"));
}

TEST_P(Meaning, AnEndTokensNameInsideACompletionTeachesNoEnding) {
  write_encoder(folder(), "t5", small_flan_t5());
  folder().write("a.csv", "prompt,completion\na</s>b,c</s>d</s>\n");
  const auto counted = [&](const std::string& more) {
    loss_of("t5 --data a.csv " + more);
    return json_in("stdout")["tokens"];
  };
  EXPECT_EQ(counted(""), 7);
  EXPECT_THAT(text("stderr"), HasSubstr("(</s>), which is read as text"));
  EXPECT_EQ(counted("--set data.special_tokens=parse"), 5);
}

TEST_P(Meaning, UnknownTokensAreCountedInPromptsAndCompletions) {
  write_encoder(folder(), "t5", small_flan_t5());
  folder().write("t5/tokenizer.json",
                 R"({"added_tokens": [{"id": 0, "content": "<unk>", "special": true}],
      "model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["a", -1], ["▁", -1]]}})");
  folder().write("t5/tokenizer_config.json", R"({"unk_token": "<unk>"})");
  folder().write("a.csv", "prompt,completion\na,a\n你好,a\na{,a\na,好\n");
  ASSERT_TRUE(works(start("seq2seq", "t5", "a.csv")));
  EXPECT_THAT(
      text("stderr"),
      testing::ContainsRegex("2 records, the first at [^ ]*a.csv:3, had an input with characters"));
  EXPECT_THAT(text("stderr"), HasSubstr("a.csv:5, had a completion with characters"));
  ASSERT_TRUE(works("halfstep predict run --data a.csv --max-tokens 1"));
  EXPECT_THAT(text("stderr"), HasSubstr("a.csv:3, had an input with characters"));
}

TEST_P(Meaning, AFieldFlagIsAddedToTheRunsFields) {
  write_encoder(folder(), "bert", small_bert());
  const std::string rows = "a,b,yes\nc,d,no\n";
  folder().write("a.csv", "first,second,same\n" + rows);
  folder().write("renamed.csv", "sentence,second,same\n" + rows);
  folder().write("ours.csv", "text,text_pair,label\n" + rows);
  folder().write("single.csv", "first,same\na,yes\n");
  ASSERT_TRUE(works(start("classify", "bert", "a.csv",
                          "--set 'data.fields={text: first, text_pair: second, label: same}' && "
                          "halfstep export run --out exported")));
  const double loss = loss_of("run --data a.csv");
  for (const std::string model : {"run", "exported"}) {
    EXPECT_EQ(loss_of(model + " --data renamed.csv --field text=sentence"), loss);
    EXPECT_EQ(loss_of(model + " --data ours.csv"), loss);
    for (const char* command : {"eval", "predict"}) {
      EXPECT_TRUE(refuses(fmt::format("halfstep {} {} --data single.csv", command, model),
                          "trained on pairs"));
    }
  }
}

TEST_P(Meaning, EachPredictionNamesItsRecord) {
  write_encoder(folder(), "bert", small_bert(), {"a", "b"});
  const auto places = [&](const std::string& name, const std::string& records) {
    folder().write(name, records);
    EXPECT_TRUE(works("halfstep predict bert --data " + name));
    Json found;
    for (const Json& line : printed_lines())
      found.push_back({line["line"], line.value("id", Json{})});
    return found.dump();
  };
  EXPECT_EQ(places("a.csv", "text,more\na,1\n,\n\"b\nc\",3\nd,4\n"),
            "[[2,null],[3,null],[4,null],[6,null]]");
  EXPECT_EQ(places("a.tsv", "id\ttext\nx\ta\ny\nz\tb\n"), R"([[2,"x"],[3,"y"],[4,"z"]])");
  EXPECT_EQ(
      places("a.jsonl", "{\"text\": null, \"id\": 7}\n\n{\"text\": \"a\", \"id\": \"007\"}\n"),
      R"([[1,7],[3,"007"]])");
}

}  // namespace
}  // namespace hs::test
