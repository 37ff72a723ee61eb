#include "src/formats/text_file.h"

#include <unicode/ucnv.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "src/base/require.h"
#include "src/base/utf8.h"
#include "src/formats/compression.h"
#include "src/formats/other_formats.h"

namespace hs {
namespace {

constexpr std::string_view kUtf8 = "UTF-8";

struct Encoding {
  std::string_view name = kUtf8;  // ICU's
  int32_t mark_bytes = 0;
};

Encoding marked_encoding(std::string_view bytes) {
  constexpr size_t kLongestMark = 8;
  const std::string start{bytes.substr(0, kLongestMark)};
  const auto size = static_cast<int32_t>(start.size());
  UErrorCode status = U_ZERO_ERROR;
  int32_t mark_bytes = 0;
  const char* name = ucnv_detectUnicodeSignature(start.data(), size, &mark_bytes, &status);
  return name ? Encoding{name, mark_bytes} : Encoding{};
}

/// Turns the pieces of a file into UTF-8, and throws at the first byte that is not of its encoding.
class Decoder {
 public:
  Decoder(const Encoding& encoding, std::string_view name)
      : encoding_(encoding), name_(name), from_(open(encoding.name)), to_(open(kUtf8)) {}

  std::string decode(std::string_view piece, bool is_last) {
    const bool is_first = offset_ == 0;
    if (is_first) start_ = piece;
    const char* source = piece.data() + (is_first ? encoding_.mark_bytes : 0);
    std::string text(U8_MAX_LENGTH * (piece.size() + 1), '\0');
    char* target = text.data();
    UErrorCode status = U_ZERO_ERROR;
    ucnv_convertEx(to_.get(), from_.get(), &target, target + text.size(), &source,
                   piece.data() + piece.size(), pivot_.data(), &pivot_source_, &pivot_target_,
                   pivot_.data() + pivot_.size(), static_cast<UBool>(is_first),
                   static_cast<UBool>(is_last), &status);
    text.resize(target - text.data());
    offset_ += source - piece.data();
    line_ += std::ranges::count(text, '\n');
    if (status > U_ZERO_ERROR) fail();
    return text;
  }

 private:
  using Converter = std::unique_ptr<UConverter, void (*)(UConverter*)>;

  static Converter open(std::string_view encoding) {
    UErrorCode status = U_ZERO_ERROR;
    Converter converter{ucnv_open(std::string{encoding}.c_str(), &status), ucnv_close};
    ucnv_setToUCallBack(converter.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                        &status);
    require(status <= U_ZERO_ERROR, encoding, "ICU cannot convert it: ", u_errorName(status));
    return converter;
  }

  [[noreturn]] void fail() const {
    std::array<char, 32> invalid{};
    auto size = static_cast<int8_t>(invalid.size());
    UErrorCode status = U_ZERO_ERROR;
    ucnv_getInvalidChars(from_.get(), invalid.data(), &size, &status);
    const int64_t offset = offset_ - size;
    require(encoding_.name == kUtf8, name_, "it starts as ", encoding_.name,
            ", but is cut off or damaged at byte ", offset);
    refuse_other_formats(start_, name_, "text");
    refuse(name_, "the text is not UTF-8 at byte ", offset, " (",
           printable({invalid.data(), static_cast<size_t>(size)}), " in line ", line_,
           "); save it as UTF-8, or convert it, as with iconv -f WINDOWS-1252 -t UTF-8");
  }

  Encoding encoding_;
  std::string_view name_;
  Converter from_;
  Converter to_;
  std::array<UChar, 1024> pivot_{};
  UChar* pivot_source_ = pivot_.data();
  UChar* pivot_target_ = pivot_.data();
  std::string start_;  // of the file, which tells its kind
  int64_t offset_ = 0;
  int64_t line_ = 1;
};

void drop_carriage_returns(std::string& text) {
  size_t kept = std::min(text.find('\r'), text.size());
  for (size_t i = kept; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

/// NUL is valid UTF-8, and a corpus may hold a few. Many are the sign of a binary file.
void refuse_binary(std::string_view start, std::string_view name) {
  const std::string_view sample = start.substr(0, 4096);
  if (std::ranges::count(sample, '\0') <= 1 + std::ssize(sample) / 64) return;
  refuse_other_formats(start, name, "text");
  const std::string kind = shortened(file_kind(start));
  refuse(name, "this is not text: it is full of NUL bytes",
         kind.empty() ? "" : ", and looks like " + kind,
         "; leave it out or, if it is UTF-16 with no byte-order mark, save it as UTF-8");
}

/// Takes the bytes of a file in pieces, and passes on its text.
class TextStream {
 public:
  TextStream(std::string_view name, TakePiece take) : name_(name), take_(std::move(take)) {}

  void add(std::string_view piece) { pass_on(decoder_for(piece).decode(piece, false), false); }

  void finish() {
    if (decoder_) pass_on(decoder_->decode("", true), true);
  }

 private:
  Decoder& decoder_for(std::string_view piece) {
    if (decoder_) return *decoder_;
    const Encoding encoding = marked_encoding(piece);
    refuse_lookalikes(piece, name_, "text");
    if (encoding.mark_bytes == 0) refuse_binary(piece, name_);
    return decoder_.emplace(encoding, name_);
  }

  void pass_on(std::string text, bool is_last) {
    if (holds_return_) text.insert(0, 1, '\r');
    drop_carriage_returns(text);
    holds_return_ = !is_last && text.ends_with('\r');  // the next piece may start with \n
    if (holds_return_) text.pop_back();
    if (!text.empty()) take_(text);
  }

  std::string_view name_;
  TakePiece take_;
  std::optional<Decoder> decoder_;
  bool holds_return_ = false;
};

void stream_bytes(const FileBytes& bytes, std::string_view name, const TakePiece& take) {
  TextStream text{name, take};
  unpack(bytes, name, [&](std::string_view piece) { text.add(piece); });
  text.finish();
}

}  // namespace

void stream_text(const InputFile& file, const std::function<void(std::string_view)>& take,
                 const std::function<void()>& idle) {
  if (!file.more()) {
    stream_bytes(file.bytes(), file.path().native(), take);
    return;
  }
  TextStream text{file.path().native(), take};
  for (std::string piece; !(piece = file.more()(idle)).empty();) text.add(piece);
  text.finish();
}

FileBytes read_text(const InputFile& file) {
  const FileBytes bytes = file.bytes();
  size_t unchanged = 0;
  std::optional<std::string> copy;
  stream_bytes(bytes, file.path().native(), [&](std::string_view piece) {
    if (!copy && bytes.view().substr(unchanged).starts_with(piece)) {
      unchanged += piece.size();
      return;
    }
    if (!copy) copy = bytes.view().substr(0, unchanged);
    *copy += piece;
  });
  if (copy) return FileBytes::holding(std::move(*copy));
  return unchanged == bytes.view().size()
             ? bytes
             : FileBytes::holding(std::string{bytes.view().substr(0, unchanged)});
}

std::string read_document(const std::filesystem::path& path, int64_t most_bytes) {
  const std::string bytes = read_file(path, most_bytes);
  std::string text;
  TextStream stream{path.native(), [&](std::string_view piece) { text += piece; }};
  for (size_t at = 0; at < bytes.size(); at += kPieceBytes) {
    stream.add(std::string_view{bytes}.substr(at, kPieceBytes));
  }
  stream.finish();
  return text;
}

}  // namespace hs
