#include "src/generation/scheduler.h"

#include "halfstep/error.h"
#include "src/autograd/state.h"
#include "src/base/require.h"
#include "src/generation/first_pass.h"

namespace hs {
namespace {

/// What an answer's length is taken to be until one has ended.
constexpr int64_t kFirstGuess = 512;
/// So that one short prompt does not grow the cache again and again.
constexpr int64_t kSparePages = 64;

/// With the memory that the allocator only caches.
int64_t free_bytes_of(const Context& context) {
  ContextState& state = state_of(context);
  state.allocator.trim();
  return state.backend->free_bytes();
}

/// A row's logits are held in the compute type and in fp32.
int64_t rows_that_fit(const Backbone& model, int64_t free_bytes) {
  const int64_t by_memory = free_bytes / 16 / (6 * model.config().vocab_size);
  return std::clamp<int64_t>(by_memory, 1, model.context().device().is_cuda() ? 1024 : 64);
}

/// The rest of the free memory is for the activations, the logits and other programs.
int64_t pages_that_fit(const Backbone& model, int64_t free_bytes) {
  const Context& context = model.context();
  const TransformerConfig& c = model.config();
  const int64_t half = free_bytes / 2;
  const int64_t spared = context.device().is_cuda()
                             ? std::min(half, std::max<int64_t>(free_bytes / 5, 1 << 30))
                             : half;
  const int64_t layer_bytes = kPageTokens * 2 * c.kv_head_count() * c.head_width() *
                              size_of(modes_of(context).autocast.dtype());
  // While the pages grow, one layer's are held twice.
  return (free_bytes - spared) / (layer_bytes * (c.layers + 1));
}

}  // namespace

Scheduler::Scheduler(const Backbone& model, const GenerateOptions& options, PagedCache& cache)
    : model_(model),
      options_(options),
      cache_(cache),
      pool_(cache.pool),
      decoder_(model, options, cache.pages),
      window_(model.start_token() ? INT32_MAX : model.config().max_seq_len),
      short_length_(model.config().inputs().short_length) {
  const int64_t free_bytes = free_bytes_of(model.context());
  most_rows_ = options.batch_size > 0 ? options.batch_size : rows_that_fit(model, free_bytes);
  most_pages_ = options.cache_tokens > 0 ? 1 + options.cache_tokens / kPageTokens
                                         : pool_.size() + pages_that_fit(model, free_bytes);
}

void Scheduler::run(const PromptSource& next, const std::function<void(Completion)>& take) {
  const auto read_ahead = [&] {
    while (std::ssize(waiting_) < most_rows_ && fetch(next, false)) deliver(take);
  };
  for (;;) {
    if (batch_.empty()) {
      deliver(take);
      if (waiting_.empty() && !fetch(next, true)) return;
      read_ahead();
    }
    extend_batch();
    admit();
    if (batch_.empty()) continue;
    decoder_.start(batch_);
    deliver(take);
    read_ahead();

    const std::vector<TokenIds> drawn = decoder_.finish();
    std::vector<Sequence> staying;
    for (size_t row = 0; row < batch_.size(); ++row) {
      if (advance(batch_[row], drawn[row])) staying.push_back(std::move(batch_[row]));
    }
    batch_ = std::move(staying);
  }
}

bool Scheduler::fetch(const PromptSource& next, bool may_wait) {
  std::optional<Prompt> prompt = next(may_wait);
  if (!prompt) return false;
  require(!prompt->ids.empty(), "generate", "a prompt needs at least one token");
  TokenIds text = std::move(prompt->ids);
  TokenIds source;
  if (const std::optional<int32_t> start = model_.start_token())
    source = std::exchange(text, {*start});
  const int64_t size = std::ssize(text);
  require(size < options_.max_length, "generate", "the prompt has ", size,
          " tokens, which leaves no room under the generation config's max_length of ",
          options_.max_length, "; --max-tokens overrules that");
  const int64_t most_written = std::min(options_.most_after(size), prompt->max_tokens);
  if (most_written <= 0) {
    ended_[fetched_++] = {.finished = false};
    return true;
  }
  waiting_.push_back({.number = fetched_++,
                      .text = std::move(text),
                      .prompt_size = size,
                      .most_written = most_written,
                      .source = std::move(source),
                      .random = {options_.seed, RandomUse::sampling, prompt->stream},
                      .first_visible = std::max<int64_t>(0, size - window_)});
  return true;
}

void Scheduler::deliver(const std::function<void(Completion)>& take) {
  while (auto next = ended_.extract(delivered_)) {
    ++delivered_;
    take(std::move(next.mapped()));
  }
}

int64_t Scheduler::limit_of(const Sequence& sequence) const {
  return short_length_ == 0 || sequence.is_long ? window_ : std::min(window_, short_length_);
}

int64_t Scheduler::plan_round(Sequence& sequence) const {
  // A GPU takes several steps before the host looks, so that it seldom waits for the host.
  const int64_t round = model_.context().device().is_cuda() ? kernels::kStepsOfARound : 1;
  sequence.steps = std::min({round, sequence.most_written - sequence.written(),
                             limit_of(sequence) - sequence.position()});
  return pages_for(sequence.position() + sequence.steps) - std::ssize(sequence.pages) +
         pages_for(std::ssize(sequence.source)) - std::ssize(sequence.source_pages);
}

int64_t Scheduler::pages_to_come(const Sequence& sequence) const {
  const int64_t usual = answers_ > 0 ? tokens_of_answers_ / answers_ : kFirstGuess;
  const int64_t left = std::min(usual, sequence.most_written) - sequence.written();
  return pages_for(std::min(window_, sequence.position() + std::max(left, sequence.steps))) -
         std::ssize(sequence.pages) + pages_for(std::ssize(sequence.source)) -
         std::ssize(sequence.source_pages);
}

void Scheduler::extend_batch() {
  int64_t needed = 0;
  for (Sequence& sequence : batch_) needed += plan_round(sequence);
  while (pool_.used() + needed > most_pages_ && batch_.size() > 1) {
    needed -= plan_round(batch_.back());
    release(batch_.back());
    waiting_.push_front(std::move(batch_.back()));
    batch_.pop_back();
  }
  reserve(needed);
  for (Sequence& sequence : batch_) allocate(sequence);
}

void Scheduler::admit() {
  int64_t promised = 0;
  for (const Sequence& sequence : batch_) promised += pages_to_come(sequence);
  std::vector<int64_t> shared_pages;
  while (!waiting_.empty() && std::ssize(batch_) < most_rows_) {
    Sequence& sequence = waiting_.front();
    // The keys of an encoder-decoder's text depend on its source, so no other text has them.
    const std::span read =
        sequence.visible().first(sequence.source.empty() ? sequence.position() : 0);
    sequence.is_long = short_length_ > 0 && sequence.position() >= short_length_;
    sequence.pages = pool_.share_prefix(read, sequence.is_long);
    const int64_t needed = plan_round(sequence);
    if (!batch_.empty() && pool_.used() + promised + pages_to_come(sequence) > most_pages_) {
      pool_.release(std::exchange(sequence.pages, {}));
      break;
    }
    shared_pages.push_back(std::ssize(sequence.pages));
    reserve(needed);
    allocate(sequence);
    pool_.publish(read, sequence.pages, sequence.is_long);
    promised += pages_to_come(sequence);
    batch_.push_back(std::move(sequence));
    waiting_.pop_front();
  }
  fit_device_pages(promised);

  std::vector<Newcomer> newcomers;
  for (const Sequence& sequence : std::span{batch_}.last(shared_pages.size())) {
    newcomers.push_back({&sequence, shared_pages[newcomers.size()]});
  }
  read_prompts(model_, cache_.pages, std::move(newcomers));
}

void Scheduler::reserve(int64_t pages) { pool_.add_pages(pool_.used() + pages - pool_.size()); }

// Growing copies the pages and voids the graphs, so it goes well beyond what is needed now.
void Scheduler::fit_device_pages(int64_t promised) {
  const int64_t needed = pool_.size();
  if (needed <= cache_.pages.count()) return;
  const int64_t likely =
      std::clamp(needed + promised, needed + needed / 4, 2 * needed) + kSparePages;
  pool_.add_pages(std::min(likely, most_pages_) - needed);
  decoder_.forget_graphs();
  cache_.pages.add_pages(pool_.size() - cache_.pages.count());
}

void Scheduler::allocate(Sequence& sequence) {
  const auto extend = [&](std::vector<int32_t>& pages, int64_t tokens) {
    while (std::ssize(pages) < pages_for(tokens)) pages.push_back(pool_.allocate());
  };
  extend(sequence.pages, sequence.position() + sequence.steps);
  extend(sequence.source_pages, std::ssize(sequence.source));
}

void Scheduler::release(Sequence& sequence) {
  if (sequence.source.empty())
    pool_.publish(sequence.visible().first(sequence.position()), sequence.pages, sequence.is_long);
  pool_.release(std::exchange(sequence.pages, {}));
  pool_.release(std::exchange(sequence.source_pages, {}));
}

bool Scheduler::advance(Sequence& sequence, const TokenIds& drawn) {
  bool finished = false;
  for (const int32_t id : drawn) {
    if (id < 0) throw Error{"generate: the model's logits are not finite"};
    finished = std::ranges::count(options_.end_tokens, id) > 0;
    if (finished) break;
    sequence.text.push_back(id);
    if (options_.on_token) options_.on_token(id);
  }
  const bool has_ended = finished || sequence.written() == sequence.most_written;
  if (!has_ended && sequence.position() < limit_of(sequence)) return true;
  release(sequence);
  if (has_ended) {
    ++answers_;
    tokens_of_answers_ += sequence.written();
    ended_[sequence.number] = {{sequence.text.begin() + sequence.prompt_size, sequence.text.end()},
                               finished};
  } else {
    // Sliding by one token would move every position, and so refill the cache for each token.
    if (sequence.position() == window_)
      sequence.first_visible = std::ssize(sequence.text) - (window_ + 1) / 2;
    waiting_.push_front(std::move(sequence));
  }
  return false;
}

}  // namespace hs
