#include "run/config/doubts.h"

#include <algorithm>

#include "src/base/require.h"

namespace hs {
namespace {

class Doubts {
 public:
  explicit Doubts(const Config& config) : config_(config) {
    add_if(config.is_blank, config.name, " sets no key, so the run has tiny.yaml's settings");
    if (std::ranges::count(config.from_program, ProgramPart::data) == 0) check_data();
    if (config.steps > 0) check_rates();
    add_if(config.patience > 0 && config.eval_every == 0,
           "train.patience has no effect, since only the last step is validated; set "
           "train.eval_every");
    add_if(!config.checkpoints, "train.checkpoints is false, so the trained model is not saved, ",
           "whatever train.checkpoint_every and train.keep_checkpoints say");
    add_if(
        config.precision != Precision::fp8 && (!config.fp8.head || config.fp8.small_layers),
        "amp.precision is not fp8, so amp.fp8_head and amp.fp8_small_layers affect only the fp8 ",
        "row of compare");
    const LoraOptions& lora = config.lora;
    add_if(lora.rank == 0 && (lora.alpha != 0 || lora.dropout != 0 || !lora.targets.empty() ||
                              config.lora_tokens),
           "lora.rank is 0, so the other keys of lora have no effect and every weight is trained");
  }

  const std::vector<std::string>& all() const { return doubts_; }

 private:
  template <class... Parts>
  void add_if(bool doubtful, const Parts&... parts) {
    if (doubtful) doubts_.push_back(concatenate(parts...));
  }

  void check_data() {
    const DataConfig& data = config_.data;
    if (data.path) {
      add_if(config_.eval_every > 0 && !data.val_path && data.val_fraction == 0,
             "train.eval_every is set, but there is no validation data; set data.val_path or "
             "data.val_fraction");
      add_if(!data.fields.empty() && data.format == DataFormat::text,
             "data.fields has no effect, since the data is read as text; set data.format: records");
      return;
    }
    const auto needs_path = [&](bool is_set, const char* key) {
      add_if(is_set, key, " is set, but data.path is not, so the model trains on synthetic tokens");
    };
    needs_path(config_.init_from.has_value(), "model.init_from");
    needs_path(data.val_path.has_value(), "data.val_path");
    needs_path(data.tokenizer && data.tokenizer->kind == Tokenizer::Kind::bpe, "data.tokenizer");
    needs_path(data.format == DataFormat::records, "data.format");
    needs_path(!data.fields.empty(), "data.fields");
  }

  void check_rates() {
    const float lr = config_.optimizer.lr;
    const Schedule& schedule = config_.optimizer.schedule;
    const bool decays = schedule.kind != Schedule::Kind::constant;
    add_if(lr == 0, "optimizer.lr is 0, so no weight changes");
    add_if(lr > 0 && decays && schedule.min_lr > lr, "schedule.min_lr (", schedule.min_lr,
           ") is above optimizer.lr (", lr,
           "), so the rate stays at optimizer.lr and does not decay; lower schedule.min_lr");
    add_if(!decays && schedule.min_lr > 0,
           "schedule.min_lr has no effect, since schedule.kind is constant");
    add_if(schedule.warmup_steps > config_.steps, "schedule.warmup_steps (", schedule.warmup_steps,
           ") is more than the run's ", config_.steps,
           " steps, so the rate never reaches optimizer.lr; shorten the warm-up");
    const bool is_wsd = schedule.kind == Schedule::Kind::wsd;
    add_if(!is_wsd && schedule.decay_steps > 0,
           "schedule.decay_steps has no effect, since schedule.kind is not wsd");
    add_if(is_wsd && schedule.decay_steps > 0 &&
               schedule.warmup_steps + schedule.decay_steps > config_.steps,
           "schedule.decay_steps (", schedule.decay_steps, ") and schedule.warmup_steps (",
           schedule.warmup_steps, ") come to more than the run's ", config_.steps,
           " steps, so the decay gets only those after the warm-up");
    add_if(lr * config_.optimizer.weight_decay >= 1,
           "optimizer.lr times optimizer.weight_decay is 1 or more, so each step wipes out the "
           "weights");
  }

  const Config& config_;
  std::vector<std::string> doubts_;
};

}  // namespace

std::vector<std::string> doubts_about(const Config& config) { return Doubts{config}.all(); }

void warn_of_idle_keys(const std::vector<std::pair<std::string, bool>>& keys, const char* why,
                       const Logger& log) {
  for (const auto& [key, is_set] : keys) {
    if (is_set) warn(log, key, ' ', why);
  }
}

}  // namespace hs
