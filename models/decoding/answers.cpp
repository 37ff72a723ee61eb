#include <algorithm>

#include "halfstep/t5.h"
#include "models/decoding/sampler.h"
#include "src/base/require.h"

namespace hs {
namespace {

using Ids = std::vector<int32_t>;

/// Sources are padded to a multiple of this, so that the kernels meet few shapes.
constexpr int64_t kLengthStep = 16;

Batch batch_of(const Context& context, const std::vector<Ids>& sources) {
  Ids lengths;
  for (const Ids& source : sources) {
    require(!source.empty(), "generate", "a source needs at least one token");
    lengths.push_back(static_cast<int32_t>(source.size()));
  }
  const int64_t rows = std::ssize(sources);
  const int64_t length = (std::ranges::max(lengths) + kLengthStep - 1) / kLengthStep * kLengthStep;
  Ids ids(rows * length);
  for (int64_t i = 0; i < rows; ++i) std::ranges::copy(sources[i], ids.begin() + (i * length));
  return {.inputs = Tensor::from_ints(context, {rows, length}, ids),
          .extras = {{"lengths", Tensor::from_ints(context, {rows}, lengths)}}};
}

}  // namespace

std::vector<Ids> generate_answers(const T5& model, const std::vector<Ids>& sources,
                                  const GenerateOptions& options) {
  require(options.max_tokens >= 0, "generate", "max_tokens must be at least 0");
  if (sources.empty()) return {};
  const int64_t rows = std::ssize(sources);
  std::vector<Sampler> samplers(rows, Sampler{options});
  T5::Decoder decoder{model, batch_of(model.context(), sources)};
  std::vector<Ids> answers(rows);
  Ids newest(rows, static_cast<int32_t>(model.config().start_token));
  bool any_goes_on = true;
  for (int64_t drawn = 0; drawn < options.max_tokens && any_goes_on; ++drawn) {
    const Tensor logits = decoder.next_logits(Tensor::from_ints(model.context(), {rows}, newest));
    any_goes_on = false;
    for (int64_t row = 0; row < rows; ++row) {
      if (std::ssize(answers[row]) < drawn) continue;  // it has ended
      newest[row] = Sampler::read(samplers[row].draw(reshape(slice(logits, row, row + 1), {-1})));
      if (std::ranges::count(options.end_tokens, newest[row]) > 0) continue;
      answers[row].push_back(newest[row]);
      any_goes_on = true;
      if (options.on_token) options.on_token(newest[row]);
    }
  }
  return answers;
}

}  // namespace hs
