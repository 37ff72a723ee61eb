#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include "src/base/files.h"
#include "src/base/require.h"
#include "src/distributed/rank_group.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"
#include "tools/cli/console.h"

namespace hs {
namespace {

/// A quoted path, or one after an equals sign, comes with its tilde.
std::string expanded(const std::string& path) { return with_home(path); }

void add_config_flags(CLI::App& command, ConfigArguments& config, bool required) {
  command
      .add_option("config,--config", config.name,
                  "A YAML file, or a shipped config such as tiny.yaml")
      ->required(required);
  command
      .add_option("--set", config.overrides, "Override a key, as in train.steps=100; may repeat")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

CLI::Option* add_json_flag(CLI::App& command, bool& json) {
  return command.add_flag("--json", json, "Print one JSON document");
}

void add_device_flag(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "auto, cpu, cuda or cuda:N")->capture_default_str();
}

void add_seconds_flag(CLI::App& command, double& seconds) {
  command.add_option("--seconds", seconds, "How long to time each case")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 3600.0));
}

template <class Size>
void add_size_flag(CLI::App& command, const std::string& name, Size& size,
                   const std::string& description = "") {
  command.add_option(name, size, description)
      ->capture_default_str()
      ->check(CLI::Range(int64_t{1}, int64_t{INT32_MAX}).description(""));
}

template <class Target>
CLI::Option* add_precision_flag(CLI::App& command, Target& target,
                                const std::vector<Precision>& choices,
                                const std::string& description) {
  std::map<std::string, Precision> named;
  for (const Precision choice : choices) named.emplace(name_of(choice), choice);
  const auto set = [&target, named](const std::string& name) { target = named.at(name); };
  return command.add_option_function<std::string>("--precision", set, description)
      ->check(CLI::IsMember(named))
      ->transform([](const std::string& name) {
        const std::optional<Precision> precision = precision_named(name);
        return precision ? std::string{name_of(*precision)} : name;
      });
}

template <class Choice>
void add_choice_flag(CLI::App& command, const std::string& name, std::optional<Choice>& target,
                     const std::map<std::string, Choice>& choices, const std::string& description) {
  const auto set = [&target, choices](const std::string& word) { target = choices.at(word); };
  command.add_option_function<std::string>(name, set, description)->check(CLI::IsMember(choices));
}

void add_field_flag(CLI::App& command, RecordFields& fields) {
  const auto add_field = [&fields](const std::string& pair) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) throw CLI::ValidationError{"expected OURS=THEIRS"};
    fields[pair.substr(0, equals)] = pair.substr(equals + 1);
  };
  command
      .add_option("--field", "A record's own name for a field, as in prompt=question; may repeat")
      ->type_name("OURS=THEIRS")
      ->take_all()
      ->each(add_field);
}

void add_train_flags(CLI::App& train, TrainArguments& arguments) {
  const auto add_key = [&](const char* flag, const std::string& key, const std::string& meaning) {
    const auto set = [&arguments, key](const std::string& value) {
      arguments.overrides.push_back(key + '=' + value);
    };
    train.add_option_function<std::string>(flag, set, meaning + " (" + key + ')');
  };
  add_key("--model", "model.init_from", "The model to start from: a folder or a Hub id");
  add_key("--data", "data.path", "A file, a folder or a glob to train on");
  add_key("--out", "train.out_dir", "The run's folder");
  add_field_flag(train, arguments.fields);
  train.add_option("--resume", arguments.resume, "Go on with the run in this folder")
      ->type_name("OUT_DIR")
      ->transform(expanded);
  add_json_flag(train, arguments.json)
      ->needs(train.add_flag("--dry-run", arguments.dry_run,
                             "Print parameters, FLOPs a step and peak memory, and do not train"));
}

CLI::Option* add_path_flag(CLI::App& command, const std::string& name, std::filesystem::path& path,
                           const std::string& description) {
  const auto set = [&path](const std::string& given) { path = expanded(given); };
  return command.add_option_function<std::string>(name, set, description);
}

void add_model_flags(CLI::App& command, ModelOptions& model) {
  add_path_flag(command, "model", model.folder,
                "A checkpoint, a run's folder, a folder of transformers or peft, or a Hub id")
      ->required();
  command.add_option("--tokenizer", model.tokenizer,
                     "byte or a tokenizer.json, instead of the model's");
  command.add_flag("--best", model.best, "Take the run's best checkpoint, not its newest");
  add_path_flag(command, "--base", model.base, "Where the model is that the adapters are for");
}

void add_inference_flags(CLI::App& command, ModelOptions& model, std::string& device) {
  using enum Precision;
  add_model_flags(command, model);
  command
      .add_option(
          "--set", model.overrides,
          "Read or lay out records otherwise than the run did, as in data.layout=plain; may repeat")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  add_device_flag(command, device);
  command.add_flag("--ignore-generation-config", model.ignore_generation_config,
                   "Take only the end tokens from the model's generation config");
  add_precision_flag(command, model.precision, {fp32, tf32, fp16, bf16},
                     "By default bf16 on a GPU that has it, else fp16; fp32 on the CPU");
}

