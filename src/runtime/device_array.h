#pragma once

#include <span>
#include <utility>
#include <vector>

#include "src/runtime/runtime.h"

namespace hs {

/// Plain structs on the device, for the state that is no tensor.
template <class T>
class DeviceArray {
 public:
  /// Uninitialized.
  DeviceArray(const Context& context, int64_t count)
      : DeviceArray(context, runtime_of(context).allocate(count * kItemBytes), count) {}

  static DeviceArray from(const Context& context, std::span<const T> values) {
    DeviceArray array{context, std::ssize(values)};
    array.write(values);
    return array;
  }

  static DeviceArray of(const Context& context, const T& value) {
    return from(context, {&value, 1});
  }

  /// For values that no kernel writes.
  static DeviceArray constant(const Context& context, std::span<const T> values) {
    const int64_t count = std::ssize(values);
    return {context, runtime_of(context).upload_constant(values.data(), count * kItemBytes), count};
  }

  /// For a kernel's arguments.
  T* data() const {
    runtime_of(context_).use(memory_, count_ * kItemBytes);
    return reinterpret_cast<T*>(memory_.get());
  }

  const Memory& memory() const { return memory_; }
  int64_t count() const { return count_; }

  /// Waits for the device.
  T read() const {
    T first{};
    runtime_of(context_).download(&first, data(), kItemBytes);
    return first;
  }

  std::vector<T> read_all() const {
    std::vector<T> values(count_);
    runtime_of(context_).download(values.data(), data(), count_ * kItemBytes);
    return values;
  }

  void write(std::span<const T> values) const {
    runtime_of(context_).upload(data(), values.data(), std::ssize(values) * kItemBytes);
  }

 private:
  static constexpr int64_t kItemBytes = sizeof(T);

  DeviceArray(Context context, Memory memory, int64_t count)
      : context_(std::move(context)), memory_(std::move(memory)), count_(count) {}

  Context context_;
  Memory memory_;
  int64_t count_;
};

}  // namespace hs
