// An event file is a run of TFRecords, each holding one Event in protobuf's wire format. The field
// numbers are those of TensorBoard's event.proto and summary.proto.
#include "run/logs/event_file.h"

#include <fmt/format.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <protozero/pbf_builder.hpp>

namespace hs {
namespace {

namespace fs = std::filesystem;

using protozero::pbf_builder;

// NOLINTBEGIN(performance-enum-size): protozero takes field numbers of this type only
enum class Event : uint32_t {
  wall_time = 1,
  step = 2,
  file_version = 3,
  summary = 5,
  session_log = 7
};
enum class EventSummary : uint32_t { value = 1 };
enum class Value : uint32_t { tag = 1, simple_value = 2 };
enum class SessionLog : uint32_t { status = 1 };
// NOLINTEND(performance-enum-size)
constexpr int32_t kSessionStart = 1;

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

/// `fill` adds what it holds besides its time and step.
template <class Fill>
std::string event_at(int64_t step, const Fill& fill) {
  std::string bytes;
  pbf_builder<Event> event{bytes};
  event.add_double(Event::wall_time, seconds_since_1970());
  event.add_int64(Event::step, step);
  fill(event);
  return bytes;
}

}  // namespace

EventFile::EventFile(const fs::path& folder, int64_t first_step) : file_(next_path(folder)) {
  write_record(
      event_at(0, [](auto& event) { event.add_string(Event::file_version, "brain.Event:2"); }));
  write_record(event_at(first_step, [](auto& event) {
    pbf_builder<SessionLog>{event, Event::session_log}.add_enum(SessionLog::status, kSessionStart);
  }));
  file_.flush();
}

void EventFile::add(int64_t step, const std::vector<Scalar>& scalars) {
  write_record(event_at(step, [&](auto& event) {
    pbf_builder<EventSummary> summary{event, Event::summary};
    for (const Scalar& scalar : scalars) {
      pbf_builder<Value> value{summary, EventSummary::value};
      value.add_string(Value::tag, scalar.tag);
      value.add_float(Value::simple_value, scalar.value);
    }
  }));
}

void EventFile::write_record(const std::string& event) {
  file_.write(checksummed(bytes_of(uint64_t{event.size()})) + checksummed(event));
}

}  // namespace hs
