#include "halfstep/records.h"

#include <gmock/gmock.h>

#include "halfstep/error.h"
#include "src/base/limits.h"
#include "src/data/record_files.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Texts = std::vector<std::string>;

std::vector<Record> read(const std::string& name, const std::string& text,
                         const RecordFields& fields = {}) {
  const ScratchFolder folder;
  std::vector<Record> records;
  read_record_file(InputFile{folder.write(name, text)}, {.fields = fields},
                   [&](const Record& record) {
                     record.document();  // which refuses what it cannot hold
                     records.push_back(record);
                   });
  return records;
}

/// Each record as "text", "prompt>completion" or "[role]content[role]content".
Texts shown(const std::string& name, const std::string& text, const RecordFields& fields = {}) {
  Texts texts;
  for (const Record& record : read(name, text, fields)) {
    const Document document = record.document();
    texts.push_back(document.kind == Document::Kind::completion
                        ? document.prompt + '>' + document.completion
                        : document.text);
    for (const auto& [role, content] : document.messages) {
      texts.back().append("[").append(role).append("]").append(content);
    }
  }
  return texts;
}

std::vector<int64_t> lines(const std::string& name, const std::string& text) {
  std::vector<int64_t> found;
  for (const Record& record : read(name, text)) found.push_back(record.line());
  return found;
}

std::string refusal(const std::string& name, const std::string& text,
                    const RecordFields& fields = {}) {
  try {
    read(name, text, fields);
  } catch (const InputError& error) {
    return error.what();
  }
  return "no refusal";
}

std::string with_message(const std::string& message) {
  return R"({"messages": [{"role": "user", "content": "a"}, )" + message + "]}";
}

TEST(Records, AreKnownByTheirExtension) {
  for (const char* name : {"a.jsonl", "a.NDJSON", "a.Json.gz", "b/a.csv.zst", "a.TSV"}) {
    EXPECT_TRUE(is_records_file(name)) << name;
  }
  for (const char* name : {"a.txt", "a.gz", "csv", "a.json/b", "a.csv.txt"}) {
    EXPECT_FALSE(is_records_file(name)) << name;
  }
}

TEST(Records, ComeInEachFormat) {
  EXPECT_THAT(shown("a.jsonl", R"({"text": "Hi\nthere", "id": 7}
{"prompt": "A: ", "completion": " yes"}
{"instruction": "Add", "input": "1 2", "output": 3.50}
{"instruction": "Greet", "input": "", "output": "Hi"}
{"instruction": "Greet", "input": NaN, "output": "NaN", "system": "Be kind"}
{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, "b"]}]}
{"conversations": [{"from": "human", "value": "a"}, {"from": "GPT", "value": "b"}], "system": "s"}
{"prompt": [{"role": "user", "content": "a"}], "completion": [{"role": "assistant", "content": ""}]}
{"text": null, "prompt": "unused", "messages": [{"role": "tool", "content": 1, "tool_calls": []}]})"),
              ElementsAre("Hi\nthere", "A: > yes", "Add\n\n1 2\n\n>3.50", "Greet\n\n>Hi",
                          "Be kind\n\nGreet\n\n>NaN", "[user]ab", "[system]s[user]a[assistant]b",
                          "[user]a[assistant]", "[tool]1"));
}

TEST(Records, TakeOtherNamesFromFields) {
  const RecordFields qa{{"prompt", "question"}, {"completion", "answer"}};
  EXPECT_THAT(shown("a.jsonl", R"({"question": "a", "answer": "b", "text": "c"})", qa),
              ElementsAre("a>b"));
  EXPECT_THAT(shown("a.csv", "Quiz\nQuestion;Answer\na;b\n", qa), ElementsAre("a>b"));
  EXPECT_THAT(shown("a.json", R"({"history": [{"who": "user", "says": "a"}]})",
                    {{"messages", "history"}, {"role", "who"}, {"content", "says"}}),
              ElementsAre("[user]a"));
  EXPECT_THAT(refusal("a.jsonl", R"({"q": "a", "answer": "b", "text": "c"})", qa),
              HasSubstr(R"(has "q", "answer", "text", but needs "question" with "answer";)"));
  EXPECT_THAT(refusal("a.csv", "instruction,context,output\na,b,c", {{"input", "contxt"}}),
              HasSubstr(R"(data.fields names "contxt", which no record has)"));
  EXPECT_THAT(refusal("a.jsonl", "{}", {{"question", "prompt"}}),
              HasSubstr(R"(data.fields: "question" is not one of text, prompt)"));
}

