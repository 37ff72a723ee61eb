#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/autograd.h"

namespace hs {

class Tape;

/// Where one tensor's gradient gathers. Reshaped and autocast forms of the tensor share it.
struct GradientSlot {
  explicit GradientSlot(const Tensor& tensor) : shape(tensor.shape()), dtype(tensor.dtype()) {}
  GradientSlot(const GradientSlot&) = delete;
  GradientSlot& operator=(const GradientSlot&) = delete;
  ~GradientSlot();

  /// A parameter or a variable, as opposed to the output of a recorded op.
  bool is_leaf() const { return !tape; }
  bool is_older_than(int64_t number) const { return is_leaf() || entry < number; }

  Shape shape;
  DType dtype;
  Tensor gradient;
  /// Whether `gradient` holds anything. If not, the next write replaces it: nothing is ever zeroed.
  bool filled = false;
  bool frozen = false;
  /// For a leaf: the capture in which `filled` was last settled, or 0.
  int64_t settled_in = 0;
  /// For a leaf whose gradient carries a loss scale: the version of the gradient's storage then.
  std::optional<int64_t> scaled_at_version;

  std::shared_ptr<Tape> tape;
  int64_t entry = 0;
  size_t output = 0;
};

/// The ops recorded on one context, in order. An entry leaves when backward has run it or when its
/// outputs are gone, so a forward pass that is never differentiated frees itself.
class Tape {
 public:
  struct Entry {
    std::vector<std::shared_ptr<GradientSlot>> inputs;  // null where no gradient is needed
    std::string op;
    size_t outputs;
    BackwardFunction backward;
    /// By the clock of the OverwriteLog, which `watch` keeps running.
    int64_t recorded_at;
    std::shared_ptr<void> watch;
    int64_t capture;  // 0 outside one
    size_t outputs_gone = 0;
  };

  /// Returns the entry's number.
  int64_t append(Entry entry);
  /// Nothing if the entry has already left.
  std::optional<Entry> take(int64_t number);
  void note_output_gone(int64_t number);

  int64_t next_number() const { return next_; }
  /// The leaves that the entries from `first` on read, each with the first of those that does.
  std::map<std::shared_ptr<GradientSlot>, int64_t> leaves_from(int64_t first) const;
  /// All that those entries read from before `first`, in their order.
  std::vector<const GradientSlot*> sources_from(int64_t first) const;

 private:
  std::map<int64_t, Entry> entries_;
  int64_t next_ = 0;
  std::vector<Entry> discarded_;
  bool discarding_ = false;
};

/// Whether the gradient of a leaf is still multiplied by a loss scale.
bool has_scaled_gradient(const Tensor& leaf);

/// Checks an op's outputs, and cuts them off from whatever made them.
std::vector<Tensor> detached_outputs(std::string_view op, std::vector<Tensor> outputs);

/// Whether an op on `inputs` would go on the tape.
bool will_record(const std::vector<Tensor>& inputs);

/// `record` for detached `outputs`, whether or not an input needs a gradient.
std::vector<Tensor> put_on_tape(std::string_view op, const std::vector<Tensor>& inputs,
                                std::vector<Tensor> outputs, BackwardFunction backward);

}  // namespace hs
