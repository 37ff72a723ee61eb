// The subcommands. Each prints its results and returns the exit code.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/diagnostics/bench.h"
#include "src/diagnostics/compare.h"
#include "tools/console.h"

namespace hs {

struct ConfigArguments {
  std::string name;
  std::vector<std::string> overrides;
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

int train_command(const ConfigArguments& config, Console& console);
int compare_command(const ConfigArguments& config, const CompareArguments& arguments,
                    Console& console);
int bench_command(const BenchArguments& arguments, Console& console);
int doctor_command(const DoctorArguments& arguments, Console& console);

}  // namespace hs
