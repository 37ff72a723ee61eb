#pragma once

#include <sstream>

#include "tests/support/command_test.h"

namespace hs::test {

/// For tests of `train`, which writes to the folder `run`.
class TrainTest : public CommandTest {
 protected:
  static std::string train(const std::string& more, const std::string& config = "tiny.yaml") {
    return "train " + small_model(config) +
           "--set train.out_dir=run --set amp.precision=" + std::string{name_of(precision())} +
           ' ' + more;
  }

  Json summary() const { return Json::parse(text("run/summary.json")); }

  std::vector<Json> metrics(const std::string& run = "run") const {
    std::vector<Json> lines;
    std::istringstream stream{text(run + "/metrics.jsonl")};
    for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
    return lines;
  }

  /// A command that waits until a run in the background has logged that many lines.
  static std::string wait_for_lines(int count) {
    return "for i in $(seq 6000); do [ $(cat run/metrics.jsonl 2>/dev/null | wc -l) -ge " +
           std::to_string(count) + " ] && break; sleep 0.01; done; ";
  }

  void write_story() const {
    std::string story;
    for (int i = 0; i < 100; ++i) story += "the quick brown fox jumps over the lazy dog. ";
    folder().write("story.txt", story);
  }
};

}  // namespace hs::test
