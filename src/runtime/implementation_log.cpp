#include "src/runtime/implementation_log.h"

#include <algorithm>

namespace hs {

void ImplementationLog::note(std::string_view op, std::string_view implementation,
                             std::string_view reason) {
  const bool known = std::ranges::any_of(entries_, [&](const Implementation& noted) {
    return noted.op == op && noted.name == implementation && noted.reason == reason;
  });
  if (known) return;
  entries_.push_back({std::string{op}, std::string{implementation}, std::string{reason}});
  if (!log_) return;
  const Implementation& added = entries_.back();
  log_(reason.empty() ? LogLevel::info : LogLevel::warning, added.op + ": " + to_string(added));
}

void ImplementationLog::warn(std::string_view message) const {
  if (log_) log_(LogLevel::warning, message);
}

std::string to_string(const Implementation& implementation) {
  const auto& [op, name, reason] = implementation;
  return reason.empty() ? name : name + " (" + reason + ")";
}

}  // namespace hs
