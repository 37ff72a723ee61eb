#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/data/record_files.h"
#include "src/data/rows.h"

namespace hs {
namespace {

using Names = std::vector<std::string>;
using Formats = std::vector<RecordFormat>;

/// To leave one of these out would change what a record teaches.
const Names kUnsupported{"tools",  "functions", "tool_calls", "function_call", "history", "image",
                         "images", "audio",     "audios",     "video",         "videos"};
constexpr std::string_view kCannotTrain =
    "which Halfstep cannot train on; remove it, or the record";
const Names kReasoning{"reasoning_content", "reasoning", "thinking"};

constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kRoles{
    {{"system", "system"},
     {"user", "user"},
     {"human", "user"},
     {"assistant", "assistant"},
     {"gpt", "assistant"},
     {"tool", "tool"}}};

std::string in_quotes(const std::string& name) { return '"' + shortened(name) + '"'; }

std::string names_in(const Field& object) {
  Names names;
  for (const Field& field : object.items) {
    names.push_back(in_quotes(field.name) + (field.kind == Field::Kind::null ? " (null)" : ""));
  }
  return names.empty() ? "no fields" : listed(names, ", ", 20);
}

}  // namespace

/// What the records of one file share.
struct RecordSource {
  const std::string& theirs(const std::string& ours) const {
    const auto renamed = fields.find(ours);
    return renamed == fields.end() ? ours : renamed->second;
  }

  std::string file;
  RecordFields fields;
};

class RecordRow {
 public:
  const std::string& theirs(const std::string& ours) const { return source->theirs(ours); }

  /// Null if it is absent or null. A name that is spelled exactly so comes before any other.
  static const Field* find(const Field& object, const std::string& name) {
    const bool exactly = std::ranges::count(object.items, name, &Field::name) > 0;
    const Field* found = nullptr;
    for (const Field& field : object.items) {
      if (exactly ? field.name != name : !is_same_name(field.name, name)) continue;
      if (found) throw input_error(in_quotes(name), " is given twice; rename one of them");
      found = &field;
    }
    return found && found->kind != Field::Kind::null ? found : nullptr;
  }

  const Field* at(const Field& object, const std::string& ours) const {
    return find(object, theirs(ours));
  }

  /// Empty if there is none.
  std::string text_at(const Field& object, const std::string& ours) const {
    const Field* field = at(object, ours);
    if (field && field->kind != Field::Kind::text) {
      throw input_error(in_quotes(field->name), " is ",
                        field->kind == Field::Kind::list ? "a list" : "an object",
                        ", but must be text; each record needs an object or a row of its own");
    }
    return field ? field->text : "";
  }

  /// A table's cell holds a list as JSON.
  Field list_at(const std::string& ours) const {
    const Field* field = at(values, ours);
    if (!field || field->text.empty()) return field ? *field : Field{};
    const std::string name = in_quotes(field->name);
    if (field->text.starts_with("[{'") || field->text.starts_with("['")) {
      throw input_error(
          name, " holds a list as Python prints it; write it with json.dumps, or save as JSONL");
    }
    return parse_json_field(field->text, source->file, line, name);
  }

  void reject_any(const Field& object, const Names& names, std::string_view why) const {
    for (const Field& field : object.items) {
      if (field.is_empty() || field.text == "[]") continue;
      const auto is_it = [&](const std::string& name) { return is_same_name(field.name, name); };
      const auto is_read = [&](const auto& renamed) { return is_it(renamed.second); };
      if (std::ranges::any_of(names, is_it) && std::ranges::none_of(source->fields, is_read)) {
        throw input_error("the record has ", in_quotes(field.name), ", ", why);
      }
    }
  }

