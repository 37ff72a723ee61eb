// The type that each op gives its result. Whatever it is, sums and statistics accumulate in fp32.
#pragma once

#include <cstdint>
#include <string_view>

namespace hs {

enum class Cast : uint8_t {
  half,    // under autocast, inputs and result take the half type; else the inputs must agree
  fp32,    // under autocast, the result is fp32; else as `widest`
  stream,  // as `fp32` at O1, and the half type at O2 and O3
  widest,  // the inputs' type if they agree, else fp32; at O2 and O3, half if an input is half
           // or a parameter
};

struct Op {
  std::string_view name;
  Cast cast = Cast::widest;
};

// clang-format off
// Tensor cores.
inline constexpr Op kLinear          {"linear",           Cast::half};
inline constexpr Op kMatmul          {"matmul",           Cast::half};
inline constexpr Op kAttention       {"attention",        Cast::half};
inline constexpr Op kCachedAttention {"cached_attention", Cast::half};

// These take the type of the residual stream.
inline constexpr Op kLayerNorm       {"layer_norm",       Cast::stream};
inline constexpr Op kRmsNorm         {"rms_norm",         Cast::stream};
inline constexpr Op kSoftmax         {"softmax",          Cast::stream};

// These need range. Losses are fp32 without autocast too.
inline constexpr Op kSum             {"sum",              Cast::fp32};
inline constexpr Op kMean            {"mean",             Cast::fp32};
inline constexpr Op kExp             {"exp",              Cast::fp32};
inline constexpr Op kLog             {"log",              Cast::fp32};
inline constexpr Op kPow             {"pow",              Cast::fp32};
inline constexpr Op kLogSoftmax      {"log_softmax",      Cast::fp32};
inline constexpr Op kCrossEntropy    {"cross_entropy",    Cast::fp32};
inline constexpr Op kMseLoss         {"mse_loss",         Cast::fp32};

// These follow their inputs, which keeps an fp32 residual stream in fp32. That is the default, so an
// op that is named in only one place needs no row.
inline constexpr Op kAdd             {"add",              Cast::widest};
inline constexpr Op kClamp           {"clamp",            Cast::widest};
inline constexpr Op kWhere           {"where",            Cast::widest};
inline constexpr Op kRope            {"rope",             Cast::widest};
inline constexpr Op kRepeat          {"repeat",           Cast::widest};
inline constexpr Op kTranspose       {"transpose",        Cast::widest};
inline constexpr Op kPermute         {"permute",          Cast::widest};
inline constexpr Op kBroadcastTo     {"broadcast_to",     Cast::widest};
inline constexpr Op kSliceAxis       {"slice_axis",       Cast::widest};
inline constexpr Op kSplit           {"split",            Cast::widest};
inline constexpr Op kConcat          {"concat",           Cast::widest};
inline constexpr Op kGather          {"gather",           Cast::widest};
inline constexpr Op kArgmax          {"argmax",           Cast::widest};
inline constexpr Op kSampleClass     {"sample_class",     Cast::widest};
inline constexpr Op kDropout         {"dropout",          Cast::widest};
inline constexpr Op kEmbedding       {"embedding",        Cast::widest};
// clang-format on

}  // namespace hs
