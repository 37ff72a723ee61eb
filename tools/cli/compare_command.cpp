#include <iostream>

#include "run/reports/compare_report.h"
#include "run/training/job.h"
#include "src/base/files.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

Json row_json(const Comparison& comparison, const Measurement& row) {
  Json json{{"name", row.variant.name},
            {"precision", name_of(row.variant.amp.precision())},
            {"opt_level", name_of(row.variant.amp.level())},
            {"failure", or_null(row.failure)}};
  if (row.failure) return json;
  json.update({{"step_ms", timing_json(row.step)},
               {"tokens_per_s", number(comparison.tokens_per_s(row))},
               {"speedup", number(comparison.speedup(row))},
               {"peak_memory_bytes", row.peak_memory_bytes},
               {"final_loss", number(row.history.back().loss)},
               {"skipped_steps", row.skipped_steps()},
               {"implementations", row.implementations}});
  return json;
}

Json profile_json(const Profile& profile) {
  Json kinds = Json::object();
  for (const std::string& kind : profile.kinds()) {
    const Cost cost = profile.cost(kind);
    kinds[kind] = {{"launches", cost.launches}, {"ms", number(1e3 * cost.seconds)}};
  }
  return kinds;
}

Json verdict_json(const Analysis& analysis) {
  const Verdict& verdict = analysis.verdict;
  return {{"variant", analysis.half.variant.name},
          {"speedup_over_fp32", number(verdict.speedup_over_fp32)},
          {"bound", name_of(verdict.bound)},
          {"shares",
           {{"launch", number(verdict.launch_share)},
            {"memory", number(verdict.memory_share)},
            {"matmul", number(verdict.matmul_share)}}},
          {"profile", profile_json(analysis.half.profile)},
          {"fp32_profile", profile_json(analysis.fp32.profile)},
          {"findings", verdict.findings}};
}

Json comparison_json(const Comparison& comparison) {
  Json rows = Json::array();
  for (const Measurement& row : comparison.rows) rows.push_back(row_json(comparison, row));
  return {{"config", comparison.config_name},
          {"device", to_string(comparison.device)},
          {"device_name", comparison.device_name},
          {"forward_only", comparison.forward_only},
          {"steps", comparison.steps},
          {"variants", rows},
          {"verdict", comparison.analysis ? verdict_json(*comparison.analysis) : Json(nullptr)}};
}

}  // namespace

int compare_command(const ConfigArguments& config, const CompareArguments& arguments,
                    Console& console) {
  // Before the measuring, so that a mistyped path wastes none of it.
  if (!arguments.report.empty()) check_page_path("--report", arguments.report);
  ignore_kernels_variable(console);
  const Comparison comparison = compare(make_job(load_config(config.name, config.overrides),
                                                 Resident::weights, {.log = console.logger()}),
                                        arguments.options, console.logger());
  std::cout << (arguments.json ? to_document(comparison_json(comparison)) : text_report(comparison))
            << std::flush;
  if (!arguments.report.empty()) {
    write_whole_file(arguments.report, html_report(comparison));
    console.log(LogLevel::info, "wrote " + arguments.report);
  }
  return comparison.analysis ? 0 : 1;
}

}  // namespace hs
