#include "tools/cli/common.h"

#include <cstdlib>
#include <iostream>

#include "halfstep/error.h"
#include "src/base/utf8.h"

namespace hs {

void print_row(const std::string& name, const std::string& value) {
  std::cout << fmt::format("{:<17}{}\n", name, printable(value));
}

void flush_results() {
  if (!std::cout.flush()) throw Error{"cannot write the results to standard output"};
}

std::optional<Device> parse_device(const std::string& name) {
  if (name == "auto") return std::nullopt;
  if (const std::optional<Device> device = device_named(name)) return device;
  throw input_error("--device is \"", name, "\", but must be auto, cpu, cuda or cuda:N");
}

Device device_for(const std::string& name, Console& console) {
  const std::optional<Device> named = parse_device(name);
  return named ? *named : chosen_device({}, console.logger());
}

void ignore_kernels_variable(Console& console) {
  const char* value = std::getenv("HALFSTEP_KERNELS");
  if (!value) return;
  console.log(LogLevel::warning,
              "HALFSTEP_KERNELS is " + std::string{value} +
                  "; this command ignores that, but train and the library obey it");
  unsetenv("HALFSTEP_KERNELS");
}

void check_page_path(const std::string& flag, const std::filesystem::path& path) {
  if (path.empty()) throw input_error(flag, " is empty, but must name a file");
  if (std::filesystem::is_directory(path)) {
    throw input_error(flag, ": ", path.string(), " is a folder");
  }
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  if (!std::filesystem::is_directory(folder)) {
    throw input_error(flag, ": there is no folder ", folder.string());
  }
}

Json timing_json(const Timing& timing) {
  return {{"median", number(1e3 * timing.median)},
          {"min", number(1e3 * timing.fastest)},
          {"max", number(1e3 * timing.slowest)}};
}

}  // namespace hs
