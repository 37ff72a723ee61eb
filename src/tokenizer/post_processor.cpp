#include "src/tokenizer/stages.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "src/base/require.h"
#include "src/tokenizer/steps.h"

namespace hs {
namespace {

int32_t id_below(const JsonInput& id, int64_t vocab_size) {
  return static_cast<int32_t>(id.integer(0, vocab_size - 1));
}

int32_t id_of_named(const JsonInput& token, int64_t vocab_size) {
  const std::vector<JsonInput> items = token.items();
  if (items.size() != 2) token.reject("but must be a token and its id");
  return id_below(items[1], vocab_size);
}

/// How many tokens each text keeps. The shorter keeps up to half the room, and the other the rest.
std::pair<size_t, size_t> longest_first(size_t text, size_t pair, size_t room) {
  if (text + pair <= room) return {text, pair};
  const size_t shorter = std::min({text, pair, room / 2});
  return text > pair ? std::pair{room - shorter, shorter} : std::pair{shorter, room - shorter};
}

}  // namespace

PostProcessor::PostProcessor(const JsonInput& stage, int64_t vocab_size) {
  int templates = 0;
  for (const JsonInput& step : steps_of(stage, "processors")) {
    if (step["type"].text() == "ByteLevel") continue;  // which changes only offsets
    read_step(step, vocab_size);
    if (++templates > 1) step["type"].reject("but only one step may add tokens");
  }
  const auto text = std::ranges::find(single_, kText, &Part::id);
  std::ranges::transform(single_.begin(), text, std::back_inserter(prefix_), &Part::id);
  std::ranges::transform(text + 1, single_.end(), std::back_inserter(suffix_), &Part::id);
}

void PostProcessor::read_step(const JsonInput& step, int64_t vocab_size) {
  const std::string& type = step["type"].text();
  if (type == "TemplateProcessing") {
    single_ = read_template(step, "single", vocab_size);
    if (std::ranges::count(single_, kText, &Part::id) != 1 ||
        std::ranges::count(single_, kPair, &Part::id) != 0) {
      step["single"].reject("but must have the text only once");
    }
    if (step["pair"]) pair_ = read_template(step, "pair", vocab_size);
  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
    const int32_t cls = id_of_named(step["cls"], vocab_size);
    const int32_t sep = id_of_named(step["sep"], vocab_size);
    single_ = {{cls}, {kText}, {sep}};
    pair_ = type == "BertProcessing" ? Template{{cls}, {kText}, {sep}, {kPair, 1}, {sep, 1}}
                                     : Template{{cls}, {kText}, {sep}, {sep}, {kPair}, {sep}};
  } else {
    step["type"].reject(
        "but only BertProcessing, ByteLevel, RobertaProcessing and TemplateProcessing are "
        "supported");
  }
}

PostProcessor::Template PostProcessor::read_template(const JsonInput& step, const char* key,
                                                     int64_t vocab_size) {
  Template parts;
  for (const JsonInput& item : step[key].items()) {
    const JsonInput part = item[item["Sequence"] ? "Sequence" : "SpecialToken"];
    const auto type = static_cast<int32_t>(part["type_id"] ? part["type_id"].integer() : 0);
    if (item["Sequence"]) {
      parts.push_back({part["id"].text() == "B" ? kPair : kText, type});
    } else {
      for (const JsonInput& id : step["special_tokens"][part["id"].text()]["ids"].items()) {
        parts.push_back({id_below(id, vocab_size), type});
      }
    }
    if (std::ssize(parts) > limits::kTokenizerSteps) step[key].reject(over_the_step_limit());
  }
  return parts;
}

EncodedInput PostProcessor::apply(Ids text, std::optional<Ids> pair,
                                  std::optional<int64_t> max_length, bool cuts_start) const {
  const Template& parts = pair ? pair_ : single_;
  require(!pair || (std::ranges::count(parts, kText, &Part::id) == 1 &&
                    std::ranges::count(parts, kPair, &Part::id) == 1),
          "Tokenizer", "its template for a pair does not have each of the two texts once");
  Ids second = pair.value_or(Ids{});
  EncodedInput input;
  if (max_length) {
    const int64_t added = std::ssize(parts) - (pair ? 2 : 1);
    require(*max_length >= added, "Tokenizer", "a length of ", *max_length, " cannot hold the ",
            added, " special tokens of its template");
    const auto [first_size, second_size] =
        longest_first(text.size(), second.size(), *max_length - added);
    input.truncated = first_size < text.size() || second_size < second.size();
    text = cuts_start ? text.last(first_size) : text.first(first_size);
    second = cuts_start ? second.last(second_size) : second.first(second_size);
  }
  for (const Part& part : parts) {
    Ids ids{&part.id, 1};
    if (part.id < 0) ids = part.id == kText ? text : second;
    input.ids.insert(input.ids.end(), ids.begin(), ids.end());
    input.token_types.resize(input.ids.size(), part.type);
  }
  return input;
}

}  // namespace hs
