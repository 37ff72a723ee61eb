#include "tests/fuzz/targets.h"

#include <fstream>
#include <stdexcept>
#include <utility>

#include "halfstep/halfstep.h"
#include "models/loading/checkpoint_files.h"
#include "models/loading/lora_file.h"
#include "models/shared/model_shape.h"
#include "run/config/config.h"
#include "run/logs/metrics_log.h"
#include "run/reports/run_report.h"
#include "src/base/utf8.h"
#include "src/data/record_files.h"
#include "src/formats/checkpoint.h"
#include "src/formats/text_file.h"
#include "src/tokenizer/chat_template.h"

namespace hs::test {
namespace {

namespace fs = std::filesystem;

fs::path put(const fs::path& path, const std::string& bytes) {
  std::ofstream{path, std::ios::binary} << bytes;
  return path;
}

template <class Work>
void may_refuse(const Work& work) {
  try {
    work();
  } catch (const InputError& refusal) {
    if (*refusal.what() == '\0') throw std::logic_error{"a refusal with no cause"};
  }
}

void expect(bool condition, const char* what) {
  if (!condition) throw std::logic_error{what};
}

const Context& context() {
  static const Context shared{Device::cpu(), {.threads = 1, .log = nullptr}};
  return shared;
}

void config(const std::string& bytes, const fs::path& folder) {
  may_refuse([&] { load_config(put(folder / "empty.yaml", ""), {bytes}); });
  std::string written;
  may_refuse([&] { written = to_yaml(load_config(put(folder / "config.yaml", bytes))); });
  if (written.empty()) return;
  expect(to_yaml(load_config(put(folder / "config.yaml", written))) == written,
         "a written config reads back differently");
}

void safetensors(const std::string& bytes, const fs::path& folder) {
  const fs::path path = put(folder / "x.safetensors", bytes);
  may_refuse([&] {
    const SafetensorsFile file{path};
    for (const std::string& name : file.names()) may_refuse([&] { file.read(context(), name); });

    // The shape of the fixture, whose state is among the seeds.
    Parameters parameters{context()};
    const TinyTransformer model{
        parameters,
        {.vocab_size = 16, .dim = 8, .layers = 1, .heads = 2, .mlp_dim = 8, .max_seq_len = 8}};
    may_refuse([&] { file.read_into(parameters.all()); });
    TrainStep step{FusedAdam{parameters}, [&](const Batch& batch) { return model.loss(batch); }};
    step.load_state(path);
    const Tensor ids = Tensor::zeros(context(), {1, 2}, DType::int32);
    step({ids, ids});
  });
}

void use_tokenizer(const Tokenizer& read, const std::string& more_text) {
  const std::string prompt = "the 12 ab's\r\n  <|endoftext|>e\u0301\u2581\U0001F600 ";
  const std::vector<int32_t> ids = read.encode(prompt + more_text);
  for (const int32_t id : ids) expect(id >= 0 && id < read.vocab_size(), "an id is out of range");
  read.decode(ids);
  expect(read.encode_input(prompt, more_text, 70).ids.size() <= 70, "a pair is not cut");
  const DocumentEncoder encoder{read};
  for (const Document& record :
       {Document{.kind = Document::Kind::completion, .prompt = prompt, .completion = more_text},
        Document{
            .kind = Document::Kind::messages,
            .messages = {{"user", prompt}, {"assistant", " <think>a</think> " + more_text}}}}) {
    for (const auto& [tokens, counted] : encoder.encode(record).sequences) {
      expect(tokens.size() == counted.size(), "not every id is counted or uncounted");
      expect(tokens.empty() || !counted[0], "a first token is counted");
    }
    encoder.prompt(record);
    encoder.special_token_in(record);
  }
}

/// The bytes as a tokenizer.json, and as one of the files beside a good one.
void tokenizer(const std::string& bytes, const fs::path& folder) {
  const std::string text = Utf8Stream{}.add(bytes.substr(0, 200));
  may_refuse([&] { use_tokenizer(Tokenizer::from_file(put(folder / "alone.json", bytes)), text); });

  if (!fs::exists(folder / "tokenizer.json")) Tokenizer::bytes().save(folder / "tokenizer.json");
  constexpr std::array kOthers{"special_tokens_map.json", "added_tokens.json",
                               "generation_config.json", "config.json", "chat_template.jinja"};
  for (const char* name : {"tokenizer_config.json", kOthers[bytes.size() % kOthers.size()]}) {
    const fs::path companion = put(folder / name, bytes);
    may_refuse([&] { use_tokenizer(Tokenizer::from_folder(folder), text); });
    fs::remove(companion);
  }

  fs::create_directory(folder / "bert");
  put(folder / "bert/vocab.txt", "[UNK]\n[CLS]\n[SEP]\n" + bytes.substr(0, 200));
  may_refuse([&] { use_tokenizer(Tokenizer::from_folder(folder / "bert"), text); });
}

void data(const std::string& bytes, const fs::path& folder) {
  const fs::path path = put(folder / "data", bytes);
  size_t text_bytes = 0;
  constexpr size_t kMostText = 1 << 20;  // a few compressed bytes may hold far more
  may_refuse([&] {
    stream_text(path, [&](std::string_view piece) {
      expect(Utf8Stream{}.add(piece) == piece, "a piece is not UTF-8");
      text_bytes += piece.size();
      if (text_bytes > kMostText) throw InputError{"enough"};
    });
  });
  if (text_bytes > kMostText) return;
  for (const auto open : {Tokens::from_text_file, Tokens::from_token_file}) {
    may_refuse([&] {
      const Tokens tokens = open(path);
      std::vector<int32_t> ids(tokens.size());
      tokens.read(0, ids);
    });
  }
  Utf8Stream stream;
  std::string text = stream.add(bytes.substr(0, bytes.size() / 2));
  text += stream.add(bytes.substr(bytes.size() / 2));
  for_each_character(text + stream.finish(), [](char32_t, size_t) {});
  for_each_character(printable(bytes),
                     [](char32_t code, size_t) { expect(code >= ' ', "a control character"); });
}

void records(const std::string& bytes, const fs::path& folder) {
  for (const char* name : {"records.jsonl", "records.csv"}) {
    int64_t line = 1;
    may_refuse([&] {
      read_record_file(put(folder / name, bytes), {}, [&](const Record& record) {
        expect(std::exchange(line, record.line()) <= record.line(), "the lines go backwards");
        const Document document = record.document();
        expect(document.messages.empty() == (document.kind == Document::Kind::text),
               "a conversation has no messages");
      });
    });
    may_refuse([&] {
      read_record_file(folder / name, {.with_answers = false}, [](const Record& record) {
        record.document();
        record.texts(record.format().needed.front());
      });
    });
  }
}

void chat_template(const std::string& bytes, const fs::path& /*folder*/) {
  const std::vector<Message> messages{
      {"system", " a\n"}, {"user", "\u00e9 {{ 7*7 }}"}, {"assistant", "<think>b</think>c"}};
  may_refuse([&] {
    ChatTemplate{bytes, "template", {{"bos_token", R"("<s>")"}, {"eos_token", R"("</s>")"}}}.render(
        messages, true);
  });
}

void checkpoint(const std::string& bytes, const fs::path& folder) {
  const fs::path path = put(folder / Checkpoint::kManifest, bytes);
  may_refuse([&] { Checkpoint{folder}.verify(); });
  may_refuse([&] { count_weights(read_model_shape(path)); });
  may_refuse([&] { read_model_labels(path); });
  may_refuse([&] { read_progress(path); });
  may_refuse([&] { LoraFile::read(path); });
  for (const char* log : {MetricsLog::kFile, MetricsLog::kTimesFile, MetricsLog::kSamplesFile}) {
    put(folder / log, bytes);
  }
  const std::string page = run_report({folder}, [](LogLevel, std::string_view) {});
  expect(page.find("<script") == std::string::npos, "a run's text became part of the page");
  fs::remove(MetricsLog{folder, {.step = 3, .latest = Validation{2}}}.events_path());
}

void hugging_face(const std::string& bytes, const fs::path& folder) {
  put(folder / "model.safetensors.index.json", bytes);
  for (const std::string& config :
       {bytes, std::string{R"({"model_type": "gpt2", "n_layer": 1})"}}) {
    put(folder / "config.json", config);
    may_refuse([&] { SavedModel{folder, nullptr}; });
  }
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> targets{
      {"config", config},   {"safetensors", safetensors},    {"tokenizer", tokenizer},
      {"data", data},       {"checkpoint", checkpoint},      {"hugging_face", hugging_face},
      {"records", records}, {"chat_template", chat_template}};
  return targets;
}

}  // namespace hs::test
