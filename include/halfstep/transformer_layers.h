// The layers that Transformers are built of.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/kv_cache.h"
#include "halfstep/nn.h"

namespace [[gnu::visibility("default")]] hs {

/// Where the tokens of a batch stand, and what they attend to.
struct AttentionInputs {
  /// int32 [batch, length]. By default they count from 0, so a cache that is not empty needs them.
  Tensor positions{};
  AttentionMask mask{};
  /// An encoder's hidden states, for cross-attention, and how many of each row are real.
  Tensor source{};
  Tensor source_lengths{};
  /// For generation: what came before the tokens.
  CachedRows cache{};
  /// And the keys and values of all of the source. They are put there if `source` is given.
  CachedRows source_cache{};
  /// The Stack sets it for each block.
  size_t layer = 0;
  /// Whether only each row's first token is wanted of the last block.
  bool only_first_token = false;
};

struct AttentionLayerOptions {
  AttentionOptions attention{};
  int64_t head_width = 0;
  LinearOptions qkv{};
  LinearOptions proj{};
  /// The eps of an RMSNorm over each head of the queries and the keys, if there is one.
  std::optional<float> qk_norm_eps{};
  std::optional<RopeOptions> rope{};
  /// What attention's result is multiplied by before `proj`, so that a large one fits in fp16.
  float output_scale = 1;
  /// Whether LoRA by default gives Q, K and V one adapter together, as peft does for GPT-2.
  bool one_qkv_adapter = false;
  /// As in FusedNormOptions.
  bool zero_centered_qk_norm = false;
};

/// Self-attention between the layers NAME.qkv and NAME.proj.
struct Attention {
  Attention(const Scope& scope, const std::string& name, int64_t width,
            const AttentionLayerOptions& options);

  Tensor operator()(const Tensor& x, const AttentionInputs& inputs = {}) const;
  /// The same without `proj`.
  Tensor attend(const Tensor& x, const AttentionInputs& inputs) const;

  Linear qkv;
  QkTransform transform;
  Linear proj;
  AttentionLayerOptions settings;
};

/// Attention to the inputs' `source`, with the layers NAME.q, NAME.k, NAME.v and NAME.proj.
struct CrossAttention {
  CrossAttention(const Scope& scope, const std::string& name, int64_t width,
                 const AttentionLayerOptions& options);

  Tensor operator()(const Tensor& x, const AttentionInputs& inputs) const;
  /// The same without `proj`.
  Tensor attend(const Tensor& x, const AttentionInputs& inputs) const;

  Linear q;
  Linear k;
  Linear v;
  Linear proj;
  AttentionLayerOptions settings;
};

/// What passes from block to block. A pre-norm block gives the residual stream, and a branch that
/// the next norm's kernel adds to it.
using BlockState = std::vector<Tensor>;
using Block = std::function<BlockState(const BlockState&, const AttentionInputs&)>;

struct BlockOptions {
  int64_t width = 0;
  int64_t mlp_width = 0;
  NormKind norm_kind = NormKind::layernorm;
  FusedNormOptions norm{};
  AttentionLayerOptions attention{};
  MlpOptions mlp{};
  /// The rate of a `dropout` on each branch.
  float dropout = 0;
  bool cross_attention = false;
};

/// Attention, cross-attention if it is asked for, and an MLP, each after a norm.
struct PreNormBlock {
  PreNormBlock(const Scope& scope, const BlockOptions& options);

  BlockState operator()(const BlockState& state, const AttentionInputs& inputs) const;

  struct Cross {
    FusedNorm norm;
    CrossAttention attention;
  };

  FusedNorm norm1;
  Attention attention;
  std::optional<Cross> cross;
  FusedNorm norm2;
  Mlp mlp;
  float dropout;
};

/// Blocks that run one after the other, made under "blocks.0", "blocks.1" and so on.
class Stack {
 public:
  /// Of the first `recomputed` blocks, only the input is saved for backward.
  Stack(const Scope& scope, int64_t layers, int64_t recomputed,
        const std::function<Block(const Scope&, int64_t layer)>& make_block);

  BlockState operator()(BlockState state, AttentionInputs inputs) const;

 private:
  std::vector<std::shared_ptr<const Block>> blocks_;
  int64_t recomputed_;
};

}  // namespace hs
