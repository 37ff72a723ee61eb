// Files as people really save them give what the clean file gives, or a message with the cause.
#include <gmock/gmock.h>

#include <locale>

#include "run/config/config.h"
#include "src/base/files.h"
#include "src/base/utf8.h"
#include "src/data/text_encoding.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/token_files.h"

namespace hs::test {
namespace {

std::string with_windows_lines(const std::string& text) {
  std::string result;
  for (const char c : text) result += c == '\n' ? "\r\n" : std::string{c};
  return result;
}

std::string widened(const std::string& text, int width, bool big_endian) {
  std::string bytes;
  const auto put = [&](char32_t unit) {
    for (int i = 0; i < width; ++i)
      bytes += static_cast<char>(unit >> 8 * (big_endian ? width - 1 - i : i));
  };
  for_each_character(text, [&](char32_t code, size_t /*offset*/) {
    const bool is_pair = width == 2 && code > 0xFFFF;
    if (is_pair) put(0xD7C0 + code / 1024);
    put(is_pair ? 0xDC00 + code % 1024 : code);
  });
  return bytes;
}

std::vector<std::string> ways_to_save(const std::string& text) {
  std::vector<std::string> ways;
  for (const std::string& lines : {text, with_windows_lines(text)}) {
    ways.insert(ways.end(), {lines, "\uFEFF" + lines});
    for (const bool big : {false, true}) {
      ways.insert(ways.end(),
                  {widened("\uFEFF" + lines, 2, big), widened("\uFEFF" + lines, 4, big)});
    }
  }
  return ways;
}

class AsSaved : public testing::Test {
 protected:
  std::string resolved(const std::string& yaml) const {
    return to_yaml(load_config(folder.write("my.yaml", yaml)));
  }

  testing::AssertionResult refused(const std::string& yaml, const std::string& message) const {
    return throws([&] { resolved(yaml); }, message);
  }

