#include "src/formats/text_file.h"

#include <archive.h>
#include <archive_entry.h>
#include <gmock/gmock.h>

#include <random>

#include "src/base/utf8.h"
#include "src/formats/compression.h"
#include "tests/support/compare.h"
#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

using namespace std::string_literals;

constexpr std::array kFilters{ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_ZSTD, ARCHIVE_FILTER_BZIP2,
                              ARCHIVE_FILTER_XZ};

std::string packed(const std::string& text, int filter, int format = ARCHIVE_FORMAT_RAW) {
  std::string bytes(text.size() + 20000, '\0');
  size_t size = 0;
  archive* writer = archive_write_new();
  archive_write_add_filter(writer, filter);
  archive_write_set_format(writer, format);
  archive_write_set_filter_option(writer, nullptr, "compression-level", "1");
  archive_write_set_bytes_in_last_block(writer, 1);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &size);
  archive_entry* entry = archive_entry_new();
  archive_entry_set_pathname(entry, "a.txt");
  archive_entry_set_filetype(entry, AE_IFREG);
  archive_entry_set_size(entry, std::ssize(text));
  archive_write_header(writer, entry);
  archive_write_data(writer, text.data(), text.size());
  archive_entry_free(entry);
  archive_write_free(writer);
  return bytes.substr(0, size);
}

std::string random_text(size_t bytes) {
  const std::array words{"the ", "naïve ", "中", "\U0001F600", "\n", "a\rb", "0", "1"};
  std::mt19937 random{static_cast<uint32_t>(bytes)};
  std::string text;
  while (text.size() < bytes) text += words[random() % words.size()];
  return text;
}

class TextFiles : public testing::Test {
 protected:
  InputFile file(const std::string& bytes) const { return {folder.write("a", bytes)}; }
  std::string text_of(const std::string& bytes) const {
    return std::string{read_text(file(bytes)).view()};
  }
  testing::AssertionResult refused(const std::string& bytes, const std::string& message) const {
    return throws([&] { text_of(bytes); }, message);
  }

  ScratchFolder folder;
};

TEST_F(TextFiles, ComeInBoundedPiecesOfWholeCharacters) {
  const std::string text = random_text(5 * kPieceBytes);
  std::string joined;
  stream_text(file(text), [&](std::string_view piece) {
    EXPECT_LE(piece.size(), kPieceBytes + 4);
    for_each_character(piece, [](char32_t, size_t) {});
    joined += piece;
  });
  EXPECT_TRUE(joined == text);
  EXPECT_EQ(text_of(""), "");
  EXPECT_EQ(text_of("\uFEFF"), "");
}

TEST_F(TextFiles, EveryWindowsLineEndBecomesALineFeed) {
  EXPECT_EQ(text_of("a\nb\r\nc\r\r\nd\r"), "a\nb\nc\r\nd\r");
  const std::string first(kPieceBytes - 1, 'a');
  EXPECT_TRUE(text_of(first + "\r\nb") == first + "\nb");
  EXPECT_TRUE(text_of(first + "\rb") == first + "\rb");
}

TEST_F(TextFiles, AreUnpacked) {
  const std::string text = random_text(2 * kPieceBytes);
  for (const int filter : kFilters) {
    EXPECT_TRUE(text_of(packed(text, filter) + packed("x\r\n", filter)) == text + "x\n") << filter;
    EXPECT_EQ(text_of(packed("\xFF\xFE\xE9\0\r\0\n\0"s, filter)), "é\n");
    EXPECT_EQ(text_of(packed("", filter)), "");
  }
}

TEST_F(TextFiles, ACutOrDamagedStreamIsAnError) {
  const std::string text = random_text(2000);
  for (const int filter : kFilters) {
    const std::string whole = packed(text, filter);
    for (const size_t size : {size_t{20}, whole.size() / 2, whole.size() - 1}) {
      EXPECT_TRUE(refused(whole.substr(0, size), "a: this compressed file is cut off")) << filter;
    }
    EXPECT_TRUE(refused(whole + '?' + whole.substr(1), "cut off or damaged")) << filter;
    if (filter == ARCHIVE_FILTER_ZSTD) continue;  // libarchive writes it with no checksum
    for (size_t at = 40; at < whole.size() - 1; at += 37) {
      std::string damaged = whole;
      damaged[at] ^= 4;
      EXPECT_TRUE(refused(damaged, "cut off or damaged")) << filter << ' ' << at;
    }
  }
}

TEST_F(TextFiles, ABombIsRefused) {
  const std::string frame = packed(std::string(1 << 20, 'a'), ARCHIVE_FILTER_ZSTD);
  std::string bomb;
  for (int i = 0; i < 1025; ++i) bomb += frame;
  EXPECT_TRUE(throws([&] { unpack(FileBytes::holding(bomb), "a", [](std::string_view) {}); },
                     "a: it unpacks to over 2000 times its size"));
}

TEST_F(TextFiles, WhatIsNotTextIsRefusedWithTheCure) {
  for (const int filter : {ARCHIVE_FILTER_NONE, ARCHIVE_FILTER_GZIP}) {
    EXPECT_TRUE(refused(packed("text", filter, ARCHIVE_FORMAT_TAR_USTAR),
                        "a: this is a tar archive, not text; unpack it with tar -xf"));
  }
  EXPECT_TRUE(refused(packed("text", ARCHIVE_FILTER_NONE, ARCHIVE_FORMAT_ZIP), "with unzip"));
  EXPECT_TRUE(refused("\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\b\2\0\0\0"s, "a PNG image"));
  EXPECT_TRUE(refused("PAR1\x15\x04\x15\xE0\x15PAR1", "a Parquet file, not text; convert it to"));
  EXPECT_TRUE(refused("version https://git-lfs.github.com/spec/v1\n", "run git lfs pull"));
  EXPECT_TRUE(refused("a\0b\0c\0\n\0"s, "if it is UTF-16 with no byte-order mark, save it as"));
  EXPECT_TRUE(refused(std::string(kPieceBytes, 'a') + "\ncaf\xE9 ",
                      "a: the text is not UTF-8 at byte 65540 (\\xe9 in line 2); save it as"));
  EXPECT_TRUE(refused("caf\xC3", "not UTF-8 at byte 3"));
  EXPECT_EQ(text_of("a stray \0 is text"s), "a stray \0 is text"s);
}

TEST_F(TextFiles, ALargeCleanFileIsMappedAndNotCopied) {
  const InputFile large = file(std::string(4 << 20, 'a'));
  const FileBytes text = read_text(large);
  std::fstream{large.path(), std::ios::in | std::ios::out} << 'b';
  EXPECT_EQ(text.view().substr(0, 2), "ba");
}

}  // namespace
}  // namespace hs::test
