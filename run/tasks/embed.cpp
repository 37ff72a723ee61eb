// A model learns vectors in which a text is nearer to its positive than to the positives and
// negatives of all the other records of its step.
#include "run/tasks/embed.h"

#include <cmath>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "run/data/examples.h"
#include "run/tasks/joined_parts.h"
#include "run/tasks/sentence_steps.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

/// What the cosines are multiplied by, as in sentence-transformers.
constexpr float kCosineScale = 20;
constexpr int64_t kValidationRecords = 64;
constexpr int64_t kValidationTokens = 16384;  // at a time

/// A text's `values` tell it from any other: two positive numbers of 24 bits, which fp32 holds.
/// They are zeros for a text that only fills its place.
constexpr int64_t kIdentityWidth = 2;

using VectorsOf = std::function<Tensor(const Batch&)>;

Fit fit_for_embed(const TransformerConfig& model) {
  if (model.inputs().kind == ModelKind::encoder_decoder) return Fit::none;
  return has_sentence_steps(model) && model.labels == 0 ? Fit::natural : Fit::possible;
}

Example identified(Example text) {
  constexpr uint64_t kMask = (1U << 24) - 1;
  const uint64_t hash = hash_of_tokens(text);
  text.values = {static_cast<float>((hash & kMask) + 1),
                 static_cast<float>((hash >> 24 & kMask) + 1)};
  return text;
}

Example text_with_positive(const SentenceSteps& steps, const Record& record,
                           ExampleEncoder& encoder) {
  const auto input = [&](const std::string& text) {
    return identified(encoder.input(steps.prepared(text)));
  };
  Example example = input(record.text(record.format().needed.front()));
  example.parts.push_back(input(record.text("positive")));
  const std::string negative = record.text("negative");
  if (!negative.empty()) example.parts.push_back(input(negative));
  return example;
}

/// The records of a batch need as many parts.
void fill_missing_negatives(std::span<Example> examples) {
  const auto has_negative = [](const Example& example) { return example.parts.size() > 1; };
  if (std::ranges::none_of(examples, has_negative)) return;
  for (Example& example : examples) {
    if (has_negative(example)) continue;
    example.parts.push_back(
        {.ids = {example.ids.front()}, .values = std::vector<float>(kIdentityWidth)});
  }
}

/// With several chunks, backward runs each again, so that only one's activations are held at a
/// time.
Tensor vectors_in_chunks(const VectorsOf& vectors_of, const Batch& texts, int64_t chunk_rows) {
  const int64_t rows = texts.inputs.dim(0);
  if (chunk_rows >= rows) return vectors_of(texts);
  std::vector<Tensor> vectors;
  for (int64_t first = 0; first < rows; first += chunk_rows) {
    const Batch chunk = texts.map(
        [&](const Tensor& all) { return slice(all, first, std::min(first + chunk_rows, rows)); });
    vectors.push_back(
        recompute(texts.inputs.context(), [=] { return std::vector{vectors_of(chunk)}; })[0]);
  }
  return concat(vectors);
}

/// From [kinds, rows, width] to [kinds, ranks * rows, width]. Every rank then finds the loss of the
/// whole step, and takes the gradient of its own rows. The ranks' gradients are averaged, so that
/// one is multiplied by their number.
Tensor from_all_ranks(const Tensor& own) {
  const Ranks& ranks = own.context().ranks();
  if (ranks.count() == 1) return own;
  const Tensor all = repeat(own.detach(), 0, ranks.count());
  exchange(kernels::Collective::Kind::all_gather, all);
  const Tensor live =
      add(own.detach(), scale(sub(own, own.detach()), static_cast<float>(ranks.count())));
  std::vector<Tensor> pieces;
  pieces.reserve(ranks.count());
  for (int rank = 0; rank < ranks.count(); ++rank)
    pieces.push_back(rank == ranks.rank() ? live
                                          : reshape(slice(all, rank, rank + 1), own.shape()));
  return concat(pieces, 1);
}

/// [kinds, rows, width] each: the texts, the positives and any negatives.
struct EmbeddedTexts {
  Tensor vectors;
  Tensor identities;
};

EmbeddedTexts embed_all(const VectorsOf& vectors_of, const Batch& texts, int64_t rows,
                        int64_t chunk_rows) {
  const Tensor vectors = vectors_in_chunks(vectors_of, texts, chunk_rows);
  const Autocast off{vectors.context(), Precision::fp32};
  return {reshape(unit_vectors(vectors), {-1, rows, vectors.dim(1)}),
          reshape(texts.at("values"), {-1, rows, kIdentityWidth})};
}

/// [a's rows, b's rows]: 1 where two texts are the same.
Tensor are_same_texts(const Tensor& a, const Tensor& b) {
  return eq(sum(ne(reshape(a, {-1, 1, kIdentityWidth}), reshape(b, {-1, kIdentityWidth})), 2), 0);
}

