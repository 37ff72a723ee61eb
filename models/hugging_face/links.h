#pragma once

#include <string>
#include <vector>

#include "halfstep/transformer_config.h"

namespace hs::hugging_face {

inline constexpr const char* kHead = "lm_head.weight";

/// One of their tensors: rows [first_row, first_row + shape[0]) of one of ours.
struct Link {
  std::string theirs;
  std::string ours;
  Shape shape;  // in our orientation
  int64_t first_row = 0;
  bool transposed = false;
};

/// Throws InputError, for `subject`, unless each tensor of ours that `links` name is among
/// `weights`, with just the rows that they give it.
void require_rows_of(const std::vector<Link>& links, const std::vector<NamedTensor>& weights,
                     const std::string& subject);

/// Lists a model's links a layer at a time.
class Links {
 public:
  /// What all of a family's layers have in common.
  struct Style {
    std::string prefix;
    bool norm_bias = false;
    bool linear_bias = false;
    /// Linear weights are stored as [in, out].
    bool transposed = false;
  };

  Links(const TransformerConfig& config, Style style) : config_(config), style_(std::move(style)) {}

  void add(Link link);
  void table(const std::string& theirs, const std::string& ours, int64_t rows);
  void norm(const std::string& theirs, const std::string& ours);
  /// Over each head of the queries or the keys.
  void head_norm(const std::string& theirs, const std::string& ours);
  void bias(const std::string& theirs, const std::string& ours, int64_t outputs, int64_t first_row);
  void linear(const std::string& theirs, const std::string& ours, int64_t inputs, int64_t outputs,
              int64_t first_row = 0);

  std::vector<Link> with_head() &&;
  std::vector<Link> without_head() && { return std::move(links_); }

 private:
  const TransformerConfig& config_;
  Style style_;
  std::vector<Link> links_;
};

}  // namespace hs::hugging_face
