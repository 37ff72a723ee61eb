#include "src/generation/first_pass.h"

#include "src/generation/batch_shapes.h"

namespace hs {
namespace {

/// Enough to keep the device busy for as long as the host takes to launch a pass, and no more,
/// since its activations compete with the cache for memory.
int64_t tokens_of_a_pass(const Backbone& model) {
  if (!model.context().device().is_cuda()) return 1024;
  return std::clamp<int64_t>((1 << 23) / model.config().dim, 2048, 16384);
}

Tensor table_of(const Context& context, const std::vector<std::span<const int32_t>>& lists,
                int64_t rows, int64_t width, int32_t padding) {
  return Tensor::from_ints(context, {rows, width}, padded_table(lists, rows, width, padding));
}

/// The prompts are packed: each page of tokens is a row of the batch, which attends to the pages
/// before it. A layer appends all its rows before any attends, so those may be in the same pass.
class PackedPages {
 public:
  PackedPages(const Backbone& model, KvPages& pages) : model_(model), pages_(pages) {}

  void add(const Sequence& sequence, int64_t page) {
    const int64_t first = page * kPageTokens;
    ids_.push_back(sequence.visible().subspan(first));
    tables_.emplace_back(sequence.pages);
    lengths_.push_back(static_cast<int32_t>(first));
    last_positions_.push_back(static_cast<int32_t>(sequence.position()));
    // Padding repeats the last position, since a model may have learned no later one.
    for (int64_t position = first; position < first + kPageTokens; ++position) {
      positions_.push_back(static_cast<int32_t>(std::min(position, sequence.position())));
    }
    if (std::ssize(positions_) >= tokens_of_a_pass(model_)) run();
  }

  void run() {
    if (ids_.empty()) return;
    const Context& context = model_.context();
    const int64_t rows = std::ssize(ids_);
    const int64_t width = std::ranges::max(lengths_) / kPageTokens + 1;
    model_.decode(table_of(context, ids_, rows, kPageTokens, 0),
                  {.positions = Tensor::from_ints(context, {rows, kPageTokens}, positions_),
                   .cache = {&pages_, Tensor::from_ints(context, {rows}, lengths_),
                             table_of(context, tables_, rows, width, PagePool::kScratchPage),
                             Tensor::from_ints(context, {rows}, last_positions_)}});
    ids_.clear();
    tables_.clear();
    lengths_.clear();
    last_positions_.clear();
    positions_.clear();
  }

 private:
  const Backbone& model_;
  KvPages& pages_;
  std::vector<std::span<const int32_t>> ids_;
  std::vector<std::span<const int32_t>> tables_;
  std::vector<int32_t> lengths_;
  std::vector<int32_t> last_positions_;
  std::vector<int32_t> positions_;
};

int64_t padded_source_pages(const Newcomer& newcomer, const Context& context) {
  return padded_size(std::ssize(newcomer.sequence->source_pages), context);
}

/// Runs the encoder, and then the decoder, which appends each layer's keys and values of the
/// sources. The decoder reads what the sequences have written, if they left the batch before.
void encode_sources(const Backbone& model, KvPages& pages, std::span<const Newcomer> newcomers) {
  const Context& context = model.context();
  const int64_t rows = padded_size(std::ssize(newcomers), context);
  const int64_t source_width = padded_source_pages(newcomers.front(), context);
  std::vector<std::span<const int32_t>> sources;
  std::vector<std::span<const int32_t>> source_tables;
  std::vector<std::span<const int32_t>> texts;
  std::vector<std::span<const int32_t>> tables;
  std::vector<int32_t> lengths;
  int64_t length = 1;
  for (const auto& [sequence, shared_pages] : newcomers) {
    sources.emplace_back(sequence->source);
    source_tables.emplace_back(sequence->source_pages);
    texts.emplace_back(sequence->text);
    tables.emplace_back(sequence->pages);
    lengths.push_back(static_cast<int32_t>(sequence->source.size()));
    length = std::max(length, sequence->position());
  }
  lengths.resize(rows, 1);
  const Tensor source_lengths = Tensor::from_ints(context, {rows}, lengths);
  const auto page_table = [&](const auto& lists, int64_t width) {
    return table_of(context, lists, rows, width, PagePool::kScratchPage);
  };
  model.decode(table_of(context, texts, rows, length, 0),
               {.source = model.hidden_states(
                    {.inputs = table_of(context, sources, rows, source_width * kPageTokens, 0),
                     .extras = {{"lengths", source_lengths}}}),
                .cache = {&pages, Tensor::zeros(context, {rows}, DType::int32),
                          page_table(tables, pages_for(length))},
                .source_cache = {&pages, source_lengths, page_table(source_tables, source_width)}});
}

}  // namespace

void read_prompts(const Backbone& model, KvPages& pages, std::vector<Newcomer> newcomers) {
  if (!model.start_token()) {
    PackedPages packed{model, pages};
    for (const auto& [sequence, shared_pages] : newcomers) {
      for (int64_t page = shared_pages; page < pages_for(sequence->position()); ++page) {
        packed.add(*sequence, page);
      }
    }
    return packed.run();
  }
  std::ranges::sort(newcomers, {}, [](const Newcomer& one) {
    return std::pair{-std::ssize(one.sequence->source), one.sequence->number};
  });
  for (std::span rest{newcomers}; !rest.empty();) {
    const int64_t longest = padded_source_pages(rest.front(), model.context()) * kPageTokens;
    const int64_t rows =
        std::clamp<int64_t>(tokens_of_a_pass(model) / longest, 1, std::ssize(rest));
    encode_sources(model, pages, rest.first(rows));
    rest = rest.subspan(rows);
  }
}

}  // namespace hs
