// `train` is `halfstep train`.
#include "tools/cli/command_line.h"

int main(int argc, char** argv) {
  std::vector<std::string> arguments{"train"};
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  return hs::run_command_line(arguments);
}
