// What a model is trained for. Link halfstep::run.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "halfstep/backbone.h"
#include "halfstep/error.h"
#include "halfstep/generate.h"
#include "halfstep/records.h"

namespace [[gnu::visibility("default")]] hs {

/// A record as a model takes it. The comments say where each member goes in a padded batch. All
/// the examples of a task fill the same ones, and not both `targets` and `label`.
struct Example {
  /// The inputs [rows, length]. The extra "lengths" is absent if no row of the data is padded.
  std::vector<int32_t> ids{};
  /// The extra "token_types". Empty if all are 0.
  std::vector<int32_t> token_types{};
  /// The targets [rows, length]: one for each id or, for an encoder-decoder, the tokens to write,
  /// which also give the extra "decoder_inputs".
  std::vector<int32_t> targets{};
  /// The targets [rows]. Validation holds out the same share of each label.
  std::optional<int32_t> label{};
  /// The fp32 extra "values" [rows, count], padded with 0.
  std::vector<float> values{};
  /// Further sequences of the record, such as a rejected answer. `part_of` gives their batch. For
  /// next-token prediction, each is packed as an example of its own.
  std::vector<Example> parts{};
  /// It goes into no batch. A prediction may read here what it needs of its record.
  std::vector<int32_t> memo{};
  /// The record's last answer did not fit whole, so what a model writes cannot be held against it.
  bool has_cut_answer = false;
};

/// One row for each example, as a model of that config reads it. It always has "lengths".
Batch pad_batch(const Context& context, std::span<const Example> examples,
                const TransformerConfig& config);

/// The batch of each example's `parts[index]`, which is padded to the same length.
Batch part_of(const Batch& batch, int64_t index);

/// The mean of `losses` [rows, ...], for a task whose examples have no single label or targets. An
/// epoch's last step of those is filled up with repeats, so a training batch has the fp32 extra
/// `kRowWeights` [rows]: 0 for a repeat, and 1 on average over a step. This follows it.
Tensor mean_over_rows(const Tensor& losses, const Batch& batch);
inline constexpr const char* kRowWeights = "row_weights";

/// What a task makes its examples with. It knows the run's tokenizer and keys, cuts what is too
/// long, and counts the records that the log must warn of.
class ExampleEncoder {
 public:
  virtual ~ExampleEncoder() = default;

  /// A text or a pair in the tokenizer's template, such as [CLS] text [SEP] pair [SEP].
  virtual Example input(const std::string& text, const std::string& pair = {}) = 0;
  /// Words that are already apart, in that template. The target of each word's first piece is the
  /// word's index, and all others are ignored.
  virtual Example words(const std::vector<std::string>& words) = 0;
  /// The targets of an encoder-decoder that is to write `text`.
  virtual std::vector<int32_t> completion(const std::string& text) = 0;
  /// With each next token that counts as a target. It has no ids if none counts.
  virtual Example next_tokens(const Document& document) = 0;
  /// What a model needs to write the document's last answer, or to go on with its text.
  virtual Example prompt(const Document& document) = 0;
  /// Its index in `labels`. For a mark of no label, such as -1, it is negative, and the record is
  /// dropped unless the head is for tags. Throws InputError for any other.
  virtual int32_t label(const std::string& name) = 0;
  /// The log will say how many records, and the first of them, "had no verb", or the like.
  virtual void warn(const std::string& problem) = 0;

  virtual const Tokenizer& tokenizer() const = 0;
  virtual const std::vector<std::string>& labels() const = 0;
  virtual HeadKind head() const = 0;
  /// The most ids that an example may have.
  virtual int64_t seq_len() const = 0;
};

/// One batch's part in a figure of validation, which is the sum of all totals over that of all
/// counts. With several elements, as macro F1 has one for each label, the figure is the mean of
/// those ratios that have a count. If none has, a score is 0, as in scikit-learn, and an error NaN.
struct Metric {
  /// Of letters, digits and underscores. The logs call it val_NAME. One that is named "loss" is
  /// taken for the loss, which saves validation a second forward pass. The total of one that is
  /// named "confusion" counts the records of each label, by rows, that were given each label.
  std::string name{};
  /// Floating-point, and of one size.
  Tensor total{};
  Tensor count{};
  /// It has an element for each label, and their ratios are reported in place of the mean.
  bool is_by_label = false;
};

/// From a metric's name to its figure for each label, which is NaN if its count is 0.
using LabelMetrics = std::map<std::string, std::vector<float>>;

/// What a model says of one record: the members of a line of `halfstep predict`.
struct Prediction {
  using Value = std::variant<bool, int64_t, float, std::string, std::vector<bool>,
                             std::vector<float>, std::vector<std::string>, std::vector<Prediction>>;

  /// Throws InputError unless it has a field of that name and type.
  template <class T>
  const T& at(std::string_view name) const {
    for (const auto& [key, value] : fields) {
      if (const T* found = std::get_if<T>(&value); found && key == name) return *found;
    }
    throw InputError{"the prediction has no field " + std::string{name} + " of that type"};
  }
  /// On one line.
  std::string to_json() const;

