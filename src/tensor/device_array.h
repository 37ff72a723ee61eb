#pragma once

#include <span>
#include <utility>
#include <vector>

#include "src/tensor/context_state.h"

namespace hs {

/// Plain structs on the device, for the state that is no tensor.
template <class T>
class DeviceArray {
 public:
  /// Uninitialized.
  DeviceArray(const Context& context, int64_t count)
      : DeviceArray(context, state_of(context).allocator.allocate(count * kItemBytes), count) {}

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
    return {context, state_of(context).allocator.upload_constant(values.data(), count * kItemBytes),
            count};
  }

  /// For a kernel's arguments.
  T* data() const {
    state_of(context_).executor.hold(memory_, count_ * kItemBytes);
    return reinterpret_cast<T*>(memory_.get());
  }

  const Memory& memory() const { return memory_; }
  int64_t count() const { return count_; }

  /// Waits for the device.
  T read() const {
    T first{};
    state_of(context_).host.download(&first, data(), kItemBytes);
    return first;
  }

  std::vector<T> read_all() const {
    std::vector<T> values(count_);
    state_of(context_).host.download(values.data(), data(), count_ * kItemBytes);
    return values;
  }

  void write(std::span<const T> values) const {
    state_of(context_).host.upload(data(), values.data(), std::ssize(values) * kItemBytes);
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
