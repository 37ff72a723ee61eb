#include "run/reports/run_report.h"
#include "src/base/files.h"
#include "src/base/require.h"
#include "src/data/data_files.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {

int report_command(const ReportArguments& arguments, Console& console) {
  check_page_path("--out", arguments.out);
  const std::string extension = data_extension(arguments.out);
  if (std::filesystem::exists(arguments.out) && extension != ".html" && extension != ".htm") {
    throw input_error("--out: ", arguments.out,
                      " exists, and only a file whose name ends in .html is replaced");
  }
  std::vector<std::filesystem::path> runs;
  for (const std::string& run : arguments.runs) {
    // A shell's runs/* also finds the last page, if that was written there.
    std::error_code absent;
    const bool is_page = std::filesystem::equivalent(run, arguments.out, absent);
    if (!is_page || arguments.runs.size() == 1) runs.emplace_back(run);
  }
  write_whole_file(arguments.out, run_report(runs, console.logger()));
  print_row("page", arguments.out);
  return 0;
}

}  // namespace hs