  ScratchFolder folder;
};

TEST_F(AsSaved, ConfigsInAnyEncoding) {
  const std::string yaml =
      "model:\n  dim: 64 # caf\u00e9\ndata:\n  path: /d\u00e9j\u00e0 vu/\U0001F600.txt\n";
  EXPECT_THAT(resolved(yaml), testing::HasSubstr("d\u00e9j\u00e0 vu/\U0001F600.txt"));
  for (const std::string& saved : ways_to_save(yaml)) EXPECT_EQ(resolved(saved), resolved(yaml));
  for (const std::string& saved : ways_to_save("seed: 1\n\nsede: 2\n")) {
    EXPECT_TRUE(refused(saved, "my.yaml:3: unknown key sede;"));
  }
}

TEST_F(AsSaved, ConfigValuesInOtherSpellings) {
  const std::map<std::string, std::vector<std::string>> spellings{
      {"amp: {precision: fp16}",
       {"amp: {precision: FP16}", "amp: {precision: float16}", "amp.precision: torch.half",
        R"({"amp": {"precision": "fp16"}})",
        "---\namp:\n    precision:\t'fp16'  \n\t\n...\n---\n"}},
      {"amp: {precision: bf16}", {"amp: {precision: BFloat16}"}},
      {"train: {steps: 10000}",
       {"train: {steps: 1e4}", "train: {steps: 10_000}", "train: {steps: '10000'}",
        "train: {steps: 10000.0}", "train: {steps: +1.0E+4}"}},
      {"model: {tie_embeddings: true, bias: false}",
       {"model: {tie_embeddings: yes, bias: No}", "model: {tie_embeddings: 'True', bias: off}"}},
      {"optimizer: {lr: 0.001}", {"optimizer: {lr: 1e-3}", "optimizer: {lr: \".001\"}"}},
      {"model: {dim: 64, heads: 2}\ndata: {seq_len: 64}",
       {"model: {dim: &n 64, heads: 2}\ndata: {seq_len: *n}",
        "model: {dim: 64, <<: [{heads: 2, dim: 8}, {heads: 8}]}\ndata: {<<: {seq_len: 64}}"}},
      {"", {"data: {path: ~}", "data:\n  path:\n", "# nothing\n"}},
      {"data: {path: " + with_home("~").string() + "/a b}", {"data: {path: ~/a b}"}}};
  for (const auto& [clean, others] : spellings) {
    for (const std::string& other : others) EXPECT_EQ(resolved(other), resolved(clean)) << other;
  }
}

TEST_F(AsSaved, AnAmbiguousConfigGetsItsLineAndTheCause) {
  EXPECT_TRUE(refused("optimizer:\n  lr: 0,001\n",
                      "at least 0, or auto; write numbers with a decimal point"));
  EXPECT_TRUE(
      refused("\noptimizer: {lr: 0,001}\n", "my.yaml:2: 001 is no key; write numbers with"));
  EXPECT_TRUE(refused("optimizer: {betas: [0,9, 0,99]}", "write numbers with a decimal point"));
  EXPECT_TRUE(refused("train:\n  steps: 10.000\n", "leave out the point"));
  EXPECT_TRUE(
      refused("model:\n  dim: 64\nmodel:\n  heads: 2\n", "my.yaml:3: model is given twice"));
  EXPECT_TRUE(refused("model: {dim: 64}\nmodel.dim: 64\n", "my.yaml:2: model.dim is given twice"));
  EXPECT_TRUE(
      refused("model:\n  dim: 64\n\theads: 2\n", "my.yaml:3: this line is indented with a tab"));
  EXPECT_TRUE(
      refused("model:\n\u00A0\u00A0dim: 64\n", "my.yaml:2: this line is indented with a no-break"));
  EXPECT_TRUE(refused("model:\n  dim:64\n", "must hold lines of the form key: value"));
  EXPECT_TRUE(refused("data:\n  path: *.txt\n", "put quotes round a value that starts with *"));
  EXPECT_TRUE(refused(",", "a stray comma"));
}

TEST_F(AsSaved, TextInAnyEncoding) {
  const std::string text = "The first line\nna\u00efve \U0001F600\ra\n";
  const Tokenizer characters = Tokenizer::characters(text);
  for (const std::string& saved : ways_to_save(text)) {
    const DataFiles files{{InputFile{folder.write("d\u00e9j\u00e0 vu.txt", saved)}}};
    for (const Tokenizer& tokenizer :
         {Tokenizer::bytes(), make_tokenizer({characters.kind()}, files)}) {
      EXPECT_EQ(tokenizer.decode(ids_of(read_tokens(files, tokenizer, nullptr))), text);
    }
    EXPECT_EQ(make_tokenizer({characters.kind()}, files).vocab_size(), characters.vocab_size());
  }
  const std::string cut = widened("\uFEFFab\U0001F600", 2, false).substr(0, 8);
  EXPECT_TRUE(throws([&] { Tokens::from_text_file(folder.write("cut.txt", cut)); },
                     "cut.txt: it starts as UTF-16LE, but is cut off or damaged at byte 6"));
}

TEST_F(AsSaved, JsonInAnyEncoding) {
  Tokenizer::characters("ab\u00e9\U0001F600").save(folder.path() / "clean.json");
  for (const std::string& saved : ways_to_save(read_file(folder.path() / "clean.json"))) {
    const Tokenizer tokenizer = Tokenizer::from_file(folder.write("tokenizer.json", saved));
    EXPECT_THAT(tokenizer.encode("\U0001F600a\u00e9"), testing::ElementsAre(3, 0, 2));
  }
  const auto refused_json = [&](const std::string& json, const std::string& message) {
    return throws([&] { Tokenizer::from_file(folder.write("t.json", json)); },
                  "t.json: " + message);
  };
  EXPECT_TRUE(refused_json(R"({"model": {"a": 1, "a": 2}})", R"(the key "a" is given twice)"));
  EXPECT_TRUE(refused_json("{\n\"a\": 0,5}", "this is not valid JSON: it goes wrong in line 2"));
  EXPECT_TRUE(refused_json("{\n\n\"a\": ", "this is not valid JSON: it is cut off in line 3"));
}

TEST_F(AsSaved, AFileOfAnotherKindIsNotTakenForData) {
  const auto as_tokens = [&](const std::string& bytes, const std::string& message) {
    return throws([&] { Tokens::from_token_file(folder.write("x.bin", bytes)); }, message);
  };
  EXPECT_TRUE(as_tokens("\x1F\x8B\x08\x08.......name.",
                        "x.bin: this is a gzip file, not a token file; unpack it first"));
  EXPECT_TRUE(as_tokens("\x93NUMPY..", "a NumPy file"));
  EXPECT_TRUE(as_tokens("PK\x03\x04" + std::string(60, '\0'), "a PyTorch file"));
  EXPECT_TRUE(as_tokens(llmc_header(20240328, 2, 0), "a tokenizer of llm.c's"));
  EXPECT_TRUE(as_tokens("\x01\x34\xD8\x88", "big-endian"));
  EXPECT_TRUE(as_tokens(std::string(300, 'a'), "this is text, but a file named *.bin"));
}

TEST_F(AsSaved, AProgramsLocaleChangesNothing) {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::string yaml = "optimizer: {lr: 0.125}\ntrain: {steps: 12345}\n";
  const std::string expected = resolved(yaml);
  const std::locale before = std::locale::global({std::locale{}, new German});
  EXPECT_EQ(resolved(yaml), expected);
  EXPECT_TRUE(refused("model: {dim: 1234, heads: 5}", "model.dim (1234)"));
  std::locale::global(before);
}

}  // namespace
}  // namespace hs::test
