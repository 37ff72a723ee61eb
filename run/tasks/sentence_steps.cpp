#include "run/tasks/sentence_steps.h"

#include <algorithm>
#include <cmath>

#include "halfstep/autocast.h"
#include "halfstep/safetensors.h"
#include "models/loading/kept_settings.h"
#include "models/shared/config_fields.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/tokenizer/unicode.h"

namespace hs {

namespace {

struct PoolingMode {
  const char* name;
  const char* older_key;
  Pooling pool;
};

/// In the order in which the older keys join their vectors.
constexpr std::array kPoolingModes{
    PoolingMode{"cls", "pooling_mode_cls_token", first_pooling},
    PoolingMode{"max", "pooling_mode_max_tokens", max_pooling},
    PoolingMode{"mean", "pooling_mode_mean_tokens", mean_pooling},
    PoolingMode{"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", root_pooling},
    PoolingMode{"weightedmean", "pooling_mode_weightedmean_tokens", weighted_pooling},
    PoolingMode{"lasttoken", "pooling_mode_lasttoken", last_pooling}};

/// Refuses a key that is set and not `known`, but for one that has its `usual` text.
void require_known_keys(const JsonInput& config, std::vector<std::string_view> known,
                        const std::map<std::string, std::string>& usual = {}) {
  if (!config) return;
  for (const auto& [key, value] : config.members()) {
    if (!value.is_set() || std::ranges::count(known, key) > 0) continue;
    if (!usual.contains(key) || value.text() != usual.at(key)) value.reject(kUnsupported);
  }
}

std::string lower_case_text(std::string_view text) {
  std::string lower;
  for_each_character(text, [&](char32_t code, size_t /*offset*/) { lower += lower_case_of(code); });
  return lower;
}

JsonInput folder_document(const FolderSettings& folder, const std::string& name) {
  return folder.files.contains(name) ? JsonInput::read(folder.path_of(name))
                                     : JsonInput::parse("null", folder.path_of(name));
}

std::map<std::string, std::string> on_the_vector() {
  return {{"module_input_name", "sentence_embedding"},
          {"module_output_name", "sentence_embedding"}};
}

using Step = std::function<Tensor(const Tensor&)>;

Step dense_activation(const JsonInput& name) {
  const std::string type = name ? name.text() : "torch.nn.Tanh";
  const std::map<std::string, Step> known{
      {"Identity", std::identity{}}, {"Tanh", hs::tanh}, {"ReLU", relu}, {"GELU", gelu},
      {"Sigmoid", sigmoid},          {"SiLU", silu}};
  const auto found = known.find(type.substr(type.rfind('.') + 1));
  if (!type.starts_with("torch.") || found == known.end()) name.reject(kUnsupported);
  return found->second;
}

}  // namespace

bool has_sentence_steps(const TransformerConfig& model) {
  return model.settings && !model.settings->files.empty();
}

Tensor unit_vectors(const Tensor& x) {
  // The floor is under the root, whose derivative at 0 is not finite.
  return mul(x, rsqrt(maximum(reshape(sum(mul(x, x), 1), {-1, 1}), 1e-24)));
}

SentenceSteps::SentenceSteps(const Context& context, const TransformerConfig& model,
                             const std::string& prompt_name)
    : context_(context), poolings_{mean_pooling}, width_(model.dim) {
  if (!has_sentence_steps(model)) return;
  const FolderSettings& folder = *model.settings;
  const JsonInput modules = folder_document(folder, kSentenceModules);
  const std::vector<JsonInput> steps = modules.items();
  if (steps.size() < 2) modules.reject("but must list a Transformer and a Pooling");
  for (size_t i = 0; i < steps.size(); ++i) read_step(folder, steps[i], i);
  const JsonInput config = folder_document(folder, kSentenceConfig);
  require_known_keys(
      config,
      {"__version__", "prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim"},
      {{"model_type", "SentenceTransformer"}});
  if (config["truncate_dim"]) {
    steps_.emplace_back([kept = std::min(width_, config["truncate_dim"].integer(1))](
                            const Tensor& x) { return slice_axis(x, 1, 0, kept); });
  }
  read_prompt(config, prompt_name);
}

std::string SentenceSteps::prepared(const std::string& text, bool with_prompt) const {
  const std::string whole = with_prompt ? prompt_ + text : text;
  return lowers_case_ ? lower_case_text(whole) : whole;
}

int64_t SentenceSteps::skipped_tokens(const Tokenizer& tokenizer) const {
  if (pools_prompt_ || prompt_.empty()) return 0;
  const std::vector<int32_t> ids = tokenizer.encode(prepared(""));
  return std::ssize(ids) - (!ids.empty() && tokenizer.is_special(ids.back()) ? 1 : 0);
}

std::function<Tensor(const Batch&)> SentenceSteps::vectors_of(const TaskModel& model) const {
  return [*this, backbone = model.backbone,
          skipped = model.tokenizer ? skipped_tokens(*model.tokenizer) : 0](const Batch& batch) {
    const Tensor states = backbone->hidden_states(batch);
    const Autocast off{context_, Precision::fp32};
    const PooledTokens tokens{states, batch.find("lengths"), skipped};
    std::vector<Tensor> pooled;
    pooled.reserve(poolings_.size());
    for (const Pooling pool : poolings_) pooled.push_back(pool(tokens));
    Tensor x = concat(pooled, 1);
    for (const VectorStep& step : steps_) x = step(x);
    return x;
  };
}

void SentenceSteps::read_step(const FolderSettings& folder, const JsonInput& step, size_t index) {
  const std::string& type = step["type"].text();
  const std::string kind =
      type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
  const std::string place = step["path"].text() + '/';
  const JsonInput config = folder_document(folder, place + "config.json");
  if (index == 0 && kind == "Transformer") {
    read_transformer(folder);
  } else if (index == 1 && kind == "Pooling") {
    require(static_cast<bool>(config), folder.path_of(place + "config.json").native(),
            "it is missing, so the model's pooling is not known; download it too");
    read_pooling(config);
  } else if (index > 1 && kind == "Dense") {
    read_dense(config, folder.path_of(place + "model.safetensors"));
  } else if (index > 1 && kind == "Normalize") {
    require_known_keys(config, {}, on_the_vector());
    steps_.emplace_back(unit_vectors);
  } else if (index < 2 || kind != "Dropout") {
    step["type"].reject(
        "but only a Transformer, a Pooling, and then Dense and Normalize are supported");
  }
}

void SentenceSteps::read_transformer(const FolderSettings& folder) {
  for (const auto& [name, contents] : folder.files) {
    if (!name.starts_with("sentence_")) continue;
    const JsonInput config = folder_document(folder, name);
    require_known_keys(
        config, {"max_seq_length", "do_lower_case", "modality_config", "unpad_inputs"},
        {{"transformer_task", "feature-extraction"}, {"module_output_name", "token_embeddings"}});
    require_known_keys(config["modality_config"], {"text"});
    require_known_keys(config["modality_config"]["text"], {},
                       {{"method", "forward"}, {"method_output_name", "last_hidden_state"}});
    if (config["max_seq_length"]) seq_len_ = config["max_seq_length"].integer(1);
    lowers_case_ = config["do_lower_case"].flag();
    return;
  }
}

void SentenceSteps::read_pooling(const JsonInput& config) {
  std::vector<std::string_view> known{"word_embedding_dimension", "embedding_dimension",
                                      "pooling_mode", "include_prompt"};
  const JsonInput named = config["pooling_mode"];
  std::vector<Pooling> chosen;
  for (const PoolingMode& mode : kPoolingModes) {
    known.emplace_back(mode.older_key);
    if (!named && config[mode.older_key].flag()) chosen.emplace_back(mode.pool);
  }
  require_known_keys(config, known);
  for (const JsonInput& name :
       named.is_list() ? named.items() : std::vector(named ? 1 : 0, named)) {
    const auto* mode = std::ranges::find(kPoolingModes, name.text(), &PoolingMode::name);
    if (mode == kPoolingModes.end()) name.reject(kUnsupported);
    chosen.emplace_back(mode->pool);
  }
  if (!chosen.empty()) poolings_ = chosen;
  width_ *= std::ssize(poolings_);
  pools_prompt_ = config["include_prompt"].flag(true);
}

void SentenceSteps::read_dense(const JsonInput& config, const std::filesystem::path& weights) {
  require_known_keys(config, {"in_features", "out_features", "bias", "activation_function"},
                     on_the_vector());
  require(std::filesystem::exists(weights), weights.native(),
          "it is missing, and a Dense step's weights are read in no other format");
  const SafetensorsFile file{weights};
  const auto read = [&](const char* name, const Shape& shape) {
    require(file.shape(name) == shape, weights.native(), name, " has shape ", file.shape(name),
            ", but must have ", shape);
    return cast(file.read(context_, name), DType::fp32);
  };
  const int64_t outputs = config["out_features"].integer(1);
  const Weight layer{read("linear.weight", {outputs, width_}),
                     config["bias"].flag(true) ? read("linear.bias", {outputs}) : Tensor{}};
  width_ = outputs;
  steps_.emplace_back([layer](const Tensor& x) { return linear(x, layer); });
  steps_.push_back(dense_activation(config["activation_function"]));
}

void SentenceSteps::read_prompt(const JsonInput& config, std::string name) {
  if (name.empty() && config["default_prompt_name"]) name = config["default_prompt_name"].text();
  const JsonInput prompts = config["prompts"];
  // sentence-transformers gives every model these two, which are empty unless it has its own.
  if (!name.empty() && name != "query" && name != "document" && !prompts[name])
    prompts.reject("which has no prompt named ", shortened(name));
  if (prompts[name]) prompt_ = prompts[name].text();
}

void write_mean_pooling(const std::filesystem::path& folder, const TransformerConfig& model) {
  const auto step = [](int index, const char* path, const std::string& type) {
    return Json{{"idx", index},
                {"name", std::to_string(index)},
                {"path", path},
                {"type", "sentence_transformers.models." + type}};
  };
  write_whole_file(
      folder / kSentenceModules,
      to_document(Json::array({step(0, "", "Transformer"), step(1, "1_Pooling", "Pooling")})));
  write_whole_file(folder / "sentence_bert_config.json",
                   to_document({{"max_seq_length", model.max_seq_len}}));
  std::filesystem::create_directory(folder / "1_Pooling");
  write_whole_file(
      folder / "1_Pooling" / "config.json",
      to_document({{"word_embedding_dimension", model.dim}, {"pooling_mode_mean_tokens", true}}));
}

}  // namespace hs
