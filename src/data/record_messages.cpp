// A record's conversation, in the spellings of OpenAI, transformers, ShareGPT and LlamaFactory.
#include <algorithm>
#include <array>

#include "src/base/text.h"
#include "src/data/record_row.h"

namespace hs {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kRoles{
    {{"system", "system"},
     {"developer", "developer"},
     {"user", "user"},
     {"human", "user"},
     {"assistant", "assistant"},
     {"gpt", "assistant"},
     {"model", "assistant"},
     {"function_call", "assistant"},
     {"tool", "tool"},
     {"function", "tool"},
     {"ipython", "tool"},
     {"observation", "tool"}}};

/// To leave one of these out would change what a message teaches.
const Names kUnfitForMessages{"image",   "images",       "audio",          "audios",
                              "video",   "videos",       "tools",          "functions",
                              "refusal", "train_detail", "training_detail"};

Field text_field(const std::string& name, const std::string& text) {
  return {Field::Kind::text, name, text};
}

class MessageReader {
 public:
  MessageReader(const RecordRow& row, const Field& object, size_t number)
      : row_(row), object_(object), number_(number) {}

  /// `list` is the name of the field that it is from.
  Message read(const std::string& list) {
    const Field* own_role = take(row_.find(object_, "role"));
    const Field* role = own_role ? own_role : take_any({"from"});
    const Field* content = take(row_.find(object_, "content"));
    if (!content && !own_role) content = take_any({"value"});
    Message message{.role = role ? role_of(*role) : ""};
    if (message.role == "assistant") {
      const bool is_call = is_same_name(role->text, "function_call");
      read_answer(message, is_call ? content : take_any({"tool_calls", "function_call"}));
      if (is_call && content) return finish(message, list);
    }
    if (!role || (!content && calls_.is_empty() && message.reasoning.empty())) {
      reject("has ", names_in(object_), ", but needs ", in_quotes(row_.source->theirs("role")),
             " with ", in_quotes(row_.source->theirs("content")), R"(, or "from" with "value")");
    }
    if (content) read_content(message, *content);
    if (message.role == "tool") {
      if (const Field* name = take_any({"name"})) message.name = name->text;
      if (const Field* id = take_any({"tool_call_id"})) message.tool_call_id = id->text;
    }
    return finish(message, list);
  }

 private:
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    throw input_error("message ", number_, ' ', parts...);
  }

  /// Null if it is null.
  const Field* take(const Field* field) {
    taken_.insert(field);
    return field && field->kind != Field::Kind::null ? field : nullptr;
  }

  /// The first that is filled, or else the first that is there.
  const Field* take_any(const Names& names) {
    const Field* found = nullptr;
    for (const std::string& name : names) {
      const Field* field = row_.source->is_ignored(name) ? nullptr : member_named(object_, name);
      if (!found || found->is_empty()) found = field ? take(field) : found;
    }
    return found;
  }

  std::string role_of(const Field& role) const {
    Names known;
    for (const auto& [name, ours] : kRoles) {
      if (is_same_name(role.text, name)) return std::string{ours};
      known.emplace_back(name);
    }
    reject("has the role ", in_quotes(role.text), ", which is not one of ", listed(known));
  }

  void read_content(Message& message, const Field& content) {
    if (message.role == "tool" && content.kind == Field::Kind::object) {
      message.content = to_json_text(content);
      return;
    }
    if (content.kind == Field::Kind::object) {
      reject("has an object as its content, which must be text or a list of parts");
    }
    message.content = content.text;
    for (const Field& part : content.items) read_part(message, part);
  }

  /// Its text is under "value" in LlamaFactory's files, and else under the name of its type.
  void read_part(Message& message, const Field& part) {
    const Field* given = member_named(part, "type");
    const std::string type = given ? given->text : "text";
    const Field* words = part.kind == Field::Kind::text ? &part : nullptr;
    for (const std::string& name : Names{type, "text", "value"}) {
      if (!words || words->kind == Field::Kind::null) words = member_named(part, name);
    }
    const bool is_answer = message.role == "assistant";
    const bool has_text = words && words->kind == Field::Kind::text;
    if (has_text && is_among({"text", "input_text", "output_text"}, type)) {
      message.content += words->text;
    } else if (has_text && is_answer && is_among(kNamesOfReasoning, type)) {
      message.reasoning += words->text;
    } else if (words && is_answer && type == "tool_call") {
      add_calls(*words);
    } else {
      reject("has a part ", type != "text" ? "of type " + in_quotes(type) : "with no text",
             R"(, but Halfstep takes only text, in parts such as {"type": "text", "text": "Hi"})");
    }
  }