  Message message(const Field& object, size_t number) const {
    reject_any(object, kUnsupported, kCannotTrain);
    reject_any(object, kReasoning, "which would be lost; put it into the content, or remove it");
    if (const Field* weight = find(object, "weight");
        weight && weight->text != "1" && weight->text != "1.0") {
      throw input_error("message ", number,
                        " has a \"weight\", but every assistant turn counts in full");
    }
    const bool is_share_gpt = !at(object, "role") && find(object, "from");
    const Field* role = is_share_gpt ? find(object, "from") : at(object, "role");
    const Field* content = at(object, "content");
    if (!content && is_share_gpt) content = find(object, "value");
    if (!role || !content) {
      throw input_error("message ", number, " has ", names_in(object), ", but needs ",
                        in_quotes(theirs("role")), " with ", in_quotes(theirs("content")),
                        R"(, or "from" with "value")");
    }
    return {role_of(*role, number), content_of(*content, number)};
  }

  static std::string role_of(const Field& role, size_t number) {
    Names known;
    for (const auto& [name, ours] : kRoles) {
      if (is_same_name(role.text, name)) return std::string{ours};
      known.emplace_back(name);
    }
    throw input_error("message ", number, " has the role ", in_quotes(role.text),
                      ", which is not one of ", listed(known));
  }

  static std::string content_of(const Field& content, size_t number) {
    if (content.kind == Field::Kind::object) {
      throw input_error("the content of message ", number,
                        " is an object, but must be text or a list of parts");
    }
    std::string text = content.text;
    for (const Field& part : content.items) {
      const Field* type = find(part, "type");
      const Field* words = part.kind == Field::Kind::text ? &part : find(part, "text");
      if ((type && type->text != "text") || !words || words->kind != Field::Kind::text) {
        throw input_error("message ", number, " has a part ",
                          type ? "of type " + in_quotes(type->text) : "with no text",
                          R"(, but each must be such as {"type": "text", "text": "Hi"})");
      }
      text += words->text;
    }
    return text;
  }

  std::shared_ptr<const RecordSource> source;
  Field values;
  int64_t line = 0;
  RecordFormat format{};
};

namespace {

/// Each once, in the schema's order.
Names our_names(const RecordSchema& schema) {
  Names names;
  const auto add = [&](const Names& more) {
    std::ranges::copy_if(more, std::back_inserter(names), [&](const std::string& name) {
      return std::ranges::count(names, name) == 0;
    });
  };
  for (const Formats* formats : {&schema.formats, &schema.questions}) {
    for (const RecordFormat& format : *formats) {
      add(format.needed);
      add(format.optional);
    }
  }
  add(schema.shared);
  return names;
}

/// The formats that the options' `fields` name a part of, or all if they name none.
Formats formats_for(const RecordOptions& options) {
  const RecordSchema& schema = options.schema;
  const Names known = our_names(schema);
  for (const auto& [ours, theirs] : options.fields) {
    require(std::ranges::count(known, ours) > 0, "data.fields", in_quotes(ours), " is not one of ",
            listed(known), "; our name comes first, as in ", schema.example);
  }
  const auto is_named = [&](const std::string& name) { return options.fields.contains(name); };
  const Formats& all =
      options.with_answers || schema.questions.empty() ? schema.formats : schema.questions;
  require(!all.empty() && std::ranges::none_of(all, &Names::empty, &RecordFormat::needed),
          "RecordSchema", "it needs a format, and each format needs a field");
  Formats named;
  std::ranges::copy_if(all, std::back_inserter(named), [&](const RecordFormat& format) {
    return std::ranges::any_of(format.needed, is_named) ||
           std::ranges::any_of(format.optional, is_named);
  });
  return named.empty() ? all : named;
}

/// Makes records of one file's rows.
class RecordMaker {
 public:
  RecordMaker(const std::string& file, const RecordOptions& options)
      : source_(std::make_shared<RecordSource>(RecordSource{file, options.fields})),
        options_(options),
        formats_(formats_for(options)) {
    Names optional = options.schema.shared;
    for (const RecordFormat& format : formats_)
      std::ranges::copy(format.optional, std::back_inserter(optional));
    for (const std::string& ours : optional) {
      const bool is_of_a_message = ours == "role" || ours == "content";
      if (options.fields.contains(ours) && !is_of_a_message)
        unseen_.push_back(options.fields.at(ours));
    }
  }

