#include "src/data/rows.h"

#include <algorithm>

#include "src/data/data_files.h"
#include "src/data/record_files.h"
#include "src/formats/text_file.h"

namespace hs {
namespace {

std::string_view bare(std::string_view name) {
  constexpr std::string_view kPadding = " \t\n\"";
  name.remove_prefix(std::min(name.find_first_not_of(kPadding), name.size()));
  return name.substr(0, name.find_last_not_of(kPadding) + 1);
}

char lower_case(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool is_json(const std::string& extension) {
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

bool is_table(const std::string& extension) { return extension == ".csv" || extension == ".tsv"; }

std::unique_ptr<RowParser> parser_for(const std::filesystem::path& path, std::string_view start,
                                      const RowConsumer& consumer) {
  const std::string extension = data_extension(path);
  const bool starts_as_json = bare(start).starts_with('{') || bare(start).starts_with('[');
  if (is_json(extension) || (!is_table(extension) && starts_as_json)) {
    return json_rows(path, consumer);
  }
  return csv_rows(path, extension == ".tsv" ? '\t' : ',', consumer);
}

}  // namespace

bool is_same_name(std::string_view a, std::string_view b) {
  return std::ranges::equal(bare(a), bare(b), {}, lower_case, lower_case);
}

bool is_records_file(const std::filesystem::path& path) {
  const std::string extension = data_extension(path);
  return is_json(extension) || is_table(extension);
}

void read_rows(const InputFile& file, const RowConsumer& consumer) {
  std::unique_ptr<RowParser> parser;
  stream_text(file, [&](std::string_view piece) {
    if (!parser) parser = parser_for(file.path(), piece, consumer);
    parser->add(piece);
  });
  if (parser) parser->finish();
}

}  // namespace hs
