#include "run/tasks/labels.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "src/base/utf8.h"

namespace hs {
namespace {

using Labels = std::vector<std::string>;

template <class Number>
std::optional<Number> as(std::string_view text) {
  Number number{};
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  return stop == end && error == std::errc{} ? std::optional{number} : std::nullopt;
}

bool is_whole_number(const std::string& name) { return as<int64_t>(name).has_value(); }

std::string in_lower_case(std::string name) {
  for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return name;
}

std::string in_quotes(const std::string& name) { return '"' + on_one_line(shortened(name)) + '"'; }

class LabelFinder {
 public:
  explicit LabelFinder(const Labels& labels)
      : indexed_(std::ranges::any_of(labels, is_whole_number) ? 0 : std::ssize(labels)) {
    for (size_t i = 0; i < labels.size(); ++i) {
      exact_.emplace(label_named(labels[i]), i);
      any_case_.emplace(in_lower_case(label_named(labels[i])), i);
    }
  }

  std::optional<int32_t> operator()(const std::string& name) const {
    if (exact_.contains(name)) return exact_.at(name);
    if (const std::string lower = in_lower_case(name); any_case_.count(lower) == 1) {
      return any_case_.find(lower)->second;
    }
    const std::optional<int32_t> index = as<int32_t>(name);
    return index && *index >= 0 && *index < indexed_ ? index : std::nullopt;
  }

 private:
  std::map<std::string, int32_t> exact_;
  std::multimap<std::string, int32_t> any_case_;
  int64_t indexed_;
};

void refuse_scores(const std::vector<SeenLabel>& seen) {
  const auto is_number = [](const SeenLabel& label) { return as<double>(label.name).has_value(); };
  const auto fraction = std::ranges::find_if_not(seen, is_whole_number, &SeenLabel::name);
  if (fraction == seen.end() || !std::ranges::all_of(seen, is_number)) return;
  refuse(
      fraction->records.first, "the label ", in_quotes(fraction->name),
      " is no whole number. A model is trained to choose a class, and not to give a score; round "
      "the labels, or give them names");
}

/// Of the spellings that differ only in letter case, the commonest stands for all.
Labels distinct_names(std::vector<SeenLabel> seen, const Logger& log) {
  std::ranges::sort(seen, {},
                    [](const SeenLabel& l) { return std::pair{-l.records.count, l.name}; });
  std::map<std::string, std::string> names;
  for (const SeenLabel& label : seen) {
    const std::string& kept = names.emplace(in_lower_case(label.name), label.name).first->second;
    if (kept == label.name) continue;
    log(LogLevel::warning,
        concatenate(label.records.describe(), " had the label ", in_quotes(label.name),
                    ", which is taken for ", in_quotes(kept)));
  }
  Labels labels;
  for (const auto& [lower, name] : names) labels.push_back(name);
  return labels;
}

}  // namespace

std::string label_named(std::string_view cell) {
  constexpr std::string_view kSpace = " \t\r\n";
  cell.remove_prefix(std::min(cell.find_first_not_of(kSpace), cell.size()));
  cell = cell.substr(0, cell.find_last_not_of(kSpace) + 1);
  const size_t point = std::min(cell.find('.'), cell.size());
  const std::string_view whole = cell.substr(0, point);
  const bool is_whole = cell.find_first_not_of('0', point + 1) == std::string_view::npos;
  return std::string{is_whole && as<int64_t>(whole) ? whole : cell};
}

Labels choose_labels(const std::vector<SeenLabel>& seen, const Labels& own, const Logger& log) {
  const LabelFinder find{own};
  if (std::ranges::all_of(seen, [&](const SeenLabel& l) { return find(l.name).has_value(); }))
    return own;
  refuse_scores(seen);
  Labels labels = distinct_names(seen, log);
  if (labels.size() < 2) {
    throw InputError{"every record has the label " + in_quotes(labels.front()) +
                     ", but there must be two or more to choose from"};
  }
  const bool are_numbers = std::ranges::all_of(labels, is_whole_number);
  std::ranges::sort(labels, {}, [&](const std::string& name) {
    return std::pair{are_numbers ? as<int64_t>(name) : std::nullopt, name};
  });
  return labels;
}

void number_labels(ExampleSet& set, const Labels& labels) {
  const LabelFinder find{labels};
  std::vector<int32_t> indices;
  for (const auto& [name, records] : set.labels) {
    const std::optional<int32_t> index = find(name);
    if (!index) {
      refuse(records.first, "the label ", in_quotes(name),
             " is none of the model's: ", describe_labels(labels));
    }
    indices.push_back(*index);
  }
  for (Example& example : set.examples) example.targets = {indices[example.targets.front()]};
}

std::string describe_labels(const Labels& labels) {
  constexpr size_t kMostShown = 12;
  std::string text;
  for (size_t i = 0; i < std::min(labels.size(), kMostShown); ++i) {
    text += concatenate(i > 0 ? ", " : "", i, " is ", in_quotes(labels[i]));
  }
  return labels.size() > kMostShown
             ? concatenate(text, ", and ", labels.size() - kMostShown, " more")
             : text;
}

}  // namespace hs
