// What transformers' tokenizer classes make of a folder. Those of BERT, RoBERTa and T5 build their
// own tokenizer from its vocabulary and its options, whatever else a tokenizer.json says.
#include <array>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/formats/text_file.h"
#include "src/tokenizer/rules.h"
#include "src/tokenizer/steps.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

using Document = nlohmann::json;

constexpr const char* kHowToConvert =
    "transformers writes a tokenizer.json with "
    "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)";

enum class Kind : uint8_t { other, bert, roberta, t5, xlm_roberta };

struct Class {
  Kind kind;
  std::string_view name;
  std::string_view model_type;
  const char* older_file;  // it holds the vocabulary where there is no tokenizer.json
};

constexpr std::array kClasses{
    Class{Kind::bert, "BertTokenizer", "bert", kWordPieces},
    Class{Kind::bert, "DistilBertTokenizer", "distilbert", kWordPieces},
    Class{Kind::roberta, "RobertaTokenizer", "roberta", kBpeVocabulary},
    Class{Kind::t5, "T5Tokenizer", "t5", "spiece.model"},
    Class{Kind::xlm_roberta, "XLMRobertaTokenizer", "xlm-roberta", "sentencepiece.bpe.model"}};
constexpr Class kOtherClass{Kind::other, "", "", kWordPieces};

/// The one that a config names, or else the usual one for the model's type. A vocab.txt that comes
/// with neither is BERT's.
Class class_of(const TokenizerFiles& files) {
  const JsonInput model = model_config(files);
  for (const JsonInput& given :
       {TokenizerConfig{files}["tokenizer_class"], model["tokenizer_class"], model["model_type"]}) {
    if (!given.is_text()) continue;
    const std::string name = given.text().substr(0, given.text().rfind("Fast"));
    for (const Class& known : kClasses) {
      if (name == known.name || name == known.model_type) return known;
    }
    return kOtherClass;
  }
  return fs::exists(files.folder / kTokenizerJson) ? kOtherClass : kClasses.front();
}

void name_in_config(const Class& tokenizer_class, TokenizerFiles& files) {
  if (TokenizerConfig{files}["tokenizer_class"]) return;
  std::string& text = files.contents.try_emplace(kTokenizerConfig, "{}").first->second;
  Document config = Document::parse(text);
  config["tokenizer_class"] = tokenizer_class.name;
  text = config.dump(2) + '\n';
}

std::vector<std::string> lines_of(const fs::path& path) {
  std::istringstream text{read_document(path, limits::kTokenizerBytes)};
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) {
    require(std::ssize(lines) < limits::kVocabulary, path.native(), "it has over ",
            limits::kVocabulary, " lines, the limit");
    lines.emplace_back(strip_right(line, is_white_space));
  }
  return lines;
}

/// Finds a class's special tokens in its vocabulary, and lists them as added tokens.
struct SpecialNames {
  const TokenizerConfig& config;
  const Document& vocabulary;
  const fs::path& path;
  Document added = Document::array();

  /// The name and the id of a token that the class cannot do without.
  Document needed(const char* key, const char* usual) {
    const std::string name = add(key, usual);
    require(vocabulary.contains(name), path.native(), "it lacks the ", key, ", ", shortened(name));
    return Document::array({name, vocabulary[name]});
  }

  std::string add(const char* key, const char* usual) {
    std::string name = config.name_at(key) ? config.name_at(key).text() : usual;
    if (!vocabulary.contains(name)) return name;
    const JsonInput options = config[key];
    Document token{{"id", vocabulary[name]}, {"content", name}, {"special", true}};
    for (const char* option : {"single_word", "lstrip", "rstrip", "normalized"}) {
      token[option] = !options.is_text() && options[option].flag();
    }
    added.push_back(token);
    return name;
  }
};

Document bert_normalizer(const TokenizerConfig& config) {
  const JsonInput accents = config["strip_accents"];
  return {{"type", "BertNormalizer"},
          {"clean_text", true},
          {"handle_chinese_chars", config["tokenize_chinese_chars"].flag(true)},
          {"strip_accents", accents ? Document(accents.flag()) : Document()},
          {"lowercase", config["do_lower_case"].flag(true)}};
}

