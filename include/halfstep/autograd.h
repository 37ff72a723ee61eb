#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "halfstep/tensor.h"

namespace hs {
class BackwardPass;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// The same elements, as a tensor that collects its gradient in `grad()`.
Tensor variable(const Tensor& values);

/// Adds the gradient of the one-element `loss` to every parameter and variable that it depends on,
/// and frees what was saved for that.
void backward(const Tensor& loss);

/// The same for a result of any shape, given its `gradient`.
void backward(const Tensor& result, const Tensor& gradient);

/// Returns `work()` but keeps nothing that it saved: backward calls it again, under the same
/// autocast and with the same dropout masks. Capture by value all that it reads: a second run
/// that differs from the first is an InputError.
std::vector<Tensor> recompute(const Context& context, std::function<std::vector<Tensor>()> work);

/// While one exists, nothing is recorded or saved for backward.
class NoGrad {
 public:
  explicit NoGrad(Context context);
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  Context context_;
  bool was_recording_;
};

/// NoGrad with dropout switched off, for evaluation.
class Inference {
 public:
  explicit Inference(const Context& context);
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;
  ~Inference();

 private:
  Context context_;
  NoGrad no_grad_;
  bool had_dropout_;
};

/// An op's node in the backward pass. It runs under NoGrad, with autocast off.
class Backward {
 public:
  /// The gradient of an output. With several outputs, one that the loss does not use has no tensor.
  const Tensor& gradient(size_t output = 0) const;
  bool needs(size_t input) const;
  /// Adds to the gradient of an input, if it needs one.
  void accumulate(size_t input, const Tensor& gradient) const;

 private:
  friend class BackwardPass;
  struct Frame;

  explicit Backward(const Frame& frame) : frame_(&frame) {}

  const Frame* frame_;
};

using BackwardFunction = std::function<void(const Backward&)>;

/// Makes an op of your own differentiable: returns `output` as the result of `op` on `inputs`, with
/// `backward` put on the tape. Capture by value the tensors that `backward` needs.
Tensor record(std::string_view op, const std::vector<Tensor>& inputs, const Tensor& output,
              BackwardFunction backward);

/// The same for an op with several outputs.
std::vector<Tensor> record(std::string_view op, const std::vector<Tensor>& inputs,
                           std::vector<Tensor> outputs, BackwardFunction backward);

}  // namespace hs
