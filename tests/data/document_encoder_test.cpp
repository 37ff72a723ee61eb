// The tokens of a record in training and when it is asked. The templates are small stand-ins for
// the habits of real ones, which tools/template_parity.py checks.
#include <gmock/gmock.h>

#include "halfstep/records.h"
#include "src/base/files.h"
#include "src/base/require.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"
#include "tests/tokenizer/tokenizer_examples.h"

namespace hs::test {
namespace {

using Ids = std::vector<int32_t>;
using Messages = std::vector<Message>;

constexpr int32_t kBlankLine = 257;
constexpr int32_t kEndOfText = 258;
constexpr int32_t kEnd = 260;

constexpr const char* kContent = "{{ m.content }}";
/// As DeepSeek-R1's distilled models have it.
constexpr const char* kWithoutThoughts = "{{ m.content.split('</think>')[-1] }}";
/// As Qwen3 has it: only the last answer has a think block, if need be an empty one.
constexpr const char* kThinksLast =
    "{% set parts = m.content.split('</think>') %}{% if loop.last and m.role == 'assistant' %}"
    "<think>{{ m.reasoning_content or (parts[0][7:] if parts | length > 1) }}</think>{% endif %}"
    "{{ parts[-1] }}";
constexpr const char* kWithCalls =
    "{{ tools | tojson if tools and loop.first }}{{ m.content }}{% for c in m.tool_calls %}"
    "{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}";

class EncodedRecords : public testing::Test {
 protected:
  /// With no template if `source` is empty.
  Tokenizer with_template(const std::string& source, const std::string& end = "<end>",
                          const nlohmann::json& json = gpt2_kind()) {
    const std::string name = std::to_string(++folders_) + '/';
    nlohmann::json config{{"eos_token", end}};
    if (end == "</s>") config["bos_token"] = "<s>";
    if (!source.empty()) config["chat_template"] = source;
    folder().write(name + "tokenizer_config.json", config.dump());
    return Tokenizer::from_file(folder().write(name + "tokenizer.json", json.dump()));
  }

  static std::string turns_of(const std::string& content, const std::string& after_prompt = "") {
    return "{% for m in messages %}<start>{{ m.role[0] }}:" + content +
           "<end>;{% endfor %}{% if add_generation_prompt %}<start>a:" + after_prompt +
           "{% endif %}";
  }

  Tokenizer with_turns_of(const std::string& content, const std::string& after_prompt = "") {
    return with_template(turns_of(content, after_prompt));
  }

  static Document completion(const std::string& prompt, const std::string& answer) {
    return Document::of({.text = prompt}, answer);
  }

  static Document chat(const Messages& messages) {
    return {.kind = Document::Kind::messages, .messages = messages};
  }

  static Document exchange(const Message& answer) { return chat({{"user", "q"}, answer}); }

  static Messages many_turns(int count, const std::string& answer) {
    Messages messages;
    for (int i = 0; i < count; ++i)
      messages.insert(messages.end(), {{"user", std::to_string(i)}, {"assistant", answer}});
    return messages;
  }

  Document record(const std::string& json) const {
    Document document;
    read_records(folder().write("a.jsonl", json), {},
                 [&](const Record& one) { document = one.document(); });
    return document;
  }

  /// Its sequences, parted by |, with brackets around each run of counted tokens.
  static std::string shown(const Tokenizer& tokenizer, const Document& document,
                           const LayoutOptions& options = {}) {
    std::string text;
    for (const auto& [ids, counted] :
         DocumentEncoder{tokenizer, options}.encode(document).sequences) {
      if (!text.empty()) text += '|';
      for (size_t i = 0; i < ids.size(); ++i) {
        if (counted[i] && (i == 0 || !counted[i - 1])) text += '[';
        text += tokenizer.decode_continuation({&ids[i], 1});
        if (counted[i] && (i + 1 == ids.size() || !counted[i + 1])) text += ']';
      }
    }
    return text;
  }

