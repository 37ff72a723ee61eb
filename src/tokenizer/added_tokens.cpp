#include "src/tokenizer/added_tokens.h"

#include <unicode/uchar.h>

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "src/base/utf8.h"
#include "src/tokenizer/steps.h"
#include "src/tokenizer/unicode.h"

namespace hs {
namespace {

/// Unicode's definition of \w.
bool is_of_a_word(const Utf8Unit& unit) {
  const auto code = static_cast<UChar32>(unit.code);
  return u_isUAlphabetic(code) != 0 || u_hasBinaryProperty(code, UCHAR_JOIN_CONTROL) != 0 ||
         (U_GET_GC_MASK(code) & (U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK)) != 0;
}

bool stands_alone(std::string_view before, std::string_view after) {
  return (before.empty() || !is_of_a_word(first_unit(last_character(before)))) &&
         (after.empty() || !is_of_a_word(first_unit(after)));
}

}  // namespace

AddedToken AddedToken::read(const JsonInput& token, int32_t id) {
  return {.content = short_text(token["content"]),
          .id = id,
          .single_word = token["single_word"].flag(),
          .lstrip = token["lstrip"].flag(),
          .rstrip = token["rstrip"].flag(),
          .normalized = token["normalized"].flag(),
          .special = token["special"].flag()};
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::sort(tokens_, {},
                    [](const AddedToken& token) { return std::tie(token.content, token.id); });
  for (const AddedToken& token : tokens_) {
    starts_a_token_[static_cast<uint8_t>(token.content[0])] = true;
  }
}

const AddedToken* AddedTokenFinder::longest_at(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (size_t i = 0; i < text.size() && !candidates.empty(); ++i) {
    const auto next_byte = [i](const AddedToken& token) {
      return i < token.content.size() ? int{static_cast<uint8_t>(token.content[i])} : -1;
    };
    const auto agreeing =
        std::ranges::equal_range(candidates, int{static_cast<uint8_t>(text[i])}, {}, next_byte);
    candidates = {agreeing.begin(), agreeing.end()};
    if (!candidates.empty() && candidates[0].content.size() == i + 1) longest = candidates.data();
  }
  return longest;
}

void AddedTokenFinder::split(std::string_view text, const TakePiece& take) const {
  size_t done = 0;
  for (size_t at = tokens_.empty() ? text.size() : 0; at < text.size();) {
    const AddedToken* token =
        starts_a_token_[static_cast<uint8_t>(text[at])] ? longest_at(text.substr(at)) : nullptr;
    if (!token) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += token->content.size();
    if (token->single_word && !stands_alone(text.substr(0, begin), text.substr(at))) continue;
    if (token->lstrip) {
      // The token before it may have taken this one's white space already.
      if (at <= done) continue;
      begin = done +
              strip_right(text.substr(done, std::max(begin, done) - done), is_white_space).size();
    }
    if (begin > done) take(text.substr(done, begin - done), nullptr);
    done = token->rstrip
               ? text.size() - strip_left(text.substr(std::max(at, done)), is_white_space).size()
               : at;
    take(text.substr(begin, done - begin), token);
  }
  if (done < text.size()) take(text.substr(done), nullptr);
}

}  // namespace hs
