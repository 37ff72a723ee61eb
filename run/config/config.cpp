#include "run/config/config.h"

#include <algorithm>
#include <set>
#include <utility>

#include "models/shared/model_shape.h"
#include "run/config/config_keys.h"
#include "run/config/config_values.h"
#include "run/config/foreign_keys.h"
#include "run/config/shipped_configs.h"
#include "run/config/stored_config.h"
#include "run/config/yaml_input.h"
#include "src/base/limits.h"
#include "src/base/nearest.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/formats/text_file.h"

namespace hs {
namespace {

constexpr std::string_view kFieldPrefix = "data.fields.";
constexpr std::string_view kOptionPrefix = "data.template_options.";
constexpr const char* kCommaAdvice = "; write numbers with a decimal point, and no commas";

std::string describe(const YAML::Node& node) {
  if (node.IsNull() || (node.IsScalar() && node.Scalar().empty())) return "empty";
  if (node.IsScalar()) return '"' + shortened(node.Scalar()) + '"';
  return node.IsSequence() ? "a list of " + std::to_string(node.size()) : "a section";
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool holds_numbers(const YAML::Node& list) {
  return std::all_of(list.begin(), list.end(), [](const YAML::Node& item) {
    return item.IsScalar() && is_digit(item.Scalar()[0]);
  });
}

/// Such as `is "x"` or, where one item of a list is at fault, `has "x" as item 2`.
std::string fault_in(const YAML::Node& value, const config::Key& key) {
  const bool has_items = value.IsSequence() && !holds_numbers(value) &&
                         key.expected.find("a list") != std::string::npos;
  for (size_t i = 0; has_items && i < value.size(); ++i) {
    YAML::Node alone;
    alone.push_back(value[i]);
    if (key.read(alone)) continue;
    const std::string item = describe(value[i]);
    return concatenate("has ", item == "empty" ? "an empty text" : item, " as item ", i + 1);
  }
  return "is " + describe(value);
}

/// Advice for a value that looks like 0,001 or 10.000 or [0,9, 0,999].
std::string advice_on(const YAML::Node& value) {
  if (value.IsSequence()) return value.size() > 2 && holds_numbers(value) ? kCommaAdvice : "";
  const std::string& text = value.Scalar();
  if (text.empty() || !is_digit(text[0])) return "";
  if (text.ends_with(".000")) return "; leave out the point, which some take to mark thousands";
  return text.find(',') != std::string::npos ? kCommaAdvice : "";
}

/// Applies the keys of one YAML text to a config.
class Reader {
 public:
  Reader(Config& config, config::YamlInput input)
      : config_(config), keys_(config::keys_of(config)), input_(std::move(input)) {}

  /// Takes the text as the value of the key or section `name`; "" is the whole config.
  void read(const std::string& name) {
    assign(name, input_.root(), input_.root().Mark());
    if (old_reading_ && !(name.empty() && has_every_key(config_))) {
      input_.fail(
          old_reading_->second,
          "data.reading is no longer a key; for files that are not text, set data.format: bytes");
    }
  }

  bool reads_as_release_1() const { return old_reading_ && old_reading_->first == "release1"; }

 private:
  bool is_section(const std::string& name) const {
    return name.empty() || std::ranges::any_of(keys_, [&](const config::Key& key) {
             return key.name.starts_with(name + '.');
           });
  }

  std::vector<std::string> valid_names() const {
    std::vector<std::string> names;
    for (const config::Key& key : keys_) {
      names.push_back(key.name);
      names.push_back(key.name.substr(0, key.name.find('.')));
    }
    return names;
  }

  void assign(const std::string& name, const YAML::Node& value, const YAML::Mark& mark) {
    if (is_section(name)) {
      assign_section(name, value, mark);
      return;
    }
    if (name.starts_with(kFieldPrefix)) {
      assign_field(name, value, mark);
      return;
    }
    if (name.starts_with(kOptionPrefix)) {
      assign_option(name, value, mark);
      return;
    }
    if (name == "data.reading") {  // which release 2 stored
      old_reading_ = {config::word(value), mark};
      return;
    }
    const auto key = std::ranges::find(keys_, name, &config::Key::name);
    if (key == keys_.end()) {
      input_.fail(mark, "unknown key ", shortened(name), "; ",
                  config::advice_on_foreign_key(name).value_or(
                      "the nearest valid one is " + nearest(shortened(name), valid_names())));
    }
    if (!given_.insert(name).second) {
      input_.fail(mark, name, " is given twice, first at ", config_.origins[name]);
    }
    if (!key->read(value)) {
      input_.fail(mark, name, ' ', fault_in(value, *key), ", but must be ", key->expected,
                  advice_on(value));
    }
    config_.origins[name] = input_.place(mark);
  }

  /// One pair of `data.fields`, as in --set data.fields.prompt=question.
  void assign_field(const std::string& name, const YAML::Node& value, const YAML::Mark& mark) {
    if (!value.IsScalar()) {
      input_.fail(mark, shortened(name), " is ", describe(value), ", but must name a field");
    }
    config_.data.fields[name.substr(kFieldPrefix.size())] = value.Scalar();
    config_.origins["data.fields"] = input_.place(mark);
  }

  /// As in --set data.template_options.enable_thinking=false.
  void assign_option(const std::string& name, const YAML::Node& value, const YAML::Mark& mark) {
    const std::optional<std::string> json = config::json_value().read(value);
    if (!json) input_.fail(mark, shortened(name), " must be ", config::json_value().expected);
    config_.data.layout.template_options[name.substr(kOptionPrefix.size())] = *json;
    config_.origins["data.template_options"] = input_.place(mark);
  }

  void assign_section(const std::string& name, const YAML::Node& value, const YAML::Mark& mark) {
    if (value.IsNull()) return;
    if (!value.IsMap()) {
      const std::optional<std::string> advice = config::advice_on_foreign_key(name);
      input_.fail(mark, name.empty() ? "the config" : name, " is ", describe(value),
                  ", but must hold lines of the form key: value", advice ? "; " + *advice : "");
    }
    const std::string prefix = name.empty() ? "" : name + '.';
    const std::vector<config::YamlInput::Member> members = input_.members(value, prefix);
    for (const auto& member : members) {  // {lr: 0,001} is two keys
      if (is_digit(member.key[0]))
        input_.fail(member.mark, shortened(member.key), " is no key", kCommaAdvice);
    }
    for (const auto& member : members) assign(prefix + member.key, member.value, member.mark);
  }

  Config& config_;
  std::vector<config::Key> keys_;
  config::YamlInput input_;
  std::set<std::string> given_;
  std::optional<std::pair<std::string, YAML::Mark>> old_reading_;
};

std::string text_of(const std::string& name) {
  std::error_code error;
  const auto status = std::filesystem::status(with_home(name), error);
  const bool loops = error == std::errc::too_many_symbolic_link_levels;
  if (loops || (exists(status) && !is_directory(status))) {
    return read_document(with_home(name), limits::kConfigBytes);
  }
  std::vector<std::string> shipped_names;
  for (const auto& [file, text] : shipped_configs()) {
    if (file == name || file == name + ".yaml") return text;
    shipped_names.push_back(file);
  }
  throw input_error("there is no config file ", name, "; those that ship with Halfstep are ",
                    listed(shipped_names));
}

/// Whether a value for a key that takes text is meant as YAML: null, or a whole in quotes or, for
/// a list, in brackets.
bool is_meant_as_yaml(const std::string& key, const std::string& value) {
  const auto is_between = [&](char first, char last) {
    return value.size() >= 2 && value.front() == first && value.back() == last;
  };
  if (key == "train.sample_prompts" && value.starts_with('[')) return true;
  return value == "null" || value == "Null" || value == "NULL" || value == "~" ||
         value.starts_with("!!binary ") || is_between('"', '"') || is_between('\'', '\'');
}

void require_divisor(const Config& config, const std::string& key, int64_t value,
                     const std::string& whole_key, int64_t whole) {
  if (whole % value == 0) return;
  int64_t fewer = std::min(value, whole);
  while (whole % fewer != 0) --fewer;
  int64_t more = value;
  while (more < whole && whole % more != 0) ++more;
  config.reject(key, "is ", value, ", which does not divide ", whole_key, " (", whole, "); try ",
                fewer, more <= whole ? " or " + std::to_string(more) : "");
}

void check_rope(const Config& config) {
  const TransformerConfig& model = config.model;
  const RopeScaling& scaling = model.rope_scaling;
  if (model.position == Position::rope && model.head_width() % 2 != 0) {
    config.reject("model.position", "is rope, which needs an even head size, but ",
                  model.head_dim != 0 ? "model.head_dim" : "model.dim / model.heads", " is ",
                  model.head_width());
  }
  if (scaling.kind == RopeScaling::Kind::none) {
    if (scaling.factor != 1) config.reject("model.rope_factor", "needs a model.rope_scaling");
  } else if (model.position != Position::rope) {
    config.reject("model.rope_scaling", "needs model.position: rope");
  }
  const auto need_llama3 = [&](bool is_set, const char* key) {
    if (is_set && scaling.kind != RopeScaling::Kind::llama3)
      config.reject(key, "needs model.rope_scaling: llama3");
  };
  const RopeScaling unset;
  need_llama3(scaling.low_freq_factor != unset.low_freq_factor, "model.rope_low_freq_factor");
  need_llama3(scaling.high_freq_factor != unset.high_freq_factor, "model.rope_high_freq_factor");
  need_llama3(scaling.original_length != unset.original_length, "model.rope_original_length");
  if (scaling.high_freq_factor <= scaling.low_freq_factor) {
    config.reject("model.rope_high_freq_factor", "must be above model.rope_low_freq_factor");
  }
}

bool is_overridden(const Config& config, const char* key) {
  return config.origins.contains(key) && config.origins.at(key) == "--set";
}

/// `train.steps` on the command line overrules a file's `train.epochs`, which would else hide it.
void settle_length(Config& config) {
  if (!config.epochs || !is_overridden(config, "train.steps")) return;
  if (is_overridden(config, "train.epochs"))
    config.reject("train.epochs", "is set as well as train.steps");
  config.epochs.reset();
}

/// Of the warm-up's two keys, one on the command line overrules the other in a file. A stored
/// config has both: the fraction, and the steps that it came to.
void settle_warmup_keys(Config& config) {
  const bool sets_steps = is_overridden(config, "schedule.warmup_steps");
  const bool sets_fraction = is_overridden(config, "schedule.warmup_fraction");
  int64_t& steps = config.optimizer.schedule.warmup_steps;
  if (sets_steps && !sets_fraction) config.warmup_fraction = 0;
  if (sets_fraction && !sets_steps) steps = 0;
  if (config.warmup_fraction > 0 && steps > 0 && (sets_steps || !has_every_key(config))) {
    config.reject("schedule.warmup_fraction", "is set as well as schedule.warmup_steps");
  }
}

/// A number on the command line overrules what a stored run chose, as `train.grad_accum` does its
/// tokens a step.
void settle_choices(Config& config) {
  const auto settle = [&](Choice choice, const char* key, int64_t value) {
    const bool is_chosen =
        value == Config::kAuto || (config.chooses(choice) && !is_overridden(config, key));
    std::erase(config.chosen, choice);
    if (is_chosen) config.chosen.push_back(choice);
  };
  settle(Choice::seq_len, "data.seq_len", config.data.seq_len);
  settle(Choice::batch_size, "data.batch_size", config.data.batch_size);
  if (is_overridden(config, "train.grad_accum") && !config.chooses(Choice::batch_size) &&
      !is_overridden(config, "train.tokens_per_step")) {
    config.tokens_per_step = Config::kAuto;
  }
}

/// Checks the keys that depend on each other, and works out the model's `auto` sizes.
void settle_model(Config& config) {
  TransformerConfig& model = config.model;
  model.dropout = config.dropout.value_or(0);
  model.own_dropout = !config.dropout;
  model.recompute = config.recompute.value_or(false);
  model.mlp_dim = model.mlp_width();
  model.kv_heads = model.kv_head_count();
  if (model.head_dim == Config::kAuto) {
    require_divisor(config, "model.heads", model.heads, "model.dim", model.dim);
  }
  require_divisor(config, "model.kv_heads", model.kv_heads, "model.heads", model.heads);
  if (model.query_width() > limits::kWidth) {
    config.reject("model.head_dim", "times model.heads must be at most ", limits::kWidth);
  }
  check_rope(config);
  const int64_t seq_len = std::max<int64_t>(config.data.seq_len, 1);
  const int64_t positions = config.max_seq_len.value_or(seq_len);
  if (model.position == Position::learned && positions < seq_len) {
    config.reject("data.seq_len", "is ", seq_len, ", but the model has ", positions, " positions");
  }
  model.max_seq_len = std::max(positions, seq_len);
}

}  // namespace

void apply_override(Config& config, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw input_error("--set ", assignment, ": expected key=value, such as train.steps=100");
  }
  const std::string name = assignment.substr(0, equals);
  const std::string value = assignment.substr(equals + 1);
  const bool takes_text = name.starts_with(kFieldPrefix) ||
                          std::ranges::any_of(config::keys_of(config), [&](const config::Key& key) {
                            return key.name == name && key.takes_text;
                          });
  const bool as_typed = takes_text && !is_meant_as_yaml(name, value);
  Reader{config, as_typed ? config::YamlInput::of_text(value, "--set")
                          : config::YamlInput{value, "--set", false}}
      .read(name);
}

Config load_config(const std::string& name, const std::vector<std::string>& overrides) {
  Config config{.name = name};
  Reader reader{config, {text_of(name), name, true}};
  reader.read("");
  config.is_blank = config.origins.empty();
  adapt_if_stored(config, with_home(name), reader.reads_as_release_1());
  for (const std::string& assignment : overrides) apply_override(config, assignment);
  settle_choices(config);
  settle_model(config);
  settle_length(config);
  settle_warmup_keys(config);
  if (config.grad_accum * config.data.batch_size >
      INT32_MAX / std::max<int64_t>(config.data.seq_len, 1)) {
    config.reject("data.batch_size", "times data.seq_len and train.grad_accum must be under 2^31");
  }
  config.optimizer.schedule.total_steps = std::max<int64_t>(config.steps, 1);
  return config;
}

void set_seq_len(Config& config, int64_t seq_len) {
  config.data.seq_len = seq_len;
  config.model.max_seq_len = std::max(config.max_seq_len.value_or(seq_len), seq_len);
}

void keep_choices(Config& config, const Config& before) {
  const auto keep = [&](const char* key, auto& value, auto stored, int64_t automatic) {
    const bool is_kept =
        value == static_cast<decltype(stored)>(automatic) && !is_overridden(config, key);
    if (is_kept) value = stored;
    return is_kept;
  };
  DataConfig& data = config.data;
  if (keep("data.seq_len", data.seq_len, before.data.seq_len, Config::kAuto) &&
      !before.chooses(Choice::seq_len)) {
    std::erase(config.chosen, Choice::seq_len);
  }
  if (keep("data.batch_size", data.batch_size, before.data.batch_size, Config::kAuto)) {
    if (!before.chooses(Choice::batch_size)) std::erase(config.chosen, Choice::batch_size);
    if (!config.origins.contains("train.grad_accum")) config.grad_accum = before.grad_accum;
  }
  if (!is_overridden(config, "train.grad_accum") || config.chooses(Choice::batch_size))
    keep("train.tokens_per_step", config.tokens_per_step, before.tokens_per_step, Config::kAuto);
  keep("data.val_fraction", data.val_fraction, before.data.val_fraction, Config::kAutoOrNone);
  keep("optimizer.lr", config.optimizer.lr, before.optimizer.lr, Config::kAutoOrNone);
  keep("train.eval_every", config.eval_every, before.eval_every, Config::kAutoOrNone);
  if (!config.origins.contains("data.span_epochs")) data.span_epochs = before.data.span_epochs;
}

std::string to_yaml(const Config& config, const std::vector<std::string>& only) {
  Config bound = config;
  YAML::Node root;
  for (const config::Key& key : config::keys_of(bound)) {
    if (!only.empty() && std::ranges::count(only, key.name) == 0) continue;
    const size_t dot = key.name.find('.');
    if (dot == std::string::npos) {
      root[key.name] = key.write();
    } else {
      root[key.name.substr(0, dot)][key.name.substr(dot + 1)] = key.write();
    }
  }
  YAML::Emitter text;
  text << YAML::LowerNull << root;
  return std::string{text.c_str()} + '\n';
}

std::vector<Difference> differences(const Config& before, const Config& after) {
  std::array bound{before, after};
  bound[1].stored_in = before.stored_in;
  const std::vector<config::Key> old_keys = config::keys_of(bound[0]);
  const std::vector<config::Key> new_keys = config::keys_of(bound[1]);
  std::vector<Difference> changes;
  for (size_t i = 0; i < old_keys.size(); ++i) {
    Difference change{old_keys[i].name, YAML::Dump(old_keys[i].write()),
                      YAML::Dump(new_keys[i].write())};
    if (change.before != change.after && change.before != "auto") {
      changes.push_back(std::move(change));
    }
  }
  return changes;
}

std::string describe(const std::vector<Difference>& changes) {
  std::string text;
  for (const auto& [key, before, after] : changes) {
    text += concatenate(text.empty() ? "" : ", ", key, ": ", before, " -> ", after);
  }
  return text;
}

std::string describe(const std::vector<ProgramPart>& parts) {
  return YAML::Dump(config::program_parts().write(parts));
}

std::vector<Difference> adopt_shape(Config& config, const TransformerConfig& shape) {
  const Config before = config;
  config.model = with_shape(config.model, shape);
  if (config.max_seq_len || shape.max_seq_len != config.data.seq_len) {
    config.max_seq_len = shape.max_seq_len;
  }
  settle_model(config);
  if (config.max_seq_len) config.max_seq_len = config.model.max_seq_len;  // as checkpoints will say
  std::vector<Difference> overruled = differences(before, config);
  std::erase_if(overruled,
                [&](const Difference& change) { return !config.origins.contains(change.key); });
  return overruled;
}

TokenizerChoice tokenizer_named(const std::string& name) {
  const std::optional<TokenizerChoice> choice = config::tokenizer().read(YAML::Node{name});
  if (!choice) throw input_error("a tokenizer is ", config::tokenizer().expected);
  return *choice;
}

std::time_t today() {
  const std::time_t now = std::time(nullptr);
  return config::date().read(config::date().write(now)).value_or(now);
}

std::optional<Precision> precision_named(const std::string& name) {
  return config::precision().read(YAML::Node{name});
}

std::optional<Device> device_named(const std::string& name) {
  return config::device().read(YAML::Node{name});
}

}  // namespace hs
