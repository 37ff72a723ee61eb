// Each setting of a model's folder is followed or refused by name, and an export keeps it.
#include <cmath>
#include <numeric>

#include "tests/support/folder_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;

/// `bert` is a model of sentence-transformers, over bytes.
class SentenceModelTest : public FolderTest {
 protected:
  using States = std::vector<Doubles>;

  void SetUp() override {
    FolderTest::SetUp();
    if (IsSkipped()) return;
    write_encoder_files(folder());
    list_steps({});
    folder().write("bert/1_Pooling/config.json", R"({"pooling_mode_mean_tokens": true})");
  }

  void list_steps(std::vector<std::string> later) const {
    later.insert(later.begin(), {"Transformer", "Pooling"});
    Json steps;
    for (const std::string& step : later) {
      steps.push_back({{"path", steps.empty() ? "" : fmt::format("{}_{}", steps.size(), step)},
                       {"type", "sentence_transformers.models." + step}});
    }
    folder().write("bert/modules.json", steps.dump());
  }

  /// The last hidden state of each of the text's tokens, with those of the template.
  States states_of(const std::string& text) const {
    Parameters parameters{context()};
    const auto model = SavedModel{path_of("bert")}.load(parameters);
    std::vector<int32_t> ids{256};
    ids.insert(ids.end(), text.begin(), text.end());
    ids.push_back(257);
    const Tensor all =
        model->hidden_states({Tensor::from_ints(context(), {1, std::ssize(ids)}, ids)});
    States states;
    for (int64_t i = 0; i < std::ssize(ids); ++i)
      states.push_back(doubles(slice_axis(all, 1, i, i + 1)));
    return states;
  }

  static Doubles weighted_sum(const States& states, const std::function<double(double)>& weight) {
    Doubles total(states[0].size());
    for (size_t token = 0; token < states.size(); ++token) {
      for (size_t i = 0; i < total.size(); ++i)
        total[i] += weight(static_cast<double>(token)) * states[token][i];
    }
    return total;
  }

  static Doubles mean_of(const States& states) {
    return weighted_sum(states, [&](double) { return 1 / static_cast<double>(states.size()); });
  }

  static Doubles normalized(const Doubles& x) {
    const double norm = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
    return weighted_sum({x}, [&](double) { return 1 / norm; });
  }

  std::string embed_command(const std::string& text, const std::string& arguments = "bert") const {
    // A longer text in the same batch pads it.
    folder().write("texts.jsonl", Json{{"text", text}}.dump() + '\n' +
                                      Json{{"text", std::string(30, 'z')}}.dump());
    return fmt::format(
        "halfstep predict {} --embed --data texts.jsonl --precision fp32 --device {}", arguments,
        to_string(device()));
  }

  testing::AssertionResult embeds(const std::string& input, const Doubles& expected,
                                  const std::string& arguments = "bert") const {
    if (auto result = works(embed_command(input, arguments)); !result) return result;
    const std::string lines = text("stdout");
    const Json first = Json::parse(lines.substr(0, lines.find('\n')));
    return close(first["embedding"].get<std::vector<float>>(), expected, 1e-5);
  }
};

HS_SUITE(SentenceModel, SentenceModelTest, kBackends);

TEST_P(SentenceModel, EveryPoolingIsFollowed) {
  const States states = states_of("abc");
  Doubles most = states[0];
  for (const Doubles& state : states)
    std::ranges::transform(most, state, most.begin(), std::ranges::max);
  Doubles both = states[0];
  std::ranges::copy(mean_of(states), std::back_inserter(both));
  for (const auto& [config, expected] : std::vector<std::pair<std::string, Doubles>>{
           {R"("pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false)", states[0]},
           {R"("pooling_mode_mean_tokens": true, "pooling_mode_cls_token": true)", both},
           {R"("pooling_mode_max_tokens": true)", most},
           {R"("pooling_mode": "lasttoken")", states.back()},
           {R"("pooling_mode": "mean_sqrt_len_tokens")",
            weighted_sum(states, [](double) { return 1 / std::sqrt(5); })},
           {R"("pooling_mode": ["weightedmean"])",
            weighted_sum(states, [](double token) { return (token + 1) / 15; })}}) {
    folder().write("bert/1_Pooling/config.json", '{' + config + '}');
    EXPECT_TRUE(embeds("abc", expected)) << config;
  }
}

TEST_P(SentenceModel, TheLengthTheCaseAndThePromptsAreFollowed) {
  patch("bert/sentence_bert_config.json", R"({"max_seq_length": 8, "do_lower_case": true})");
  EXPECT_TRUE(embeds("ABCDEFGHIJ", mean_of(states_of("abcdef"))));
  patch("bert/config_sentence_transformers.json",
        R"({"prompts": {"query": "q:", "passage": "p:"}, "default_prompt_name": "passage"})");
  EXPECT_TRUE(embeds("ab", mean_of(states_of("p:ab"))));
  patch("bert/1_Pooling/config.json", R"({"include_prompt": false})");
  const States asked = states_of("q:ab");
  EXPECT_TRUE(embeds("ab", mean_of({asked.begin() + 3, asked.end()}), "bert --prompt-name query"));
  EXPECT_TRUE(refuses(embed_command("ab", "bert --prompt-name title"), "no prompt named"));
}

