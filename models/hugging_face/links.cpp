#include "models/hugging_face/links.h"

#include <map>

#include "src/base/require.h"

namespace hs::hugging_face {

void require_rows_of(const std::vector<Link>& links, const std::vector<NamedTensor>& weights,
                     const std::string& subject) {
  std::map<std::string, Shape> expected;
  for (const Link& link : links) {  // the parts of a fused layer come in order
    Shape& shape = expected[link.ours] = link.shape;
    shape[0] += link.first_row;
  }
  for (const auto& [name, weight] : weights) {
    const auto found = expected.extract(name);
    if (found.empty()) continue;
    require(weight.shape() == found.mapped(), subject, "the parameter ", name, " has shape ",
            weight.shape(), ", but the config makes it ", found.mapped());
  }
  if (!expected.empty()) refuse(subject, "there is no parameter ", expected.begin()->first);
}

void Links::table(const std::string& theirs, const std::string& ours, int64_t rows) {
  add({theirs + ".weight", ours + ".weight", {rows, config_.dim}});
}

void Links::norm(const std::string& theirs, const std::string& ours) {
  add({theirs + ".weight", ours + ".weight", {config_.dim}});
  if (style_.norm_bias) add({theirs + ".bias", ours + ".bias", {config_.dim}});
}

void Links::head_norm(const std::string& theirs, const std::string& ours) {
  add({theirs + ".weight", ours + ".weight", {config_.head_width()}});
}

void Links::bias(const std::string& theirs, const std::string& ours, int64_t outputs,
                 int64_t first_row) {
  add({theirs + ".bias", ours + ".bias", {outputs}, first_row});
}

void Links::linear(const std::string& theirs, const std::string& ours, int64_t inputs,
                   int64_t outputs, int64_t first_row) {
  add({theirs + ".weight", ours + ".weight", {outputs, inputs}, first_row, style_.transposed});
  if (style_.linear_bias) bias(theirs, ours, outputs, first_row);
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
