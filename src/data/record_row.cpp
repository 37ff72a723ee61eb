#include "src/data/record_row.h"

#include <algorithm>
#include <array>

#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

/// Ours, and that of Dolly, axolotl, OpenAI's older files or the Hub's data sets.
constexpr std::array<std::pair<std::string_view, const char*>, 6> kOtherNames{
    {{"input", "context"},
     {"output", "response"},
     {"system", "system_prompt"},
     {"tools", "functions"},
     {"label", "labels"},
     {"tags", "ner_tags"}}};

bool is_present(const Field* field) { return field && field->kind != Field::Kind::null; }

}  // namespace

std::string in_quotes(const std::string& name) { return '"' + shortened(name) + '"'; }

std::string names_in(const Field& object) {
  Names names;
  for (const Field& field : object.items) {
    names.push_back(in_quotes(field.name) + (is_present(&field) ? "" : " (null)"));
  }
  return names.empty() ? "no fields" : listed(names, ", ", 20);
}

bool is_among(const Names& names, std::string_view name) {
  return std::ranges::any_of(names,
                             [&](const std::string& one) { return is_same_name(one, name); });
}

const Field* member_named(const Field& object, std::string_view name) {
  const bool exactly = std::ranges::count(object.items, name, &Field::name) > 0;
  const Field* found = nullptr;
  for (const Field& field : object.items) {
    if (exactly ? field.name != name : !is_same_name(field.name, name)) continue;
    if (found) throw input_error(in_quotes(field.name), " is given twice; rename one of them");
    found = &field;
  }
  return found;
}

Names RecordSource::candidates(const std::string& ours) const {
  if (options.fields.contains(ours)) return {options.fields.at(ours)};
  Names names{ours};
  for (const auto& [name, other] : kOtherNames) {
    if (name == ours && !is_ignored("*")) names.emplace_back(other);
  }
  // A field that stands for another of ours is not read twice.
  const auto leave_out_taken = [&](const RecordFields& fields, bool is_usual) {
    for (const auto& taken : fields) {
      if (is_usual && options.fields.contains(taken.first)) continue;
      std::erase_if(names,
                    [&](const std::string& name) { return is_same_name(name, taken.second); });
    }
  };
  leave_out_taken(options.usual_fields, true);
  if (options.usual_fields.contains(ours))
    names.insert(names.begin(), options.usual_fields.at(ours));
  leave_out_taken(options.fields, false);
  std::erase_if(names, [&](const std::string& name) { return is_ignored(name); });
  return names;
}

std::string RecordSource::theirs(const std::string& ours) const {
  const Names names = candidates(ours);
  return names.empty() ? ours : names.front();
}

bool RecordSource::is_renamed(const std::string& ours) const {
  return options.fields.contains(ours) || options.usual_fields.contains(ours);
}

RecordRow::Path RecordRow::follow(const Field& from, std::string_view name) const {
  if (from.kind == Field::Kind::list) {
    const size_t dot = name.find('.');
    const std::optional<size_t> index = number_spelled<size_t>(name.substr(0, dot));
    const size_t place = index.value_or(items.contains(&from) ? items.at(&from) : 0);
    static const Field no_text{Field::Kind::text};
    Path path{.last = from.items.empty() ? &no_text : nullptr};
    if (place < from.items.size()) {
      const Field& item = from.items[place];
      const bool ends_here = index && dot == std::string_view::npos;
      path = ends_here ? Path{.last = &item} : follow(item, name.substr(index ? dot + 1 : 0));
    }
    if (!index && !items.contains(&from)) path.open_list = &from;
    return path;
  }
  if (const Field* whole = member_named(from, name)) return {whole, {{&from, whole}}};
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    if (const Field* first = member_named(from, name.substr(0, dot))) {
      Path rest = follow(*first, name.substr(dot + 1));
      rest.steps.emplace(rest.steps.begin(), &from, first);
      return {is_present(first) ? rest.last : first, std::move(rest.steps), rest.open_list, true};
    }
  }
  return {};
}

RecordRow::Path RecordRow::path_of(const Field& object, const std::string& ours) const {
  Path best;
  for (const std::string& name : source->candidates(ours)) {
    Path path = follow(object, name);
    if (path.last && !path.last->is_empty()) return path;
    if (!is_present(best.last) && (path.last || best.steps.empty())) best = std::move(path);
  }
  return best;
}

