#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "src/tokenizer/rules.h"

namespace hs {

using ReadTexts = std::function<void(const std::function<void(std::string_view)>& take)>;

/// The merges of a byte-level BPE that has `vocab_size` tokens with its bytes and its end token.
/// Each joins the most frequent pair within GPT-2's words, and of equals the one of the lowest ids.
/// So they do not depend on the order of the texts.
std::vector<MergedBytes> learn_merges(int64_t vocab_size, const ReadTexts& read);

}  // namespace hs
