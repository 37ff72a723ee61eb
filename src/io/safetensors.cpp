// The format: the length of a JSON header in eight bytes, the header, and the tensors' bytes.
#include "halfstep/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "src/io/files.h"
#include "src/io/json.h"
#include "src/io/json_input.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr uint64_t kLongestHeader = 100'000'000;  // as in the reference implementation
constexpr std::array kTypes{DType::fp32, DType::fp16, DType::bf16, DType::int32};

std::string_view stored_name(DType dtype) {
  return std::array{"F32", "F16", "BF16", "I32"}[static_cast<size_t>(dtype)];
}

int64_t bytes_of(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

std::string header_for(const std::vector<NamedTensor>& tensors, Metadata metadata) {
  metadata.emplace("format", "pt");
  Json header{{"__metadata__", metadata}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    require(!header.contains(name), "save_safetensors", "the name ", name, " is taken");
    header[name] = {{"dtype", stored_name(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + bytes_of(tensor)}}};
    offset += bytes_of(tensor);
  }
  std::string text = header.dump();
  text.resize(kernels::round_up(std::ssize(text), 8), ' ');  // aligns the data for those who map it
  return text;
}

struct Entry {
  std::string type;
  Shape shape;
  std::string_view bytes;
};

Entry read_entry(const JsonInput& json, std::string_view data) {
  Entry entry{.type = json["dtype"].text()};
  for (const JsonInput& size : json["shape"].items()) {
    entry.shape.push_back(size.integer(0, INT64_MAX));
  }
  const std::vector<JsonInput> offsets = json["data_offsets"].items();
  if (offsets.size() != 2) json["data_offsets"].reject("but must have a start and an end");
  const int64_t begin = offsets[0].integer(0, INT64_MAX);
  const int64_t end = offsets[1].integer(begin, INT64_MAX);
  if (end > std::ssize(data)) {
    offsets[1].reject(concatenate("but the data has ", data.size(), " bytes: the file is cut off"));
  }
  entry.bytes = data.substr(begin, end - begin);
  return entry;
}

/// Whether `shape` has `count` elements. A hostile shape cannot overflow it.
bool holds(const Shape& shape, int64_t count) {
  if (std::ranges::count(shape, 0) > 0) return count == 0;
  for (const int64_t size : shape) count = count % size == 0 ? count / size : 0;
  return count == 1;
}

}  // namespace

void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                      const Metadata& metadata) {
  const std::string header = header_for(tensors, metadata);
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

struct SafetensorsFile::Contents {
  const Entry& at(const std::string& name) const {
    const auto found = entries.find(name);
    require(found != entries.end(), path, "there is no tensor ", name);
    return found->second;
  }

  std::string path;
  FileBytes file;
  std::map<std::string, Entry> entries;
  Metadata metadata;
};

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) {
  Contents contents{path, FileBytes{path}};
  std::string_view bytes = contents.file.view();
  require(!bytes.starts_with("version https://git-lfs"), contents.path,
          "this is a Git LFS pointer, not the weights; run git lfs pull");
  uint64_t length = 0;
  require(bytes.size() >= sizeof length, contents.path,
          "this is too short to be a safetensors file");
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  require(length <= std::min<uint64_t>(bytes.size(), kLongestHeader), contents.path,
          "this is cut off or not a safetensors file: it claims a header of ", length, " bytes");

  for (const auto& [name, json] : JsonInput::parse(bytes.substr(0, length), path).members()) {
    if (name != "__metadata__") {
      contents.entries[name] = read_entry(json, bytes.substr(length));
    } else if (json) {
      for (const auto& [key, value] : json.members()) contents.metadata[key] = value.text();
    }
  }
  contents_ = std::make_shared<const Contents>(std::move(contents));
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  names.reserve(contents_->entries.size());
  for (const auto& [name, entry] : contents_->entries) names.push_back(name);
  return names;
}

const Metadata& SafetensorsFile::metadata() const { return contents_->metadata; }

const Shape& SafetensorsFile::shape(const std::string& name) const {
  return contents_->at(name).shape;
}

Tensor SafetensorsFile::read(const Context& context, const std::string& name) const {
  const Entry& entry = contents_->at(name);
  const auto dtype = std::ranges::find(kTypes, entry.type, stored_name);
  require(dtype != kTypes.end(), contents_->path, name, " is of type ", entry.type,
          ", but must be F32, F16, BF16 or I32");
  const int64_t bytes = std::ssize(entry.bytes);
  require(bytes % size_of(*dtype) == 0 && holds(entry.shape, bytes / size_of(*dtype)),
          contents_->path, name, " has ", bytes, " bytes, which do not make ", entry.type,
          " of shape ", entry.shape);
  Tensor tensor = uninitialized(context, entry.shape, *dtype);
  runtime_of(context).upload(address_of(tensor), entry.bytes.data(), bytes);
  return tensor;
}

void SafetensorsFile::read_into(const std::vector<NamedTensor>& tensors) const {
  for (const auto& [name, tensor] : tensors) {
    require(shape(name) == tensor.shape(), contents_->path, name, " has shape ", shape(name),
            ", but the model needs ", tensor.shape());
  }
  for (const auto& [name, tensor] : tensors) tensor.copy_from(read(tensor.context(), name));
}

}  // namespace hs
