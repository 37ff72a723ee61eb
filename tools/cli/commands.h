// The subcommands. Each prints its results and returns the exit code.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "halfstep/inference.h"
#include "run/diagnostics/bench.h"
#include "run/diagnostics/compare.h"
#include "run/inference/loaded_model.h"
#include "tools/cli/console.h"

namespace hs {

struct ConfigArguments {
  std::string name;
  std::vector<std::string> overrides;
};

struct TrainArguments {
  /// What --model, --data and --out come to.
  std::vector<std::string> overrides;
  RecordFields fields;
  std::string resume;
  bool dry_run = false;
  bool json = false;
};

struct GenerateArguments {
  std::string prompt;
  SamplingChoices sampling;
};

struct ChatArguments {
  std::string system;
  SamplingChoices sampling;
};

struct ExportArguments {
  bool adapter = false;
  std::string out;
  Precision precision = Precision::fp32;
};

struct TokenizeArguments {
  std::vector<std::string> inputs;
  std::string tokenizer;
  std::string out;
  int64_t tokens_per_file = 100'000'000;
  std::string format = "auto";
  std::string text_field;
  std::optional<int64_t> train_bpe;
};

struct ReportArguments {
  std::vector<std::string> runs;
  std::string out;
};

struct CompareArguments {
  CompareOptions options;
  std::string report;
  bool json = false;
};

struct BenchArguments {
  std::string device = "auto";
  bool eager = false;
  double seconds = BenchOptions{}.seconds;
  bool json = false;
  std::string only;  // a benchmark's name; empty for all
  AdamBench adam;
  NormBench norm;
  AmpBench amp;
};

struct DoctorArguments {
  std::string device = "auto";
  bool json = false;
};

int train_command(const ConfigArguments& config, const TrainArguments& arguments,
                  const Ranks& ranks, Console& console);
int eval_command(const ModelOptions& model, const EvaluateOptions& options, bool as_json);
int predict_command(const ModelOptions& model, PredictOptions options);
int export_command(const ModelOptions& model, const ExportArguments& arguments);
int generate_command(const ModelOptions& model, const GenerateArguments& arguments);
int chat_command(const ModelOptions& model, const ChatArguments& arguments);
int tokenize_command(const TokenizeArguments& arguments, Console& console);
int report_command(const ReportArguments& arguments, Console& console);
int compare_command(const ConfigArguments& config, const CompareArguments& arguments,
                    Console& console);
int bench_command(const BenchArguments& arguments, Console& console);
int doctor_command(const DoctorArguments& arguments, Console& console);

}  // namespace hs
