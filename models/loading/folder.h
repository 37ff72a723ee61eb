// The files of a Hugging Face folder, and how they are read and written.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "models/loading/weight_source.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"

namespace hs::hugging_face {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kPeftConfigFile = "adapter_config.json";
inline constexpr const char* kPeftWeightsFile = "adapter_model.safetensors";
/// How peft's names of tensors start, and how that of a table's trained rows ends.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";
inline constexpr const char* kPeftTokenRows = ".token_adapter.trainable_tokens_delta";
/// Ours: the names of the labels of a head that is saved with adapters.
inline constexpr const char* kPeftLabelsFile = "labels.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
/// Ours: the key of config.json that names a quantized base which adapters were merged into.
inline constexpr const char* kMergedInto = "adapters_merged_into";
/// Ours: the tensors that a program has added beside the model.
inline constexpr const char* kHeadFile = "head.safetensors";

/// The names of the folder's one safetensors file, or of its shards.
std::set<std::string> weight_files(const std::filesystem::path& folder);

/// Throws InputError unless the folder also has the tensors of that config, by their headers.
TransformerConfig read_config(const std::filesystem::path& folder);

/// What transformers calls a label that has no name.
inline std::string unnamed_label(int64_t index) { return "LABEL_" + std::to_string(index); }

/// The names of the `count` labels of a head, from the `id2label` of a JSON file.
std::vector<std::string> read_labels(const std::filesystem::path& file, int64_t count);
inline constexpr const char* kSeveralLabels = "multi_label_classification";
/// By the `problem_type` of a JSON file.
inline HeadKind sequence_head_in(const JsonInput& json) {
  const JsonInput problem = json["problem_type"];
  return problem && problem.text() == kSeveralLabels ? HeadKind::several_labels
                                                     : HeadKind::one_label;
}
/// The `id2label`, `label2id` and any `problem_type` of a config.json. `names` may be empty.
Json labels_json(const TransformerConfig& config, const std::vector<std::string>& names);

WeightMismatch mismatch(const std::filesystem::path& folder, const TransformerConfig& config,
                        bool has_new_labels);

void load_weights(const std::filesystem::path& folder, const TransformerConfig& config,
                  bool has_new_labels, const Scope& scope);

/// That of its table of tokens.
DType stored_dtype(const std::filesystem::path& folder, const TransformerConfig& config,
                   bool has_new_labels);

/// Zeros stand for what the folder lacks, such as a new classifier.
RowReader row_reader(const Context& context, const std::filesystem::path& folder,
                     const TransformerConfig& config, bool has_new_labels);

/// With the files that came with it, and a tokenizer_config.json that makes transformers use it as
/// it is.
void write_tokenizer(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                     const TransformerConfig& config);
/// What both kinds of export have beside the model: its tokenizer, and the program's own tensors.
void write_tokenizer_and_head(const std::filesystem::path& folder, const WeightSource& source,
                              const TransformerConfig& config, const ExportOptions& options);

}  // namespace hs::hugging_face
