// An event file is a run of TFRecords, each holding one Event in protobuf's wire format. The field
// numbers are those of TensorBoard's event.proto and summary.proto.
#include "src/io/tensorboard.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>

namespace hs {
namespace {

namespace fs = std::filesystem;

enum EventField : uint8_t {
  kWallTime = 1,
  kStep = 2,
  kFileVersion = 3,
  kSummary = 5,
  kSessionLog = 7
};
enum ValueField : uint8_t { kTag = 1, kSimpleValue = 2 };
constexpr int kSummaryValue = 1;
constexpr int kSessionStatus = 1;
constexpr uint64_t kSessionStart = 1;

template <class T>
std::string bytes_of(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field is its number, three bits for the kind of value, and the value.
std::string field(int number, uint64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) { return varint(number << 3 | 1) + bytes_of(value); }
std::string field(int number, float value) { return varint(number << 3 | 5) + bytes_of(value); }
std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

/// `bytes`, and then their CRC-32C, masked as TFRecord has it.
std::string checksummed(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78U;
  }
  return bytes + bytes_of(std::rotr(~crc, 15) + 0xA282EAD8U);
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

}  // namespace

EventFile::EventFile(const fs::path& folder, int64_t first_step) : file_(next_path(folder)) {
  write_event(0, field(kFileVersion, std::string{"brain.Event:2"}));
  write_event(first_step, field(kSessionLog, field(kSessionStatus, kSessionStart)));
  file_.flush();
}

void EventFile::add(int64_t step, std::initializer_list<Scalar> scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += field(kSummaryValue, field(kTag, std::string{tag}) + field(kSimpleValue, value));
  }
  write_event(step, field(kSummary, summary));
}

void EventFile::write_event(int64_t step, const std::string& payload) {
  const std::string event =
      field(kWallTime, seconds_since_1970()) + field(kStep, static_cast<uint64_t>(step)) + payload;
  file_.write(checksummed(bytes_of(uint64_t{event.size()})) + checksummed(event));
}

}  // namespace hs
