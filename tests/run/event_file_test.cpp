#include "run/logs/event_file.h"

#include <gtest/gtest.h>

#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

using namespace std::string_literals;

// The expected bytes are what the tensorboard package writes. The time differs, and so does the
// checksum that covers it.
TEST(TensorBoard, EventsAreFramedAndEncodedAsItsOwnAre) {
  const ScratchFolder folder;
  EventFile events{folder.path(), 1};
  const size_t before = read_file(events.path()).size();
  events.add(300, {{"loss", 1.5F}});
  events.file().flush();

  const std::string record = read_file(events.path()).substr(before);
  ASSERT_EQ(record.size(), 43);
  EXPECT_EQ(record.substr(0, 13), "\x1B\x00\x00\x00\x00\x00\x00\x00\x1A\x0D\x9E\x13\x09"s);
  EXPECT_EQ(record.substr(21, 18),
            "\x10\xAC\x02\x2A\x0D\x0A\x0B\x0A\x04\x6C\x6F\x73\x73\x15\x00\x00\xC0\x3F"s);
  EXPECT_LT(events.path(), EventFile(folder.path(), 301).path());
}

}  // namespace
}  // namespace hs::test