TEST_P(SentenceModel, DenseAndNormalizeGoThroughARunAndItsExport) {
  list_steps({"Dense", "Normalize"});
  folder().write("bert/2_Dense/config.json", R"({"in_features": 32, "out_features": 2})");
  const Tensor weight = scale(random({2, 32}), 0.1F);
  save_safetensors(path_of("bert/2_Dense/model.safetensors"),
                   {{"linear.weight", weight}, {"linear.bias", floats({0.5F, -1})}});
  const Doubles mean = mean_of(states_of("abc"));
  const Doubles rows = doubles(weight);
  const Doubles expected =
      normalized({std::tanh(std::inner_product(mean.begin(), mean.end(), rows.begin(), 0.5)),
                  std::tanh(std::inner_product(mean.begin(), mean.end(), rows.begin() + 32, -1.))});
  EXPECT_TRUE(embeds("abc", expected));

  ASSERT_TRUE(
      works("train --config classify.yaml --set model.init_from=bert --set data.path=reviews.csv "
            "--set train.steps=0 --set device=cpu --set train.out_dir=run && mv bert source && "
            "halfstep export run --out export"));
  for (const char* model : {"run", "export"}) EXPECT_TRUE(embeds("abc", expected, model));
  for (const std::string file : {"modules.json", "1_Pooling/config.json", "2_Dense/config.json",
                                 "2_Dense/model.safetensors"})
    EXPECT_EQ(text("export/" + file), text("source/" + file));
}

TEST_P(SentenceModel, ASpecialTokensNameIsThatTokenForT5Too) {
  ASSERT_TRUE(works(embed_command("a</s>b", "t5 --set data.special_tokens=parse")));
  const std::string parsed = text("stdout");
  ASSERT_TRUE(works(embed_command("a</s>b", "t5")));
  EXPECT_EQ(text("stdout"), parsed);
}

TEST_P(SentenceModel, WhatIsNotBuiltIsRefusedByName) {
  list_steps({"LSTM"});
  EXPECT_TRUE(refuses(embed_command("a"), "LSTM"));
  list_steps({});
  patch("bert/1_Pooling/config.json", R"({"pooling_mode_attention": true})");
  EXPECT_TRUE(refuses(embed_command("a"), "pooling_mode_attention"));
  std::filesystem::remove_all(path_of("bert/1_Pooling"));
  EXPECT_TRUE(refuses(embed_command("a"), "1_Pooling/config.json: it is missing"));
}

HS_SUITE(ModelFolder, FolderTest, kCpuOnly);

TEST_P(ModelFolder, TheFoldersDropoutIsTheDefaultAndIsExported) {
  write_encoder_files(folder());
  write_llama();
  const auto first_loss = [&](const std::string& arguments) {
    EXPECT_TRUE(
        works("rm -rf run; train --set train.steps=1 --set device=cpu --set "
              "data.val_fraction=0 --set train.out_dir=run --config " +
              arguments));
    return metrics().at(0)["loss"].get<double>();
  };
  for (const auto& [model, arguments, rates] : std::vector<std::array<std::string, 3>>{
           {"bert", "classify.yaml --set data.path=reviews.csv",
            R"({"hidden_dropout_prob": 0.3, "attention_probs_dropout_prob": 0.3})"},
           {"t5", "seq2seq.yaml --set data.path=pairs.csv", R"({"dropout_rate": 0.3})"}}) {
    const std::string command = fmt::format("{} --set model.init_from={}", arguments, model);
    patch(model + "/config.json", rates);
    const double told = first_loss(command + " --set model.dropout=0.3");
    EXPECT_NE(first_loss(command + " --set model.dropout=0.1"), told);
    EXPECT_EQ(first_loss(command), told);
    ASSERT_TRUE(works(fmt::format("halfstep export run --out {}-export", model)));
    const Json expected = Json::parse(rates);
    for (const auto& [key, rate] : expected.items())
      EXPECT_EQ(json_in(model + "-export/config.json")[key], rate);
  }
  const std::string llama = "finetune.yaml --set data.path=chats.jsonl --set model.init_from=base";
  const double without = first_loss(llama);
  patch("base/config.json", R"({"attention_dropout": 0.5})");
  EXPECT_NE(first_loss(llama), without);
  EXPECT_EQ(first_loss(llama + " --set model.dropout=0"), without);
}

TEST_P(ModelFolder, AnExportKeepsTheKeysThatOnlyOthersRead) {
  write_llama();
  patch("base/config.json",
        R"({"task_specific_params": {"a": [1]}, "use_cache": false, "_name_or_path": "/home/x"})");
  ASSERT_TRUE(works(tune("--set train.steps=1 --set lora.rank=0 && rm -r base && ") +
                    "halfstep export run --out export"));
  const Json config = json_in("export/config.json");
  EXPECT_EQ(config.at("task_specific_params").dump(), R"({"a":[1]})");
  EXPECT_EQ(config.at("use_cache"), false);
  EXPECT_FALSE(config.contains("_name_or_path"));
}

