#include "halfstep/records.h"

#include <gmock/gmock.h>

#include "halfstep/error.h"
#include "src/base/limits.h"
#include "src/base/require.h"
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
    if (document.kind != Document::Kind::messages) continue;
    for (const Message& message : document.messages)
      texts.back() += concatenate('[', message.role, ']', message.content);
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
{"text": null, "prompt": "1",  "messages": [{"role": "tool", "content": 1, "tool_calls": []}]})"),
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
  const std::string pair = R"({"prompt": "a", "completion": "b", )";
  const std::vector<std::pair<std::string, std::string>> cases{
      {with_message(R"({"role": "assistant", "content": "", "tool_calls": [{}]})"),
       "a tool call with no name"},
      {with_message(R"({"role": "user", "content": "", "tool_calls": [{}]})"), "\"tool_calls\""},
      {with_message(R"({"role": "user", "content": [{"type": "image"}]})"), "of type \"image\""},
      {with_message(R"({"role": "narrator", "content": "b"})"), "2 has the role \"narrator\""},
      {with_message(R"({"role": "assistant", "content": null})"), "\"content\" (null)"},
      {with_message(R"({"role": "assistant", "content": "b", "weight": 0.5})"), "\"weight\""},
      {R"({"messages": [{"role": "system", "content": "a"}], "system": "b"})", "two system"},
      {pair + R"("label": false})", "\"label\" is false, which marks a bad answer"},
      {pair + R"("label": -1})", "marks a bad answer"},
      {pair + R"("kto_tag": "False"})", "marks a bad answer"},
      {pair + R"("reasoning": "c"})", "\"reasoning\", which has no place"},
      {pair + R"("input": "c", "context": "d"})", "\"context\", which has no place"},
      {pair + R"("images": ["c.png"]})", "takes only text"},
      {R"({"text": "a", "completion": "b"})", "\"completion\", which has no place"},
      {R"({"text": "yes or no", "response": "no"})", "\"response\", which has no place"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(refusal("a.jsonl", text), AllOf(HasSubstr("a.jsonl:1: "), HasSubstr(cause)));
  }
}

TEST(Records, OfPreferencesAreRefusedAsThatWithFieldsThatReadTheChosenAnswers) {
  const std::string answer = R"({"from": "gpt", "value": "b"})";
  const std::string question = R"({"from": "human", "value": "a"})";
  const std::vector<std::tuple<std::string, RecordFields, std::string>> cases{
      {R"("prompt": "a", "chosen": "b")", {{"completion", "chosen"}}, "a>b"},
      {R"("instruction": "a", "chosen": "b")", {{"output", "chosen"}}, "a\n\n>b"},
      {concatenate(R"("chosen": [)", question, ',', answer, ']'),
       {{"messages", "chosen"}},
       "[user]a[assistant]b"},
      {concatenate(R"("conversations": [)", question, R"(], "chosen": )", answer),
       {{"completion", "chosen"}, {"prompt", "conversations"}},
       "[user]a[assistant]b"}};
  for (const auto& [members, fields, expected] : cases) {
    const std::string text = R"({"rejected": "c", )" + members + '}';
    EXPECT_THAT(refusal("a.jsonl", text), AllOf(HasSubstr("task: preference"),
                                                HasSubstr(fields.begin()->first + ": chosen}")));
    EXPECT_THAT(shown("a.jsonl", text, fields), ElementsAre(expected));
  }
}

TEST(Records, HaveTheirReasoningAndHistoryInEachSpelling) {
  for (const char* members :
       {R"("content": "b", "reasoning_content": "r")", R"("content": "b", "thinking": "r")",
        R"("content": [{"type": "thinking", "thinking": "r"}, {"type": "text", "text": "b"}])",
        R"("content": [{"type": "reasoning", "value": "r"}, {"type": "text", "value": "b"}])"}) {
    const std::string text = with_message(concatenate(R"({"role": "assistant", )", members, '}'));
    EXPECT_EQ(read("a.jsonl", text).at(0).document().messages.at(1),
              (Message{"assistant", "b", "r"}));
  }
  EXPECT_THAT(shown("a.jsonl", R"({"instruction": "c", "output": "d", "history": [["a", "b"]]})"),
              ElementsAre("[user]a[assistant]b[user]c[assistant]d"));
}