TEST(Records, ThatFitTwoFormatsNeedAChoiceUnlessTheTextHoldsTheAnswer) {
  EXPECT_THAT(shown("a.jsonl", R"({"instruction": "a", "output": "b", "text": "## a ## b"})"),
              ElementsAre("a\n\n>b"));
  EXPECT_THAT(shown("a.csv", "text,prompt,completion\nt,,\n,a,b\n"), ElementsAre("t", "a>b"));
  const std::string both = R"({"prompt": "a", "completion": "b", "text": "c"})";
  EXPECT_THAT(refusal("a.jsonl", both),
              AllOf(HasSubstr("more than one format"), HasSubstr("{prompt: prompt}")));
  EXPECT_THAT(shown("a.jsonl", both, {{"prompt", "prompt"}}), ElementsAre("a>b"));
  EXPECT_THAT(shown("a.jsonl", both, {{"text", "text"}}), ElementsAre("c"));
}

TEST(Records, ReadFromJsonHoweverItIsLaidOut) {
  const std::string a = R"({"text": "a}\"\\"})";
  const std::string b = R"({" Text ": "b", "more": [{}, "]"]})";
  const Texts layouts{a + '\n' + b,
                      a + "\r\n\r\n" + b + "\r\n",
                      '[' + a + ',' + b + ']',
                      "[\n  " + a + ",\n  " + b + ",\n]\n",
                      a + b,
                      "\uFEFF" + a + "\n\uFEFF" + b,
                      a + "\n// {\"text\": \"c\"}\n```json\n" + b + "\n```\n"};
  for (const char* name : {"a.json", "a.jsonl", "no-extension"}) {
    for (const std::string& text : layouts) {
      EXPECT_THAT(shown(name, text), ElementsAre("a}\"\\", "b")) << text;
    }
  }
  EXPECT_THAT(lines("a.json", "[\n{\n\"text\": \"a\\n\"\n},\n\n{\"text\": \"b\"}]"),
              ElementsAre(2, 6));
}

TEST(Records, ReadFromTablesAsSpreadsheetsSaveThem) {
  for (const char* text : {
           "prompt,completion\n\"a,;\",\"b\n\"\"c\"\"\"\n5\" x ,007",
           "\uFEFFPROMPT;Completion \r\n\"a,;\";\"b\r\n\"\"c\"\"\"\r\n5\" x ;007\r\n",
           "sep=:\nprompt:completion\na,;:\"b\n\"\"c\"\"\"\n5\" x :007\n",
           "prompt\tcompletion\na,;\t\"b\n\"\"c\"\"\"\n5\" x \t007\n\t\n",
           "Ours,,\n,,\n\"i\nd\",completion,prompt\n1,\"b\n\"\"c\"\"\",\"a,;\"\n\n2,007,5\" x ,,",
           "Text\n\"prompt\", \"completion\"\n\"a,;\", \"b\n\"\"c\"\"\"\n\"5\"\" x \", 007\n",
           "prompt|completion\na,;|\"b\n\"\"c\"\"\"\nprompt|completion\n5\" x |007\n",
       }) {
    for (const char* name : {"a.csv", "a.tsv", "no-extension"}) {
      EXPECT_THAT(shown(name, text), ElementsAre("a,;>b\n\"c\"", "5\" x >007")) << text;
    }
  }
  EXPECT_THAT(shown("a.csv", "text\na, b; c\n\"d,\ne\"\ntext\n"),
              ElementsAre("a, b; c", "d,\ne", "text"));
  EXPECT_THAT(shown("a.csv", R"(messages
"[{""role"": ""user"", ""content"": ""a""}]")"),
              ElementsAre("[user]a"));
  EXPECT_THAT(shown("a.csv", "```csv\ntext\na\n```\n"), ElementsAre("a"));
  EXPECT_THAT(shown("a.csv", "Saved,today\nprompt,completion\na,b"), ElementsAre("a>b"));
  EXPECT_THAT(lines("a.csv", "Title\n\ntext,id\n\"a\n\nb\",1\n\nc,2"), ElementsAre(4, 8));
}

TEST(Records, ReadFromUtf16) {
  std::string bytes = "\xFF\xFE";
  for (const char c : std::string{"text\tid\r\n\xE9\t1\r\n"}) bytes += {c, '\0'};
  EXPECT_THAT(shown("a.csv", bytes), ElementsAre("é"));
}