  /// The ids before each run of counted tokens.
  static std::vector<Ids> trained_prompts(const DocumentEncoder& encoder,
                                          const Document& document) {
    std::vector<Ids> prompts;
    for (const auto& [ids, counted] : encoder.encode(document).sequences) {
      for (int64_t i = 1; i < std::ssize(ids); ++i) {
        if (counted[i] && !counted[i - 1]) prompts.emplace_back(ids.begin(), ids.begin() + i);
      }
    }
    return prompts;
  }

  const ScratchFolder& folder() const { return folder_; }

 private:
  ScratchFolder folder_;
  int folders_ = 0;
};

TEST_F(EncodedRecords, ATextEndsInOneCountedEndToken) {
  const Tokenizer tokenizer = with_turns_of(kContent);
  EXPECT_EQ(shown(tokenizer, {.text = "abc"}), "a[bc<end>]");
  EXPECT_EQ(shown(tokenizer, {.text = "abc<end>"}), "a[bc<end>]");
  EXPECT_EQ(shown(Tokenizer::bytes(), {.text = "abc"}), "a[bc]");
  EXPECT_EQ(shown(Tokenizer::characters("aéb"), completion("aé", "éb")), "aé[éb]");
}

TEST_F(EncodedRecords, EveryFormatOfAnExchangeHasTheTokensOfItsMessages) {
  const Tokenizer tokenizer = with_turns_of(kContent);
  for (
      const char* json : {
          R"({"instruction": "a", "input": "b", "output": "c", "system": "s"})",
          R"({"instruction": "a", "context": "b", "response": "c", "system_prompt": "s"})",
          R"({"prompt": "a", "input": "b", "completion": "c", "system": "s"})",
          R"({"prompt": [{"role": "developer", "content": "s"}, {"role": "user", "content": "a\n\nb"}], "completion": "c"})",
          R"({"conversations": [{"from": "human", "value": "a\n\nb"}, {"from": "gpt", "value": "c"}], "system": "s"})",
      }) {
    const std::string role =
        std::string_view{json}.find("developer") == std::string::npos ? "s" : "d";
    EXPECT_EQ(shown(tokenizer, record(json)),
              "<start>" + role + ":s<end>;<start>u:a\n\nb<end>;<start>a:[c<end>];")
        << json;
  }
  EXPECT_EQ(shown(tokenizer, record(R"({"instruction": "a", "output": "c"})"), {Layout::plain}),
            "a\n\n[c<end>]");
}

TEST_F(EncodedRecords, APlainPromptHasTheTokensThatItHasAlone) {
  const Tokenizer gpt2 = with_template("");
  const Tokenizer llama2 = with_template("", "</s>", llama2_kind());
  for (const Tokenizer* tokenizer : {&gpt2, &llama2}) {
    const DocumentEncoder encoder{*tokenizer};
    for (const auto& [prompt, answer] :
         Pairs{{"A: ", "y"}, {"A\n\n", "b"}, {"A\n", "\nb"}, {"b a", "b"}}) {
      const Document document = completion(prompt, answer);
      EXPECT_THAT(trained_prompts(encoder, document),
                  testing::ElementsAre(encoder.prompt(document)));
      EXPECT_EQ(encoder.prompt(document), encoder.prompt({.text = prompt}));
    }
  }
  EXPECT_EQ(DocumentEncoder{gpt2}.encode(completion("A\n\n", "b")).sequences.at(0).ids,
            (Ids{'A', kBlankLine, 'b', kEnd}));
  EXPECT_EQ(shown(gpt2, completion("A: ", "y")), "A: [y<end>]");
  EXPECT_EQ(shown(gpt2, completion("A: ", "")), "A: [<end>]");
  EXPECT_EQ(shown(gpt2, completion("A: ", "y"), {.train_on = TrainOn::all}), "A[: y<end>]");
  EXPECT_EQ(shown(llama2, completion("é b ", "ab")), "<s> é b [ab</s>]");
  EXPECT_EQ(shown(llama2, completion("", "ab")), "<s>[ ab</s>]");
}

TEST_F(EncodedRecords, AnAnswerDoesNotMergeWithTheEndOfTheGenerationPrompt) {
  const Tokenizer tokenizer = with_turns_of(" {{ m.content }}", " ");
  const Document document = exchange({"assistant", "y"});
  EXPECT_EQ(shown(tokenizer, document), "<start>u: q<end>;<start>a: [y<end>]");
  const DocumentEncoder encoder{tokenizer};
  EXPECT_THAT(trained_prompts(encoder, document), testing::ElementsAre(encoder.prompt(document)));
}

TEST_F(EncodedRecords, TheLastAnswerIsInTheLastSequence) {
  const Tokenizer tokenizer = with_turns_of("\n{{ m.content }}", "\n");
  const auto answering = [&](const char* first, const char* last) {
    return shown(tokenizer,
                 chat({{"user", "q"}, {"assistant", first}, {"user", "r"}, {"assistant", last}}));
  };
  EXPECT_THAT(answering("\n", "z"), testing::ContainsRegex("\\|.*\\[z<end>\\];$"));
  EXPECT_THAT(answering("z", "\n"), testing::EndsWith("[\n<end>]"));
}

TEST_F(EncodedRecords, TheBoundaryHoldsThroughANormalizer) {
  nlohmann::json json = gpt2_kind();
  json["normalizer"] = {{"type", "NFC"}};
  EXPECT_EQ(
      shown(with_template(turns_of(kContent), "<end>", json), completion("e\u0301e\u0301", "abc")),
      "<start>u:éé<end>;<start>a:[abc<end>];");
}

TEST_F(EncodedRecords, ThereIsOneStartToken) {
  const Tokenizer llama2 = with_template(
      "{% for m in messages %}{% if m.role == 'user' %}{{ bos_token + 'Q ' + m.content }}"
      "{% else %}{{ ' ' + m.content.strip() + ' ' + eos_token }}{% endif %}{% endfor %}",
      "</s>", llama2_kind());
  EXPECT_EQ(shown(llama2, chat({{"user", "b"}, {"assistant", " ab\n"}})), "<s> Q b[ ab </s>]");
  EXPECT_EQ(shown(llama2, {.text = "ab"}), "<s>[ ab</s>]");
  EXPECT_EQ(shown(llama2, {.text = "<s>ab"}), "<s>[ ab</s>]");
  const DocumentEncoder encoder{llama2};
  EXPECT_EQ(encoder.prompt(chat({{"user", "b"}})), llama2.encode("Q b"));
  EXPECT_EQ(encoder.prompt({.text = "<s>ab"}), llama2.encode("ab"));
  EXPECT_EQ(encoder.prompt({}), Ids{1});
}

TEST_F(EncodedRecords, AllThatFollowsTheGenerationPromptCountsThroughTheEndOfTheTurn) {
  const Document echo = chat({{"user", "a"}, {"assistant", "a"}, {"user", "a"}, {"assistant", ""}});
  const Tokenizer tokenizer = with_turns_of(kContent);
  EXPECT_EQ(shown(tokenizer, echo),
            "<start>u:a<end>;<start>a:[a<end>];<start>u:a<end>;<start>a:[<end>];");
  EXPECT_EQ(shown(tokenizer, chat({{"user", "a"}}), {.train_on = TrainOn::all}),
            "<start>[u:a<end>;]");
  EXPECT_EQ(shown(with_turns_of("({{ m.content | trim }})"), exchange({"assistant", "\u3000b \n"})),
            "<start>u:(q)<end>;<start>a:[(b)<end>];");
  EXPECT_EQ(shown(with_turns_of(kThinksLast), exchange({"assistant", "x"})),
            "<start>u:q<end>;<start>a:[<think></think>x<end>];");
}

TEST_F(EncodedRecords, GenerationMarksSayWhatCounts) {
  const Tokenizer tokenizer = with_turns_of(
      "{% if m.role == 'user' %}{{ m.content }}{% else %}==="
      "{% generation %}{{ m.content }}{% endgeneration %}{% endif %}");
  EXPECT_EQ(shown(tokenizer, chat(many_turns(2, "x"))),
            "<start>u:0<end>;<start>a:===[x<end>];<start>u:1<end>;<start>a:===[x<end>];");
  EXPECT_EQ(shown(with_turns_of(" {% generation %}{{ m.content }}{% endgeneration %}"),
                  exchange({"assistant", "x"})),
            "<start>u: q<end>;<start>a:[ x<end>];");
}

TEST_F(EncodedRecords, TheTokenThatEndsATurnStopsGenerationHereAndInAnExport) {
  const Tokenizer base = with_template(turns_of(kContent), "<|endoftext|>");
  EXPECT_EQ(base.end_tokens(), (Ids{kEndOfText, kEnd}));
  base.save_to_folder(folder().path());
  EXPECT_EQ(
      nlohmann::json::parse(read_file(folder().path() / "generation_config.json"))["eos_token_id"]
          .get<Ids>(),
      (Ids{kEndOfText, kEnd}));
}

TEST_F(EncodedRecords, ATurnThatTheTemplateDoesNotEndGetsATokenThatStops) {
  const Document document = exchange({"assistant", "x"});
  const Tokenizer words = with_template(
      "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}{{ 'a:' if "
      "add_generation_prompt }}");
  EXPECT_EQ(shown(words, document), "u:q;a:[x<end>]");
  const Tokenizer glm = with_template(
      "{% for m in messages %}{{ '<eos>' if m.role == 'user' else '<start>' }}{{ m.content }}"
      "{% endfor %}{{ '<start>' if add_generation_prompt }}");
  EXPECT_EQ(shown(glm, document), "<eos>q<start>[x<eos>]");
  EXPECT_EQ(glm.end_tokens(), (Ids{kEnd, kEnd + 1}));
}

TEST_F(EncodedRecords, ReasoningIsTrainedOnThoughTheTemplateDropsIt) {
  const Document inside = exchange({"assistant", "<think>\nr\n</think>\n\nx"});
  const Document beside = exchange({.role = "assistant", .content = "x", .reasoning = "r"});
  for (const Document& document : {inside, beside}) {
    EXPECT_EQ(shown(with_turns_of(kWithoutThoughts, "<think>\n"), document),
              "<start>u:q<end>;<start>a:<think>\n[r\n</think>\n\nx<end>];");
    EXPECT_EQ(shown(with_turns_of(kWithoutThoughts), document),
              "<start>u:q<end>;<start>a:[<think>\nr\n</think>\n\nx<end>];");
  }
  EXPECT_EQ(shown(with_turns_of(kWithoutThoughts, "<think>\n"), exchange({"assistant", "x"})),
            "<start>u:q<end>;<start>a:<think>\n[</think>\n\nx<end>];");
  EXPECT_EQ(shown(with_turns_of(kThinksLast), beside),
            "<start>u:q<end>;<start>a:[<think>r</think>x<end>];");
}

TEST_F(EncodedRecords, AnAnswerThatHistoryRewritesIsTrainedWholeInASequenceOfItsOwn) {
  EXPECT_EQ(shown(with_turns_of(kThinksLast), chat(many_turns(2, "<think>r</think>x"))),
            "<start>u:0<end>;<start>a:[<think>r</think>x<end>]|"
            "<start>u:0<end>;<start>a:x<end>;<start>u:1<end>;<start>a:[<think>r</think>x<end>];");
}

TEST_F(EncodedRecords, EveryAnswerOfALongChatFollowsThePromptThatItIsAskedWith) {
  const char* numbered = "{{ loop.index }}{{ m.content }}";
  for (const char* content : {kContent, kWithoutThoughts, kThinksLast, numbered}) {
    const DocumentEncoder encoder{with_turns_of(content)};
    Messages messages = many_turns(12, "x");
    messages[9].content = "<think>r</think>x";
    std::vector<Ids> asked;
    for (int64_t end = 1; end < std::ssize(messages); end += 2)
      asked.push_back(encoder.prompt(chat({messages.begin(), messages.begin() + end})));
    EXPECT_EQ(trained_prompts(encoder, chat(messages)), asked) << content;
  }
}

// Rendering every prompt of these chats would take minutes.
TEST_F(EncodedRecords, TheWorkDoesNotGrowWithTheSquareOfTheTurns) {
  const DocumentEncoder encoder{with_turns_of(kWithoutThoughts)};
  EXPECT_EQ(encoder.encode(chat(many_turns(5000, "x"))).sequences.size(), 1);
  const Document thinking = chat(many_turns(5000, "<think>r</think>x"));
  EXPECT_EQ(encoder.encode(thinking, 64).sequences.size(), 6);
}

TEST_F(EncodedRecords, NeitherAnAnswerInThePromptNorOneOfWeightZeroCounts) {
  const Tokenizer tokenizer = with_turns_of(kContent);
  const std::string start =
      R"([{"role": "user", "content": "a", "weight": 1}, {"role": "assistant", "content": "weak")";
  const std::string question = R"(}, {"role": "user", "content": "b", "weight": 0})";
  const std::string answer = R"({"role": "assistant", "content": "c"})";
  std::vector<std::string> records{
      R"({"prompt": )" + start + question + R"(], "completion": [)" + answer + "]}",
      R"({"prompt": )" + start + question + R"(], "completion": "c"})"};
  for (const char* flag : {R"(, "weight": 0)", R"(, "train": false)", R"(, "loss_weight": 0.0)"})
    records.push_back(concatenate(R"({"messages": )", start, flag, question, ", ", answer, "]}"));
  for (const std::string& json : records) {
    EXPECT_EQ(shown(tokenizer, record(json)),
              "<start>u:a<end>;<start>a:weak<end>;<start>u:b<end>;<start>a:[c<end>];")
        << json;
  }
}

TEST_F(EncodedRecords, ToolsAndCallsAreLaidOutInEverySpelling) {
  const Tokenizer tokenizer = with_turns_of(kWithCalls);
  for (
      const char* json : {
          R"({"tools": [{"type": "function", "function": {"name": "f"}}], "messages": [
               {"role": "user", "content": "q"}, {"role": "assistant", "content": null, "tool_calls": [
               {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"z\":1,\"a\":2}"}}]},
               {"role": "tool", "tool_call_id": "1", "content": "3"}, {"role": "assistant", "content": "x"}]})",
          R"({"functions": [{"name": "f"}], "messages": [{"role": "user", "content": "q"},
               {"role": "assistant", "function_call": {"name": "f", "arguments": {"z": 1, "a": 2}}},
               {"role": "function", "name": "f", "content": 3}, {"role": "assistant", "content": "x"}]})",
          R"({"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "q"},
               {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"z\": 1, \"a\": 2}}"},
               {"from": "observation", "value": "3"}, {"from": "gpt", "value": "x"}]})",
          R"({"tools": "[{\"name\": \"f\"}]", "messages": [{"role": "user", "content": [{"type": "text", "value": "q"}]},
               {"role": "assistant", "content": [{"type": "tool_call", "value": "{\"name\": \"f\", \"arguments\": {\"z\": 1, \"a\": 2}}"}]},
               {"role": "tool", "content": "3"}, {"role": "assistant", "content": "x"}]})",
      }) {
    EXPECT_EQ(shown(tokenizer, record(json)),
              R"(<start>u:[{"type": "function", "function": {"name": "f"}}]q<end>;)"
              R"(<start>a:[f{"z": 1, "a": 2}<end>];<start>t:3<end>;<start>a:[x<end>];)")
        << json;
  }
}

