#include "run/inference/predict_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "run/data/padded_rows.h"
#include "run/training/devices.h"
#include "run/training/forward_passes.h"
#include "src/base/require.h"

namespace hs {
namespace {

/// Of a window's predictions, and of the outputs that wait on the device.
constexpr int64_t kMostHeldBytes = 32 << 20;
constexpr int64_t kBatchesOfWindow = 64;

bool has_only_finite_numbers(const Prediction& prediction) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return std::ranges::all_of(prediction.fields, [&](const auto& field) {
    const auto* one = std::get_if<float>(&field.second);
    const auto* many = std::get_if<std::vector<float>>(&field.second);
    return (!one || is_finite(*one)) && (!many || std::ranges::all_of(*many, is_finite));
  });
}

class RowPredictor {
 public:
  RowPredictor(QuestionReader& reader, const RowPredictions& options)
      : reader_(reader),
        options_(options),
        context_(options.model.context),
        objective_(options.model.objective),
        limit_{fastest_batch_tokens(context_.device()), options.batch_size},
        passes_(context_, "prediction", objective_.outputs) {}

  void run() {
    for (;;) {
      // The answers that are due go out before a wait for the next question.
      std::optional<Question> first =
          context_.device().is_cuda() ? reader_.next(false) : std::nullopt;
      if (!first) {
        give_out(std::ssize(done_));
        first = reader_.next(true);
      }
      if (!first) return;
      answer_window(read_window(std::move(*first)));
    }
  }

 private:
  using Indices = std::vector<int64_t>;

  /// It leaves their origins in `window_`.
  PaddedExamples read_window(Question first) {
    const TransformerConfig& model = options_.reading.model;
    const int64_t most_records =
        kMostHeldBytes / (4 * std::max({model.labels, model.dim, int64_t{512}}));
    std::vector<Example> examples;
    int64_t tokens = 0;
    for (std::optional question{std::move(first)}; question; question = reader_.next(false)) {
      tokens += count_tokens({&question->example, 1});
      examples.push_back(std::move(question->example));
      window_.push_back(std::move(question->origin));
      const bool is_full =
          tokens >= kBatchesOfWindow * limit_.tokens || std::ssize(examples) >= most_records;
      if (is_full && std::ssize(examples) >= limit_.rows.value_or(1)) break;
    }
    PaddedExamples padded{std::move(examples), model, options_.reading.seq_len};
    padded.pad_less();
    return padded;
  }

  void answer_window(const PaddedExamples& examples) {
    const std::vector<Indices> batches = examples.in_batches(examples.size(), limit_);
    const int64_t share = 1 + (std::ssize(done_) / std::ssize(batches));
    for (const Indices& indices : batches) {
      objective_.predict || !objective_.outputs ? ask(examples, indices) : start(examples, indices);
      give_out(share);
      if (unread_bytes_ > kMostHeldBytes) read_outputs(examples);
    }
    read_outputs(examples);
    std::ranges::move(window_, std::back_inserter(done_));
    window_.clear();
  }

  void ask(const PaddedExamples& examples, const Indices& indices) {
    Questions questions{{}, examples.batch(context_, indices, examples.lengths_for(indices))};
    for (const int64_t index : indices) questions.examples.push_back(examples[index]);
    std::vector<Prediction> answers = answer(objective_, options_.model.parameters, questions);
    for (size_t i = 0; i < indices.size(); ++i) note(indices[i], std::move(answers[i]));
  }

  void start(const PaddedExamples& examples, const Indices& indices) {
    require(objective_.prediction_of != nullptr, "Task", "its outputs need a prediction_of");
    const Lengths lengths = examples.lengths_for(indices);
    Indices rows = indices;
    if (context_.device().is_cuda()) {  // where a new shape costs more than a few rows
      const auto most = static_cast<size_t>(limit_.rows_of(lengths.inputs));
      rows.resize(std::min(std::bit_ceil(rows.size()), most), rows.back());
    }
    const Inference inference{context_};
    const Autocast autocast{context_, options_.model.parameters.amp()};
    const Tensor outputs = passes_(examples.batch(context_, rows, lengths));
    require(outputs.rank() > 0 && outputs.dim(0) == std::ssize(rows), "Task",
            "its outputs have the shape ", outputs.shape(), " for ", rows.size(), " examples");
    unread_bytes_ += 4 * outputs.size();
    unread_.emplace_back(indices, outputs);
  }

  void read_outputs(const PaddedExamples& examples) {
    for (const auto& [indices, outputs] : unread_) {
      const std::vector<float> values = outputs.to_floats();
      const size_t width = values.size() / outputs.dim(0);
      for (size_t row = 0; row < indices.size(); ++row) {
        note(indices[row], objective_.prediction_of(examples[indices[row]],
                                                    std::span{values}.subspan(row * width, width)));
      }
    }
    unread_.clear();
    unread_bytes_ = 0;
  }

  void note(int64_t index, Prediction prediction) {
    if (!has_only_finite_numbers(prediction))
      throw Error{"the model's result is not finite" + options_.model.advice_on_overflow()};
    std::ranges::move(prediction.fields, std::back_inserter(window_[index].fields));
  }

  void give_out(int64_t count) {
    for (; count > 0 && !done_.empty(); --count) {
      options_.take(std::move(done_.front()));
      done_.pop_front();
    }
  }

  QuestionReader& reader_;
  const RowPredictions& options_;
  Context context_;
  const Objective& objective_;
  BatchLimit limit_;
  ForwardPasses passes_;

  std::vector<std::pair<Indices, Tensor>> unread_;
  int64_t unread_bytes_ = 0;
  std::vector<Prediction> window_;
  std::deque<Prediction> done_;
};

}  // namespace

void predict_rows(QuestionReader& reader, const RowPredictions& options) {
  RowPredictor{reader, options}.run();
}

}  // namespace hs