void add_sampling_flags(CLI::App& command, SamplingChoices& chosen) {
  command.footer("The model's generation config gives the defaults of the sampling flags.");
  add_size_flag(command, "--max-tokens", chosen.max_tokens, "The most tokens to add");
  command.add_option("--temperature", chosen.temperature, "0 always takes the likeliest token");
  command.add_option("--top-k", chosen.top_k, "Draw from this many likeliest tokens; 0 for all");
  command.add_option("--top-p", chosen.top_p, "Draw from the fewest tokens with this probability");
  command.add_option("--seed", chosen.seed, "By default 0");
}

void add_predict_flags(CLI::App& predict, PredictOptions& arguments) {
  add_path_flag(predict, "--data", arguments.data, "Files of records")->required();
  add_field_flag(predict, arguments.fields);
  predict.add_flag("--embed", arguments.embed, "Print each text's vector");
  predict.add_option("--prompt-name", arguments.prompt_name,
                     "Which of an embedding model's prompts goes before each text, such as query");
  add_size_flag(predict, "--seq-len", arguments.seq_len,
                "Longer records are cut; by default the run's, or the model's");
  add_size_flag(predict, "--batch", arguments.batch_size, "Records at once");
  add_size_flag(predict, "--top", arguments.top,
                "Print so many of the likeliest labels, in place of the scores of all");

  add_size_flag(predict, "--samples", arguments.samples,
                "Draw so many completions for each record");
  add_sampling_flags(predict, arguments.sampling);
  predict.footer(
      "Completions are greedy, unless --samples or a flag from --temperature on is given.");
}

void add_eval_flags(CLI::App& eval, EvaluateOptions& arguments) {
  add_path_flag(eval, "--data", arguments.data,
                "Files of text, records or tokens; by default the run's validation data");
  add_choice_flag<DataFormat>(
      eval, "--format", arguments.format,
      {{"text", DataFormat::text}, {"records", DataFormat::records}, {"bytes", DataFormat::bytes}},
      "By default, from the names of the files");
  add_choice_flag<TrainOn>(eval, "--train-on", arguments.train_on,
                           {{"answers", TrainOn::answers}, {"all", TrainOn::all}},
                           "What counts of a record; by default the run's, or answers");
  add_field_flag(eval, arguments.fields);
  add_size_flag(eval, "--seq-len", arguments.seq_len,
                "By default the run's, or the model's up to 1024");
  add_size_flag(eval, "--batch", arguments.batch_size, "Sequences at once");
  eval.add_flag("--generate", arguments.generate,
                "Also give the share of answers that the model writes exactly");
}

void add_export_flags(CLI::App& command, ExportArguments& arguments) {
  using enum Precision;
  command.add_option("--out", arguments.out, "A new folder")->required()->transform(expanded);
  command.add_flag("--adapter", arguments.adapter,
                   "Write only a LoRA run's adapters, for peft, and do not merge them");
  add_precision_flag(command, arguments.precision, {fp32, fp16, bf16}, "Of the stored weights")
      ->default_str("fp32");
}

/// The complaint about a flag's value, or nothing.
std::string unless_a_count(const std::string& value) {
  const bool is_count =
      !value.empty() && value.find_first_not_of("0123456789") == std::string::npos;
  return is_count ? "" : value + " is not a whole number of tokens, such as 8192";
}

void add_tokenize_flags(CLI::App& tokenize, TokenizeArguments& arguments) {
  tokenize.add_option("texts", arguments.inputs, "Text files, folders or globs")
      ->required()
      ->transform(expanded);
  CLI::Option* given =
      tokenize.add_option("--tokenizer", arguments.tokenizer, "byte, char or a tokenizer.json");
  tokenize
      .add_option("--train-bpe", arguments.train_bpe, "Learn a byte-level BPE of N tokens first")
      ->type_name("N")
      ->check(unless_a_count)
      ->excludes(given);
  tokenize.add_option("--out", arguments.out, "A new folder")->required()->transform(expanded);
  tokenize.add_option("--format", arguments.format, "auto: records if a file's name says so")
      ->check(CLI::IsMember({"auto", "text", "records"}));
  tokenize.add_option("--text-field", arguments.text_field, "What the records call their text");
  add_size_flag(tokenize, "--tokens-per-file", arguments.tokens_per_file);
}

void add_report_flags(CLI::App& report, ReportArguments& arguments) {
  report.add_option("runs", arguments.runs, "The folders of runs, which may still be going")
      ->required()
      ->transform(expanded);
  report.add_option("--out", arguments.out, "The page to write")
      ->type_name("FILE.html")
      ->required()
      ->transform(expanded);
}

void add_compare_flags(CLI::App& compare, CompareArguments& arguments) {
  compare.add_flag("--opt-levels", arguments.options.opt_levels,
                   "Run the half types at O1, O2 and O3");
  compare.add_flag("--forward-only", arguments.options.forward_only,
                   "Time the loss alone, as in evaluation");
  compare.add_option("--report", arguments.report, "Also write a page with charts")
      ->type_name("FILE.html")
      ->transform(expanded);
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
  add_precision_flag(amp, arguments.amp.precision, {Precision::fp16, Precision::bf16}, "")
      ->default_str("fp16");
}

