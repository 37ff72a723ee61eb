#include "src/formats/other_formats.h"

#include <array>

#include "src/base/require.h"

namespace hs {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view start;
  const char* what;
  const char* advice;
};

constexpr const char* kUnpack = "unpack it first";
constexpr const char* kConvert = "convert it first";
constexpr const char* kNameTokens = "name only the token files";

constexpr std::array kFormats{
    Format{"version https://git-lfs", "a Git LFS pointer", "run git lfs pull"},
    Format{"\x1F\x8B\x08", "a gzip file", kUnpack},
    Format{"\x28\xB5\x2F\xFD", "a zstd file", kUnpack},
    Format{"\xFD\x37zXZ\0"sv, "an xz file", kUnpack},
    Format{"PK\x03\x04", "a zip archive or a PyTorch file", kConvert},
    Format{"\x93NUMPY", "a NumPy file", "write ids with astype(uint16).tofile to a .bin"},
    Format{"PAR1\x15", "a Parquet file", kConvert},
    Format{"%PDF-1.", "a PDF", kConvert},
    Format{"\xC6\xD7\x34\x01", "a model of llm.c's", kNameTokens},
    Format{"\xC8\xD7\x34\x01", "a tokenizer of llm.c's", kNameTokens}};

}  // namespace

void refuse_other_formats(std::string_view bytes, std::string_view name, std::string_view wanted) {
  for (const auto& [start, what, advice] : kFormats) {
    require(!bytes.starts_with(start), name, "this is ", what, ", not ", wanted, "; ", advice);
  }
}

}  // namespace hs
