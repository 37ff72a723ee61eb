#include "src/generation/decoder.h"

#include "kernels/sample.h"
#include "src/generation/batch_shapes.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

/// A table's width costs a step nothing, so each is four times the last.
int64_t table_width_for(size_t pages) {
  size_t width = 16;
  while (width < pages) width *= 4;
  return static_cast<int64_t>(width);
}

Tensor on_device(const Context& context, const std::vector<int32_t>& values) {
  return values.empty() ? Tensor{} : Tensor::from_ints(context, {std::ssize(values)}, values);
}

kernels::TokenList list_of(const Tensor& ids) {
  return {data<int32_t>(ids), ids ? static_cast<int32_t>(ids.size()) : 0};
}

void write_start_of(const Tensor& tensor, const std::vector<int32_t>& values) {
  state_of(tensor.context())
      .host.upload(address_of(tensor), values.data(), std::ssize(values) * size_of(DType::int32));
}

}  // namespace

BatchDecoder::Step::Step(const Context& context, const StepShape& shape)
    : ids(uninitialized(context, {shape.rows, 1}, DType::int32)),
      positions(uninitialized(context, {shape.rows, 1}, DType::int32)),
      table(uninitialized(context, {shape.rows, shape.pages}, DType::int32)),
      texts(Tensor::zeros(context, {shape.text_tokens}, DType::int32)),
      rows(context, shape.rows),
      fractions(context, shape.rows) {
  if (shape.source_pages == 0) return;
  source_lengths = uninitialized(context, {shape.rows}, DType::int32);
  source_table = uninitialized(context, {shape.rows, shape.source_pages}, DType::int32);
}

BatchDecoder::BatchDecoder(const Backbone& model, const GenerateOptions& options, KvPages& pages)
    : model_(model),
      context_(model.context()),
      options_(options),
      pages_(pages),
      has_rules_(options.repetition_penalty != 1 || options.no_repeat_ngram_size > 0 ||
                 options.min_tokens > 0 || options.min_length > 0 || !options.banned.empty()),
      end_tokens_(on_device(context_, options.end_tokens)),
      graph_memory_(state_of(context_).allocator.make_pool()) {
  TokenIds banned;
  std::vector<int32_t> ends;
  for (const TokenIds& run : options.banned) {
    banned.insert(banned.end(), run.begin(), run.end());
    ends.push_back(static_cast<int32_t>(banned.size()));
  }
  banned_ = on_device(context_, banned);
  banned_ends_ = on_device(context_, ends);
}

void BatchDecoder::start(std::span<Sequence> batch) {
  const StepShape shape = shape_of(batch);
  Step& step = steps_.try_emplace(shape, context_, shape).first->second;
  current_ = &step;
  upload(batch, step);
  for (int64_t i = std::ranges::max_element(batch, {}, &Sequence::steps)->steps; i > 0; --i) {
    // The first step of a shape is not captured. It allocates what outlives a step, and keeps the
    // device busy while the second is.
    if (step.has_run && !step.graph && context_.kernels().graph) {
      step.graph.emplace(context_, graph_memory_, [&] { launch_step(step); });
    }
    step.graph ? step.graph->replay() : launch_step(step);
    step.has_run = true;
  }
}

std::vector<TokenIds> BatchDecoder::finish() const {
  const std::vector<kernels::DecodingRow> rows = current_->rows.read_all();
  const kernels::DecodingRow& last = rows[rows_.size() - 1];
  const TokenIds texts = view_of(current_->texts, {last.first + last.length}).to_ints();
  std::vector<TokenIds> drawn;
  for (size_t i = 0; i < rows_.size(); ++i) {
    const auto text = texts.begin() + rows[i].first;
    drawn.emplace_back(text + rows_[i].length, text + rows[i].length);
  }
  return drawn;
}

std::span<const int32_t> BatchDecoder::text_for_device(const Sequence& sequence) const {
  return std::span{sequence.text}.first(has_rules_ ? sequence.text.size() : 0);
}

BatchDecoder::StepShape BatchDecoder::shape_of(std::span<const Sequence> batch) const {
  const int64_t rows = padded_size(std::ssize(batch), context_);
  size_t pages = 0;
  size_t source_pages = 0;
  int64_t text_tokens = rows * kernels::kStepsOfARound;
  for (const Sequence& sequence : batch) {
    pages = std::max(pages, sequence.pages.size());
    source_pages = std::max(source_pages, sequence.source_pages.size());
    text_tokens += std::ssize(text_for_device(sequence));
  }
  return {rows, table_width_for(pages), source_pages > 0 ? table_width_for(source_pages) : 0,
          table_width_for(pages_for(text_tokens)) * kPageTokens};
}

