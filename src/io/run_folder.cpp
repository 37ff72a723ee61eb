#include "src/io/run_folder.h"

#include <array>
#include <ctime>

#include "halfstep/ops.h"
#include "halfstep/safetensors.h"
#include "src/io/json.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

constexpr std::array kRunFiles{"config.yaml", "metrics.jsonl", "summary.json", "checkpoints"};

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", &local)};
}

/// Whether it is new.
bool make_folder(const Config& config, const fs::path& path) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  const bool made = !error && fs::create_directory(path, error);
  if (error) {
    config.reject("train.out_dir", "cannot be made: " + path.string() + ": " + error.message());
  }
  return made;
}

fs::path claim_folder(const Config& config) {
  if (config.out_dir) {
    make_folder(config, *config.out_dir);
    for (const char* file : kRunFiles) {
      if (!fs::exists(*config.out_dir / file)) continue;
      config.reject("train.out_dir", "is " + config.out_dir->string() +
                                         ", which already holds a run's " + file +
                                         "; choose another folder");
    }
    return *config.out_dir;
  }
  const std::string stem = "runs/" + fs::path{config.name}.stem().string() + '-' + timestamp();
  fs::path path = stem;
  for (int n = 2; !make_folder(config, path); ++n) path = stem + '-' + std::to_string(n);
  return path;
}

}  // namespace

RunFolder::RunFolder(const Config& config)
    : path_(claim_folder(config)), metrics_(path_ / "metrics.jsonl") {
  Config repeat = config;
  repeat.out_dir.reset();  // a repeat gets a folder of its own
  write_whole_file(path_ / "config.yaml", to_yaml(repeat));
}

void RunFolder::log_step(const StepMetrics& metrics) {
  const Json line{{"step", metrics.step},
                  {"loss", number(metrics.loss)},
                  {"lr", number(metrics.lr)},
                  {"grad_norm", number(metrics.grad_norm)},
                  {"loss_scale", number(metrics.loss_scale)},
                  {"skipped", metrics.skipped}};
  metrics_.write(line.dump() + '\n');
  // Often enough for `tail -f`; every step could stall a fast one on a slow disk.
  const auto now = std::chrono::steady_clock::now();
  if (now - flushed_ < std::chrono::milliseconds{20}) return;
  metrics_.flush();
  flushed_ = now;
}

void RunFolder::log_validation(int64_t step, float loss) {
  metrics_.write(Json{{"step", step}, {"val_loss", number(loss)}}.dump() + '\n');
  metrics_.flush();
}

fs::path RunFolder::save_checkpoint(int64_t step, const Parameters& parameters) {
  metrics_.flush();
  fs::path folder = path_ / "checkpoints" / ("step-" + std::to_string(step));
  fs::create_directories(folder);
  std::vector<NamedTensor> weights = parameters.all();
  for (NamedTensor& weight : weights) {
    weight.tensor = cast(weight.tensor.detach(), DType::fp32);  // O3 has no masters
  }
  save_safetensors(folder / "model.safetensors", weights);
  return folder;
}

void RunFolder::write_summary(const Summary& summary) {
  metrics_.flush();
  const Json json{{"device", to_string(summary.device)},
                  {"device_name", summary.device_name},
                  {"precision", name_of(summary.amp.precision())},
                  {"opt_level", name_of(summary.amp.level())},
                  {"steps", summary.steps},
                  {"skipped_steps", summary.skipped_steps},
                  {"step_ms", number(summary.step_ms)},
                  {"tokens_per_s", number(summary.tokens_per_s)},
                  {"peak_memory_bytes", summary.memory.peak_bytes},
                  {"reserved_memory_bytes", summary.memory.reserved_bytes},
                  {"final_loss", number(summary.final_loss)},
                  {"val_loss", number(summary.val_loss)},
                  {"implementations", summary.implementations}};
  write_whole_file(path_ / "summary.json", to_document(json));
}

}  // namespace hs
