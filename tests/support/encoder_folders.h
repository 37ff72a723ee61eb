// Small Hugging Face folders and records for the tasks classify and seq2seq.
#pragma once

#include <nlohmann/json.hpp>

#include "halfstep/backbone.h"
#include "halfstep/saved_model.h"
#include "src/base/files.h"
#include "tests/support/encoder_shapes.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {

/// Bytes, with BERT's template or T5's around them.
inline Tokenizer templated_bytes(const std::filesystem::path& folder, bool is_t5) {
  using nlohmann::json;
  std::filesystem::create_directories(folder);
  Tokenizer::bytes().save(folder / "tokenizer.json");
  json tokenizer = json::parse(read_file(folder / "tokenizer.json"));
  tokenizer["added_tokens"] = json::parse(R"([{"id": 256, "content": "<s>", "special": true},
                                              {"id": 257, "content": "</s>", "special": true}])");
  tokenizer["post_processor"] = json::parse(
      is_t5
          ? R"({"type": "TemplateProcessing", "special_tokens": {"</s>": {"ids": [257]}}, "single": [
                  {"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}]})"
          : R"({"type": "BertProcessing", "cls": ["<s>", 256], "sep": ["</s>", 257]})");
  write_whole_file(folder / "tokenizer.json", tokenizer.dump());
  write_whole_file(folder / "config.json", R"({"eos_token_id": 257})");
  return Tokenizer::from_folder(folder);
}

inline void write_encoder(const ScratchFolder& scratch, const std::string& name,
                          TransformerConfig config, const std::vector<std::string>& labels = {}) {
  const bool is_t5 = config.inputs().kind == ModelKind::encoder_decoder;
  config.vocab_size = 258;
  config.dim = config.mlp_dim = 32;
  config.layers = 1;
  config.labels = std::ssize(labels);
  const Context host{Device::cpu()};
  Parameters parameters{host};
  make_model(parameters, config, {});
  for (const auto& [own_name, weight] : parameters.all()) {
    if (weight.rank() == 2) weight.copy_from(randn(host, weight.shape(), 0.15F));
  }
  export_to_hugging_face(
      scratch.path() / name, parameters, config,
      {.tokenizer = templated_bytes(scratch.path() / "tokenizer", is_t5), .labels = labels});
}

/// `bert` has no head. `reviews.csv` is sorted by its labels, and its texts are of many lengths.
inline void write_encoder_files(const ScratchFolder& scratch) {
  write_encoder(scratch, "bert", small_bert());
  write_encoder(scratch, "t5", small_flan_t5());
  std::string reviews = "text,label\n";
  std::string pairs = "prompt,completion\n";
  for (int i = 0; i < 20; ++i) {
    reviews += std::string(1 + (i % 10 * 3), i < 10 ? '+' : '-') + (i < 10 ? ",good\n" : ",bad\n");
    pairs += std::string(1 + i, i % 2 == 0 ? 'c' : 'd') + (i % 2 == 0 ? ",miaow\n" : ",bark\n");
  }
  scratch.write("reviews.csv", reviews);
  scratch.write("pairs.csv", pairs);
}

}  // namespace hs::test