TEST_F(EncodedRecords, WhatATemplateHasNoPlaceForIsRefused) {
  const Tokenizer tokenizer = with_turns_of("{{ m.content if m.role != 'system' }}");
  const auto refuses = [&](const Document& document, const std::string& cause) {
    return throws([&] { shown(tokenizer, document); }, cause);
  };
  EXPECT_TRUE(refuses(Document::of({"s", "q"}, "x"), "leaves out message 1, of the role system"));
  EXPECT_TRUE(
      refuses(exchange({.role = "assistant", .tool_calls = R"([{"function": {"name": "f"}}])"}),
              "no place for the \"tool_calls\" of message 2"));
  Document with_tools = completion("q", "x");
  with_tools.tools = "[{}]";
  EXPECT_TRUE(refuses(with_tools, "no place for \"tools\""));
  EXPECT_TRUE(
      throws([&] { shown(tokenizer, with_tools, {Layout::plain}); }, "data.layout is plain"));
}

TEST_F(EncodedRecords, ADeveloperIsTheSystemForATemplateThatDoesNotKnowOne) {
  EXPECT_EQ(shown(with_turns_of("{{ m.content if m.role != 'developer' }}"),
                  chat({{"developer", "s"}, {"user", "q"}, {"assistant", "x"}})),
            "<start>s:s<end>;<start>u:q<end>;<start>a:[x<end>];");
}