void BatchDecoder::upload(std::span<Sequence> batch, const Step& step) {
  const int64_t count = step.ids.dim(0);
  std::vector<kernels::DecodingRow> rows(count);
  TokenIds ids(count);
  TokenIds texts;
  std::vector<int32_t> positions(count);
  std::vector<int32_t> source_lengths(count);
  std::vector<double> fractions(count);
  std::vector<std::span<const int32_t>> tables;
  std::vector<std::span<const int32_t>> source_tables;
  for (size_t i = 0; i < batch.size(); ++i) {
    Sequence& sequence = batch[i];
    const std::span text = text_for_device(sequence);
    rows[i].first = std::ssize(texts);
    rows[i].length = static_cast<int32_t>(text.size());
    rows[i].written = static_cast<int32_t>(sequence.written());
    rows[i].steps = static_cast<int32_t>(sequence.steps);
    std::generate_n(rows[i].fractions, sequence.steps, [&] { return sequence.random.fraction(); });
    texts.insert(texts.end(), text.begin(), text.end());
    texts.resize(texts.size() + kernels::kStepsOfARound);
    ids[i] = sequence.text.back();
    positions[i] = static_cast<int32_t>(sequence.position());
    source_lengths[i] = static_cast<int32_t>(sequence.source.size());
    fractions[i] = rows[i].fractions[0];
    tables.emplace_back(sequence.pages);
    source_tables.emplace_back(sequence.source_pages);
  }
  const auto write_table = [&](const Tensor& table, const auto& lists) {
    write_start_of(table, padded_table(lists, count, table.dim(1), PagePool::kScratchPage));
  };
  step.rows.write(rows);
  step.fractions.write(fractions);
  write_start_of(step.ids, ids);
  write_start_of(step.positions, positions);
  write_table(step.table, tables);
  if (has_rules_) write_start_of(step.texts, texts);
  if (step.source_table) {
    write_start_of(step.source_lengths, source_lengths);
    write_table(step.source_table, source_tables);
  }
  rows.resize(batch.size());
  rows_ = std::move(rows);
}

void BatchDecoder::launch_step(const Step& step) const {
  const int64_t rows = step.ids.dim(0);
  AttentionInputs inputs{
      .positions = step.positions,
      .cache = {&pages_, reshape(step.positions, {rows}), step.table, step.positions}};
  if (step.source_table) inputs.source_cache = {&pages_, step.source_lengths, step.source_table};
  Tensor logits = model_.head()(reshape(model_.decode(step.ids, inputs), {rows, -1}));
  if (has_rules_) {
    logits = cast(logits, DType::fp32);
    apply_rules(step, logits);
  }

  const int64_t classes = std::min(logits.dim(1), options_.vocab_size);
  const int64_t top_k = options_.top_k > 0 ? std::min(options_.top_k, classes) : classes;
  const Tensor drawn = uninitialized(context_, {rows}, DType::int32);
  launch(context_, kernels::Sample{in(logits), rows, logits.dim(1), static_cast<int32_t>(classes),
                                   options_.temperature, static_cast<int32_t>(top_k),
                                   options_.top_p, data<int32_t>(drawn), 0, step.fractions.data()});
  launch(context_,
         kernels::Advance{rows, step.rows.data(), data<int32_t>(step.texts), data<int32_t>(drawn),
                          list_of(end_tokens_), data<int32_t>(step.ids),
                          data<int32_t>(step.positions), step.fractions.data()});
}

void BatchDecoder::apply_rules(const Step& step, const Tensor& logits) const {
  const Tensor originals = uninitialized(context_, step.texts.shape(), DType::fp32);
  launch(context_, kernels::LogitRules{.count = logits.dim(0),
                                       .rows = step.rows.data(),
                                       .texts = data<int32_t>(step.texts),
                                       .logits = data<float>(logits),
                                       .classes = logits.dim(1),
                                       .originals = data<float>(originals),
                                       .repetition_penalty = options_.repetition_penalty,
                                       .no_repeat_ngram_size = options_.no_repeat_ngram_size,
                                       .min_tokens = options_.min_tokens,
                                       .min_length = options_.min_length,
                                       .end_tokens = list_of(end_tokens_),
                                       .banned = data<int32_t>(banned_),
                                       .banned_ends = list_of(banned_ends_)});
}

}  // namespace hs
