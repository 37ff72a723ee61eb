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

  Shape shape;
  DType dtype;
  Tensor gradient;
  /// Whether `gradient` holds anything. If not, the next write replaces it: nothing is ever zeroed.
  bool filled = false;
  bool frozen = false;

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

 private:
  std::map<int64_t, Entry> entries_;
  int64_t next_ = 0;
  std::vector<Entry> discarded_;
  bool discarding_ = false;
};

Tape& tape_of(const Context& context);

/// Whether an op on `inputs` would go on the tape.
bool will_record(const std::vector<Tensor>& inputs);

/// `record`, whether or not an input needs a gradient.
std::vector<Tensor> put_on_tape(std::string_view op, const std::vector<Tensor>& inputs,
                                std::vector<Tensor> outputs, BackwardFunction backward);

}  // namespace hs