Document byte_level(const TokenizerConfig& config) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", config["add_prefix_space"].flag()},
          {"trim_offsets", true}};
}

Document bert_from(const fs::path& path, const TokenizerConfig& config) {
  Document vocabulary = Document::object();
  int32_t id = 0;
  for (const std::string& token : lines_of(path)) vocabulary[token] = id++;
  SpecialNames special{config, vocabulary, path};
  const Document unk = special.needed("unk_token", "[UNK]");
  const Document cls = special.needed("cls_token", "[CLS]");
  const Document sep = special.needed("sep_token", "[SEP]");
  special.add("pad_token", "[PAD]");
  special.add("mask_token", "[MASK]");
  return {{"version", "1.0"},
          {"added_tokens", special.added},
          {"normalizer", bert_normalizer(config)},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"post_processor", {{"type", "BertProcessing"}, {"cls", cls}, {"sep", sep}}},
          {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}},
          {"model",
           {{"type", "WordPiece"},
            {"unk_token", unk[0]},
            {"continuing_subword_prefix", "##"},
            {"max_input_chars_per_word", 100},
            {"vocab", vocabulary}}}};
}

Document roberta_from(const fs::path& path, const TokenizerConfig& config) {
  const std::string text = read_document(path, limits::kTokenizerBytes);
  JsonInput::parse(text, path).members();  // it checks the file, and its messages name it
  const Document vocabulary = Document::parse(text);
  std::vector<std::string> merges = lines_of(path.parent_path() / kBpeMerges);
  std::erase_if(
      merges, [](const std::string& line) { return line.empty() || line.starts_with("#version"); });
  SpecialNames special{config, vocabulary, path};
  const Document cls = special.needed("cls_token", "<s>");
  const Document sep = special.needed("sep_token", "</s>");
  special.add("unk_token", "<unk>");
  special.add("pad_token", "<pad>");
  special.add("mask_token", "<mask>");
  Document post_processor = byte_level(config);
  post_processor.update({{"type", "RobertaProcessing"}, {"cls", cls}, {"sep", sep}});
  return {{"version", "1.0"},
          {"added_tokens", special.added},
          {"pre_tokenizer", byte_level(config)},
          {"post_processor", post_processor},
          {"decoder", byte_level(config)},
          {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", merges}}}};
}

std::string from_older_file(const fs::path& path, Kind kind, const TokenizerConfig& config) {
  require(kind != Kind::other, path.native(),
          "only the classes of BERT and DistilBERT are read from this file, and the folder's is "
          "another; ",
          kHowToConvert);
  if (path.filename() == kWordPieces) return bert_from(path, config).dump();
  if (path.filename() == kBpeVocabulary) return roberta_from(path, config).dump();
  refuse(path.native(), "a SentencePiece model is read only as a tokenizer.json; ", kHowToConvert);
}

/// SentencePiece drops the spaces at the ends of a text, which Flan-T5's own file would keep.
Document sentencepiece_stages(const JsonInput& root, bool adds_prefix_space) {
  Document normalizer;
  for (const JsonInput& step : steps_of(root["normalizer"], "normalizers")) {
    if (step["type"].text() != "Precompiled") continue;
    normalizer = {{"type", "Precompiled"},
                  {"precompiled_charsmap", step["precompiled_charsmap"].text()}};
  }
  const Document metaspace{{"type", "Metaspace"},
                           {"replacement", kSpaceMark},
                           {"prepend_scheme", adds_prefix_space ? "always" : "never"},
                           {"split", true}};
  const Document steps = Document::array({{{"type", "WhitespaceSplit"}}, metaspace});
  return {{"normalizer", normalizer},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}},
          {"decoder", metaspace}};
}

/// The stages that the class puts in place of the file's. A file of another kind keeps its own.
Document stages_of(Kind kind, const JsonInput& root, const TokenizerConfig& config) {
  const JsonInput model = root["model"];
  if (kind == Kind::bert && model["max_input_chars_per_word"]) {
    return {{"normalizer", bert_normalizer(config)}};
  }
  if (kind == Kind::roberta && model["merges"]) return {{"pre_tokenizer", byte_level(config)}};
  if (kind == Kind::t5 && model["unk_id"]) return sentencepiece_stages(root, true);
  if (kind == Kind::xlm_roberta && model["unk_id"]) {
    return sentencepiece_stages(root, config["add_prefix_space"].flag(true));
  }
  return Document::object();
}

