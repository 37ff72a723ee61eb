#include "src/data/records.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/data/rows.h"

namespace hs {
namespace {

using Names = std::vector<std::string>;

struct Format {
  Names needed;
  Names optional{};
};

const Format kText{{"text"}};
const Format kCompletion{{"prompt", "completion"}};
const Format kAlpaca{{"instruction", "output"}, {"input"}};
const Format kMessages{{"messages"}, {"role", "content"}};
const Format kShareGpt{{"conversations"}, {"role", "content"}};

const Format kLabelled{{"text", "label"}, {"text_pair"}};
const Format kUnlabelled{{"text"}, {"text_pair"}};
const Format kPrompt{{"prompt"}};
const Format kInstruction{{"instruction"}, {"input"}};

/// What the records of one use may be.
struct Choices {
  std::vector<const Format*> formats;
  Names our_names;
  /// Of `data.fields`, for advice.
  const char* example = "{prompt: question, completion: answer}";
};

Choices choices_for(RecordUse use) {
  const Names of_texts{"text", "text_pair", "label"};
  const Names of_prompts{"prompt", "completion", "instruction", "input", "output", "system"};
  switch (use) {
    case RecordUse::classify: return {{&kLabelled}, of_texts, "{text: sentence, label: category}"};
    case RecordUse::texts: return {{&kUnlabelled}, of_texts, "{text: sentence}"};
    case RecordUse::seq2seq: return {{&kCompletion, &kAlpaca}, of_prompts};
    case RecordUse::prompts:
      return {{&kText, &kPrompt, &kInstruction}, of_prompts, "{prompt: question}"};
    case RecordUse::language_model: break;
  }
  return {{&kText, &kCompletion, &kAlpaca, &kMessages, &kShareGpt},
          {"text", "prompt", "completion", "instruction", "input", "output", "messages",
           "conversations", "role", "content", "system"}};
}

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

std::string joined(const Names& names, std::string_view separator) {
  constexpr size_t kMost = 20;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMost); ++i) {
    if (i > 0) text += separator;
    text += names[i];
  }
  return names.size() > kMost ? text + " and more" : text;
}

std::string in_quotes(const std::string& name) { return '"' + shortened(name) + '"'; }

std::string names_in(const Field& object) {
  Names names;
  for (const Field& field : object.items) {
    names.push_back(in_quotes(field.name) + (field.kind == Field::Kind::null ? " (null)" : ""));
  }
  return names.empty() ? "no fields" : joined(names, ", ");
}

/// The formats that `fields` names a part of, or all if it names none.
std::vector<const Format*> formats_for(const RecordFields& fields, const Choices& choices) {
  for (const auto& [ours, theirs] : fields) {
    if (std::ranges::count(choices.our_names, ours) > 0) continue;
    refuse("data.fields", in_quotes(ours), " is not one of ", joined(choices.our_names, ", "),
           "; our name comes first, as in ", choices.example);
  }
  const auto is_named = [&](const std::string& name) { return fields.contains(name); };
  const std::vector<const Format*>& all = choices.formats;
  std::vector<const Format*> named;
  std::ranges::copy_if(all, std::back_inserter(named), [&](const Format* format) {
    return std::ranges::any_of(format->needed, is_named) ||
           std::ranges::any_of(format->optional, is_named);
  });
  return named.empty() ? all : named;
}

/// Makes records of one file's rows.
class RecordMaker {
 public:
  RecordMaker(std::string file, const RecordFields& fields, RecordUse use)
      : file_(std::move(file)),
        fields_(fields),
        use_(use),
        choices_(choices_for(use)),
        formats_(formats_for(fields, choices_)) {
    for (const char* ours : {"input", "system", "text_pair"}) {
      if (fields.contains(ours)) unseen_.push_back(fields.at(ours));
    }
  }

  bool is_header(const Names& cells) const {
    const auto is_there = [&](const std::string& ours) {
      return std::ranges::any_of(cells,
                                 [&](auto& cell) { return is_same_name(cell, theirs(ours)); });
    };
    return std::ranges::any_of(formats_, [&](const Format* format) {
      return std::ranges::all_of(format->needed, is_there);
    });
  }

  Record make(const Field& row, int64_t line) {
    line_ = line;
    for (const Field& field : row.items) {
      std::erase_if(unseen_,
                    [&](const std::string& name) { return is_same_name(name, field.name); });
    }
    std::vector<const Format*> fitting = formats_of(row);
    // Data sets often carry, beside a record's parts, a text that was put together from them.
    const bool has_text_too = fitting.size() == 2 && fitting.front() == &kText;
    if (fitting.size() > 1 && !has_text_too) reject_as_ambiguous(fitting);
    Record record = make_as(*fitting.back(), row);
    const std::string& answer =
        record.messages.empty() ? record.completion : record.messages.back().content;
    if (has_text_too && text_at(row, "text").find(answer) == std::string::npos) {
      reject_as_ambiguous(fitting);
    }
    record.line = line;
    return record;
  }

