#include <algorithm>

#include "halfstep/error.h"
#include "src/data/text_encoding.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

DataFiles find_texts(const TokenizeArguments& arguments, const Logger& log) {
  DataFiles texts;
  for (const std::string& input : arguments.inputs) {
    if (InputFile::is_pipe(input) && std::ranges::count(arguments.inputs, input) > 1) {
      throw InputError{input + " is named twice, but a pipe can be read only once"};
    }
    const DataFiles files = find_data_files(input, log, {.output = arguments.out});
    if (files.are_tokens) {
      throw InputError{files.inputs.front().path().string() + " is a token file already"};
    }
    std::ranges::copy(files.inputs, std::back_inserter(texts.inputs));
  }
  return texts;
}

}  // namespace

int tokenize_command(const TokenizeArguments& arguments, Console& console) {
  const DataFiles texts = find_texts(arguments, console.logger());
  const Tokenizer tokenizer = make_tokenizer(tokenizer_named(arguments.tokenizer), texts);
  const int64_t tokens =
      write_token_folder(arguments.out, texts, tokenizer, arguments.tokens_per_file);
  print_row("text files", std::to_string(texts.inputs.size()));
  print_row("tokens", std::to_string(tokens));
  print_row("vocabulary", std::to_string(tokenizer.vocab_size()));
  print_row("folder", arguments.out);
  return 0;
}

}  // namespace hs
