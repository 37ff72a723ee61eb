#include "run/logs/metrics_log.h"

#include <fstream>
#include <utility>

#include "src/formats/json.h"

namespace hs {
namespace {

namespace fs = std::filesystem;

bool is_after(const RunProgress& progress, const Json& line) {
  if (!line.contains("val_loss")) return line["step"] > progress.step;
  return !progress.latest || line["step"] > progress.latest->step;
}

/// Returns the last step that the file still has.
std::optional<int64_t> cut_back(const fs::path& path, const RunProgress& progress) {
  std::ifstream stream{path, std::ios::binary};
  if (!stream) return std::nullopt;
  std::optional<int64_t> last_step;
  uintmax_t kept = 0;
  // A last line with no newline was cut off.
  for (std::string text; std::getline(stream, text) && !stream.eof(); kept += text.size() + 1) {
    const Json line = Json::parse(text, nullptr, false);
    // A line that is not ours is no reason to drop those after it.
    if (!line.contains("step") || !line["step"].is_number_integer()) continue;
    if (is_after(progress, line)) break;
    last_step = line["step"].get<int64_t>();
  }
  fs::resize_file(path, kept);
  return last_step;
}

OutputFile continued(const fs::path& path, const RunProgress& progress) {
  cut_back(path, progress);
  return OutputFile{path, OutputFile::Mode::append};
}

}  // namespace

MetricsLog::MetricsLog(const fs::path& folder, const RunProgress& progress)
    : lines_(continued(folder / kFile, progress)),
      events_(folder, progress.step + 1),
      times_(continued(folder / kTimesFile, progress)),
      sampled_step_(cut_back(folder / kSamplesFile, progress)) {}

void MetricsLog::add(const StepMetrics& metrics, int64_t tokens) {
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
  stretch_ = {metrics.step, stretch_.steps + 1, stretch_.tokens + tokens, stretch_.begin,
              Clock::now()};
  if (stretch_.end - stretch_.begin >= std::chrono::seconds{1}) end_stretch();
  // Often enough for `tail -f`; every step could stall a fast one on a slow disk.
  if (stretch_.end - flushed_ >= std::chrono::milliseconds{20}) flush();
}

void MetricsLog::add(const Validation& validation, const std::vector<std::string>& labels) {
  Json line{{"step", validation.step}, {"val_loss", number(validation.loss)}};
  std::vector<EventFile::Scalar> scalars{{"val_loss", validation.loss}};
  for (const auto& [name, value] : validation.metrics) {
    line["val_" + name] = number(value);
    scalars.push_back({"val_" + name, value});
  }
  for (const auto& [name, figures] : validation.by_label) {
    for (const float figure : figures) line["by_label"][name].push_back(number(figure));
  }
  if (!validation.confusion.empty())
    line["confusion"] = {{"labels", labels}, {"counts", validation.confusion}};
  lines_.write(line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
  events_.add(validation.step, scalars);
  flush();
}

void MetricsLog::add(const fs::path& folder, int64_t step, const std::vector<Sample>& samples) {
  if (std::exchange(sampled_step_, step) == step) return;
  Json line{{"step", step}, {"samples", Json::array()}};
  for (const auto& [prompt, text] : samples) {
    line["samples"].push_back({{"prompt", prompt}, {"text", text}});
  }
  OutputFile file{folder / kSamplesFile, OutputFile::Mode::append};
  file.write(line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
  file.sync();
}

void MetricsLog::end_stretch() {
  if (stretch_.steps == 0) return;
  const Json line{
      {"step", stretch_.last_step},
      {"steps", stretch_.steps},
      {"tokens", stretch_.tokens > 0 ? Json(stretch_.tokens) : Json{}},
      {"seconds", number(std::chrono::duration<float>{stretch_.end - stretch_.begin}.count())}};
  times_.write(line.dump() + '\n');
  times_.flush();
  stretch_ = {.begin = stretch_.end, .end = stretch_.end};
}

void MetricsLog::flush() {
  lines_.flush();
  events_.file().flush();
  flushed_ = Clock::now();
}

void MetricsLog::sync() {
  lines_.sync();
  events_.file().sync();
  times_.sync();
}

}  // namespace hs
