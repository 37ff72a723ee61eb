#include <algorithm>

#include "src/base/folders.h"
#include "src/base/require.h"
#include "src/data/record_files.h"
#include "src/data/text_encoding.h"
#include "src/formats/text_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

DataFiles find_texts(const TokenizeArguments& arguments, const Logger& log) {
  DataFiles texts;
  for (const std::string& input : arguments.inputs) {
    if (InputFile::is_pipe(input) && std::ranges::count(arguments.inputs, input) > 1) {
      throw input_error(input, " is named twice, but a pipe can be read only once");
    }
    const DataFiles files = find_data_files(input, log, {.output = arguments.out});
    if (files.are_tokens) {
      throw input_error(files.inputs.front().path().string(), " is a token file already");
    }
    std::ranges::copy(files.inputs, std::back_inserter(texts.inputs));
  }
  return texts;
}

void read_texts_of_records(const InputFile& file, const RecordFields& fields,
                           const TakeText& take) {
  try {
    read_record_file(file, {.fields = fields}, [&](const Record& record) {
      const Document document = record.document();
      require(
          document.kind == Document::Kind::text, record.place(),
          "token files cannot tell a prompt from its answer, so give train the records themselves");
      take(document.text);
    });
  } catch (const InputError& error) {
    throw input_error(error.what(),
                      ". For tokenize, --text-field names the field to take, and --format text "
                      "takes a file as it stands");
  }
}

/// Each record is a document, as each file of text is.
DocumentReader document_reader(const TokenizeArguments& arguments) {
  RecordFields fields;
  if (!arguments.text_field.empty()) fields["text"] = arguments.text_field;
  return [fields, format = arguments.format](const InputFile& file, const TakeText& take) {
    if (format == "text" || (format == "auto" && fields.empty() && !is_records_file(file.path()))) {
      take(read_text(file).view());
    } else {
      read_texts_of_records(file, fields, take);
    }
  };
}

Tokenizer tokenizer_for(const TokenizeArguments& arguments, const DataFiles& texts,
                        const DocumentReader& read) {
  if (!arguments.train_bpe)
    return make_tokenizer(tokenizer_named(arguments.tokenizer), texts, read);
  require_new_folder(arguments.out);
  return Tokenizer::train_bpe(*arguments.train_bpe, [&](const TakeText& take) {
    for (const InputFile& file : texts.inputs) read(file, take);
  });
}

}  // namespace

int tokenize_command(const TokenizeArguments& arguments, Console& console) {
  require(arguments.train_bpe || !arguments.tokenizer.empty(), "tokenize",
          "give --tokenizer (byte, char or a tokenizer.json), or --train-bpe N to learn one");
  const DataFiles texts = find_texts(arguments, console.logger());
  const DocumentReader read = document_reader(arguments);
  const Tokenizer tokenizer = tokenizer_for(arguments, texts, read);
  const int64_t tokens =
      write_token_folder(arguments.out, texts, tokenizer, arguments.tokens_per_file, read);
  print_row("text files", std::to_string(texts.inputs.size()));
  print_row("tokens", std::to_string(tokens));
  print_row("vocabulary", std::to_string(tokenizer.vocab_size()));
  print_row("folder", arguments.out);
  return 0;
}

}  // namespace hs