/// [rows, candidates], of which candidate i is row i's positive. A candidate is no negative if it
/// is the text itself, the same as its positive, or a positive of the same text.
Tensor candidate_scores(const EmbeddedTexts& all) {
  const Context& context = all.vectors.context();
  const int64_t kinds = all.vectors.dim(0);
  const int64_t rows = all.vectors.dim(1);
  const auto kind = [](const Tensor& x, int64_t first, int64_t end) {
    return reshape(slice(x, first, end), {-1, x.dim(2)});
  };
  const Tensor texts = kind(all.identities, 0, 1);
  const Tensor candidates = kind(all.identities, 1, kinds);
  const Tensor places = arange(context, candidates.dim(0));
  const Tensor owners = reshape(repeat(texts, 0, kinds - 1), {-1, kIdentityWidth});
  Tensor is_hidden = add(are_same_texts(texts, candidates),
                         are_same_texts(kind(all.identities, 1, 2), candidates));
  is_hidden = add(is_hidden, mul(are_same_texts(texts, owners), lt(places, rows)));
  is_hidden = add(is_hidden, eq(sum(candidates, 1), 0));
  is_hidden = mul(is_hidden, ne(places, reshape(arange(context, rows), {-1, 1})));
  const Tensor cosines =
      matmul(kind(all.vectors, 0, 1), kind(all.vectors, 1, kinds), {.transpose_b = true});
  constexpr float kHidden = -1e4F;  // its exponential is 0
  return where(is_hidden, kHidden, scale(cosines, kCosineScale));
}

/// A row that only fills the step has no loss, and its texts are no one's negatives.
Tensor whole_step_loss(const EmbeddedTexts& own, const Batch& batch) {
  const Context& context = own.vectors.context();
  const Autocast off{context, Precision::fp32};
  const Tensor given = batch.find(kRowWeights);
  const Tensor weights = from_all_ranks(
      reshape(given ? given : Tensor::full(context, {batch.inputs.dim(0)}, 1), {1, -1, 1}));
  const Tensor scores = candidate_scores(
      {from_all_ranks(own.vectors), mul(from_all_ranks(own.identities), gt(weights, 0))});
  const Tensor losses =
      cross_entropy(scores, arange(context, scores.dim(0)), {.reduction = Reduction::none});
  return mean(mul(losses, reshape(weights, {-1})));
}

Objective embed_objective(const TaskModel& model, const std::string& prompt_name) {
  const Context context = model.parameters.context();
  const VectorsOf vectors_of =
      SentenceSteps{context, model.backbone->config(), prompt_name}.vectors_of(model);
  const auto loss = [=, chunks = model.micro_batches](const Batch& batch) {
    const Batch texts = joined_parts(batch);
    const int64_t chunk_rows = (texts.inputs.dim(0) + chunks - 1) / chunks;
    return whole_step_loss(embed_all(vectors_of, texts, batch.inputs.dim(0), chunk_rows), batch);
  };
  const auto metrics = [=](const Batch& batch) {
    const int64_t rows = batch.inputs.dim(0);
    const EmbeddedTexts all =
        embed_all(vectors_of, joined_parts(batch), rows,
                  std::max<int64_t>(kValidationTokens / batch.inputs.dim(1), 1));
    const Autocast off{context, Precision::fp32};
    const Tensor scores = candidate_scores(all);
    const Tensor own = arange(context, rows);
    const Tensor count = Tensor::full(context, {}, static_cast<float>(rows));
    return std::vector<Metric>{
        {"loss", cross_entropy(scores, own, {.reduction = Reduction::sum}), count},
        {"accuracy", sum(eq(argmax(scores), own)), count}};
  };
  return {.loss = loss,
          .metrics = metrics,
          .outputs = vectors_of,
          .prediction_of =
              [](const Example& /*text*/, std::span<const float> vector) {
                return Prediction{{{"embedding", std::vector(vector.begin(), vector.end())}}};
              },
          .takes_whole_step = true};
}

/// A step that is not supported matters only once a record is read, and an export reads none.
void follow_folder(Task& task, const TransformerConfig& model) {
  Task fitted;
  try {
    fitted = embed_task_for(model);
  } catch (const InputError& error) {
    fitted.encode =
        fitted.ask = [problem = std::string{error.what()}](
                         const Record&, ExampleEncoder&) -> Example { throw InputError{problem}; };
  }
  if (!task.encode) task.encode = fitted.encode;
  if (!task.ask) task.ask = fitted.ask;
}

}  // namespace

Task embed_task() {
  const auto with = [](const char* text) { return RecordFormat{{text, "positive"}, {"negative"}}; };
  return {.name = "embed",
          .schema = {.formats = {with("text"), with("anchor"), with("query")},
                     .questions = {{.needed = {"text"}, .optional = {"text_pair"}}},
                     .example = "{text: question, positive: answer}"},
          .fit = fit_for_embed,
          .models = "encoder or language model",
          .build = [](const TaskModel& model) { return embed_objective(model, ""); },
          .validation_rows = kValidationRecords,
          .finish = fill_missing_negatives,
          .adapt = follow_folder,
          .embeds = true};
}

Task embed_task_for(const TransformerConfig& model, const std::string& prompt_name) {
  const SentenceSteps steps{Context{Device::cpu(), {.log = nullptr}}, model, prompt_name};
  Task task = embed_task();
  task.encode = [steps](const Record& record, ExampleEncoder& encoder) {
    return text_with_positive(steps, record, encoder);
  };
  task.ask = [steps](const Record& record, ExampleEncoder& encoder) {
    return encoder.input(steps.prepared(record.text("text")),
                         steps.prepared(record.text("text_pair"), false));
  };
  task.build = [prompt_name](const TaskModel& built) {
    return embed_objective(built, prompt_name);
  };
  return task;
}

}  // namespace hs
