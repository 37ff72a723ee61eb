// The format: the length of a JSON header in eight bytes, the header, and the tensors' bytes.
#include "halfstep/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>

#include "src/base/files.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/data/widened_safetensors.h"
#include "src/formats/json.h"
#include "src/formats/json_input.h"
#include "src/formats/other_formats.h"
#include "src/tensor/encoded.h"

namespace hs {

struct SafetensorsEntry {
  std::string type;
  Shape shape;
  std::string_view bytes;
};

namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::array kTypes{DType::fp32, DType::fp16, DType::bf16, DType::int32};

std::string_view stored_name(DType dtype) {
  return std::array{"F32", "F16", "BF16", "I32"}[static_cast<size_t>(dtype)];
}

std::string header_for(const std::vector<StreamedTensor>& tensors, Metadata metadata) {
  metadata.emplace("format", "pt");
  Json header{{"__metadata__", metadata}};
  int64_t offset = 0;
  for (const auto& [name, shape, dtype, make] : tensors) {
    require(!header.contains(name), "save_safetensors", "the name ", name, " is taken");
    const int64_t end = offset + count_elements(shape) * size_of(dtype);
    header[name] = {
        {"dtype", stored_name(dtype)}, {"shape", shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    refuse("save_safetensors", "names and metadata must be UTF-8");
  }
  require(std::ssize(text) <= limits::kJsonBytes, "save_safetensors",
          "names and metadata are over the limit of ", mebibytes(limits::kJsonBytes));
  text.resize(kernels::round_up(std::ssize(text), 8), ' ');  // aligns the data for those who map it
  return text;
}

void write_elements(OutputFile& file, const Tensor& tensor, DType dtype, std::string& buffer) {
  for_each_piece(tensor, [&](const Tensor& stored, int64_t /*first*/) {
    const Tensor piece = plain(stored, dtype);
    buffer.resize(bytes_of(piece));
    state_of(piece.context()).host.download(buffer.data(), address_of(piece), bytes_of(piece));
    file.write(buffer);
  });
}

std::vector<StreamedTensor> in_one_piece_each(const std::vector<NamedTensor>& tensors, bool widen) {
  std::vector<StreamedTensor> streamed;
  streamed.reserve(tensors.size());
  for (const NamedTensor& one : tensors) {
    const DType dtype = one.tensor.dtype();
    streamed.push_back({one.name, one.tensor.shape(), widen && is_half(dtype) ? DType::fp32 : dtype,
                        [&one](const auto& write) { write(one.tensor); }});
  }
  return streamed;
}

SafetensorsEntry read_entry(const JsonInput& json, std::string_view data) {
  SafetensorsEntry entry{.type = json["dtype"].text()};
  for (const JsonInput& size : json["shape"].items()) {
    entry.shape.push_back(size.integer(0, INT64_MAX));
  }
  const std::vector<JsonInput> offsets = json["data_offsets"].items();
  if (offsets.size() != 2) json["data_offsets"].reject("but must have a start and an end");
  const int64_t begin = offsets[0].integer(0, INT64_MAX);
  const int64_t end = offsets[1].integer(begin, INT64_MAX);
  if (end > std::ssize(data)) {
    offsets[1].reject("but the data has ", data.size(), " bytes: the file is cut off");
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

std::optional<DType> dtype_of(const SafetensorsEntry& entry) {
  const auto found = std::ranges::find(kTypes, entry.type, stored_name);
  return found != kTypes.end() ? std::optional{*found} : std::nullopt;
}

/// The format has the tensors fill the data, with no gaps and no overlap.
void check_layout(const std::map<std::string, SafetensorsEntry>& entries, std::string_view data,
                  const std::string& path) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> spans;
  for (const auto& [name, entry] : entries) {
    const int64_t bytes = std::ssize(entry.bytes);
    if (const std::optional<DType> dtype = dtype_of(entry)) {
      require(bytes % size_of(*dtype) == 0 && holds(entry.shape, bytes / size_of(*dtype)), path,
              name, " has ", bytes, " bytes, which do not make ", entry.type, " of shape ",
              entry.shape);
    }
    spans.emplace_back(entry.bytes.data() - data.data(), bytes, name);
  }
  std::ranges::sort(spans);
  int64_t end = 0;
  for (const auto& [begin, bytes, name] : spans) {
    require(begin == end, path, name, " starts at byte ", begin,
            " of the data, but what is before it ends at ", end);
    end += bytes;
  }
  require(end == std::ssize(data), path, "its tensors take ", end, " bytes, but the data has ",
          data.size());
}

}  // namespace

void stream_safetensors(const std::filesystem::path& path,
                        const std::vector<StreamedTensor>& tensors, const Metadata& metadata) {
  const std::string header = header_for(tensors, metadata);
  write_whole_file(path, [&](OutputFile& file) {
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
    file.write({length.data(), length.size()});
    file.write(header);
    std::string buffer;
    for (const StreamedTensor& tensor : tensors) {
      int64_t written = 0;
      tensor.make([&](const Tensor& piece) {
        write_elements(file, piece, tensor.dtype, buffer);
        written += piece.size();
      });
      require(written == count_elements(tensor.shape), "stream_safetensors", tensor.name,
              " was given ", written, " elements, but has shape ", tensor.shape);
    }
  });
}

void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                      const Metadata& metadata) {
  stream_safetensors(path, in_one_piece_each(tensors, false), metadata);
}

void save_widened_safetensors(const std::filesystem::path& path,
                              const std::vector<NamedTensor>& tensors) {
  stream_safetensors(path, in_one_piece_each(tensors, true));
}

struct SafetensorsFile::Contents {
  const SafetensorsEntry& at(const std::string& name) const {
    const auto found = entries.find(name);
    require(found != entries.end(), path, "there is no tensor ", name);
    return found->second;
  }

  /// Throws unless the entry can be converted to `wanted`.
  DType type_for(const std::string& name, DType wanted) const {
    const std::optional<DType> dtype = dtype_of(at(name));
    if (dtype && (*dtype == DType::int32) == (wanted == DType::int32)) return *dtype;
    refuse(path, name, " is of type ", at(name).type, ", which cannot be read as ", wanted);
  }

  std::string path;
  FileBytes file;
  std::map<std::string, SafetensorsEntry> entries;
  Metadata metadata;
};

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) {
  Contents contents{path, FileBytes{path, true}};
  std::string_view bytes = contents.file.view();
  // A real header's length may begin like anything.
  if (bytes.size() <= sizeof(uint64_t) || bytes[sizeof(uint64_t)] != '{')
    refuse_other_formats(bytes, contents.path, "a safetensors file");
  uint64_t length = 0;
  require(bytes.size() >= sizeof length, contents.path,
          "this is too short to be a safetensors file");
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  require(length <= bytes.size(), contents.path,
          "this is cut off or not a safetensors file: it claims a header of ", length, " bytes");
  require(length <= limits::kJsonBytes, contents.path, "its header is over the limit of ",
          mebibytes(limits::kJsonBytes));

  for (const auto& [name, json] : JsonInput::parse(bytes.substr(0, length), path).members()) {
    if (name != "__metadata__") {
      contents.entries[name] = read_entry(json, bytes.substr(length));
    } else if (json) {
      for (const auto& [key, value] : json.members()) contents.metadata[key] = value.text();
    }
  }
  check_layout(contents.entries, bytes.substr(length), contents.path);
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

DType SafetensorsFile::dtype(const std::string& name) const {
  const SafetensorsEntry& entry = contents_->at(name);
  if (const std::optional<DType> type = dtype_of(entry)) return *type;
  refuse(contents_->path, name, " is of type ", entry.type, ", but must be F32, F16, BF16 or I32");
}

Tensor SafetensorsFile::read(const Context& context, const std::string& name) const {
  Tensor tensor = uninitialized(context, shape(name), dtype(name));
  read_part(name, 0, tensor);
  return tensor;
}

void SafetensorsFile::read_into(const std::vector<NamedTensor>& tensors) const {
  for (const auto& [name, tensor] : tensors) {
    require(shape(name) == tensor.shape(), contents_->path, name, " has shape ", shape(name),
            ", but the model needs ", tensor.shape());
    contents_->type_for(name, tensor.dtype());
  }
  for (const auto& [name, tensor] : tensors) read_part(name, 0, tensor);
}

void SafetensorsFile::read_part(const std::string& name, int64_t first,
                                const Tensor& tensor) const {
  const DType dtype = contents_->type_for(name, tensor.dtype());
  const std::string_view bytes = contents_->at(name).bytes;
  const int64_t size = std::ssize(bytes) / size_of(dtype);
  require(first >= 0 && first <= size - tensor.size(), contents_->path, name, " has ", size,
          " elements, so ", tensor.size(), " cannot be read from element ", first, " on");
  for_each_piece(tensor, [&](const Tensor& piece, int64_t done) {
    const Tensor buffer = uninitialized(tensor.context(), piece.shape(), dtype);
    const FileBytes& file = contents_->file;
    const int64_t start = bytes.data() - file.view().data() + ((first + done) * size_of(dtype));
    state_of(tensor.context())
        .host.upload_parts(
            address_of(buffer), bytes_of(buffer),
            [&](int64_t offset, int64_t count, void* to) { file.read(start + offset, count, to); });
    piece.copy_from(buffer);
  });
}

}  // namespace hs
