#include "run/inference/embedding.h"

#include <algorithm>
#include <cmath>

#include "halfstep/safetensors.h"
#include "models/loading/kept_settings.h"
#include "models/shared/config_fields.h"
#include "src/base/text.h"
#include "src/tokenizer/rules.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

/// From a text's hidden states [tokens, dim], on the CPU, to its vector [width]. The pooling is
/// told which token is the first after the prompt.
using Pooling = std::function<Tensor(const Tensor& states, int64_t first)>;
using VectorStep = std::function<Tensor(const Tensor&)>;

struct PoolingMode {
  const char* name;
  const char* older_key;
  Tensor (*pool)(const Tensor& states, int64_t first);
};

Tensor from_token(const Tensor& states, int64_t first) {
  return slice(states, first, states.dim(0));
}

Tensor one_token(const Tensor& states, int64_t index) {
  return sum(slice(states, index, index + 1), 0);
}

Tensor mean_pooling(const Tensor& states, int64_t first) {
  return mean(from_token(states, first), 0);
}

Tensor max_pooling(const Tensor& states, int64_t first) {
  const Tensor some = from_token(states, first);
  return sum(gather(some, 0, reshape(argmax(some, 0), {1, -1})), 0);
}

Tensor root_pooling(const Tensor& states, int64_t first) {
  return scale(mean_pooling(states, first), std::sqrt(static_cast<float>(states.dim(0) - first)));
}

Tensor weighted_pooling(const Tensor& states, int64_t first) {
  const Tensor places = add_scalar(cast(arange(states.context(), states.dim(0)), DType::fp32), 1);
  const Tensor weights = from_token(reshape(places, {-1, 1}), first);
  return hs::div(sum(mul(from_token(states, first), weights), 0), sum(weights));
}

Tensor last_pooling(const Tensor& states, int64_t /*first*/) {
  return one_token(states, states.dim(0) - 1);
}