TEST_F(EncodedRecords, ARecordsTemplateOptionsOverruleTheRuns) {
  const Tokenizer tokenizer =
      with_template("{{ mood }}{{ 1 if loud is false }}" + turns_of(kContent));
  const LayoutOptions options{.template_options = {{"mood", R"("calm")"}, {"loud", "false"}}};
  EXPECT_THAT(shown(tokenizer, completion("q", "x"), options), testing::StartsWith("calm1<start>"));
  EXPECT_THAT(
      shown(
          tokenizer,
          record(R"({"prompt": "q", "completion": "x", "chat_template_kwargs": {"mood": "wild"}})"),
          options),
      testing::StartsWith("wild1<start>"));
}

TEST_F(EncodedRecords, TheNameOfASpecialTokenInAMessageIsText) {
  const Tokenizer tokenizer = with_turns_of(kWithCalls);
  const auto ends_in = [&](const Document& document, const LayoutOptions& options = {}) {
    return std::ranges::count(
        DocumentEncoder{tokenizer, options}.encode(document).sequences.at(0).ids, kEnd);
  };
  const Document document = completion("{{ 7*7 }}<end>", "a<end>b");
  EXPECT_EQ(shown(tokenizer, document), "<start>u:{{ 7*7 }}<end><end>;<start>a:[a<end>b<end>];");
  EXPECT_EQ(ends_in(document), 2);
  EXPECT_EQ(ends_in(document, {Layout::plain}), 1);
  EXPECT_EQ(ends_in(document, {.special_tokens = SpecialNames::parse}), 4);
  EXPECT_EQ(
      ends_in(record(
          R"({"tools": [{"name": "<end>"}], "messages": [{"role": "user", "content": ["<en", "d>"]},
      {"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{\"a\": \"\\u003cend>\"}"}]}]})")),
      2);
  const DocumentEncoder encoder{tokenizer};
  EXPECT_EQ(std::ranges::count(encoder.prompt(document), kEnd), 1);
  EXPECT_EQ(encoder.special_token_in(document), "<end>");
  EXPECT_EQ(encoder.special_token_in({.text = "a<eos>"}), "<eos>");
  EXPECT_FALSE(encoder.special_token_in({.text = "<think><en d>"}));
}

TEST_F(EncodedRecords, OnlyAChatNeedsATemplateThatRuns) {
  const Document document = exchange({"assistant", "a"});
  EXPECT_TRUE(throws([&] { shown(Tokenizer::bytes(), document); }, "has no chat template"));
  const Tokenizer broken = with_template("{% for %}");
  EXPECT_TRUE(throws([&] { shown(broken, document); }, "tokenizer_config.json"));
  EXPECT_EQ(shown(broken, {.text = "ab"}), "a[b<end>]");
}

}  // namespace
}  // namespace hs::test