void be_quiet(Console& console) {
  console.show_only(spdlog::level::warn);
  setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1", 1);  // for `hf download`
}

/// For the commands that N processes would only do N times.
void refuse_launcher(const std::string& command) {
  if (const auto launcher = Launcher::find(); launcher && launcher->processes > 1) {
    throw input_error(launcher->describe(), ", but ", command, " runs in one; start it by itself");
  }
}

}  // namespace

int run_command_line(std::vector<std::string> arguments) {
  CLI::App app{"Halfstep trains Transformers in mixed precision.", "halfstep"};
  app.set_version_flag("--version", "halfstep " HALFSTEP_VERSION);
  app.require_subcommand(1);
  Console console;
  Ranks ranks;
  std::function<int()> chosen;
  const auto command = [&](const std::string& name, const std::string& description,
                           const std::function<int()>& run) -> CLI::App& {
    return *app.add_subcommand(name, description)->callback([&chosen, run] { chosen = run; });
  };
  ConfigArguments config;
  ModelOptions model{.log = console.logger()};
  std::string device = "auto";

  TrainArguments training;
  CLI::App& train = command("train", "Train or fine-tune a model from a YAML config",
                            [&] { return train_command(config, training, ranks, console); });
  add_config_flags(train, config, false);
  add_train_flags(train, training);

  EvaluateOptions evaluating;
  bool as_json = false;
  CLI::App& eval = command("eval", "Measure a model's loss, and its perplexity or accuracy",
                           [&] { return eval_command(model, evaluating, as_json); });
  add_inference_flags(eval, model, device);
  add_eval_flags(eval, evaluating);
  add_json_flag(eval, as_json);

  PredictOptions predicting;
  CLI::App& predict =
      command("predict", "Print a label, a completion or an embedding for each record",
              [&] { return predict_command(model, predicting); });
  add_inference_flags(predict, model, device);
  add_predict_flags(predict, predicting);

  GenerateArguments generating;
  CLI::App& generate = command("generate", "Sample text from a model",
                               [&] { return generate_command(model, generating); });
  add_inference_flags(generate, model, device);
  generate.add_option("--prompt", generating.prompt, "The text to continue");
  add_sampling_flags(generate, generating.sampling);

  ChatArguments chatting;
  CLI::App& chat = command("chat", "Talk with a model, one turn a line",
                           [&] { return chat_command(model, chatting); });
  add_inference_flags(chat, model, device);
  chat.add_option("--system", chatting.system, "A system prompt, in place of the template's own");
  add_sampling_flags(chat, chatting.sampling);

  TokenizeArguments tokenizing;
  add_tokenize_flags(command("tokenize", "Turn text into token files",
                             [&] { return tokenize_command(tokenizing, console); }),
                     tokenizing);

  ExportArguments exporting;
  CLI::App& exporter = command("export", "Write a model as a Hugging Face folder",
                               [&] { return export_command(model, exporting); });
  add_model_flags(exporter, model);
  add_export_flags(exporter, exporting);

  ReportArguments reporting;
  add_report_flags(command("report", "Write a page that compares runs",
                           [&] { return report_command(reporting, console); }),
                   reporting);

  CompareArguments comparing;
  CLI::App& compare = command("compare", "Find out whether AMP is faster here, and why",
                              [&] { return compare_command(config, comparing, console); });
  add_config_flags(compare, config, true);
  add_compare_flags(compare, comparing);

  BenchArguments benching;
  add_bench_flags(command("bench", "Time fused kernels beside their references",
                          [&] { return bench_command(benching, console); }),
                  benching);

  DoctorArguments doctoring;
  CLI::App& doctor = command("doctor", "Show the build and the device, and check the fused kernels",
                             [&] { return doctor_command(doctoring, console); });
  add_device_flag(doctor, doctoring.device);
  add_json_flag(doctor, doctoring.json);

  const auto add_quiet_flag = [&](CLI::App& to) {
    to.add_flag_callback("-q,--quiet", [&] { be_quiet(console); }, "Log only warnings and errors");
  };
  add_quiet_flag(app);
  std::vector<std::string> names;
  for (CLI::App* known : app.get_subcommands({})) {
    add_quiet_flag(*known);
    names.push_back(known->get_name());
  }
  if (report_unknown_command(arguments, names, console)) return kBadInput;
  try {
    std::ranges::reverse(arguments);  // the order that CLI11 takes them in
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }

  return reporting_errors(ranks, console, [&] {
    if (train.parsed()) ranks = Ranks::from_launcher();
    if (!train.parsed() && !doctor.parsed()) refuse_launcher(app.get_subcommands()[0]->get_name());
    if (ranks.rank() > 0) console.show_only(spdlog::level::err);
    report_silent_deaths();
    model.device = parse_device(device);
    const int code = chosen();
    flush_results();
    return code;
  });
}

}  // namespace hs