/// The folder's tokenizer.json with the class's changes, or one made from the older files. It gives
/// the same ids alone, so it is the one that is saved. A class that only config.json implies is
/// added to the tokenizer's config, since config.json is not saved with it.
std::string build_as_class(TokenizerFiles& files) {
  const TokenizerConfig config{files};
  const Class chosen = class_of(files);
  const fs::path path = files.folder / kTokenizerJson;
  const fs::path older = files.folder / chosen.older_file;
  if (!fs::exists(fs::symlink_status(path)) && fs::exists(older)) {
    name_in_config(chosen, files);
    return from_older_file(older, chosen.kind, config);
  }

  std::string text = read_document(path, limits::kTokenizerBytes);
  if (chosen.kind == Kind::other) return text;
  const Document stages = stages_of(chosen.kind, JsonInput::parse(text, path), config);
  if (!stages.empty()) name_in_config(chosen, files);
  Document tokenizer = Document::parse(text);
  bool changed = false;
  for (const auto& [name, stage] : stages.items()) {
    changed |= std::exchange(tokenizer[name], stage) != stage;
  }
  return changed ? tokenizer.dump() : text;
}

}  // namespace

bool has_qwens_stages(const Tokenizer& tokenizer) {
  constexpr std::string_view kPattern =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const JsonInput root = JsonInput::parse(rules_of(tokenizer).json, kTokenizerJson);
  const std::vector<JsonInput> normalizers = steps_of(root["normalizer"], "normalizers");
  const std::vector<JsonInput> cuts = steps_of(root["pre_tokenizer"], "pretokenizers");
  if (normalizers.size() != 1 || normalizers[0]["type"].text() != "NFC" || cuts.size() != 2)
    return false;
  const JsonInput pattern = cuts[0]["pattern"]["Regex"];
  return pattern && pattern.text() == kPattern && !root["model"]["ignore_merges"].flag();
}

bool class_gives_same_ids(const Tokenizer& tokenizer) {
  const TokenizerRules& rules = rules_of(tokenizer);
  if (class_of(rules.files).kind != Kind::other) return true;  // `build_as_class` has followed it
  const TokenizerConfig config{rules.files};
  const std::string name =
      config["tokenizer_class"].is_text() ? config["tokenizer_class"].text() : "";
  if (name.starts_with("Qwen2Tokenizer")) return has_qwens_stages(tokenizer);
  if (!name.starts_with("GPT2Tokenizer"))
    return name == "PreTrainedTokenizerFast" || name == "TokenizersBackend";
  const JsonInput root = JsonInput::parse(rules.json, kTokenizerJson);
  const JsonInput cut = root["pre_tokenizer"];
  return !root["normalizer"] && cut && cut["type"].text() == "ByteLevel" &&
         cut["use_regex"].flag(true) &&
         cut["add_prefix_space"].flag() == config["add_prefix_space"].flag();
}

bool Tokenizer::is_in_folder(const fs::path& folder) {
  return fs::exists(folder / kTokenizerJson) ||
         fs::exists(folder / class_of(read_tokenizer_files(folder)).older_file);
}

Tokenizer tokenizer_over(const fs::path& folder, const fs::path& base) {
  TokenizerFiles files = read_tokenizer_files(folder);
  const TokenizerFiles below = read_tokenizer_files(base);
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (below.contents.contains(name)) files.contents.emplace(name, below.contents.at(name));
  }
  std::string json = build_as_class(files);
  return tokenizer_with(
      parse_tokenizer(std::move(json), folder / kTokenizerJson, std::move(files)));
}

Tokenizer Tokenizer::from_folder(const fs::path& folder) {
  TokenizerFiles files = read_tokenizer_files(folder);
  std::string json = build_as_class(files);
  return Tokenizer{parse_tokenizer(std::move(json), folder / kTokenizerJson, std::move(files))};
}

}  // namespace hs
