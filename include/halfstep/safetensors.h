#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "halfstep/tensor.h"

namespace [[gnu::visibility("default")]] hs {

using Metadata = std::map<std::string, std::string>;

/// Writes a file in the safetensors format, replacing any at `path` only once it is whole.
void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                      const Metadata& metadata = {});

/// A tensor that is made while it is written, and so is never held whole.
struct StreamedTensor {
  std::string name;
  Shape shape;
  DType dtype;
  /// Hands all of its elements to `write` in order, in pieces of any size and floating-point type.
  std::function<void(const std::function<void(const Tensor&)>& write)> make;
};

/// As `save_safetensors`, for such tensors.
void stream_safetensors(const std::filesystem::path& path,
                        const std::vector<StreamedTensor>& tensors, const Metadata& metadata = {});

/// A safetensors file, whose tensors are read one at a time. What is malformed, missing or of a
/// type that Halfstep lacks throws InputError with the file and the cause.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// In alphabetical order.
  std::vector<std::string> names() const;
  const Metadata& metadata() const;
  const Shape& shape(const std::string& name) const;
  DType dtype(const std::string& name) const;

  /// In the type that it is stored in.
  Tensor read(const Context& context, const std::string& name) const;
  /// Overwrites each tensor with that of its name, once all are found to be there in their shapes.
  void read_into(const std::vector<NamedTensor>& tensors) const;
  /// Overwrites `tensor` with the elements of `name` from `first` on, whatever their shape. Like
  /// `read_into`, it holds only a few megabytes of the file at a time.
  void read_part(const std::string& name, int64_t first, const Tensor& tensor) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace hs
