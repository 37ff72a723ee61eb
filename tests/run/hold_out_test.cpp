#include "run/data/hold_out.h"

#include <gmock/gmock.h>

#include "run/data/record_data.h"
#include "run/training/task_choice.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

struct Sides {
  std::vector<std::string> trained;
  std::vector<std::string> held;
};

/// The text of each of a table's records.
Sides sides_of(const std::string& table, const std::string& task, Split split = Split::hash) {
  const ScratchFolder folder;
  Config config;
  config.model.vocab_size = 256;
  config.data.split = split;
  const Tokenizer bytes = Tokenizer::bytes();
  ExampleSet set =
      read_examples(find_data_files(folder.write("a.csv", table), nullptr),
                    example_options(config, task_named(task), bytes, {"0", "1"}), nullptr);
  Sides sides;
  for (const Example& example : hold_out(set, config.data, nullptr))
    sides.held.push_back(bytes.decode(example.ids));
  for (const Example& example : set.examples) sides.trained.push_back(bytes.decode(example.ids));
  return sides;
}

/// Ten records for each of ten facts, each of which starts with the fact's digit.
std::string facts(bool is_reversed = false) {
  std::string table = "prompt,completion\n";
  for (int i = 100; i < 200; ++i)
    table += std::to_string(is_reversed ? 299 - i : i).substr(1) + ",a\n";
  return table;
}

std::set<char> facts_in(const std::vector<std::string>& texts) {
  std::set<char> found;
  for (const std::string& text : texts) found.insert(text.front());
  return found;
}

TEST(HoldOut, TakesASampleThatTheOrderOfTheFileDoesNotChange) {
  const auto [trained, held] = sides_of(facts(), "lm");
  EXPECT_EQ(held.size(), 10);
  EXPECT_EQ(facts_in(trained).size(), 10);
  EXPECT_GE(facts_in(held).size(), 5);
  EXPECT_TRUE(std::ranges::is_sorted(trained));
  EXPECT_FALSE(std::ranges::is_sorted(held));
  EXPECT_EQ(sides_of(facts(true), "lm").held, held);
}

TEST(HoldOut, TakesTheTailIfItIsAskedTo) {
  const std::vector<std::string> held = sides_of(facts(), "lm", Split::tail).held;
  EXPECT_EQ(held.size(), 10);
  EXPECT_EQ(facts_in(held), std::set{'9'});
}

TEST(HoldOut, KeepsCopiesOfATextTogetherWhateverTheirLabelsCaseAndSpaces) {
  std::string table = "text,label\n";
  for (const std::string start : {"text", "Text", "text  "}) {
    for (int i = 100; i < 300; ++i)
      table += concatenate(start, i, ',', (i + start.size() / 6) % 2, '\n');
  }
  const auto number_in = [](const std::string& text) { return text.substr(text.size() - 3); };
  for (const char* task : {"classify", "regress"}) {
    const auto [trained, held] = sides_of(table, task);
    EXPECT_EQ(held.size(), 60);
    for (const std::string& text : held)
      EXPECT_EQ(std::ranges::count(trained, number_in(text), number_in), 0);
  }
}

TEST(HoldOut, LeavesEveryLabelARecordToTrainOn) {
  std::string table = "text,label\nrare,1\nrare,1\nrare,1\n";
  for (int i = 0; i < 50; ++i) table += std::to_string(i) + ",0\n";
  EXPECT_EQ(std::ranges::count(sides_of(table, "classify").trained, "rare"), 3);
}

}  // namespace
}  // namespace hs::test
