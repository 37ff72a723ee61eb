#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "run/data/examples.h"

namespace hs {

struct Question {
  Example example;
  /// The fields with which its prediction names the record.
  Prediction origin;
};

/// Reads and encodes records on other threads while the device works, and stays only a few
/// megabytes ahead.
class QuestionReader {
 public:
  /// It waits for the first records, and throws InputError if they are bad.
  QuestionReader(const std::filesystem::path& data, ExampleOptions options, Logger log);
  QuestionReader(const QuestionReader&) = delete;
  QuestionReader& operator=(const QuestionReader&) = delete;
  ~QuestionReader();

  /// In the records' order. Nothing at their end or, unless it `may_wait`, while a pipe has no
  /// more. It throws what reading threw, and logs its warnings at the end.
  std::optional<Question> next(bool may_wait);

 private:
  void read();
  void hand_over(ExampleSet& set, bool is_idle);

  DataFiles files_;
  ExampleOptions options_;
  Logger log_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Question> ready_;
  int64_t ready_bytes_ = 0;
  bool is_idle_ = false;
  bool has_ended_ = false;
  bool is_abandoned_ = false;
  std::exception_ptr failure_;
  std::vector<std::pair<LogLevel, std::string>> messages_;  // the reader's own until it has ended
  std::thread thread_;
};

}  // namespace hs
