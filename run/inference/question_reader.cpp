#include "run/inference/question_reader.h"

#include <utility>

#include "src/base/require.h"
#include "src/data/record_pipe.h"

namespace hs {
namespace {

constexpr int64_t kMostBytesAhead = 16 << 20;

struct ReadingAbandoned {};

int64_t bytes_of(const Question& question) {
  int64_t bytes =
      static_cast<int64_t>(2 * sizeof question) + (8 * count_tokens({&question.example, 1}));
  for (const auto& [name, value] : question.origin.fields) {
    if (const auto* text = std::get_if<std::string>(&value)) bytes += std::ssize(*text);
  }
  return bytes;
}

}  // namespace

QuestionReader::QuestionReader(const std::filesystem::path& data, ExampleOptions options,
                               Logger log)
    : files_(find_records_to_stream(data, log)),
      options_(std::move(options)),
      log_(std::move(log)) {
  options_.records.with_answers = false;
  thread_ = std::thread{&QuestionReader::read, this};
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [this] { return !ready_.empty() || has_ended_; });
  if (!ready_.empty() || !failure_) return;
  lock.unlock();
  thread_.join();
  std::rethrow_exception(failure_);
}

QuestionReader::~QuestionReader() {
  {
    const std::scoped_lock lock{mutex_};
    is_abandoned_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

std::optional<Question> QuestionReader::next(bool may_wait) {
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [&] { return !ready_.empty() || has_ended_ || (is_idle_ && !may_wait); });
  if (!ready_.empty()) {
    Question question = std::move(ready_.front());
    ready_.pop_front();
    ready_bytes_ -= bytes_of(question);
    if (ready_bytes_ < kMostBytesAhead) changed_.notify_all();
    return question;
  }
  // A caller that may not wait still has answers to give, which come first.
  if (!has_ended_ || !may_wait) return std::nullopt;
  if (failure_) std::rethrow_exception(failure_);
  for (const auto& [level, message] : std::exchange(messages_, {})) {
    if (log_) log_(level, message);
  }
  return std::nullopt;
}

void QuestionReader::read() {
  std::exception_ptr failure;
  try {
    const Logger log = [this](LogLevel level, std::string_view message) {
      messages_.emplace_back(level, message);
    };
    const ExampleSet rest = read_examples(
        files_, options_, log, [this](ExampleSet& set, bool is_idle) { hand_over(set, is_idle); });
    if (!rest.ignored.empty()) inform(log, describe_ignored(rest.ignored));
  } catch (...) {
    failure = std::current_exception();
  }
  const std::scoped_lock lock{mutex_};
  failure_ = failure;
  has_ended_ = true;
  changed_.notify_all();
}

void QuestionReader::hand_over(ExampleSet& set, bool is_idle) {
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [this] { return ready_bytes_ < kMostBytesAhead || is_abandoned_; });
  if (is_abandoned_) throw ReadingAbandoned{};
  for (size_t i = 0; i < set.examples.size(); ++i) {
    ready_.push_back({std::move(set.examples[i]), std::move(set.origins[i])});
    ready_bytes_ += bytes_of(ready_.back());
  }
  set.examples.clear();
  set.origins.clear();
  is_idle_ = is_idle;
  changed_.notify_all();
}

}  // namespace hs