const Field* RecordRow::find(const Field& object, const std::string& ours) const {
  return path_of(object, ours).last;
}

const Field* RecordRow::peek(const std::string& ours) const {
  const Field* field = find(*values, ours);
  return is_present(field) ? field : nullptr;
}

const Field* RecordRow::read(const std::string& ours) const {
  const Path path = path_of(*values, ours);
  std::string prefix;
  for (const auto& [object, member] : path.steps) {
    if (!prefix.empty()) entered.emplace(object, prefix);
    read_fields.insert(member);
    prefix += member->name + '.';
  }
  return is_present(path.last) ? path.last : nullptr;
}

std::string RecordRow::text(const std::string& ours) const {
  const Field* field = read(ours);
  if (field && field->kind == Field::Kind::list && path_of(*values, ours).is_dotted) {
    field = field->items.empty() ? nullptr : &field->items.front();
  }
  if (!field || field->kind == Field::Kind::text || !is_present(field))
    return field ? field->text : "";
  const bool is_list = field->kind == Field::Kind::list;
  const std::string name = source->theirs(ours);
  throw input_error(in_quotes(name), " is ", is_list ? "a list" : "an object",
                    ", but must be text; data.fields can name a part of it, such as {", ours, ": ",
                    shortened(name), '.',
                    is_list || field->items.empty() ? "0" : shortened(field->items.front().name),
                    '}');
}

Field RecordRow::nested(const std::string& ours) const {
  const Field* field = read(ours);
  return field ? parsed(*field) : Field{};
}

Field RecordRow::parsed(const Field& field) const {
  if (field.kind != Field::Kind::text) return field;
  if (is_blank(field.text)) return {};
  const std::string name = in_quotes(field.name);
  if (field.text.starts_with("[{'") || field.text.starts_with("['")) {
    throw input_error(
        name, " holds a list as Python prints it; write it with json.dumps, or save as JSONL");
  }
  return parse_json_field(field.text, source->file, line, name);
}

const Field* RecordRow::shared_list() const {
  RecordFields renamed = source->options.fields;
  renamed.insert(source->options.usual_fields.begin(), source->options.usual_fields.end());
  std::set<const Field*> passed;
  for (const auto& [ours, theirs] : renamed) {
    const Field* list = follow(*values, theirs).open_list;
    if (list && !passed.insert(list).second) return list;
  }
  return nullptr;
}

std::vector<std::pair<std::string, const Field*>> RecordRow::unread() const {
  std::vector<std::pair<std::string, const Field*>> fields;
  const auto add_members = [&](const Field& object, const std::string& prefix) {
    for (const Field& field : object.items) {
      if (field.is_empty() || field.text == "[]" || read_fields.contains(&field)) continue;
      if (source->is_ignored(field.name) || source->is_ignored(prefix + field.name)) continue;
      fields.emplace_back(prefix + field.name, &field);
    }
  };
  add_members(*values, "");
  for (const auto& [object, prefix] : entered) add_members(*object, prefix);
  return fields;
}

int64_t Record::line() const { return row_->line; }

const std::string& Record::file() const { return row_->source->file; }

std::string Record::place() const { return file() + ':' + std::to_string(line()); }

const RecordFormat& Record::format() const { return row_->format; }

bool Record::has(const std::string& name) const {
  return row_->find(*row_->values, name) != nullptr;
}

bool Record::is_list(const std::string& name) const {
  const Field* field = row_->peek(name);
  if (!field || field->kind != Field::Kind::list) return false;
  // Of a list of texts, a dotted name means the first.
  const bool is_dotted = row_->source->theirs(name).find('.') != std::string::npos;
  return !is_dotted || (!field->items.empty() && field->items.front().kind != Field::Kind::text);
}

std::string Record::json(const std::string& name) const {
  const Field* field = row_->read(name);
  return field ? to_json_text(*field) : "";
}

std::string Record::text(const std::string& name) const { return row_->text(name); }

Names Record::texts(const std::string& name) const {
  const Field list = row_->nested(name);
  Names texts;
  for (const Field& item : list.items) {
    if (item.kind == Field::Kind::text) texts.push_back(item.text);
  }
  if (list.kind != Field::Kind::list || texts.size() != list.items.size()) {
    throw input_error(in_quotes(row_->source->theirs(name)),
                      R"( must be a list of texts, such as ["a", "b"])");
  }
  return texts;
}

}  // namespace hs