/// In the order in which the older keys join their vectors.
constexpr std::array kPoolingModes{
    PoolingMode{"cls", "pooling_mode_cls_token", one_token},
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

/// What follows the model in a folder of sentence-transformers.
class SentenceSteps {
 public:
  /// The mean alone.
  SentenceSteps() = default;

  SentenceSteps(const FolderSettings& folder, int64_t dim, const std::string& prompt_name)
      : width_(dim) {
    const JsonInput modules = document(folder, kSentenceModules);
    const std::vector<JsonInput> steps = modules.items();
    if (steps.size() < 2) modules.reject("but must list a Transformer and a Pooling");
    for (size_t i = 0; i < steps.size(); ++i) read_step(folder, steps[i], i);
    const JsonInput config = document(folder, kSentenceConfig);
    require_known_keys(
        config,
        {"__version__", "prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim"},
        {{"model_type", "SentenceTransformer"}});
    if (config["truncate_dim"]) {
      steps_.emplace_back([kept = std::min(width_, config["truncate_dim"].integer(1))](
                              const Tensor& x) { return slice(x, 0, kept); });
    }
    read_prompt(config, prompt_name);
  }

  std::optional<int64_t> seq_len() const { return seq_len_; }

  std::string prepared(const std::string& text, bool with_prompt = true) const {
    const std::string whole = with_prompt ? prompt_ + text : text;
    return lowers_case_ ? lower_case_text(whole) : whole;
  }

  /// The tokens at a text's start that the pooling leaves out.
  int64_t skipped_tokens(const Tokenizer& tokenizer) const {
    if (pools_prompt_ || prompt_.empty()) return 0;
    const std::vector<int32_t> ids = tokenizer.encode(prepared(""));
    return std::ssize(ids) - (!ids.empty() && tokenizer.is_special(ids.back()) ? 1 : 0);
  }

  std::vector<float> vector_of(const std::vector<float>& values, int64_t tokens,
                               int64_t skipped) const {
    const Tensor states = Tensor::from_floats(host_, {tokens, std::ssize(values) / tokens}, values);
    std::vector<Tensor> pooled;
    pooled.reserve(poolings_.size());
    for (const Pooling& pool : poolings_)
      pooled.push_back(pool(states, std::min(skipped, tokens - 1)));
    Tensor x = concat(pooled);
    for (const VectorStep& step : steps_) x = step(x);
    return x.to_floats();
  }

 private:
  static JsonInput document(const FolderSettings& folder, const std::string& name) {
    return folder.files.contains(name) ? JsonInput::read(folder.path_of(name))
                                       : JsonInput::parse("null", folder.path_of(name));
  }

  void read_step(const FolderSettings& folder, const JsonInput& step, size_t index) {
    const std::string& type = step["type"].text();
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    const std::string place = step["path"].text() + '/';
    const JsonInput config = document(folder, place + "config.json");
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
      steps_.emplace_back(
          [](const Tensor& x) { return hs::div(x, maximum(hs::sqrt(sum(mul(x, x))), 1e-12)); });
    } else if (index < 2 || kind != "Dropout") {
      step["type"].reject(
          "but only a Transformer, a Pooling, and then Dense and Normalize are supported");
    }
  }

  static std::map<std::string, std::string> on_the_vector() {
    return {{"module_input_name", "sentence_embedding"},
            {"module_output_name", "sentence_embedding"}};
  }

  void read_transformer(const FolderSettings& folder) {
    for (const auto& [name, contents] : folder.files) {
      if (!name.starts_with("sentence_")) continue;
      const JsonInput config = document(folder, name);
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

  void read_pooling(const JsonInput& config) {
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

  static VectorStep activation_named(const JsonInput& name) {
    const std::string type = name ? name.text() : "torch.nn.Tanh";
    const std::map<std::string, VectorStep> known{
        {"Identity", std::identity{}}, {"Tanh", hs::tanh}, {"ReLU", relu}, {"GELU", gelu},
        {"Sigmoid", sigmoid},          {"SiLU", silu}};
    const auto found = known.find(type.substr(type.rfind('.') + 1));
    if (!type.starts_with("torch.") || found == known.end()) name.reject(kUnsupported);
    return found->second;
  }

  void read_dense(const JsonInput& config, const std::filesystem::path& weights) {
    require_known_keys(config, {"in_features", "out_features", "bias", "activation_function"},
                       on_the_vector());
    require(std::filesystem::exists(weights), weights.native(),
            "it is missing, and a Dense step's weights are read in no other format");
    const SafetensorsFile file{weights};
    const auto read = [&](const char* name, const Shape& shape) {
      require(file.shape(name) == shape, weights.native(), name, " has shape ", file.shape(name),
              ", but must have ", shape);
      return cast(file.read(host_, name), DType::fp32);
    };
    const int64_t outputs = config["out_features"].integer(1);
    const Weight layer{read("linear.weight", {outputs, width_}),
                       config["bias"].flag(true) ? read("linear.bias", {outputs}) : Tensor{}};
    width_ = outputs;
    steps_.emplace_back([layer](const Tensor& x) { return linear(x, layer); });
    steps_.push_back(activation_named(config["activation_function"]));
  }

  void read_prompt(const JsonInput& config, std::string name) {
    if (name.empty() && config["default_prompt_name"]) name = config["default_prompt_name"].text();
    const JsonInput prompts = config["prompts"];
    // sentence-transformers gives every model these two, which are empty unless it has its own.
    if (!name.empty() && name != "query" && name != "document" && !prompts[name])
      prompts.reject("which has no prompt named ", shortened(name));
    if (prompts[name]) prompt_ = prompts[name].text();
  }

  Context host_{Device::cpu(), {.log = nullptr}};
  std::vector<Pooling> poolings_{mean_pooling};
  std::vector<VectorStep> steps_;
  int64_t width_ = 0;
  std::optional<int64_t> seq_len_;
  std::string prompt_;
  bool pools_prompt_ = true;
  bool lowers_case_ = false;
};

Objective embedding_objective(const TaskModel& model, const SentenceSteps& steps) {
  const int64_t skipped = model.tokenizer ? steps.skipped_tokens(*model.tokenizer) : 0;
  return {.predict = [model, steps, skipped](const Questions& questions) {
    const Tensor states = model.backbone->hidden_states(questions.batch);
    const std::vector<float> all = states.to_floats();
    std::vector<Prediction> answers;
    for (int64_t row = 0; row < states.dim(0); ++row) {
      const int64_t tokens = std::ssize(questions.examples[row].ids);
      const auto first = all.begin() + (row * states.dim(1) * states.dim(2));
      answers.push_back({{{"embedding", steps.vector_of({first, first + (tokens * states.dim(2))},
                                                        tokens, skipped)}}});
    }
    return answers;
  }};
}

/// As newer releases of sentence-transformers store the length.
int64_t tokenizers_length(const SavedModel& model) {
  const auto most = static_cast<double>(model.config().max_seq_len);
  const std::optional<Tokenizer> tokenizer = model.tokenizer();
  if (!tokenizer) return model.config().max_seq_len;
  const JsonInput length = TokenizerConfig{rules_of(*tokenizer).files}["model_max_length"];
  return std::llround(length ? std::clamp(length.precise_number(), 1.0, most) : most);
}

}  // namespace

Embedder embedder_for(const SavedModel& model, Task own, const std::string& prompt_name) {
  const TransformerConfig& config = model.config();
  const bool has_steps = config.settings && !config.settings->files.empty();
  require(has_steps || prompt_name.empty(), "--prompt-name", "the model has no ", kSentenceModules,
          ", and so no prompts");
  const SentenceSteps steps =
      has_steps ? SentenceSteps{*config.settings, config.dim, prompt_name} : SentenceSteps{};
  own.build = [steps](const TaskModel& built) { return embedding_objective(built, steps); };
  own.writes_text = false;
  if (!has_steps) return {own};

  own.schema = task_named("classify").schema;
  own.ask = [steps](const Record& record, ExampleEncoder& encoder) {
    return encoder.input(steps.prepared(record.text("text")),
                         steps.prepared(record.text("text_pair"), false));
  };
  const std::optional<int64_t> seq_len = steps.seq_len();
  return {own, seq_len ? std::min(*seq_len, config.max_seq_len) : tokenizers_length(model)};
}

}  // namespace hs
