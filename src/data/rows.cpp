#include "src/data/rows.h"

#include <algorithm>

#include "src/base/text.h"
#include "src/data/record_files.h"
#include "src/formats/text_file.h"

namespace hs {
namespace {

std::string_view bare(std::string_view name) { return trimmed(name, " \t\n\""); }

bool is_json(const std::string& extension) {
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

bool is_table(const std::string& extension) { return extension == ".csv" || extension == ".tsv"; }

std::unique_ptr<RowParser> parser_for(const InputFile& file, std::string_view start,
                                      const RowConsumer& consumer) {
  const std::string extension = data_extension(file.path());
  const bool starts_as_json = bare(start).starts_with('{') || bare(start).starts_with('[');
  if (is_json(extension) || (!is_table(extension) && starts_as_json)) {
    return json_rows(file.path(), consumer);
  }
  return csv_rows(file, extension == ".tsv" ? '\t' : ',', consumer);
}

}  // namespace

bool is_same_name(std::string_view a, std::string_view b) {
  return std::ranges::equal(bare(a), bare(b), {}, ascii_lower, ascii_lower);
}

bool is_records_file(const std::filesystem::path& path) {
  const std::string extension = data_extension(path);
  return is_json(extension) || is_table(extension);
}

void read_rows(const InputFile& file, const RowConsumer& consumer) {
  std::unique_ptr<RowParser> parser;
  stream_text(
      file,
      [&](std::string_view piece) {
        if (!parser) parser = parser_for(file, piece, consumer);
        parser->add(piece);
      },
      consumer.idle);
  if (parser) parser->finish();
}

}  // namespace hs
