#include "src/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

namespace hs {
namespace {

[[noreturn]] void fail(const char* what, int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  throw PatternError{what + std::string{reinterpret_cast<const char*>(message.data())}};
}

/// The files are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's has U+180E too.
std::string in_pcre2_dialect(std::string_view expression) {
  std::string result;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string_view unit = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    i += unit.size() - 1;
    result += unit == "\\s" ? "\\p{White_Space}" : (unit == "\\S" ? "\\P{White_Space}" : unit);
  }
  return result;
}

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Pattern::Pattern(std::string_view expression) {
  const std::string source = in_pcre2_dialect(expression);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      code_units(source), source.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (!code) fail("PCRE2 cannot compile the tokenizer's pattern: ", error);
  code_ = std::shared_ptr<pcre2_code>{code, pcre2_code_free};
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where that is forbidden, it is interpreted
}

Pattern Pattern::any_of(std::vector<std::string> texts) {
  std::ranges::sort(texts, std::greater<>{}, &std::string::size);
  std::string expression;
  for (const std::string& text : texts) {
    if (!expression.empty()) expression += '|';
    for (const char c : text) {
      if (std::string_view{R"(\^$.[]|()?*+{})"}.find(c) != std::string_view::npos) {
        expression += '\\';
      }
      expression += c;
    }
  }
  return Pattern{expression};
}

void Pattern::split(std::string_view text,
                    const std::function<void(std::string_view, bool)>& take) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  if (!match) throw std::bad_alloc{};
  size_t done = 0;
  while (done < text.size()) {
    const int status =
        pcre2_match(static_cast<const pcre2_code*>(code_.get()), code_units(text), text.size(),
                    done, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) fail("PCRE2 cannot run the tokenizer's pattern: ", status);
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    if (bounds[0] > done) take(text.substr(done, bounds[0] - done), false);
    take(text.substr(bounds[0], bounds[1] - bounds[0]), true);
    done = bounds[1];
  }
  if (done < text.size()) take(text.substr(done), false);
}

}  // namespace hs
