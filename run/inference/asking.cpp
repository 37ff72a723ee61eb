#include "run/inference/asking.h"

#include <fmt/format.h>

#include <algorithm>

#include "run/data/record_data.h"
#include "run/data/record_kind.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/formats/json.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAskingFile = "halfstep.yaml";

const std::vector<std::string> kOverridable{"data.layout",           "data.special_tokens",
                                            "data.template_options", "data.date",
                                            "data.columns",          "data.ignore_fields"};

/// A run of release 2 did not store it, but its data may still be there.
std::optional<RecordKind> kind_in_files(const DataConfig& data, const Task& task) {
  if (!data.path || InputFile::is_pipe(*data.path)) return std::nullopt;
  try {
    const DataFiles files = find_data_files(*data.path, nullptr);
    if (!are_records(files, task, data.format, nullptr)) return std::nullopt;
    RecordKinds kinds;
    for_first_records(files, record_options(data, task),
                      [&](const Record& record) { kinds.add(record, task); });
    return kinds.commonest();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// As Jinja spells it, which is JSON but for null.
std::string jinja_literal(const Json& value) {
  if (value.is_primitive()) return value.is_null() ? "none" : value.dump();
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items())
    items.push_back((value.is_object() ? Json(key).dump() + ": " : "") + jinja_literal(item));
  return value.is_object() ? '{' + listed(items) + '}' : '[' + listed(items) + ']';
}

std::string with_defaults(const std::string& source, const TemplateOptions& options) {
  std::string defaults;
  for (const auto& [name, value] : options) {
    if (!is_identifier(name) || source.find(name) == std::string::npos) continue;
    // transformers always gives these two, if only as none.
    const char* unset = name == "tools" || name == "documents" ? "none" : "not defined";
    defaults += fmt::format("{{% if {0} is {1} %}}{{% set {0} = {2} %}}{{% endif %}}\n", name,
                            unset, jinja_literal(Json::parse(value)));
  }
  return defaults + source;
}

/// The last question alone, as `Document::of` has it.
std::string plain_template(const Tokenizer& tokenizer, RecordKind kind) {
  std::string start;
  for (const int32_t id : rules_of(tokenizer).post_processor.prefix())
    start += tokenizer.token_text(id);
  return concatenate(
      "{{- ", jinja_literal(start), " -}}\n",
      R"({%- if messages[0].role == 'system' %}{{ messages[0].content + '\n\n' }}{% endif -%})",
      '\n', R"({{- (messages | selectattr('role', 'eq', 'user') | list)[-1].content)",
      kind == RecordKind::instruction ? R"( + '\n\n')" : "", " -}}\n",
      "{%- if messages[-1].role == 'assistant' %}{{ messages[-1].content + eos_token }}{% endif "
      "-%}\n");
}

void replace_template(const fs::path& folder, const std::string& source) {
  write_whole_file(folder / "chat_template.jinja", source);
  Json config = Json::parse(read_file(folder / kTokenizerConfig));
  if (!config.contains("chat_template")) return;
  config["chat_template"] = source;
  write_whole_file(folder / kTokenizerConfig, to_document(config));
}

}  // namespace

DataConfig way_of_asking(const OpenedModel& model) {
  const fs::path file = model.saved.folder() / kAskingFile;
  Config config = model.run ? *model.run : fs::exists(file) ? load_config(file) : Config{};
  std::optional<RecordKind>& kind = config.data.record_kind;
  if (model.run && !kind) {
    kind = kind_in_files(config.data, model.task);
    if (kind == RecordKind::messages) config.data.layout.layout = Layout::chat;
  }
  for (const std::string& assignment : model.options.overrides) {
    const auto is_set = [&](const std::string& key) {
      return assignment.starts_with(key + '=') || assignment.starts_with(key + '.');
    };
    require(std::ranges::any_of(kOverridable, is_set), "--set " + shortened(assignment),
            "here it takes key=value, with one of ", listed(kOverridable));
    apply_override(config, assignment);
    if (is_set("data.layout") && has_layout(model.task, model.saved.config()) &&
        kind != RecordKind::instruction)
      kind = RecordKind::prompt;
  }
  return config.data;
}

void write_way_of_asking(const fs::path& folder, const OpenedModel& model,
                         const std::optional<Tokenizer>& tokenizer) {
  const DataConfig& data = model.data;
  const RecordKind kind = data.record_kind.value_or(RecordKind::text);
  if (kind != RecordKind::text || !data.fields.empty() || !data.columns.empty()) {
    std::vector<std::string> keys = kOverridable;
    keys.insert(keys.end(), {"data.fields", "data.record_kind", "data.train_on"});
    write_whole_file(folder / kAskingFile, to_yaml({.data = data}, keys));
  }
  if (!model.run || !has_layout(model.task, model.saved.config()) || !tokenizer ||
      !tokenizer->chat_template())
    return;
  const bool has_prompts = kind == RecordKind::prompt || kind == RecordKind::instruction;
  const std::string source =
      has_prompts && data.layout.layout == Layout::plain
          ? plain_template(*tokenizer, kind)
          : with_defaults(*tokenizer->chat_template(), data.layout.template_options);
  if (source != *tokenizer->chat_template()) replace_template(folder, source);
}

}  // namespace hs
