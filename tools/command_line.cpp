#include "tools/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "halfstep/error.h"
#include "tools/console.h"
#include "tools/train_command.h"

namespace hs {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

}  // namespace

int run_command_line(std::vector<std::string> arguments) {
  CLI::App app{"Halfstep trains Transformers in mixed precision.", "halfstep"};
  app.set_version_flag("--version", "halfstep " HALFSTEP_VERSION);
  app.require_subcommand(1);

  TrainArguments training;
  CLI::App* train = app.add_subcommand("train", "Train a TinyTransformer from a YAML config");
  train
      ->add_option("--config", training.config,
                   "A YAML file, or a shipped config such as tiny.yaml")
      ->required();
  train
      ->add_option("--set", training.overrides, "Override a key, as in train.steps=100; may repeat")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);

  try {
    std::ranges::reverse(arguments);  // the order that CLI11 takes them in
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }

  Console console;
  try {
    return train_command(training, console);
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

}  // namespace hs