TEST(Records, TakeDottedNamesAndListWhatTheyPassOver) {
  const RecordFields flat{{"prompt", "question"}, {"completion", "answers.text"}};
  EXPECT_THAT(shown("a.jsonl", R"({"question": "q", "context": "c", "answers": {"text": ["a", "b"]}}
      {"question": "q", "answers": [{"text": "a"}, {"text": "b"}]}
      {"question": "q", "answers.text": "a"})",
                    flat),
              ElementsAre("q\n\nc\n\n>a", "q>a", "q>a"));
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "q", "completion": {"text": "a"}})"),
              HasSubstr("{completion: completion.text}"));

  const ScratchFolder folder;
  const InputFile file{folder.write("a.json", R"({"version": 1, "data": [{"context": "c", "qas": [
      {"q": "1", "a": [{"text": "x", "start": 5}]}, {"q": "2", "a": [{"text": "y"}]}]}]})")};
  RecordOptions options{.fields = {{"prompt", "data.qas.q"}, {"completion", "data.qas.a.text"}}};
  Texts texts;
  const auto take = [&](const Record& record) {
    texts.push_back(record.document().prompt + record.document().completion);
  };
  EXPECT_THAT(
      [&] { read_record_file(file, options, take); },
      testing::ThrowsMessage<InputError>(HasSubstr("\"data.context\", which has no place")));
  options.fields["input"] = "data.context";
  EXPECT_THAT(read_record_file(file, options, take), ElementsAre("data.qas.a.start", "version"));
  EXPECT_THAT(texts, ElementsAre("1\n\nc\n\nx", "2\n\nc\n\ny"));
}

TEST(Records, OfATableWithNoHeaderAreNamedByColumns) {
  const ScratchFolder folder;
  const auto texts_in = [&](const std::string& table) {
    Texts texts;
    read_record_file(InputFile{folder.write("a.tsv", table)},
                     {.columns = {"source", "mark", "text"}},
                     [&](const Record& record) { texts.push_back(record.text("text")); });
    return texts;
  };
  for (const char* table :
       {"x\t\ttext\ny\t*\tb\n", "x;;text\r\ny;*;b\r\n", "Source\tMark\tText\nx\t\ttext\ny\t*\tb"})
    EXPECT_THAT(texts_in(table), ElementsAre("text", "b")) << table;
  EXPECT_THAT(refusal("a.tsv", "x\t1\ta\ny\t0\tb\n"), HasSubstr("data.columns"));
}

TEST(Records, OfATsvKeepQuotesThatNoSpreadsheetWrote) {
  const std::string header = "prompt\tcompletion\n";
  EXPECT_THAT(shown("a.tsv", header + "\"a\t1\nb\t2\nc\t3\nd\"\t4\ne\t5\n"),
              ElementsAre("\"a>1", "b>2", "c>3", "d\">4", "e>5"));
  EXPECT_THAT(shown("a.tsv", header + "1\t\"a\n2\tb\n3\tc\"\n"),
              ElementsAre("1>\"a", "2>b", "3>c\""));
  EXPECT_THAT(shown("a.tsv", header + "\"a\"\t1\n\"b,\" he said\t2\n"),
              ElementsAre("\"a\">1", "\"b,\" he said>2"));
  EXPECT_THAT(shown("a.tsv", header + "a\t\"never closed\nb\t2\n"),
              ElementsAre("a>\"never closed", "b>2"));
  EXPECT_THAT(shown("a.tsv", header + "\"a\nb\"\t\"\"\"c\"\"\"\n"), ElementsAre("a\nb>\"c\""));
}

}  // namespace
}  // namespace hs::test