  void finish() const {
    require(line_ > 0, file_, "it holds no records");
    if (unseen_.empty()) return;
    refuse(file_, "data.fields names ", in_quotes(unseen_.front()), ", which no record has");
  }

 private:
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    refuse(concatenate(file_, ':', line_), parts...);
  }

  const std::string& theirs(const std::string& ours) const {
    const auto renamed = fields_.find(ours);
    return renamed == fields_.end() ? ours : renamed->second;
  }

  /// Null if it is absent or null. A name that is spelled exactly so comes before any other.
  const Field* find(const Field& object, const std::string& name) const {
    const bool exactly = std::ranges::count(object.items, name, &Field::name) > 0;
    const Field* found = nullptr;
    for (const Field& field : object.items) {
      if (exactly ? field.name != name : !is_same_name(field.name, name)) continue;
      if (found) reject(in_quotes(name), " is given twice; rename one of them");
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
      reject(in_quotes(field->name), " is ",
             field->kind == Field::Kind::list ? "a list" : "an object",
             ", but must be text; each record needs an object or a row of its own");
    }
    return field ? field->text : "";
  }

  std::string describe(const std::vector<const Format*>& formats, std::string_view between) const {
    Names descriptions;
    for (const Format* format : formats) {
      Names names;
      for (const std::string& ours : format->needed) names.push_back(in_quotes(theirs(ours)));
      descriptions.push_back(joined(names, " with "));
    }
    return joined(descriptions, between);
  }

  [[noreturn]] void reject_as_ambiguous(const std::vector<const Format*>& formats) const {
    const std::string& name = formats.back()->needed.front();
    reject("the record fits more than one format: ", describe(formats, ", and "),
           "; choose one with data.fields, such as {", name, ": ", theirs(name), "}");
  }

  /// At least one. A table has every column in every row, so those that are empty do not count.
  std::vector<const Format*> formats_of(const Field& row) const {
    std::vector<const Format*> fitting;
    std::vector<const Format*> filled;
    for (const Format* format : formats_) {
      const auto is_there = [&](const std::string& ours) { return at(row, ours) != nullptr; };
      const auto is_empty = [&](const std::string& ours) { return at(row, ours)->is_empty(); };
      if (!std::ranges::all_of(format->needed, is_there)) continue;
      fitting.push_back(format);
      if (!std::ranges::all_of(format->needed, is_empty)) filled.push_back(format);
    }
    if (fitting.empty()) {
      reject("the record has ", names_in(row), ", but needs ", describe(formats_, ", or "),
             "; data.fields gives other names, as in ", choices_.example);
    }
    return filled.empty() ? std::vector{fitting.front()} : filled;
  }

  Record to_classify(const Field& row) const {
    Record record{.text = text_at(row, "text"), .text_pair = text_at(row, "text_pair")};
    if (use_ != RecordUse::classify) return record;
    if (at(row, "label")->kind != Field::Kind::text) {
      reject(in_quotes(theirs("label")),
             " must be one name or number; a record cannot have several labels");
    }
    record.label = text_at(row, "label");
    return record;
  }

  Record make_as(const Format& format, const Field& row) const {
    if (&format == &kText) return {.kind = Record::Kind::text, .text = text_at(row, "text")};
    if (&format == &kLabelled || &format == &kUnlabelled) return to_classify(row);
    reject_any(row, kUnsupported, kCannotTrain);
    const auto is_list = [&](auto& ours) { return at(row, ours)->kind == Field::Kind::list; };
    if (use_ == RecordUse::language_model &&
        (format.needed.size() == 1 || std::ranges::all_of(format.needed, is_list))) {
      return {.kind = Record::Kind::messages, .messages = conversation(row, format.needed)};
    }
    const auto paragraph = [&](const std::string& ours) {
      const std::string text = text_at(row, ours);
      return text.empty() ? text : text + "\n\n";
    };
    const std::string prompt = format.needed.front() == "instruction"
                                   ? text_at(row, "instruction") + "\n\n" + paragraph("input")
                                   : text_at(row, "prompt");
    return {.kind = Record::Kind::completion,
            .prompt = paragraph("system") + prompt,
            .completion = use_ == RecordUse::prompts ? "" : text_at(row, format.needed.back())};
  }

  void reject_any(const Field& object, const Names& names, std::string_view why) const {
    for (const Field& field : object.items) {
      if (field.is_empty() || field.text == "[]") continue;
      const auto is_it = [&](const std::string& name) { return is_same_name(field.name, name); };
      const auto is_read = [&](const auto& renamed) { return is_it(renamed.second); };
      if (std::ranges::any_of(names, is_it) && std::ranges::none_of(fields_, is_read)) {
        reject("the record has ", in_quotes(field.name), ", ", why);
      }
    }
  }

  /// The messages of each of those fields in turn, after the row's system prompt.
  std::vector<Message> conversation(const Field& row, const Names& parts) const {
    std::vector<Message> messages;
    for (const std::string& ours : parts) add_messages(*at(row, ours), messages);
    const Message system{"system", text_at(row, "system")};
    if (system.content.empty() || messages.front() == system) return messages;
    if (messages.front().role == system.role) {
      reject(in_quotes(theirs("system")),
             " and the first message give two system prompts; keep one");
    }
    messages.insert(messages.begin(), system);
    return messages;
  }

  void add_messages(const Field& field, std::vector<Message>& messages) const {
    const std::string name = in_quotes(field.name);
    if (field.text.starts_with("[{'")) {
      reject(name, " holds a list as Python prints it; write it with json.dumps, or save as JSONL");
    }
    const Field parsed =
        field.text.empty() ? Field{} : parse_json_field(field.text, file_, line_, name);
    const Field& list = field.text.empty() ? field : parsed;
    const auto is_object = [](const Field& item) { return item.kind == Field::Kind::object; };
    if (list.kind != Field::Kind::list || list.is_empty() ||
        !std::ranges::all_of(list.items, is_object)) {
      reject(name, R"( must be a list of messages, such as [{"role": "user", "content": "Hi"}])");
    }
    for (const Field& item : list.items) messages.push_back(message(item, messages.size() + 1));
  }

  Message message(const Field& object, size_t number) const {
    reject_any(object, kUnsupported, kCannotTrain);
    reject_any(object, kReasoning, "which would be lost; put it into the content, or remove it");
    if (const Field* weight = find(object, "weight");
        weight && weight->text != "1" && weight->text != "1.0") {
      reject("message ", number, " has a \"weight\", but every assistant turn counts in full");
    }
    const bool is_share_gpt = !at(object, "role") && find(object, "from");
    const Field* role = is_share_gpt ? find(object, "from") : at(object, "role");
    const Field* content = at(object, "content");
    if (!content && is_share_gpt) content = find(object, "value");
    if (!role || !content) {
      reject("message ", number, " has ", names_in(object), ", but needs ",
             in_quotes(theirs("role")), " with ", in_quotes(theirs("content")),
             R"(, or "from" with "value")");
    }
    return {role_of(*role, number), content_of(*content, number)};
  }

  std::string role_of(const Field& role, size_t number) const {
    Names known;
    for (const auto& [name, ours] : kRoles) {
      if (is_same_name(role.text, name)) return std::string{ours};
      known.emplace_back(name);
    }
    reject("message ", number, " has the role ", in_quotes(role.text), ", which is not one of ",
           joined(known, ", "));
  }

  std::string content_of(const Field& content, size_t number) const {
    if (content.kind == Field::Kind::object) {
      reject("the content of message ", number,
             " is an object, but must be text or a list of parts");
    }
    std::string text = content.text;
    for (const Field& part : content.items) {
      const Field* type = find(part, "type");
      const Field* words = part.kind == Field::Kind::text ? &part : find(part, "text");
      if ((type && type->text != "text") || !words || words->kind != Field::Kind::text) {
        reject("message ", number, " has a part ",
               type ? "of type " + in_quotes(type->text) : "with no text",
               R"(, but each must be such as {"type": "text", "text": "Hi"})");
      }
      text += words->text;
    }
    return text;
  }

  std::string file_;
  const RecordFields& fields_;
  RecordUse use_;
  Choices choices_;
  std::vector<const Format*> formats_;
  Names unseen_;  // of the optional fields that `fields_` names, where a typo would go unnoticed
  int64_t line_ = 0;
};

}  // namespace

bool is_records_file(const std::filesystem::path& path) { return has_rows_extension(path); }

void read_records(const InputFile& file, const RecordFields& fields,
                  const std::function<void(const Record&)>& take, RecordUse use) {
  RecordMaker maker{file.path(), fields, use};
  read_rows(file, {.is_header = [&](const Names& cells) { return maker.is_header(cells); },
                   .take = [&](const Field& row, int64_t line) { take(maker.make(row, line)); },
                   // Predictions are matched to their records by counting.
                   .takes_empty_values = use == RecordUse::texts || use == RecordUse::prompts});
  maker.finish();
}

}  // namespace hs
