#include "halfstep/update_rule.h"

#include "src/optim/rule.h"

namespace hs {

const std::vector<std::string>& UpdateRule::state_names() const {
  return rule_->description().state;
}

}  // namespace hs
