#pragma once

#include <utility>
#include <vector>

#include "halfstep/log.h"

namespace hs {

/// Says once what implements each op, so that no kernel is swapped in without a word.
class ImplementationLog {
 public:
  explicit ImplementationLog(Logger log) : log_(std::move(log)) {}

  /// With a `reason`, the choice is not the fastest there is, and the line is a warning.
  void note(std::string_view op, std::string_view implementation, std::string_view reason = {});
  void warn(std::string_view message) const;

  const std::vector<Implementation>& entries() const { return entries_; }

 private:
  Logger log_;
  std::vector<Implementation> entries_;
};

/// Its name, and then any reason in brackets.
std::string to_string(const Implementation& implementation);

}  // namespace hs
