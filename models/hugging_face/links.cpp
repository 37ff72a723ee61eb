#include "models/hugging_face/links.h"

namespace hs::hugging_face {

void Links::table(const std::string& theirs, const std::string& ours, int64_t rows) {
  add({theirs + ".weight", ours + ".weight", {rows, config_.dim}});
}

void Links::norm(const std::string& theirs, const std::string& ours) {
  add({theirs + ".weight", ours + ".weight", {config_.dim}});
  if (style_.norm_bias) add({theirs + ".bias", ours + ".bias", {config_.dim}});
}

void Links::linear(const std::string& theirs, const std::string& ours, int64_t inputs,
                   int64_t outputs, int64_t first_row) {
  add({theirs + ".weight", ours + ".weight", {outputs, inputs}, first_row, style_.transposed});
  if (style_.linear_bias) add({theirs + ".bias", ours + ".bias", {outputs}, first_row});
}

std::vector<Link> Links::with_head() && {
  if (!config_.tie_embeddings)
    links_.push_back({kHead, "head.weight", {config_.vocab_size, config_.dim}});
  return std::move(links_);
}

void Links::add(Link link) {
  link.theirs.insert(0, style_.prefix);
  links_.push_back(std::move(link));
}

}  // namespace hs::hugging_face