  bool is_header(const Names& cells) const {
    const auto is_there = [&](const std::string& ours) {
      return std::ranges::any_of(
          cells, [&](auto& cell) { return is_same_name(cell, source_->theirs(ours)); });
    };
    return std::ranges::any_of(formats_, [&](const RecordFormat& format) {
      return std::ranges::all_of(format.needed, is_there);
    });
  }

  Record make(const Field& values, int64_t line) {
    has_records_ = true;
    for (const Field& field : values.items) {
      std::erase_if(unseen_,
                    [&](const std::string& name) { return is_same_name(name, field.name); });
    }
    const auto row = std::make_shared<RecordRow>(RecordRow{source_, values, line});
    const Formats fitting = formats_of(*row);
    row->format = fitting.back();
    Record record{row};
    if (fitting.size() > 1 && !is_text_spare(record, fitting)) {
      const std::string& name = fitting.back().needed.front();
      throw input_error("the record fits more than one format: ", describe(fitting, ", and "),
                        "; choose one with data.fields, such as {", name, ": ",
                        source_->theirs(name), "}");
    }
    return record;
  }

  void finish() const {
    require(has_records_, source_->file, "it holds no records");
    if (unseen_.empty()) return;
    refuse(source_->file, "data.fields names ", in_quotes(unseen_.front()),
           ", which no record has");
  }

 private:
  /// Data sets often carry, beside a record's parts, a text that was put together from them.
  bool is_text_spare(const Record& record, const Formats& fitting) const {
    if (fitting.size() > 2 || fitting.front().needed != Names{"text"}) return false;
    if (!options_.with_answers) return true;
    const Document parts = record.document();
    const std::string& answer =
        parts.messages.empty() ? parts.completion : parts.messages.back().content;
    return record.text("text").find(answer) != std::string::npos;
  }

  std::string describe(const Formats& formats, std::string_view between) const {
    Names descriptions;
    for (const RecordFormat& format : formats) {
      Names names;
      for (const std::string& ours : format.needed)
        names.push_back(in_quotes(source_->theirs(ours)));
      descriptions.push_back(listed(names, " with "));
    }
    return listed(descriptions, between);
  }

  /// At least one. A table has every column in every row, so those that are empty do not count.
  Formats formats_of(const RecordRow& row) const {
    const auto is_there = [&](const std::string& ours) {
      return row.at(row.values, ours) != nullptr;
    };
    const auto is_empty = [&](const std::string& ours) {
      return row.at(row.values, ours)->is_empty();
    };
    Formats fitting;
    Formats filled;
    for (const RecordFormat& format : formats_) {
      if (!std::ranges::all_of(format.needed, is_there)) continue;
      fitting.push_back(format);
      if (!std::ranges::all_of(format.needed, is_empty)) filled.push_back(format);
    }
    if (fitting.empty()) {
      throw input_error("the record has ", names_in(row.values), ", but needs ",
                        describe(formats_, ", or "), "; data.fields gives other names, as in ",
                        options_.schema.example);
    }
    return filled.empty() ? Formats{fitting.front()} : filled;
  }

