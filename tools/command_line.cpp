#include "tools/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "halfstep/error.h"
#include "tools/commands.h"

namespace hs {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

void add_config_flags(CLI::App& command, ConfigArguments& config) {
  command.add_option("--config", config.name, "A YAML file, or a shipped config such as tiny.yaml")
      ->required();
  command
      .add_option("--set", config.overrides, "Override a key, as in train.steps=100; may repeat")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_json_flag(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print one JSON document");
}

void add_device_flag(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "auto, cpu, cuda or cuda:N")->capture_default_str();
}

void add_seconds_flag(CLI::App& command, double& seconds) {
  command.add_option("--seconds", seconds, "How long to time each case")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 3600.0));
}

void add_size_flag(CLI::App& command, const std::string& name, int64_t& size) {
  command.add_option(name, size)
      ->capture_default_str()
      ->check(CLI::Range(int64_t{1}, int64_t{INT32_MAX}).description(""));
}

void add_compare_flags(CLI::App& compare, CompareArguments& arguments) {
  compare.add_flag("--opt-levels", arguments.options.opt_levels,
                   "Run the half types at O1, O2 and O3");
  compare.add_flag("--forward-only", arguments.options.forward_only,
                   "Time the loss alone, as in evaluation");
  compare.add_option("--report", arguments.report, "Also write a page with charts")
      ->type_name("FILE.html");
  add_seconds_flag(compare, arguments.options.seconds);
  add_json_flag(compare, arguments.json);
}

void add_bench_flags(CLI::App& bench, BenchArguments& arguments) {
  add_device_flag(bench, arguments.device);
  bench.add_flag("--eager", arguments.eager, "Launch kernel by kernel, without graphs");
  add_seconds_flag(bench, arguments.seconds);
  add_json_flag(bench, arguments.json);
  bench.require_subcommand(0, 1);
  const auto benchmark = [&](const std::string& name, const std::string& description) -> CLI::App& {
    return *bench.add_subcommand(name, description)->fallthrough()->callback([&arguments, name] {
      arguments.only = name;
    });
  };

  CLI::App& adam =
      benchmark("adam", "A stack of linear layers: the whole step, and the update alone");
  add_size_flag(adam, "--layers", arguments.adam.layers);
  add_size_flag(adam, "--width", arguments.adam.width);
  add_size_flag(adam, "--batch", arguments.adam.batch);

  CLI::App& norm = benchmark("norm", "LayerNorm and RMSNorm, forward and backward");
  add_size_flag(norm, "--batch", arguments.norm.batch);
  add_size_flag(norm, "--seq-len", arguments.norm.seq_len);
  add_size_flag(norm, "--width", arguments.norm.width);

  CLI::App& amp = benchmark("amp", "A ReLU MLP at each opt level");
  add_size_flag(amp, "--width", arguments.amp.width);
  add_size_flag(amp, "--classes", arguments.amp.classes);
  add_size_flag(amp, "--batch", arguments.amp.batch);
  add_size_flag(amp, "--steps", arguments.amp.steps);
  const auto set_precision = [&arguments](const std::string& name) {
    arguments.amp.precision = name == "bf16" ? Precision::bf16 : Precision::fp16;
  };
  amp.add_option_function<std::string>("--precision", set_precision)
      ->default_str("fp16")
      ->check(CLI::IsMember({"fp16", "bf16"}));
}

int reporting_errors(Console& console, const std::function<int()>& command) {
  try {
    return command();
  } catch (const InputError& error) {
    console.error(error.what());
    return kBadInput;
  } catch (const std::bad_alloc&) {
    console.error("out of host memory; try a smaller model, batch or file");
    return kFailed;
  } catch (const std::exception& error) {
    console.error(error.what());
    return kFailed;
  }
}

}  // namespace

int run_command_line(std::vector<std::string> arguments) {
  CLI::App app{"Halfstep trains Transformers in mixed precision.", "halfstep"};
  app.set_version_flag("--version", "halfstep " HALFSTEP_VERSION);
  app.require_subcommand(1);
  ConfigArguments config;
  CompareArguments comparing;
  BenchArguments benching;
  DoctorArguments doctoring;

  CLI::App& train = *app.add_subcommand("train", "Train a TinyTransformer from a YAML config");
  add_config_flags(train, config);
  CLI::App& compare =
      *app.add_subcommand("compare", "Find out whether AMP is faster here, and why");
  add_config_flags(compare, config);
  add_compare_flags(compare, comparing);
  CLI::App& bench = *app.add_subcommand("bench", "Time fused kernels beside their references");
  add_bench_flags(bench, benching);
  CLI::App& doctor =
      *app.add_subcommand("doctor", "Show the build and the device, and check the fused kernels");
  add_device_flag(doctor, doctoring.device);
  add_json_flag(doctor, doctoring.json);

  try {
    std::ranges::reverse(arguments);  // the order that CLI11 takes them in
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }

  Console console;
  return reporting_errors(console, [&] {
    if (train.parsed()) return train_command(config, console);
    if (compare.parsed()) return compare_command(config, comparing, console);
    return bench.parsed() ? bench_command(benching, console) : doctor_command(doctoring, console);
  });
}

}  // namespace hs