  std::vector<std::pair<std::string, Value>> fields{};
};

/// Examples whose answers are wanted.
struct Questions {
  std::vector<Example> examples{};
  Batch batch{};
};

/// What a run needs of a model. The functions are kept, so they capture the model by value.
struct Objective {
  /// A mean over the int32 targets that are not kIgnoredTarget or, without such targets,
  /// `mean_over_rows`.
  LossFunction loss{};
  /// For a batch of validation, under Inference. It may be absent. Like `loss`, it is captured in a
  /// graph for each shape, unless it moves values between the host and the device.
  std::function<std::vector<Metric>(const Batch&)> metrics{};
  /// One for each example, under Inference. It may be absent.
  std::function<std::vector<Prediction>(const Questions&)> predict{};
  /// In place of `predict`, and faster, since the device then never waits for the host. The first
  /// gives a row of values for each example, from a graph. The second makes a prediction of one.
  std::function<Tensor(const Batch&)> outputs{};
  std::function<Prediction(const Example&, std::span<const float> row)> prediction_of{};
  /// For a task that writes text, in place of `predict`: the model that generates its completions.
  std::shared_ptr<const Backbone> writer{};

  /// The loss is a mean over rows, even though the batch has int32 targets.
  bool is_mean_over_rows = false;
  /// The loss compares a step's records with each other. So it gets all of its rank's at once, and
  /// cuts them into `TaskModel::micro_batches` itself.
  bool takes_whole_step = false;
  /// The metrics read values on the host, so no graph is tried for them.
  bool has_metrics_on_host = false;
};

/// What a task builds on.
struct TaskModel {
  /// The tensors that a task adds here are trained, even with LoRA. They are saved, exported and
  /// loaded with the model. Those that it freezes are not, so it must load them itself each time.
  Parameters parameters;
  /// With its weights loaded, and any adapters.
  std::shared_ptr<const Backbone> backbone{};
  /// The names of the outputs of its head for labels.
  std::vector<std::string> labels{};
  std::optional<Tokenizer> tokenizer{};
  /// False if only `predict` will be called, which needs no teacher or the like.
  bool needs_loss = true;
  /// For a task with a `reference`: the starting model's number for each row of a batch or a part.
  std::function<Tensor(const Batch&)> reference{};
  /// The keys `train.grad_accum` and `preference.beta`.
  int64_t micro_batches = 1;
  float preference_beta = 0.1F;
};

/// How well a model suits a task. A model's natural task is the one that it was saved for.
enum class Fit : uint8_t { none, possible, natural };

/// A task's records, head, loss, metrics and prediction. A run does all else: it loads the model,
/// reads, holds out and batches the records, and saves.
struct Task {
  /// Of lower-case letters, digits and underscores. A run stores it as the key `task`.
  std::string name{};
  RecordSchema schema{};
  /// If absent, any model is possible.
  std::function<Fit(const TransformerConfig&)> fit{};
  /// For errors: the models that fit.
  std::string models = "model";

  /// It predicts each next token. So its examples share rows, which keep only their ids and
  /// targets, and plain text can take the place of its records.
  bool is_next_token = false;
  /// Its objective has a `writer`, for `predict`, `generate` and the samples of validation.
  bool writes_text = false;
  /// Gives the model a head with an output for each label that the records have.
  std::function<std::vector<std::string>(const Record&)> labels_of{};
  /// Or a head with this many outputs. With neither, the model keeps the head that it has.
  int64_t outputs = 0;
  /// For `task: auto`: false for a record that fits the schema but is meant for another task.
  std::function<bool(const Record&)> accepts{};

  /// The example of a record with its answer. One with no ids is dropped.
  std::function<Example(const Record&, ExampleEncoder&)> encode{};
  /// That of a record whose answer is to be predicted. It may be absent.
  std::function<Example(const Record&, ExampleEncoder&)> ask{};
  /// Called for each context that the model is put on.
  std::function<Objective(const TaskModel&)> build{};

  /// What the head of `labels_of` or `outputs` says. It becomes one for several labels if
  /// `has_several_labels` is true of any record.
  HeadKind head = HeadKind::one_label;
  std::function<bool(const Record&)> has_several_labels{};
  /// For metrics that compare a batch's records: how many a batch of validation has. 0 for any.
  int64_t validation_rows = 0;
  /// May change the examples of a file of answers, once they are all there.
  std::function<void(std::span<Example>)> finish{};
  /// May change the task, once its model is known.
  std::function<void(Task&, const TransformerConfig&)> adapt{};
  /// A number for each row. Before it trains, a run finds it with the starting model for each
  /// example and part, whose `values` it uses for that. Its checkpoints keep those numbers.
  std::function<Tensor(const Backbone&, const Batch&)> reference{};
  /// What `optimizer.lr: auto` comes to, for a task that the rates of a fine-tune do not suit.
  std::function<float(bool with_lora)> learning_rate{};
  /// It trains the vectors that `predict --embed` gives, so its export is a folder of
  /// sentence-transformers.
  bool embeds = false;
};

/// A value of the key `task`, to use or to change. Throws InputError for any other name.
Task task_named(const std::string& name);

}  // namespace hs
