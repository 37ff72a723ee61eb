#include "models/loading/links.h"

#include "models/shared/model_shape.h"
#include "src/base/require.h"

namespace hs::hugging_face {
namespace {

/// Their name of one of our layers or projections, if the map has it.
std::optional<std::string> their_name(const NameMap& names, std::string ours) {
  constexpr std::string_view kBlocks = "blocks.";
  std::string number;
  if (const size_t at = ours.find(kBlocks); at != std::string::npos) {
    const size_t first = at + kBlocks.size();
    number = ours.substr(first, ours.find('.', first) - first);
    ours.replace(first, number.size(), "#");
  }
  const auto found = names.layers.find(ours);
  if (found == names.layers.end()) return std::nullopt;
  std::string theirs = found->second;
  return number.empty() ? theirs : theirs.replace(theirs.find('#'), 1, number);
}

/// One link for each projection of `weight` that they keep as a layer of its own, or else one for
/// the whole. `member` is the weight or its bias.
void add_links(const NameMap& names, const Member& weight, const Member& member,
               std::vector<Link>& links) {
  const std::string suffix = member.name.substr(member.layer().size());
  const bool transposed =
      names.transposed && !member.projections.empty() && member.layer() != "head";
  const size_t before = links.size();
  for (const Projection& part : weight.projections) {
    const auto theirs = their_name(names, weight.name_of(part));
    if (!theirs) continue;
    links.push_back({*theirs + suffix, member, member.shape, part.first_row, transposed});
    links.back().shape[0] = part.rows;
  }
  if (links.size() > before) return;
  const auto theirs = their_name(names, member.layer());
  if (!theirs) refuse("export", "transformers' model has no place for the parameter ", member.name);
  links.push_back({*theirs + suffix, member, member.shape, 0, transposed});
}

}  // namespace

std::vector<Link> links_of(const Family& family, const TransformerConfig& config) {
  const NameMap names = family.names(config);
  std::vector<Link> links;
  Member weight;
  for (const Member& member : outline_of(config).members()) {
    if (member.layer() != weight.layer()) weight = member;  // a bias follows its weight
    if (member.name != kHeadBias) add_links(names, weight, member, links);
  }
  return links;
}

}  // namespace hs::hugging_face
