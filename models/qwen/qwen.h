#pragma once

#include "models/hugging_face/family.h"

namespace hs::hugging_face {

/// Qwen2 and Qwen2.5: a Llama with a bias on Q, K and V.
extern const Family kQwen2;
/// A Llama with a norm over each head of Q and K.
extern const Family kQwen3;

}  // namespace hs::hugging_face