TEST(Records, MayBeLongerThanThePiecesThatAreRead) {
  const std::string text(300'000, 'x');
  EXPECT_EQ(shown("a.json", R"([{"text": ")" + text + R"("}, {"text": "b"}])"), (Texts{text, "b"}));
  EXPECT_EQ(shown("a.csv", "text\n\"" + text + "\"\nb"), (Texts{text, "b"}));
}

TEST(Records, BeforeABadOneAreGivenWithoutReadingToTheEnd) {
  const ScratchFolder folder;
  int taken = 0;
  const std::filesystem::path path =
      folder.write("a.json", R"([{"text": "a"}, {"text": "b"}, {"te)");
  EXPECT_THROW(read_records(path, {}, [&](const Record&) { ++taken; }), InputError);
  EXPECT_EQ(taken, 2);
}

TEST(Records, FollowAProgramsOwnSchemaAndItsErrorsGetTheirPlace) {
  const ScratchFolder folder;
  folder.write("data/a.jsonl", R"({"words": ["Ada", "left"], "tags": ["B", "O"]})");
  folder.write("data/b.csv", "words,tags\n\"[\"\"Hi\"\"]\",[0]\n[],{}\n");
  const RecordOptions options{.schema = {{{.needed = {"tokens", "tags"}}}},
                              .fields = {{"tokens", "words"}}};
  std::vector<Texts> lists;
  try {
    read_records(folder.path() / "data", options, [&](const Record& record) {
      for (const char* name : {"tags", "tokens"}) lists.push_back(record.texts(name));
    });
    FAIL();
  } catch (const InputError& error) {
    EXPECT_THAT(error.what(), HasSubstr("b.csv:3: \"tags\" must be a list of texts"));
  }
  EXPECT_THAT(lists, ElementsAre(Texts{"B", "O"}, Texts{"Ada", "left"}, Texts{"0"}, Texts{"Hi"}));
}

TEST(Records, BadJsonIsNamedByFileAndLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"question": "a", "text": null})",
       R"(the record has "question", "text" (null), but needs "text", or "prompt" with "completion")"},
      {"{\"text\": \"a\"\n{\"text\": \"b\"}\n", "the record is not valid JSON: unexpected '{'"},
      {"{\"text\": \"a\nb\"}\n", "the record is not valid JSON: invalid string"},
      {R"({'text': 'a'})", "the record is not valid JSON: invalid literal, at byte 2"},
      {R"({"text": "a)", "the record is cut off"},
      {R"([{"text": "a"})", "the file is cut off"},
      {R"("a")", "a record must be a JSON object"},
      {R"({"text": ["a"]})", R"("text" is a list, but must be text)"},
      {R"({"text": "a", "text": "b"})", R"("text" is given twice)"},
      {R"({"messages": []})", R"("messages" must be a list of messages)"},
      {R"({"messages": "[{'role': 'user'}]"})", R"("messages" holds a list as Python prints it)"},
      {"{\"a\": " + std::string(limits::kNesting, '['), "the record is nested more than 64 deep"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(refusal("a.jsonl", "{\"text\": \"fine\"}\n\n" + text),
                HasSubstr("a.jsonl:3: " + cause));
  }
  EXPECT_THAT(refusal("a.json", "[]"), HasSubstr("a.json: it holds no records"));
}

TEST(Records, BadRowsAreNamedByFileAndLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a,b,c\n", "the row has 3 cells, but the header in line 1 has 2"},
      {"a\n", R"(the record has "prompt", but needs)"},
      {"a,\"b\nc,d\n", "a quote opens here and never closes"},
      {"\"a\" b,c\n\"d\",e\n", "a cell starts with a quote, and text follows"},
      {std::string(limits::kColumns, ',') + "a\n", "the row has more than 16384 cells"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(refusal("a.csv", "prompt,completion\n\"x\ny\",z\n" + text),
                HasSubstr("a.csv:4: " + cause));
  }
  EXPECT_THAT(refusal("a.csv", "Quiz\nq;a\n1;2\n"),
              HasSubstr(R"(a.csv:3: the record has "q", "a")"));
  EXPECT_THAT(refusal("a.csv", "q,type\na,text\nb,code\n"), HasSubstr(R"(has "q", "type")"));
  EXPECT_THAT(refusal("a.csv", "text\n"), HasSubstr("it holds no records"));
}

TEST(Records, WhatWouldBeLostIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {with_message(R"({"role": "assistant", "content": "", "tool_calls": [{}]})"),
       "\"tool_calls\""},
      {with_message(R"({"role": "user", "content": [{"type": "image"}]})"), "of type \"image\""},
      {with_message(R"({"role": "narrator", "content": "b"})"), "2 has the role \"narrator\""},
      {with_message(R"({"role": "assistant", "content": null})"), "\"content\" (null)"},
      {with_message(R"({"role": "assistant", "content": "b", "weight": 0})"), "\"weight\""},
      {with_message(R"({"role": "assistant", "content": "b", "thinking": "c"})"), "\"thinking\""},
      {R"({"instruction": "a", "output": "b", "history": [["c", "d"]]})", "\"history\""},
      {R"({"messages": [{"role": "user", "content": "a"}], "tools": "[{}]"})", "\"tools\""},
      {R"({"messages": [{"role": "system", "content": "a"}], "system": "b"})", "two system"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(refusal("a.jsonl", text), AllOf(HasSubstr("a.jsonl:1: "), HasSubstr(cause)));
  }
}

}  // namespace
}  // namespace hs::test
