#include "run/data/labels.h"

#include <algorithm>
#include <span>

#include "src/base/limits.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

using Labels = std::vector<std::string>;

using Seen = std::map<std::string, RecordTally>;

/// Equal for labels that look alike.
std::string look_of(const std::string& name) {
  std::string look{trimmed(folded(name))};
  const auto are_spaces = [](char a, char b) { return a == ' ' && b == ' '; };
  look.erase(std::unique(look.begin(), look.end(), are_spaces), look.end());
  return look;
}

/// A mark of no label is a class where the others make a scale of it, as 1 does, or 0 and 1, or +.
bool is_class(const std::string& mark, const Seen& others, const Labels& own) {
  const LabelFinder find{own};
  if (find(mark) || others.size() < 2) return true;
  if (mark == "-") return others.contains("+");
  const auto is_number = [](const auto& label) { return number_in(label.first).has_value(); };
  const bool are_numbers = std::ranges::all_of(others, is_number);
  if (!is_whole_number(mark)) return !are_numbers;
  if (!are_numbers) return false;
  const auto is_negative = [](const auto& label) { return number_in(label.first) < 0; };
  const bool is_ternary =
      mark == "-1" && others.size() == 2 && others.contains("0") && others.contains("1");
  return std::ranges::any_of(others, is_negative) || (is_ternary && own.size() != 2);
}

Seen without_unlabelled(const Seen& seen, const Labels& own) {
  Seen others = seen;
  std::erase_if(others, [](const auto& label) { return may_mean_no_label(label.first); });
  Seen classes = seen;
  std::erase_if(classes, [&](const auto& label) {
    return !others.contains(label.first) && !is_class(label.first, others, own);
  });
  return classes;
}

void refuse_scores(const Seen& seen) {
  const auto is_number = [](const auto& label) { return number_in(label.first).has_value(); };
  if (!std::ranges::all_of(seen, is_number)) return;
  for (const auto& [name, records] : seen) {
    require(is_whole_number(name), records.first, "the label ", shown_label(name),
            " is no whole number. For a score, set task: regress; for classes, round "
            "the labels, or give them names");
  }
}

/// Of the spellings that look alike, the commonest stands for all.
Labels distinct_names(const Seen& seen, const Logger& log) {
  std::vector<std::pair<std::string, RecordTally>> by_count{seen.begin(), seen.end()};
  std::ranges::sort(by_count, {},
                    [](const auto& label) { return std::pair{-label.second.count, label.first}; });
  std::map<std::string, std::string> names;
  for (const auto& [name, records] : by_count) {
    const std::string& kept = names.emplace(look_of(name), name).first->second;
    if (kept == name) continue;
    warn(log, records.describe(), " had the label ", shown_label(name), ", which is taken for ",
         shown_label(kept));
  }
  Labels labels;
  for (const auto& [lower, name] : names) labels.push_back(name);
  return labels;
}

}  // namespace

std::string label_named(std::string_view cell) {
  cell = trimmed(cell, " \t\r\n");
  if (cell.starts_with('+') && number_spelled<double>(cell.substr(1))) cell.remove_prefix(1);
  const size_t point = std::min(cell.find('.'), cell.size());
  const std::string_view whole = cell.substr(0, point);
  const bool is_whole = cell.find_first_not_of('0', point + 1) == std::string_view::npos;
  return std::string{is_whole && number_spelled<int64_t>(whole) ? whole : cell};
}

std::optional<double> number_in(const std::string& name) { return number_spelled<double>(name); }

bool is_whole_number(const std::string& name) { return number_spelled<int64_t>(name).has_value(); }

bool may_mean_no_label(const std::string& name) {
  const Labels marks{"-1", "-100", "-", "?", "nan", "null", "none", "na", "n/a", "#n/a"};
  return std::ranges::count(marks, in_lower_case(name)) > 0;
}

void SeenLabels::add(std::string_view cell, const std::string& place) {
  const std::string name = label_named(cell);
  if (name.empty()) throw InputError{"the label is empty; give the record one, or remove it"};
  records_[name].add(place);
  if (std::ssize(name) > limits::kLabelBytes || std::ssize(records_) > limits::kLabels) {
    throw input_error("there may be up to ", limits::kLabels, " labels of up to ",
                      limits::kLabelBytes, " bytes; is data.fields right?");
  }
}

Labels SeenLabels::choose(const Labels& own, const Logger& log) const {
  const Seen classes = without_unlabelled(records_, own);
  const LabelFinder find{own};
  const auto is_own = [&](const auto& label) { return find(label.first).has_value(); };
  if (own.size() > 1 && std::ranges::all_of(classes, is_own)) return own;
  refuse_scores(classes);
  if (classes.size() == 3 && classes.contains("-1") && classes.contains("0") &&
      classes.contains("1")) {
    warn(log, classes.at("-1").describe(),
         " had the label -1, which beside 0 and 1 is taken for a class; if it means no label, "
         "remove those records");
  }
  Labels labels = distinct_names(classes, log);
  if (labels.size() < 2) {
    throw input_error("every record has ",
                      labels.empty() ? "no label" : "the label " + shown_label(labels.front()),
                      ", but there must be two or more to choose from");
  }
  const bool are_numbers = std::ranges::all_of(labels, is_whole_number);
  std::ranges::sort(labels, {}, [&](const std::string& name) {
    return std::pair{are_numbers ? number_spelled<int64_t>(name) : std::nullopt, name};
  });
  return labels;
}

LabelFinder::LabelFinder(const Labels& labels)
    : indexed_(std::ranges::any_of(labels, is_whole_number) ? 0 : std::ssize(labels)) {
  for (size_t i = 0; i < labels.size(); ++i) {
    exact_.emplace(label_named(labels[i]), i);
    alike_.emplace(look_of(label_named(labels[i])), i);
  }
}

std::optional<int32_t> LabelFinder::operator()(const std::string& name) const {
  if (exact_.contains(name)) return exact_.at(name);
  if (const std::string look = look_of(name); alike_.count(look) == 1) {
    return alike_.find(look)->second;
  }
  const std::optional<int32_t> index = number_spelled<int32_t>(name);
  return index && *index >= 0 && *index < indexed_ ? index : std::nullopt;
}

std::string shown_label(const std::string& name) {
  return '"' + on_one_line(shortened(name)) + '"';
}

std::string describe_labels(const Labels& labels) {
  Labels items;
  for (const std::string& name : labels)
    items.push_back(concatenate(items.size(), " is ", shown_label(name)));
  return listed(items, ", ", 12);
}

}  // namespace hs
