// The most that a file may claim. Each is well above what users bring, and low enough that a
// refusal takes little time and memory. docs/limits.md lists them.
#pragma once

#include <cstdint>

namespace hs::limits {

inline constexpr int64_t kConfigBytes = 256 << 10;
inline constexpr int64_t kJsonBytes = 16 << 20;
inline constexpr int64_t kTokenizerBytes = 64 << 20;
inline constexpr int64_t kJsonValues = 3'000'000;
inline constexpr int kNesting = 64;
inline constexpr int kYamlMerges = 256;
/// A compressed file may unpack to the first, or to the second times its size if that is more.
inline constexpr int64_t kUnpackedBytes = 1 << 30;
inline constexpr int64_t kCompressionRatio = 2000;

inline constexpr int64_t kVocabulary = 1 << 22;
inline constexpr int64_t kWidth = 1 << 20;
inline constexpr int64_t kLayers = 1024;
inline constexpr int64_t kSequence = 1 << 24;
inline constexpr int64_t kLabels = 1 << 16;
inline constexpr int64_t kLabelBytes = 1024;
/// Of T5's position bias: its buckets, and the distances that it tells apart.
inline constexpr int64_t kPositionBuckets = 1 << 16;
inline constexpr int64_t kLoraRank = 4096;
inline constexpr int64_t kMicroBatches = 4096;
/// Of a tokenizer's pre-tokenizers, and of the tokens that its template adds.
inline constexpr int64_t kTokenizerSteps = 64;
/// Of one added token, and of a text that a normalizer or a decoder looks for or puts in.
inline constexpr int64_t kTokenBytes = 1024;
/// How many times longer a tokenizer's normalizers may make a text.
inline constexpr int64_t kNormalizerGrowth = 64;
inline constexpr int64_t kPatternBytes = 64 << 10;
/// Of the marks on one character, in a text that is normalized.
inline constexpr int64_t kCombiningBytes = 8 << 10;
/// How many tokens back the end of a word may change its start.
inline constexpr int64_t kMergeReach = 1 << 16;

inline constexpr int64_t kRecordBytes = 64 << 20;
inline constexpr int64_t kColumns = 16384;
inline constexpr int64_t kTemplateBytes = 1 << 20;
/// Of a template's blocks and expressions as they run, with the macros that they call.
inline constexpr int kTemplateDepth = 256;
inline constexpr int64_t kTemplateSteps = 2'000'000;
/// Of any value that a template makes, and of its output.
inline constexpr uint64_t kTemplateValueBytes = 64 << 20;
/// Of all the values that one rendering reads and makes.
inline constexpr uint64_t kTemplateWorkBytes = 256 << 20;

}  // namespace hs::limits
