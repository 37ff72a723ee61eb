#include "halfstep/safetensors.h"

#include <bit>
#include <nlohmann/json.hpp>

#include "src/io/files.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

const char* stored_name(DType dtype) {
  switch (dtype) {
    case DType::fp32: return "F32";
    case DType::fp16: return "F16";
    case DType::bf16: return "BF16";
    case DType::int32: return "I32";
  }
  return "?";
}

int64_t bytes_of(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

std::string header_for(const std::vector<NamedTensor>& tensors) {
  nlohmann::ordered_json header{{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    require(!header.contains(name), "save_safetensors", "the name ", name, " is taken");
    header[name] = {{"dtype", stored_name(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + bytes_of(tensor)}}};
    offset += bytes_of(tensor);
  }
  std::string text = header.dump();
  text.resize(kernels::round_up(std::ssize(text), 8),
              ' ');  // aligns the data for readers that map it
  return text;
}

}  // namespace

void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors) {
  const std::string header = header_for(tensors);
  write_whole_file(path, [&](OutputFile& file) {
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
    file.write({length.data(), length.size()});
    file.write(header);
    std::string bytes;
    for (const auto& [name, tensor] : tensors) {
      bytes.resize(bytes_of(tensor));
      runtime_of(tensor.context()).download(bytes.data(), address_of(tensor), bytes_of(tensor));
      file.write(bytes);
    }
  });
}

}  // namespace hs
