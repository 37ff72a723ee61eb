// An event file is a run of TFRecords, each holding one Event in protobuf's wire format. The field
// numbers are those of TensorBoard's event.proto and summary.proto.
#include "run/logs/event_file.h"

#include <fmt/format.h>
#include <google/protobuf/empty.pb.h>
#include <google/protobuf/unknown_field_set.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>

namespace hs {
namespace {

namespace fs = std::filesystem;

using WireFields = google::protobuf::UnknownFieldSet;

struct EventField {
  static constexpr int kWallTime = 1;
  static constexpr int kStep = 2;
  static constexpr int kFileVersion = 3;
  static constexpr int kSummary = 5;
  static constexpr int kSessionLog = 7;
};
constexpr int kSummaryValueField = 1;
constexpr int kValueTagField = 1;
constexpr int kSimpleValueField = 2;
constexpr int kSessionStatusField = 1;
constexpr int kSessionStart = 1;

/// The message whose fields `fill` adds by their numbers, which takes no generated code.
template <class Fill>
std::string wire_message(const Fill& fill) {
  google::protobuf::Empty message;
  fill(*google::protobuf::Empty::GetReflection()->MutableUnknownFields(&message));
  return message.SerializeAsString();
}

template <class T>
std::string bytes_of(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
  return {bytes.begin(), bytes.end()};
}

/// `bytes`, and then their CRC-32C, masked as TFRecord has it.
std::string checksummed(std::string bytes) {
  const uint32_t crc = ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()),
                                    static_cast<int>(bytes.size()), ~0U);
  return bytes + bytes_of(std::rotr(crc, 15) + 0xA282EAD8U);
}

double seconds_since_1970() {
  return std::chrono::duration<double>{std::chrono::system_clock::now().time_since_epoch()}.count();
}

/// TensorBoard reads a folder's files in the order of their names.
fs::path next_path(const fs::path& folder) {
  const auto earlier = std::ranges::count_if(fs::directory_iterator{folder}, [](const auto& entry) {
    return entry.path().filename().native().starts_with(EventFile::kPrefix);
  });
  return folder / fmt::format("{}{}.halfstep.{:04}", EventFile::kPrefix,
                              static_cast<int64_t>(seconds_since_1970()), earlier);
}

std::string event_at(int64_t step, int field, const std::string& content) {
  return wire_message([&](WireFields& event) {
    event.AddFixed64(EventField::kWallTime, std::bit_cast<uint64_t>(seconds_since_1970()));
    event.AddVarint(EventField::kStep, step);
    event.AddLengthDelimited(field, content);
  });
}

}  // namespace

EventFile::EventFile(const fs::path& folder, int64_t first_step) : file_(next_path(folder)) {
  write_record(event_at(0, EventField::kFileVersion, "brain.Event:2"));
  const std::string start =
      wire_message([](WireFields& log) { log.AddVarint(kSessionStatusField, kSessionStart); });
  write_record(event_at(first_step, EventField::kSessionLog, start));
  file_.flush();
}

void EventFile::add(int64_t step, const std::vector<Scalar>& scalars) {
  const std::string summary = wire_message([&](WireFields& values) {
    for (const Scalar& scalar : scalars) {
      const std::string value = wire_message([&](WireFields& fields) {
        fields.AddLengthDelimited(kValueTagField, scalar.tag);
        fields.AddFixed32(kSimpleValueField, std::bit_cast<uint32_t>(scalar.value));
      });
      values.AddLengthDelimited(kSummaryValueField, value);
    }
  });
  write_record(event_at(step, EventField::kSummary, summary));
}

void EventFile::write_record(const std::string& event) {
  file_.write(checksummed(bytes_of(uint64_t{event.size()})) + checksummed(event));
}

}  // namespace hs