  std::shared_ptr<const RecordSource> source_;
  const RecordOptions& options_;
  Formats formats_;
  Names unseen_;  // of the optional fields that the options name, where a typo would go unnoticed
  bool has_records_ = false;
};

}  // namespace

RecordSchema Document::schema() {
  const RecordFormat text{{"text"}};
  const RecordFormat messages{{"messages"}, {"role", "content"}};
  const RecordFormat share_gpt{{"conversations"}, {"role", "content"}};
  return {.formats = {text,
                      {.needed = {"prompt", "completion"}},
                      {.needed = {"instruction", "output"}, .optional = {"input"}},
                      messages,
                      share_gpt},
          .questions = {text,
                        {.needed = {"prompt"}},
                        {.needed = {"instruction"}, .optional = {"input"}},
                        messages,
                        share_gpt},
          .shared = {"system"},
          .example = "{prompt: question, completion: answer}"};
}

int64_t Record::line() const { return row_->line; }

std::string Record::place() const { return row_->source->file + ':' + std::to_string(line()); }

const RecordFormat& Record::format() const { return row_->format; }

bool Record::is_list(const std::string& name) const {
  const Field* field = row_->at(row_->values, name);
  return field && field->kind == Field::Kind::list;
}

std::string Record::text(const std::string& name) const {
  return row_->text_at(row_->values, name);
}

Names Record::texts(const std::string& name) const {
  const Field list = row_->list_at(name);
  Names texts;
  for (const Field& item : list.items) {
    if (item.kind == Field::Kind::text) texts.push_back(item.text);
  }
  if (list.kind != Field::Kind::list || texts.size() != list.items.size()) {
    throw input_error(in_quotes(row_->theirs(name)),
                      R"( must be a list of texts, such as ["a", "b"])");
  }
  return texts;
}

std::vector<Message> Record::messages(const Names& names) const {
  const auto is_object = [](const Field& item) { return item.kind == Field::Kind::object; };
  std::vector<Message> messages;
  for (const std::string& name : names) {
    const Field list = row_->list_at(name);
    if (list.kind != Field::Kind::list || list.is_empty() ||
        !std::ranges::all_of(list.items, is_object)) {
      throw input_error(
          in_quotes(row_->theirs(name)),
          R"( must be a list of messages, such as [{"role": "user", "content": "Hi"}])");
    }
    for (const Field& item : list.items)
      messages.push_back(row_->message(item, messages.size() + 1));
  }
  const Message system{"system", text("system")};
  if (system.content.empty() || (!messages.empty() && messages.front() == system)) return messages;
  if (!messages.empty() && messages.front().role == system.role) {
    throw input_error(in_quotes(row_->theirs("system")),
                      " and the first message give two system prompts; keep one");
  }
  messages.insert(messages.begin(), system);
  return messages;
}

Document Record::document() const {
  const Names& needed = format().needed;
  const std::string& first = needed.front();
  if (first == "text") return {.text = text("text")};
  row_->reject_any(row_->values, kUnsupported, kCannotTrain);
  if (first == "messages" || first == "conversations" ||
      std::ranges::all_of(needed, [&](const std::string& name) { return is_list(name); })) {
    return {.kind = Document::Kind::messages, .messages = messages(needed)};
  }
  const auto paragraph = [&](const std::string& name) {
    const std::string words = text(name);
    return words.empty() ? words : words + "\n\n";
  };
  const std::string prompt =
      first == "instruction" ? text(first) + "\n\n" + paragraph("input") : text(first);
  return {.kind = Document::Kind::completion,
          .prompt = paragraph("system") + prompt,
          .completion = needed.size() > 1 ? text(needed.back()) : ""};
}

void read_record_file(const InputFile& file, const RecordOptions& options,
                      const std::function<void(const Record&)>& take) {
  const std::string name = file.path();
  RecordMaker maker{name, options};
  const auto take_or_blame = [&](const Field& values, int64_t line) {
    try {
      take(maker.make(values, line));
    } catch (const InputError& error) {
      if (std::string_view{error.what()}.starts_with(name + ':')) throw;
      refuse(concatenate(name, ':', line), error.what());
    }
  };
  read_rows(file, {.is_header = [&](const Names& cells) { return maker.is_header(cells); },
                   .take = take_or_blame,
                   // Predictions are matched to their records by counting.
                   .takes_empty_values = !options.with_answers});
  maker.finish();
}

void for_each_record(const DataFiles& files, const RecordOptions& options,
                     const std::function<void(const Record&)>& take) {
  if (files.are_tokens) refuse(files.inputs.front().path().native(), "a token file has no records");
  for (const InputFile& file : files.inputs) read_record_file(file, options, take);
}

void read_records(const std::filesystem::path& path, const RecordOptions& options,
                  const std::function<void(const Record&)>& take, const Logger& log) {
  for_each_record(find_data_files(path, log), options, take);
}

}  // namespace hs
