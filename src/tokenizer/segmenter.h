// The models of a tokenizer.json that look a word's pieces up in the vocabulary, with no merges.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace hs {

class JsonInput;

using TokenIds = std::unordered_map<std::string, int32_t>;  // by spelling

/// Appends the ids of a word, which is valid UTF-8 and not empty.
using Segmenter = std::function<void(std::string_view word, std::vector<int32_t>& out)>;

/// BERT's: the longest token that fits, from left to right. A word with a gap is `unk` as a whole.
Segmenter word_piece(const JsonInput& model, const TokenIds& ids, int32_t unk);

/// SentencePiece's: the tokens with the highest sum of scores. A run of unknown characters is one
/// `unk`.
Segmenter unigram(const TokenIds& ids, std::vector<double> scores, int32_t unk);

}  // namespace hs
