#include <iostream>

#include "run/reports/table.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

struct Benchmark {
  std::string name;
  std::string description;
  std::function<std::vector<BenchRow>()> run;
};

std::vector<Benchmark> benchmarks(const BenchArguments& a, const BenchOptions& options) {
  return {
      {"adam",
       fmt::format("{0} x Linear({1}, {1}), batch {2}, fp32", a.adam.layers, a.adam.width,
                   a.adam.batch),
       [&] { return bench(options, a.adam); }},
      {"norm",
       fmt::format("{} x {} x {}, forward and backward", a.norm.batch, a.norm.seq_len,
                   a.norm.width),
       [&] { return bench(options, a.norm); }},
      {"amp",
       fmt::format(
           "a {0}-{0}-{0}-{1} ReLU MLP, batch {2}; the time of a step, and the loss at step {3}",
           a.amp.width, a.amp.classes, a.amp.batch, a.amp.steps),
       [&] { return bench(options, a.amp); }}};
}

double bytes_per_s(int64_t bytes, const BenchSide& side) {
  return static_cast<double>(bytes) / side.timing.median;
}

Json side_json(const BenchRow& row, const BenchSide& side, double bandwidth) {
  Json json{{"ms", timing_json(side.timing)}};
  if (row.bytes) {
    json["gb_per_s"] = number(bytes_per_s(*row.bytes, side) * 1e-9);
    json["share_of_copy"] = number(bytes_per_s(*row.bytes, side) / bandwidth);
  }
  if (side.outcome) {
    json["final_loss"] = number(side.outcome->loss);
    json["loss_scale"] = number(side.outcome->loss_scale);
    json["skipped_steps"] = side.outcome->skipped_steps;
  }
  return json;
}

Json rows_json(const std::vector<BenchRow>& rows, double bandwidth) {
  Json list = Json::array();
  for (const BenchRow& row : rows) {
    list.push_back({{"name", row.name},
                    {"fused", side_json(row, row.fused, bandwidth)},
                    {"reference", side_json(row, row.reference, bandwidth)},
                    {"speedup", number(row.reference.timing.median / row.fused.timing.median)},
                    {"floor_ms", row.floor ? timing_json(*row.floor) : Json{}},
                    {"largest_difference", number(row.difference)}});
  }
  return list;
}

/// The headings and cells that apply to a row, always in the same order.
std::vector<std::pair<std::string, std::string>> cells_of(const BenchRow& row, double bandwidth) {
  std::vector<std::pair<std::string, std::string>> cells{
      {"case", row.name},
      {"fused us", fmt::format("{:.1f}", 1e6 * row.fused.timing.median)},
      {"reference us", fmt::format("{:.1f}", 1e6 * row.reference.timing.median)},
      {"speed-up", fmt::format("{:.2f}x", row.reference.timing.median / row.fused.timing.median)}};
  if (row.bytes) {
    cells.emplace_back("fused GB/s",
                       fmt::format("{:.0f}", bytes_per_s(*row.bytes, row.fused) * 1e-9));
    cells.emplace_back(
        "of copy", fmt::format("{:.0f}%", 100 * bytes_per_s(*row.bytes, row.fused) / bandwidth));
  }
  if (row.floor) cells.emplace_back("floor us", fmt::format("{:.1f}", 1e6 * row.floor->median));
  if (row.difference) {
    cells.emplace_back("largest difference", fmt::format("{:.1e}", *row.difference));
  }
  if (row.fused.outcome && row.reference.outcome) {
    cells.emplace_back("loss", fmt::format("{:.4f}", row.fused.outcome->loss));
    cells.emplace_back("reference loss", fmt::format("{:.4f}", row.reference.outcome->loss));
    cells.emplace_back("loss scale", fmt::format("{}", row.fused.outcome->loss_scale));
    cells.emplace_back("skipped", std::to_string(row.fused.outcome->skipped_steps));
  }
  return cells;
}

Table rows_table(const std::vector<BenchRow>& rows, double bandwidth) {
  Table table(1);
  for (const BenchRow& row : rows) {
    table.emplace_back();
    for (const auto& [heading, cell] : cells_of(row, bandwidth)) {
      table.back().push_back(cell);
      if (table[0].size() < table.back().size()) table[0].push_back(heading);
    }
  }
  return table;
}

}  // namespace

int bench_command(const BenchArguments& arguments, Console& console) {
  ignore_kernels_variable(console);
  const Device device = device_for(arguments.device, console);
  const BenchOptions options{device, !arguments.eager, arguments.seconds};
  const std::string device_name = Context{device}.device_name();
  const double bandwidth = copy_bandwidth(options);

  Json json{{"device", to_string(device)},
            {"device_name", device_name},
            {"graph", options.graph},
            {"copy_gb_per_s", number(bandwidth * 1e-9)}};
  std::string text =
      fmt::format("{} ({}), {}; a copy moves {:.0f} GB/s\n", to_string(device), device_name,
                  options.graph ? "replayed from graphs" : "launched eagerly", bandwidth * 1e-9);
  for (const Benchmark& benchmark : benchmarks(arguments, options)) {
    if (!arguments.only.empty() && arguments.only != benchmark.name) continue;
    console.log(LogLevel::info, "measuring " + benchmark.name);
    const std::vector<BenchRow> rows = benchmark.run();
    json[benchmark.name] = {{"description", benchmark.description},
                            {"rows", rows_json(rows, bandwidth)}};
    text += fmt::format("\n{}: {}\n{}", benchmark.name, benchmark.description,
                        to_text(rows_table(rows, bandwidth)));
  }
  std::cout << (arguments.json ? to_document(json) : text);
  return 0;
}

}  // namespace hs
