// How a text becomes a vector, as a folder of sentence-transformers says.
#pragma once

#include <filesystem>

#include "halfstep/task.h"
#include "models/shared/pooling.h"
#include "src/formats/json_input.h"

namespace hs {

/// Whether the model's folder is one of sentence-transformers.
bool has_sentence_steps(const TransformerConfig& model);

/// What goes before the model and what follows it. For a model of no such folder, that is the mean
/// of its last hidden states. A step or a setting that is not supported throws InputError.
class SentenceSteps {
 public:
  /// With the prompt of that name, or else the default one. Its steps run on `context`.
  SentenceSteps(const Context& context, const TransformerConfig& model,
                const std::string& prompt_name = {});

  /// The most tokens of a text, if the folder says.
  std::optional<int64_t> seq_len() const { return seq_len_; }
  std::string prepared(const std::string& text, bool with_prompt = true) const;
  /// The function from a batch of such texts to their fp32 vectors [rows, width].
  std::function<Tensor(const Batch&)> vectors_of(const TaskModel& model) const;

 private:
  using VectorStep = std::function<Tensor(const Tensor&)>;

  void read_step(const FolderSettings& folder, const JsonInput& step, size_t index);
  void read_transformer(const FolderSettings& folder);
  void read_pooling(const JsonInput& config);
  void read_dense(const JsonInput& config, const std::filesystem::path& weights);
  void read_prompt(const JsonInput& config, std::string name);
  /// The tokens at a text's start that the pooling leaves out.
  int64_t skipped_tokens(const Tokenizer& tokenizer) const;

  Context context_;
  std::vector<Pooling> poolings_;
  std::vector<VectorStep> steps_;
  int64_t width_;
  std::optional<int64_t> seq_len_;
  std::string prompt_;
  bool pools_prompt_ = true;
  bool lowers_case_ = false;
};

/// Each row with a length of 1.
Tensor unit_vectors(const Tensor& x);

/// Makes an export of a model with no such steps a folder of sentence-transformers that takes the
/// mean.
void write_mean_pooling(const std::filesystem::path& folder, const TransformerConfig& model);

}  // namespace hs
