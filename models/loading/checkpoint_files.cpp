#include "models/loading/checkpoint_files.h"

#include <set>

#include "halfstep/safetensors.h"
#include "src/base/require.h"

namespace hs {

namespace fs = std::filesystem;

void read_exactly(const Checkpoint& checkpoint, const std::vector<NamedTensor>& weights) {
  const fs::path path = checkpoint.file(Checkpoint::kWeights);
  const SafetensorsFile file{path};
  std::set<std::string> wanted;
  for (const NamedTensor& weight : weights) wanted.insert(weight.name);
  for (const std::string& name : file.names()) {
    require(wanted.contains(name), path.native(), "the model has no use for ", name);
  }
  file.read_into(weights);
}

std::optional<Tokenizer> tokenizer_in(const Checkpoint& checkpoint) {
  if (!checkpoint.has(Checkpoint::kTokenizer)) return std::nullopt;
  checkpoint.verify_small_files();
  return Tokenizer::from_folder(checkpoint.folder());
}

}  // namespace hs
