// An export's tokenizer, written so that transformers gives the ids that the model was trained on.
#include "models/loading/folder.h"
#include "src/base/files.h"
#include "src/tokenizer/tokenizer_files.h"

namespace hs {
namespace {

/// It follows tokenizer.json, where GPT-2's and Llama's own would add tokens and rules of theirs.
constexpr const char* kGenericClass = "PreTrainedTokenizerFast";

Json generic_config(const Tokenizer& tokenizer, const TransformerConfig& c) {
  Json json{{"tokenizer_class", kGenericClass},
            {"model_max_length", c.max_seq_len},
            {"model_input_names", {"input_ids", "attention_mask"}},
            {"clean_up_tokenization_spaces", false}};
  if (c.inputs().token_types > 0) json["model_input_names"].push_back("token_type_ids");
  const SpecialTokens& special = tokenizer.special_tokens();
  if (special.bos) json["bos_token"] = tokenizer.token_text(*special.bos);
  if (special.eos) json["eos_token"] = tokenizer.token_text(*special.eos);
  if (special.pad) json["pad_token"] = tokenizer.token_text(*special.pad);
  return json;
}

std::string one_token_a_line(const Tokenizer& tokenizer) {
  std::string lines;
  for (int32_t id = 0; id < tokenizer.vocab_size(); ++id) lines += tokenizer.token_text(id) + '\n';
  return lines;
}

/// Older releases of transformers stored where the tokenizer's files were on the machine.
void remove_paths(Json& config) {
  for (const char* key :
       {"name_or_path", "tokenizer_file", "special_tokens_map_file", "vocab_file", "merges_file"}) {
    if (config.contains(key) && config[key].dump().starts_with("\"/")) config.erase(key);
  }
}

}  // namespace

void hugging_face::write_tokenizer(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                                   const TransformerConfig& config) {
  tokenizer.save_to_folder(folder);
  const std::filesystem::path path = folder / kTokenizerConfig;
  const Json own = std::filesystem::exists(path) ? Json::parse(read_file(path)) : Json::object();
  const bool keeps_class = own.contains("tokenizer_class") && class_gives_same_ids(tokenizer);
  const Json generic = generic_config(tokenizer, config);
  Json json = keeps_class ? Json::object() : generic;
  if (keeps_class && own["tokenizer_class"].dump().find("BertTokenizer") != std::string::npos) {
    // BERT's class gives token types to any model, and GPT-2 would add them to its embeddings.
    if (config.inputs().kind != ModelKind::encoder)
      json["model_input_names"] = generic["model_input_names"];
    if (!std::filesystem::exists(folder / kWordPieces))
      write_whole_file(folder / kWordPieces, one_token_a_line(tokenizer));
  }
  json.update(own);
  if (!keeps_class) json["tokenizer_class"] = kGenericClass;
  remove_paths(json);
  if (json != own) write_whole_file(path, to_document(json));
}

}  // namespace hs
