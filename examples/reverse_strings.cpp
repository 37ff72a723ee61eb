// An encoder-decoder with cross-attention learns to reverse strings of varied length. A batch is
// padded to a multiple of four letters and carries its lengths as a tensor, so that a few graphs
// serve all batches.
#include <halfstep/halfstep.h>

#include <algorithm>
#include <iostream>
#include <random>

#include "device_argument.h"

namespace {

using hs::Tensor;

constexpr int32_t kLetters = 10;
constexpr int32_t kBoundary = kLetters;  // starts the decoder's input, and ends its target
constexpr int64_t kLongest = 11;
constexpr int64_t kDim = 64;
constexpr int64_t kHeads = 4;

struct Attention {
  Attention(hs::Parameters& p, const std::string& name)
      : norm(p, name + ".norm", kDim),
        query(p, name + ".query", kDim, kDim, {.init_deviation = 0.1F}),
        key(p, name + ".key", kDim, kDim, {.init_deviation = 0.1F}),
        value(p, name + ".value", kDim, kDim),
        output(p, name + ".output", kDim, kDim) {}

  /// Attends to `memory` or, without one, to `x` itself.
  Tensor operator()(const Tensor& x, const Tensor& memory, bool causal,
                    const hs::AttentionMask& mask) const {
    const Tensor normalized = norm(x);
    const Tensor& source = memory ? memory : normalized;
    return hs::add(
        x, output(hs::scaled_dot_product_attention(query(normalized), key(source), value(source),
                                                   {.heads = kHeads, .causal = causal}, mask)));
  }

  hs::FusedRMSNorm norm;
  hs::Linear query;
  hs::Linear key;
  hs::Linear value;
  hs::Linear output;
};

struct FeedForward {
  FeedForward(hs::Parameters& p, const std::string& name)
      : norm(p, name + ".norm", kDim), mlp(p, name, kDim, 2 * kDim) {}

  Tensor operator()(const Tensor& x) const { return hs::add(x, mlp(norm(x))); }

  hs::FusedRMSNorm norm;
  hs::Mlp mlp;
};

class EncoderDecoder {
 public:
  explicit EncoderDecoder(hs::Parameters& p)
      : letters_(p, "letters", kLetters + 1, kDim, 0.3F),
        positions_(p, "positions", kLongest + 1, kDim, 0.3F),
        encoder_attention_(p, "encoder.attention"),
        encoder_mlp_(p, "encoder.mlp"),
        encoder_norm_(p, "encoder.norm", kDim),
        self_attention_(p, "decoder.self_attention"),
        cross_attention_(p, "decoder.cross_attention"),
        decoder_mlp_(p, "decoder.mlp"),
        decoder_norm_(p, "decoder.norm", kDim),
        head_(p, "head", kDim, kLetters + 1) {}

  /// The logits of the letter after each of `written`.
  Tensor operator()(const Tensor& source, const Tensor& lengths, const Tensor& written) const {
    const hs::AttentionMask real_letters{.key_lengths = lengths};
    const Tensor memory =
        encoder_norm_(encoder_mlp_(encoder_attention_(embed(source), {}, false, real_letters)));
    Tensor x = self_attention_(embed(written), {}, true, {});
    x = cross_attention_(x, memory, false, real_letters);
    return head_(decoder_norm_(decoder_mlp_(x)));
  }

 private:
  Tensor embed(const Tensor& ids) const {
    return hs::add(letters_(ids), hs::slice(positions_.weight, 0, ids.dim(1)));
  }

  hs::Embedding letters_;
  hs::Embedding positions_;
  Attention encoder_attention_;
  FeedForward encoder_mlp_;
  hs::FusedRMSNorm encoder_norm_;
  Attention self_attention_;
  Attention cross_attention_;
  FeedForward decoder_mlp_;
  hs::FusedRMSNorm decoder_norm_;
  hs::Linear head_;
};

/// `rows` strings of up to `longest` letters, each with a boundary after it.
hs::Batch make_batch(const hs::Context& context, int64_t rows, int64_t longest,
                     std::mt19937& random) {
  const int64_t width = (longest + 4) / 4 * 4;
  std::vector<int32_t> source(rows * width, kBoundary);
  std::vector<int32_t> written(rows * width, kBoundary);
  std::vector<int32_t> targets(rows * width, hs::kIgnoredTarget);
  std::vector<int32_t> lengths;
  for (int64_t first = 0; first < rows * width; first += width) {
    const auto length = static_cast<int32_t>(1 + random() % longest);
    for (int64_t i = 0; i < length; ++i) {
      const auto letter = static_cast<int32_t>(random() % kLetters);
      source[first + length - 1 - i] = targets[first + i] = written[first + i + 1] = letter;
    }
    targets[first + length] = kBoundary;
    lengths.push_back(length + 1);
  }
  return {.inputs = Tensor::from_ints(context, {rows, width}, source),
          .targets = Tensor::from_ints(context, {rows, width}, targets),
          .extras = {{"lengths", Tensor::from_ints(context, {rows}, lengths)},
                     {"written", Tensor::from_ints(context, {rows, width}, written)}}};
}

/// The share of the strings that greedy decoding reverses without a mistake.
float share_reversed(const EncoderDecoder& model, const hs::Batch& batch) {
  const hs::Inference inference{batch.inputs.context()};
  Tensor written = hs::slice_axis(batch.at("written"), 1, 0, 1);
  for (int64_t i = 0; i < batch.targets.dim(1); ++i) {
    const Tensor next = hs::argmax(model(batch.inputs, batch.at("lengths"), written));
    written = hs::concat({written, hs::slice_axis(next, 1, i, i + 1)}, 1);
  }
  const Tensor wrong = hs::ne(hs::slice_axis(written, 1, 1, written.dim(1)), batch.targets);
  const Tensor mistakes =
      hs::sum(hs::where(hs::eq(batch.targets, hs::kIgnoredTarget), 0, wrong), 1);
  return hs::mean(hs::eq(mistakes, 0)).item();
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kSteps = 600;
  const hs::Context context{device_argument(argc, argv)};
  hs::Parameters parameters{context, hs::best_precision(context.device())};
  const EncoderDecoder model{parameters};
  const hs::FusedAdam adam{
      parameters,
      {.lr = 5e-3F, .clip_norm = 1, .schedule = {hs::Schedule::Kind::cosine, 30, kSteps}}};

  int captures = 0;
  hs::TrainStep step{adam, [&](const hs::Batch& batch) {
                       ++captures;
                       return hs::cross_entropy(
                           model(batch.inputs, batch.at("lengths"), batch.at("written")),
                           batch.targets);
                     }};
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): the run should repeat
  for (int i = 0; i < kSteps; ++i) step(make_batch(context, 48, kLongest - i % 3 * 4, random));

  const float loss = step.finish().loss;
  const float reversed = share_reversed(model, make_batch(context, 200, kLongest, random));
  std::cout << "loss " << loss << " with " << captures << " graphs; " << 100 * reversed
            << "% of new strings reversed on " << context.device_name() << '\n';
  return reversed > 0.95F && captures == 3 ? 0 : 1;
}