/// `base` always finds `a` likeliest, then `b`, then `c`, then its end token.
class GenerationConfigTest : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    write_llama(false, [](Parameters& parameters) {
      for (const auto& [name, weight] : parameters.all())
        weight.copy_from(Tensor::full(weight.context(), weight.shape(), weight.rank() == 1));
      const Tensor tokens = parameters.at("tokens.weight");
      tokens.copy_from(Tensor::full(tokens.context(), tokens.shape(), 1));
      for (const auto& [id, logit] : {std::pair{97, 32.F}, {98, 24.F}, {99, 20.F}, {258, 12.F}}) {
        slice(parameters.at("head.weight").detach(), id, id + 1)
            .copy_from(Tensor::full(tokens.context(), {1, 64}, logit / 64));
      }
    });
    folder().write("ask.jsonl", R"({"messages": [{"role": "user", "content": "x"}]})");
  }

  /// What `chat` and `predict` both answer, after a prompt of four tokens.
  std::string answer_under(const std::string& config, const std::string& flags = "") const {
    folder().write("base/generation_config.json", '{' + config + '}');
    EXPECT_TRUE(works("halfstep predict base --data ask.jsonl " + flags));
    const std::string predicted = json_in("stdout")["completion"];
    EXPECT_TRUE(works("echo x | halfstep chat base " + flags));
    EXPECT_EQ(text("stdout"), predicted + '\n');
    return predicted;
  }
};

HS_SUITE(GenerationConfig, GenerationConfigTest, kCpuOnly);

TEST_P(GenerationConfig, RulesAgainstRepeatsAndLengthsAreFollowed) {
  EXPECT_EQ(answer_under(R"("max_new_tokens": 5)"), "aaaaa");
  EXPECT_EQ(answer_under(R"("max_new_tokens": 5)", "--max-tokens 2"), "aa");
  EXPECT_EQ(answer_under(R"("max_length": 7)"), "aaa");
  EXPECT_THAT(text("stderr"), HasSubstr("cut short"));
  EXPECT_EQ(answer_under(R"("max_length": 7)", "--max-tokens 4"), "aaaa");
  EXPECT_EQ(answer_under(R"("no_repeat_ngram_size": 2)"), "aabaca");
  EXPECT_EQ(answer_under(R"("repetition_penalty": 3.0)", "--max-tokens 5"), "abcaa");
  EXPECT_EQ(answer_under(R"("suppress_tokens": [97, 98, 99], "min_new_tokens": 2)").size(), 2);
  EXPECT_EQ(answer_under(R"("suppress_tokens": [97, 98, 99], "min_length": 7)").size(), 3);
  EXPECT_EQ(
      answer_under(R"("suppress_tokens": [97], "bad_words_ids": [[98, 98]])", "--max-tokens 4"),
      "bcbc");
  EXPECT_EQ(
      answer_under(R"("repetition_penalty": 3.0)", "--max-tokens 3 --ignore-generation-config"),
      "aaa");
}

TEST_P(GenerationConfig, SamplingIsFollowedUnlessAFlagOverrulesIt) {
  folder().write("base/generation_config.json",
                 R"({"do_sample": true, "temperature": 100.0, "top_k": 2, "max_new_tokens": 40})");
  ASSERT_TRUE(works("echo x | halfstep chat base"));
  const std::string answer = text("stdout");
  EXPECT_EQ(std::set(answer.begin(), answer.end()), (std::set{'a', 'b', '\n'}));
  ASSERT_TRUE(works("echo x | halfstep chat base --temperature 0"));
  EXPECT_EQ(text("stdout"), std::string(40, 'a') + '\n');
}

TEST_P(GenerationConfig, ThoseInAnOldConfigGoThroughARunAndItsExport) {
  patch("base/config.json", R"({"no_repeat_ngram_size": 2})");
  ASSERT_TRUE(works(tune("--set train.steps=0 && halfstep export run --out export")));
  for (const std::string model : {"base", "run", "export"}) {
    ASSERT_TRUE(works("echo x | halfstep chat " + model));
    EXPECT_EQ(text("stdout"), "aabaca\n") << model;
  }
  EXPECT_EQ(json_in("export/generation_config.json")["no_repeat_ngram_size"], 2);
}

TEST_P(GenerationConfig, WhatIsNotBuiltIsRefusedByName) {
  for (const auto& [key, value] : {std::pair{"num_beams", "4"},
                                   {"stop_strings", R"(["b"])"},
                                   {"forced_bos_token_id", "0"},
                                   {"min_p", "0.1"}}) {
    folder().write("base/generation_config.json", fmt::format(R"({{"{}": {}}})", key, value));
    EXPECT_TRUE(refuses("halfstep generate base --max-tokens 1", key));
    EXPECT_TRUE(works("halfstep generate base --max-tokens 1 --ignore-generation-config"));
  }
  EXPECT_EQ(answer_under(R"("num_beams": 1, "min_p": 0.1, "max_new_tokens": 1)"), "a");
}

}  // namespace
}  // namespace hs::test
