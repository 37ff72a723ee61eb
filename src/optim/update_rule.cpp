#include "halfstep/update_rule.h"

#include "src/base/require.h"
#include "src/optim/rule.h"

namespace hs {

void require_fraction(const char* rule, const char* name, float value) {
  require(value >= 0 && value < 1, rule, name, " is ", value,
          ", but must be at least 0 and under 1");
}

const std::vector<std::string>& UpdateRule::state_names() const {
  return rule_->description().state;
}

}  // namespace hs
