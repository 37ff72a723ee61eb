#include <algorithm>

#include "halfstep/error.h"
#include "src/data/text_encoding.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {

int tokenize_command(const TokenizeArguments& arguments, Console& console) {
  std::vector<std::filesystem::path> texts;
  for (const std::string& input : arguments.inputs) {
    const DataFiles files = find_data_files(input, console.logger());
    if (files.are_tokens) {
      throw InputError{files.paths.front().string() + " is a token file already"};
    }
    std::ranges::copy(files.paths, std::back_inserter(texts));
  }
  const Tokenizer tokenizer = make_tokenizer(tokenizer_named(arguments.tokenizer), texts);
  const int64_t tokens =
      write_token_folder(arguments.out, texts, tokenizer, arguments.tokens_per_file);
  print_row("text files", std::to_string(texts.size()));
  print_row("tokens", std::to_string(tokens));
  print_row("vocabulary", std::to_string(tokenizer.vocab_size()));
  print_row("folder", arguments.out);
  return 0;
}

}  // namespace hs
