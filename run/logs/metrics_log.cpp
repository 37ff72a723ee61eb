#include "run/logs/metrics_log.h"

#include <fstream>

#include "src/formats/json.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

/// A line that is not ours is no reason to drop those after it.
bool is_after(const RunProgress& progress, const std::string& text) {
  const Json line = Json::parse(text, nullptr, false);
  if (!line.contains("step") || !line["step"].is_number_integer()) return false;
  if (!line.contains("val_loss")) return line["step"] > progress.step;
  return !progress.latest || line["step"] > progress.latest->step;
}

fs::path cut_back(fs::path path, const RunProgress& progress) {
  std::ifstream stream{path, std::ios::binary};
  if (!stream) return path;
  uintmax_t kept = 0;
  // A last line with no newline was cut off.
  for (std::string line;
       std::getline(stream, line) && !stream.eof() && !is_after(progress, line);) {
    kept += line.size() + 1;
  }
  fs::resize_file(path, kept);
  return path;
}

}  // namespace

MetricsLog::MetricsLog(const fs::path& folder, const RunProgress& progress)
    : lines_(cut_back(folder / kFile, progress), OutputFile::Mode::append),
      events_(folder, progress.step + 1) {}

void MetricsLog::add(const StepMetrics& metrics) {
  const Json line{{"step", metrics.step},
                  {"loss", number(metrics.loss)},
                  {"lr", number(metrics.lr)},
                  {"grad_norm", number(metrics.grad_norm)},
                  {"loss_scale", number(metrics.loss_scale)},
                  {"skipped", metrics.skipped}};
  lines_.write(line.dump() + '\n');
  events_.add(metrics.step, {{"loss", metrics.loss},
                             {"lr", metrics.lr},
                             {"grad_norm", metrics.grad_norm},
                             {"loss_scale", metrics.loss_scale}});
  // Often enough for `tail -f`; every step could stall a fast one on a slow disk.
  if (std::chrono::steady_clock::now() - flushed_ >= std::chrono::milliseconds{20}) flush();
}

void MetricsLog::add(const Validation& validation) {
  Json line{{"step", validation.step}, {"val_loss", number(validation.loss)}};
  std::vector<EventFile::Scalar> scalars{{"val_loss", validation.loss}};
  for (const auto& [name, value] : validation.metrics) {
    line["val_" + name] = number(value);
    scalars.push_back({"val_" + name, value});
  }
  lines_.write(line.dump() + '\n');
  events_.add(validation.step, scalars);
  flush();
}

void MetricsLog::flush() {
  lines_.flush();
  events_.file().flush();
  flushed_ = std::chrono::steady_clock::now();
}

void MetricsLog::sync() {
  lines_.sync();
  events_.file().sync();
}

}  // namespace hs
