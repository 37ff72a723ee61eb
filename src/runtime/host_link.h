#pragma once

#include "src/runtime/backend.h"
#include "src/runtime/recorder.h"

namespace hs {

/// What only a kernel can find wrong, since the values are on the device.
enum class DeviceCheck : uint8_t {
  embedding_id,
  target,
  gather_index,
  length,
  page,
  recomputation
};

/// A word for each check, in memory that the host reads without waiting. Unlike a device assert,
/// a failed check leaves the context usable.
class DeviceErrors {
 public:
  explicit DeviceErrors(Backend& backend);

  kernels::BadIndex* word(DeviceCheck check) const;
  /// Throws InputError for what a finished kernel has reported.
  void raise() const;

 private:
  Memory words_;
};

/// Where the host meets the device. None of it can be part of a graph, and whatever waits also
/// throws what the kernels have found wrong.
class HostLink {
 public:
  HostLink(Backend& backend, const Recorder& recorder, const DeviceErrors& errors)
      : backend_(backend), recorder_(recorder), errors_(errors) {}

  void upload(void* to, const void* from, int64_t bytes) const {
    recorder_.forbid_capture("copying values from the host");
    backend_.upload(to, from, bytes);
  }

  void upload_parts(void* to, int64_t bytes, const PartReader& read) const {
    recorder_.forbid_capture("copying values from the host");
    backend_.upload_parts(to, bytes, read);
  }

  void download(void* to, const void* from, int64_t bytes) const {
    recorder_.forbid_capture("reading values on the host");
    backend_.download(to, from, bytes);
    errors_.raise();
  }

  void synchronize() const {
    recorder_.forbid_capture("waiting for the device");
    backend_.synchronize();
    errors_.raise();
  }

 private:
  Backend& backend_;
  const Recorder& recorder_;
  const DeviceErrors& errors_;
};

}  // namespace hs
