// Which of our tensors each tensor of a Hugging Face folder is.
#pragma once

#include <string>
#include <vector>

#include "models/shared/family.h"

namespace hs::hugging_face {

/// One of their tensors: rows [first_row, first_row + shape[0]) of one of ours.
struct Link {
  std::string their_layer() const { return theirs.substr(0, theirs.rfind('.')); }

  std::string theirs;
  Member ours;
  Shape shape;  // in our orientation
  int64_t first_row = 0;
  bool transposed = false;
};

/// No head over the vocabulary has a bias in transformers, so this has no link.
inline constexpr const char* kHeadBias = "head.bias";

/// For every tensor of their model, the token embedding first.
std::vector<Link> links_of(const Family& family, const TransformerConfig& config);

}  // namespace hs::hugging_face
