#include "run/data/examples.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "halfstep/ops.h"
#include "kernels/random.h"
#include "run/data/encoded_record.h"
#include "run/data/record_kind.h"
#include "src/base/text.h"
#include "src/formats/json.h"

namespace hs {
namespace {

Prediction origin_of(const Record& record, bool names_file) {
  Prediction origin{{{"line", record.line()}}};
  if (const std::string id = record.json("id"); !id.empty()) {
    const std::optional<int64_t> whole = number_spelled<int64_t>(id);
    const std::string text = id.starts_with('"') ? Json::parse(id).get<std::string>() : id;
    origin.fields.emplace_back("id", whole ? Prediction::Value{*whole} : text);
  }
  if (names_file) origin.fields.emplace_back("file", record.file());
  return origin;
}

/// Gathers encoded records in their order, and tallies what the log must say of them.
class ExampleCollector {
 public:
  explicit ExampleCollector(const ExampleOptions& options) : options_(options) {}

  void add(EncodedRecord record, const std::string& place) {
    ++set_.read;
    set_.cut += record.is_cut ? 1 : 0;
    set_.cut_answers += record.cut_completions;
    if (record.example) {
      has_examples_ = true;
      set_.examples.push_back(std::move(*record.example));
      if (options_.records.with_answers) set_.contents.push_back(record.content);
    }
    for (const std::string& problem : record.problems) tallies_[problem].add(place);
    longest_ = std::max(longest_, record.longest);
    may_be_longer_ |= record.may_be_longer;
    if (special_token_.empty()) special_token_ = record.special_token;
  }

  ExampleSet& set() { return set_; }

  ExampleSet finish(const Logger& log) && {
    std::vector<std::string> warnings;
    warnings.reserve(tallies_.size());
    for (const auto& [problem, records] : tallies_)
      warnings.push_back(records.describe() + ' ' + completed(problem));
    if (!has_examples_) throw input_error("no record is left: ", listed(warnings, ". "));
    for (const std::string& warning : warnings) warn(log, warning);
    return std::move(set_);
  }

 private:
  std::string completed(std::string problem) const {
    if (problem.starts_with(EncodedRecord::kSpelledName))
      return problem.insert(EncodedRecord::kSpelledName.size(), special_token_);
    if (problem != EncodedRecord::kNothingFits && problem != EncodedRecord::kCutDocument)
      return problem;
    return concatenate(problem, " the longest has ", may_be_longer_ ? "at least " : "", longest_,
                       " tokens, and ", options_.seq_len_name, " is ", options_.seq_len);
  }

  const ExampleOptions& options_;
  ExampleSet set_;
  std::map<std::string, RecordTally> tallies_;
  int64_t longest_ = 0;
  bool may_be_longer_ = false;
  bool has_examples_ = false;
  std::string special_token_;
};

}  // namespace

std::string ExampleSet::account(const Task& task) const {
  const int64_t tokens = count_tokens(examples);
  std::string records =
      fmt::format("{} read, {} cut, {} dropped", read, cut, read - std::ssize(examples));
  if (cut_answers > 0) records += ", " + quantity(cut_answers, "answer") + " cut";
  if (!task.is_next_token) return fmt::format("{}; their inputs have {} tokens", records, tokens);
  const int64_t counted = count_targets(examples);
  return fmt::format("{}; {:.0f}% of their {} tokens count", records,
                     100 * static_cast<double>(counted) / static_cast<double>(tokens), tokens);
}

RecordOptions record_options(const DataConfig& data, const Task& task) {
  return {.schema = task.schema,
          .fields = data.fields,
          .columns = data.columns,
          .ignore_fields = data.ignore_fields};
}

ExampleSet read_examples(const DataFiles& files, const ExampleOptions& options, const Logger& log,
                         const std::function<void(ExampleSet&, bool is_idle)>& take_so_far) {
  const Task& task = options.task;
  const bool with_answers = options.records.with_answers;
  const auto& encode = with_answers ? task.encode : task.ask;
  require(encode != nullptr, "Task", task.name, " has no ", with_answers ? "encode" : "ask",
          " function to read records with");
  const EncodingTools tools{options};
  ExampleCollector collector{options};
  RecordKinds kinds;
  const auto prepare = [&](const Record& record) {
    if (options.record_kind == RecordKind::pair && !record.has("text_pair")) {
      throw InputError{
          "the model was trained on pairs of texts, and the record has only one; name the second "
          "with --field text_pair=NAME"};
    }
    const auto own = std::make_shared<EncodedRecord>(
        encode_record(tools, [&](ExampleEncoder& encoder) { return encode(record, encoder); }));
    return [&, own, record] {
      if (!with_answers)
        collector.set().origins.push_back(origin_of(record, files.inputs.size() > 1));
      collector.add(std::move(*own), record.place());
      kinds.add(record, task);
    };
  };
  const auto end_group = [&](bool is_idle) {
    if (take_so_far) take_so_far(collector.set(), is_idle);
  };
  IgnoredFields ignored = for_each_record(files, options.records,
                                          RecordStages{prepare, options.in_parallel, end_group});
  ExampleSet set = std::move(collector).finish(log);
  set.ignored = std::move(ignored);
  set.kind = kinds.commonest();
  if (with_answers && task.finish) task.finish(set.examples);
  return set;
}

Example encode_prompt(const Document& prompt, const std::string& place,
                      const ExampleOptions& options, const Logger& log) {
  ExampleOptions asked = options;
  asked.records.with_answers = false;
  const EncodingTools tools{asked};
  ExampleCollector collector{asked};
  try {
    collector.add(
        encode_record(tools, [&](ExampleEncoder& encoder) { return encoder.prompt(prompt); }),
        place);
  } catch (const InputError& error) {
    refuse(place, error.what());
  }
  return std::move(collector).finish(log).examples.front();
}

int64_t count_tokens(std::span<const Example> examples) {
  int64_t tokens = 0;
  for (const Example& example : examples)
    tokens += std::ssize(example.ids) + count_tokens(example.parts);
  return tokens;
}

int64_t count_targets(std::span<const Example> examples) {
  int64_t count = 0;
  for (const Example& example : examples) {
    count += std::ssize(example.targets) - std::ranges::count(example.targets, kIgnoredTarget) +
             count_targets(example.parts);
  }
  return count;
}

uint64_t hash_of_tokens(const Example& example) {
  uint64_t hash = example.ids.size();
  for (const std::vector<int32_t>* row : {&example.ids, &example.token_types, &example.targets}) {
    for (const int32_t id : *row) hash = kernels::random_bits(hash, static_cast<uint32_t>(id));
  }
  return hash;
}

}  // namespace hs
