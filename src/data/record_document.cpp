// What a record means to a language model, with an account of each field that could change that.
#include <algorithm>

#include "src/base/text.h"
#include "src/data/record_row.h"

namespace hs {
namespace {

const Names kMedia{"image", "images", "audio", "audios", "video", "videos"};
/// They tell a good answer from a bad one, as in KTO's files.
const Names kVerdicts{"label", "kto_tag", "weight"};
const Names kAnswers{"completion", "output", "response", "chosen", "rejected"};
/// With the answers, these may be what the user has chosen against in `data.fields`.
const Names kOtherFormats{"text", "prompt", "messages", "conversations"};

const Names kContexts{"instruction",   "input",         "context",   "system",
                      "system_prompt", "history",       "tools",     "functions",
                      "tool_calls",    "function_call", "documents", "chat_template_kwargs"};

/// Data sets often repeat a part of a record in another field.
bool is_part_of(const Field& field, const Document& document) {
  const std::string_view text = trimmed(field.text);
  const auto holds_it = [&](const std::string& whole) {
    return whole.find(text) != std::string::npos;
  };
  return field.kind == Field::Kind::text &&
         (holds_it(document.text) ||
          std::ranges::any_of(document.messages, holds_it, &Message::content));
}

/// Or they carry, beside a record's parts, a text that was put together from them.
bool is_made_from(const Field& field, const Document& document) {
  return is_same_name(field.name, "text") && !document.messages.empty() &&
         field.text.find(document.messages.back().content) != std::string::npos;
}

bool would_be_missed(const RecordRow& row, const Field& field, const Document& document) {
  const std::string& name = field.name;
  const bool is_asked = !row.source->options.with_answers;
  const bool is_text = document.kind == Document::Kind::text;
  if (row.is_chosen && is_text) return false;
  // A question may well hold its own answer, as "Yes or no?" does.
  const bool may_repeat = !is_text || !is_among(kAnswers, name);
  if (may_repeat && (is_part_of(field, document) || is_made_from(field, document))) return false;
  if (is_among(kAnswers, name) || is_among(kOtherFormats, name)) return !row.is_chosen && !is_asked;
  return is_among(kContexts, name) || (is_among(kNamesOfReasoning, name) && !is_asked);
}

void refuse_what_is_lost(const RecordRow& row, const Document& document) {
  if (row.source->is_ignored("*")) return;
  const bool is_text = document.kind == Document::Kind::text;
  const bool is_asked = !row.source->options.with_answers;
  if (!is_asked && !row.is_chosen) refuse_preferences(row);
  for (const auto& [dotted, field] : row.unread()) {
    const std::string name = in_quotes(dotted);
    if (!is_text && is_among(kMedia, field->name)) {
      throw input_error("the record has ", name,
                        ", but Halfstep takes only text; remove the record");
    }
    const bool is_false =
        is_same_name(field->text, "false") || number_spelled<double>(field->text).value_or(1) <= 0;
    if (!is_text && !is_asked && is_false && is_among(kVerdicts, field->name)) {
      throw input_error(
          "the record's ", name, " is ", field->text,
          ", which marks a bad answer, and training against one (KTO) is not built; "
          "remove such records. If it means something else, list it in data.ignore_fields");
    }
    if (!would_be_missed(row, *field, document)) continue;
    throw input_error("the record has ", name, ", which has no place beside ",
                      in_quotes(row.source->theirs(row.format.needed.front())),
                      " and would be lost; say what each field is with data.fields, as in "
                      "{prompt: question, input: passage, completion: answer}, or list it in "
                      "data.ignore_fields");
  }
}

bool holds_messages(const RecordRow& row, const std::string& ours) {
  const Field* field = row.peek(ours);
  if (!field || field->items.empty()) return false;
  if (field->kind == Field::Kind::list) return field->items.front().kind == Field::Kind::object;
  return row.find(*field, "role") || member_named(*field, "from");
}

/// LlamaFactory's pairs of an earlier question and its answer.
std::vector<Message> history_of(const RecordRow& row) {
  const Field history = row.nested("history");
  std::vector<Message> turns;
  for (const Field& pair : history.items) {
    const auto is_text = [](const Field& item) { return item.kind == Field::Kind::text; };
    if (pair.kind != Field::Kind::list || pair.items.size() != 2 ||
        !std::ranges::all_of(pair.items, is_text)) {
      throw input_error(in_quotes(row.source->theirs("history")),
                        R"( must be a list of pairs, such as [["Hi", "Hello"]])");
    }
    turns.push_back({"user", pair.items[0].text});
    turns.push_back({"assistant", pair.items[1].text});
  }
  return turns;
}

/// A prompt or an instruction, and any answer. Either may be a list of messages.
Document prompted(const Record& record, const RecordRow& row, const std::string& answer) {
  const std::string& asked = row.format.needed.front();
  const bool is_chat = holds_messages(row, asked);
  const bool has_turns = !answer.empty() && holds_messages(row, answer);
  const std::string completion = answer.empty() || has_turns ? "" : record.text(answer);
  Document document{.kind = Document::Kind::messages};
  if (is_chat) {
    document.messages = record.messages({asked});
    document.messages.push_back({"assistant", completion});
  } else {
    document = Document::of(
        {record.text("system"), record.text(asked), record.text("input"), asked == "instruction"},
        completion);
  }
  std::vector<Message>& messages = document.messages;
  if (is_chat || has_turns) document.prompt_messages = messages.size() - 1;
  if (has_turns) {
    const std::vector<Message> turns = record.messages({answer});
    messages.pop_back();
    // A chosen answer often comes with its whole conversation.
    const auto first_new = std::ranges::mismatch(turns, messages).in1;
    messages.insert(messages.end(), first_new, turns.end());
  }
  const std::vector<Message> history = is_chat ? std::vector<Message>{} : history_of(row);
  messages.insert(messages.begin() + (messages.front().role == "system" ? 1 : 0), history.begin(),
                  history.end());
  if (has_turns) document.prompt_messages += history.size();
  if (has_turns || !history.empty()) document.kind = Document::Kind::messages;
  return document;
}

/// For answers that each come with their whole conversation, whose shared start is the prompt.
std::optional<std::pair<Document, Document>> whole_conversations(const Record& record,
                                                                 const RecordRow& row) {
  if (!holds_messages(row, "chosen") || !holds_messages(row, "rejected")) return std::nullopt;
  Document chosen{.kind = Document::Kind::messages, .messages = record.messages({"chosen"})};
  Document rejected{.kind = Document::Kind::messages, .messages = record.messages({"rejected"})};
  const auto first = chosen.messages.begin();
  const auto end = std::mismatch(first, chosen.messages.end() - 1, rejected.messages.begin(),
                                 rejected.messages.end() - 1)
                       .first;
  if (std::ranges::count(first, end, "user", &Message::role) == 0) return std::nullopt;
  chosen.prompt_messages = rejected.prompt_messages = end - first;
  return std::pair{chosen, rejected};
}

/// LlamaFactory's, in a text of JSON, and OpenAI's older "functions" lack the wrapper of a tool.
std::string tools_of(const RecordRow& row) {
  const Field* given = row.read("tools");
  Field tools = given ? row.parsed(*given) : Field{};
  if (tools.is_empty()) return "";
  if (tools.kind != Field::Kind::list) throw input_error(in_quotes(given->name), " must be a list");
  const bool may_be_bare =
      given->kind == Field::Kind::text || is_same_name(given->name, "functions");
  for (Field& tool : tools.items) {
    if (!may_be_bare || member_named(tool, "function") || !member_named(tool, "name")) continue;
    tool.name = "function";
    tool = {Field::Kind::object, "", "", {{Field::Kind::text, "type", "function"}, tool}};
  }
  return to_json_text(tools);
}

TemplateOptions template_options_of(const RecordRow& row) {
  const Field given = row.nested("chat_template_kwargs");
  if (!given.is_empty() && given.kind != Field::Kind::object) {
    throw InputError{
        R"("chat_template_kwargs" must be an object, such as {"enable_thinking": false})"};
  }
  TemplateOptions options;
  for (const Field& option : given.items) {
    if (option.kind != Field::Kind::null) options[option.name] = to_json_text(option);
  }
  return options;
}

}  // namespace

void refuse_preferences(const RecordRow& row) {
  for (const std::string ending : {"", "_messages", "_response"}) {
    const std::string chosen = "chosen" + ending;
    if (!row.peek(chosen) || !row.peek("rejected" + ending)) continue;
    std::string fields = "completion: " + chosen;
    if (row.peek("conversations")) {
      fields.insert(0, "prompt: conversations, ");
    } else if (row.peek("instruction")) {
      fields = "output: " + chosen;
    } else if (!row.peek("prompt")) {
      fields = (holds_messages(row, chosen) ? "messages: " : "text: ") + chosen;
    }
    throw input_error(
        "the record has \"", chosen, "\" and \"rejected", ending,
        "\", which are for a language model with task: preference. To learn just the chosen "
        "answers, name them in data.fields, as in {",
        fields, '}');
  }
}

RecordSchema Document::schema() {
  const RecordFormat text{{"text"}};
  const RecordFormat messages{{"messages"}, {"role", "content"}};
  const RecordFormat share_gpt{{"conversations"}, {"role", "content"}};
  return {.formats = {text,
                      {.needed = {"prompt", "completion"}, .optional = {"input"}},
                      {.needed = {"instruction", "output"}, .optional = {"input"}},
                      messages,
                      share_gpt},
          .questions = {text,
                        {.needed = {"prompt"}, .optional = {"input"}},
                        {.needed = {"instruction"}, .optional = {"input"}},
                        messages,
                        share_gpt},
          .shared = {"system", "history", "tools", "chat_template_kwargs"},
          .example = "{prompt: question, completion: answer}"};
}

Document Document::of(const Prompt& prompt, const std::string& completion) {
  const bool has_both = !prompt.text.empty() && !prompt.input.empty();
  const std::string asked = prompt.text + (has_both ? "\n\n" : "") + prompt.input;
  const bool ends_paragraph = prompt.is_instruction || !prompt.input.empty();
  Document document{.kind = Kind::completion,
                    .prompt = asked + (ends_paragraph ? "\n\n" : ""),
                    .completion = completion,
                    .messages = {{"user", asked}, {"assistant", completion}}};
  if (!prompt.system.empty()) {
    document.prompt.insert(0, prompt.system + "\n\n");
    document.messages.insert(document.messages.begin(), {"system", prompt.system});
  }
  return document;
}

Document Record::document() const {
  const std::string& first = format().needed.front();
  Document document;
  if (first == "text") {
    document.text = text(first);
  } else {
    const bool is_chat = (first == "messages" || first == "conversations");
    if (!is_chat) {
      document = prompted(*this, *row_, format().needed.size() > 1 ? format().needed.back() : "");
    } else if (row_->source->options.with_answers ||
               (has(first) && !row_->find(*row_->values, first)->is_empty())) {
      document = {.kind = Document::Kind::messages, .messages = messages({first})};
    } else {
      document = Document::of({});  // so that every record gets its prediction
    }
    document.tools = tools_of(*row_);
    document.template_options = template_options_of(*row_);
  }
  refuse_what_is_lost(*row_, document);
  return document;
}

std::pair<Document, Document> Record::preference() const {
  std::optional<std::pair<Document, Document>> pair = whole_conversations(*this, *row_);
  if (!pair && format().needed.front() == "chosen") {
    throw InputError{
        R"(the record needs a "prompt", unless "chosen" and "rejected" are lists of messages that start with the same question; )"
        "data.fields gives other names, as in {prompt: question}"};
  }
  if (!pair) pair = {prompted(*this, *row_, "chosen"), prompted(*this, *row_, "rejected")};
  for (Document* document : {&pair->first, &pair->second}) {
    document->tools = tools_of(*row_);
    document->template_options = template_options_of(*row_);
  }
  RecordRow settled = *row_;
  settled.is_chosen = true;  // such files often have the chosen answer as "messages" too
  refuse_what_is_lost(settled, pair->first);
  return *pair;
}

}  // namespace hs
