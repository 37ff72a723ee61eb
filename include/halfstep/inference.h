// What the commands eval, predict and export call. Link halfstep::run.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/dataset.h"
#include "halfstep/task.h"

namespace [[gnu::visibility("default")]] hs {

/// As the key `data.format`.
enum class DataFormat : uint8_t { text, records, bytes };

/// A saved model, and where it runs.
struct ModelOptions {
  /// A checkpoint, a run's folder, a Hugging Face folder, a folder of peft's adapters, or a Hub id,
  /// which the program `hf` downloads.
  std::filesystem::path folder{};
  /// Takes the run's best checkpoint, and not its newest.
  bool best = false;
  /// Where the model is that its adapters are for, if it is not found.
  std::filesystem::path base{};
  /// "byte" or a tokenizer.json, in place of the model's.
  std::string tokenizer{};
  /// By default the best that there are.
  std::optional<Device> device{};
  std::optional<Precision> precision{};
  /// By default that of the run, or else the model's natural one.
  std::optional<Task> task{};
  Logger log = print_warnings;
  /// Takes only the end tokens from the model's generation_config.json.
  bool ignore_generation_config = false;
  /// How records are read and laid out, if not as in the run: each is key=value, for data.layout,
  /// data.special_tokens, data.template_options, data.date, data.columns or data.ignore_fields.
  std::vector<std::string> overrides{};
};

/// What is absent or empty is as in the model's run.
struct EvaluateOptions {
  /// Files of text, records or tokens, in place of the run's validation data.
  std::filesystem::path data{};
  /// Or batches of the program's own.
  std::optional<Dataset> dataset{};
  std::optional<DataFormat> format{};
  /// They are added to the run's.
  RecordFields fields{};
  std::optional<TrainOn> train_on{};
  std::optional<int64_t> seq_len{};
  /// By default 16384 tokens on a GPU and 2048 on the CPU, or 32 examples of a Dataset.
  std::optional<int64_t> batch_size{};
  /// Adds the metric "exact_match": the share of records whose last answer the model writes
  /// greedily.
  bool generate = false;
};

struct EvaluateResult {
  /// For a run's folder, the checkpoint that was chosen.
  std::filesystem::path folder{};
  Device device{};
  Precision precision{};
  int64_t seq_len = 0;
  float loss = 0;
  std::map<std::string, float> metrics{};
  /// The targets, or else the rows, that the loss is a mean over.
  int64_t counted = 0;
  /// Whether those are tokens of a text, so that the loss has a perplexity.
  bool counts_tokens = false;
  /// For next-token prediction, all that were read, counted or not; 0 if that is not known.
  int64_t tokens = 0;
  /// Those of the model's head, and the metrics that have a figure for each.
  std::vector<std::string> labels{};
  LabelMetrics by_label{};
  /// Whether what is counted is the tagged words.
  bool counts_words = false;
};

/// The loss and the metrics of the model's task.
EvaluateResult evaluate(const ModelOptions& model, const EvaluateOptions& options = {});

/// These overrule a model's generation config. They are as in GenerateOptions.
struct SamplingChoices {
  std::optional<int64_t> max_tokens{};
  std::optional<float> temperature{};
  std::optional<int64_t> top_k{};
  std::optional<float> top_p{};
  std::optional<uint64_t> seed{};
};

struct PredictOptions {
  /// Files of records. Any answers in them are ignored.
  std::filesystem::path data{};
  /// These three are as in EvaluateOptions.
  RecordFields fields{};
  std::optional<int64_t> seq_len{};
  std::optional<int64_t> batch_size{};
  /// Completions are greedy, unless `samples` or any of these but `max_tokens` is given.
  SamplingChoices sampling{};
  /// Gives so many "completions" for each record, in place of one "completion".
  std::optional<int64_t> samples{};
  /// Gives an "embedding" in place of the task's prediction: that of sentence-transformers for one
  /// of its models, and else the mean of the last hidden states.
  bool embed = false;
  /// Which of such a model's prompts goes before each text, if not its default one.
  std::string prompt_name{};
  /// If present, it gets the predictions as they come, and none is returned.
  std::function<void(const Prediction&)> on_prediction{};
  /// In place of a classifier's "scores", gives a list "top" of so many labels with their scores.
  std::optional<int64_t> top{};
};

/// One for each record, in their order. Each starts with its "line", any "id" and, if there are
/// several, its "file".
std::vector<Prediction> predict(const ModelOptions& model, const PredictOptions& options);

struct ExportModelOptions {
  /// A new folder.
  std::filesystem::path out{};
  DType dtype = DType::fp32;
  /// Writes only a LoRA run's adapters, for peft, and does not merge them.
  bool adapter = false;
};

/// Writes a Hugging Face folder, on the CPU. The tensors that a task added go to head.safetensors
/// there, with no need of the task.
void export_model(const ModelOptions& model, const ExportModelOptions& options);

}  // namespace hs
