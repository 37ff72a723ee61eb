#include "src/formats/other_formats.h"

#include <magic.h>

#include <algorithm>
#include <array>
#include <memory>

#include "src/base/require.h"

namespace hs {
namespace {

struct OtherFormat {
  std::string_view sign;
  const char* what;
  const char* cure;
};

constexpr const char* kUnpack = "unpack it first";
constexpr const char* kLeaveOut = "move it away, or name the other files with a glob";
constexpr const char* kExtract = "extract its text first, as pdftotext does";
constexpr const char* kNameTokens = "name only the token files";

/// By their first bytes. libmagic knows only two of them: a PDF, which may be all ASCII and so
/// would never get that far, and gzip, for which it takes any ids that start with 35615.
constexpr std::array kLookalikes{
    OtherFormat{"version https://git-lfs", "a Git LFS pointer", "run git lfs pull"},
    OtherFormat{"\x1F\x8B\x08", "a gzip file", kUnpack}, OtherFormat{"%PDF-1.", "a PDF", kExtract},
    OtherFormat{"\xC6\xD7\x34\x01", "a model of llm.c's", kNameTokens},
    OtherFormat{"\xC8\xD7\x34\x01", "a tokenizer of llm.c's", kNameTokens}};

/// By a part of libmagic's description. It has some name for many a file of ids too, so only these
/// are grounds for a refusal.
constexpr std::array kMistaken{
    OtherFormat{"Zstandard compressed data", "a zstd file", kUnpack},
    OtherFormat{"bzip2 compressed data", "a bzip2 file", kUnpack},
    OtherFormat{"XZ compressed data", "an xz file", kUnpack},
    OtherFormat{"tar archive", "a tar archive", "unpack it with tar -xf, and name the folder"},
    OtherFormat{"Zip archive", "a zip archive or a PyTorch file",
                "unpack an archive with unzip, and convert a model to safetensors"},
    OtherFormat{"7-zip archive", "a 7-Zip archive", kUnpack},
    OtherFormat{"Microsoft Excel", "a spreadsheet", "save it as CSV"},
    OtherFormat{"OpenDocument Spreadsheet", "a spreadsheet", "save it as CSV"},
    OtherFormat{"Microsoft Word", "a Word document", "save it as plain text"},
    OtherFormat{"PDF document", "a PDF", kExtract},
    OtherFormat{"PNG image", "a PNG image", kLeaveOut},
    OtherFormat{"JPEG image", "a JPEG image", kLeaveOut},
    OtherFormat{"NumPy ", "a NumPy file", "write ids with astype(uint16).tofile to a .bin"},
    OtherFormat{
        "Apache Parquet", "a Parquet file",
        "convert it to JSONL: python -c \"import pandas, sys; pandas.read_parquet(sys.argv[1])"
        ".to_json('data.jsonl', orient='records', lines=True)\" FILE"}};

[[noreturn]] void refuse_as(const OtherFormat& format, std::string_view name,
                            std::string_view wanted) {
  refuse(name, "this is ", format.what, ", not ", wanted, "; ", format.cure);
}

}  // namespace

std::string file_kind(std::string_view bytes) {
  constexpr size_t kSample = 1 << 16;
  const std::unique_ptr<magic_set, void (*)(magic_set*)> magic{
      magic_open(MAGIC_NO_CHECK_COMPRESS | MAGIC_NO_CHECK_TEXT), magic_close};
  if (!magic || magic_load(magic.get(), nullptr) != 0) return "";
  const char* kind = magic_buffer(magic.get(), bytes.data(), std::min(bytes.size(), kSample));
  if (kind && kind != std::string_view{"data"}) return kind;
  return bytes.starts_with("PK\x03\x04") ? "Zip archive data" : "";  // libmagic 5.39 misses some
}

void refuse_lookalikes(std::string_view bytes, std::string_view name, std::string_view wanted) {
  for (const OtherFormat& format : kLookalikes) {
    if (bytes.starts_with(format.sign)) refuse_as(format, name, wanted);
  }
}

void refuse_other_formats(std::string_view bytes, std::string_view name, std::string_view wanted) {
  refuse_lookalikes(bytes, name, wanted);
  const std::string kind = file_kind(bytes);
  for (const OtherFormat& format : kMistaken) {
    if (kind.find(format.sign) != std::string::npos) refuse_as(format, name, wanted);
  }
}

}  // namespace hs
