#pragma once

#include <compare>
#include <map>

#include "halfstep/generate.h"
#include "kernels/decoding.h"
#include "src/generation/sequence.h"
#include "src/tensor/captured_graph.h"
#include "src/tensor/device_array.h"

namespace hs {

/// Takes the sequences of a batch through a round of steps. Each step is the replay of a graph that
/// runs the model, draws a token for each row, and makes that the row's next input.
class BatchDecoder {
 public:
  BatchDecoder(const Backbone& model, const GenerateOptions& options, KvPages& pages);

  /// Starts each sequence's `steps`, and on a GPU does not wait for them.
  void start(std::span<Sequence> batch);
  /// Waits, and gives the tokens that each drew. An end token, or -1 for a failed draw, is its
  /// last.
  std::vector<TokenIds> finish() const;

  /// Call it when the pages have moved.
  void forget_graphs() { steps_.clear(); }

 private:
  struct StepShape {
    auto operator<=>(const StepShape&) const = default;

    int64_t rows;
    int64_t pages;
    int64_t source_pages;
    int64_t text_tokens;
  };

  /// What a step reads and writes.
  struct Step {
    Step(const Context& context, const StepShape& shape);

    Tensor ids;
    Tensor positions;
    Tensor table;
    Tensor source_lengths;
    Tensor source_table;
    Tensor texts;
    DeviceArray<kernels::DecodingRow> rows;
    DeviceArray<double> fractions;
    bool has_run = false;
    std::optional<CapturedGraph> graph;
  };

  /// Only the logit rules read a text, so without them the device gets none.
  std::span<const int32_t> text_for_device(const Sequence& sequence) const;
  StepShape shape_of(std::span<const Sequence> batch) const;
  void upload(std::span<Sequence> batch, const Step& step);
  void launch_step(const Step& step) const;
  void apply_rules(const Step& step, const Tensor& logits) const;

  const Backbone& model_;
  const Context& context_;
  const GenerateOptions& options_;
  KvPages& pages_;
  bool has_rules_;
  Tensor end_tokens_;
  Tensor banned_;
  Tensor banned_ends_;

  std::shared_ptr<Pool> graph_memory_;
  std::map<StepShape, Step> steps_;

  // Of the round that has started.
  const Step* current_ = nullptr;
  std::vector<kernels::DecodingRow> rows_;
};

}  // namespace hs