  void read_answer(Message& message, const Field* calls) {
    if (const Field* reasoning = take_any(kNamesOfReasoning)) {
      if (reasoning->kind != Field::Kind::text) reject("has reasoning that is not text");
      message.reasoning = reasoning->text;
    }
    if (calls) add_calls(*calls);
  }

  /// One call or a list of them, which may be a text of JSON.
  void add_calls(const Field& given) {
    Field list = row_.parsed(given);
    if (list.is_empty()) return;
    if (list.kind != Field::Kind::list) list = {Field::Kind::list, "", "", {list}};
    for (Field& call : list.items) {
      normalize_call(call);
      calls_.items.push_back(std::move(call));
    }
  }

  void normalize_call(Field& call) const {
    if (call.kind == Field::Kind::object && !member_named(call, "function")) {
      call.name = "function";
      call = {Field::Kind::object, "", "", {call}};
      if (const Field* id = member_named(call.items[0], "id")) call.items.push_back(*id);
    }
    const auto function = std::ranges::find(call.items, "function", &Field::name);
    const Field* name = function != call.items.end() ? member_named(*function, "name") : nullptr;
    if (!name || name->text.empty()) {
      reject(
          R"(has a tool call with no name; write it as {"function": {"name": "f", "arguments": {}}})");
    }
    for (Field& part : function->items) {
      // An escaped < would hide the name of a special token until the template gets it.
      if (part.name == "arguments" && part.text.find("\\u003") != std::string::npos)
        part.text = to_json_text(row_.parsed(part));
    }
    if (!member_named(call, "type"))
      call.items.insert(call.items.begin(), text_field("type", "function"));
  }

  /// The flags of OpenAI, axolotl, LlamaFactory and ms-swift. Only an answer can count anyway.
  bool counts(bool is_answer) {
    bool all_agree = true;
    for (const char* name : {"weight", "loss_weight", "train", "training", "loss"}) {
      const Field* flag = take_any({name});
      if (!flag || !is_answer) continue;
      const double weight = is_same_name(flag->text, "true") ? 1
                            : is_same_name(flag->text, "false")
                                ? 0
                                : number_spelled<double>(flag->text).value_or(-1);
      if (weight != 0 && weight != 1) {
        reject("has a ", in_quotes(flag->name), " of ", in_quotes(flag->text),
               ", but an answer counts in full or not at all; use 1 or 0");
      }
      all_agree &= weight == 1;
    }
    return all_agree;
  }

  /// Accounts for the fields that are left.
  Message finish(Message message, const std::string& list) {
    if (!calls_.is_empty()) message.tool_calls = to_json_text(calls_);
    message.counts = counts(message.role == "assistant");
    for (const Field& field : object_.items) {
      const bool repeats = !field.text.empty() && field.text == message.reasoning;
      const bool is_spare = field.is_empty() || field.text == "[]" || repeats;
      if (is_spare || taken_.contains(&field) || row_.source->is_ignored(field.name)) continue;
      if (is_among(kUnfitForMessages, field.name) ||
          is_among({"tool_calls", "function_call"}, field.name)) {
        reject("has ", in_quotes(field.name), ", which Halfstep cannot train on in a turn of the ",
               message.role, "; remove it, or the record");
      }
      row_.ignored_in_messages.insert(list + '.' + field.name);
    }
    return message;
  }

  const RecordRow& row_;
  const Field& object_;
  size_t number_;
  std::set<const Field*> taken_;
  Field calls_{Field::Kind::list};
};

}  // namespace

std::vector<Message> Record::messages(const Names& names) const {
  const auto is_object = [](const Field& item) { return item.kind == Field::Kind::object; };
  std::vector<Message> messages;
  for (const std::string& name : names) {
    const std::string theirs = row_->source->theirs(name);
    Field list = row_->nested(name);
    if (is_object(list) && !list.is_empty()) list = {Field::Kind::list, "", "", {list}};
    if (list.kind != Field::Kind::list || list.is_empty() ||
        !std::ranges::all_of(list.items, is_object)) {
      throw input_error(
          in_quotes(theirs),
          R"( must be a list of messages, such as [{"role": "user", "content": "Hi"}])");
    }
    for (const Field& item : list.items)
      messages.push_back(MessageReader{*row_, item, messages.size() + 1}.read(theirs));
  }
  const Message system{"system", text("system")};
  if (system.content.empty() || (!messages.empty() && messages.front() == system)) return messages;
  if (!messages.empty() && messages.front().role == system.role) {
    throw input_error(in_quotes(row_->source->theirs("system")),
                      " and the first message give two system prompts; keep one");
  }
  messages.insert(messages.begin(), system);
  return messages;
}

}  // namespace hs
