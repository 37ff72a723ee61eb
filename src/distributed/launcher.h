#pragma once

#include <optional>
#include <string>

namespace hs {

/// What the environment says of the program that started this one.
struct Launcher {
  /// Nothing if none did.
  static std::optional<Launcher> find();

  /// Such as "mpirun started 4 processes".
  std::string describe() const;

  std::string name;
  std::string variable;  // that says so
  int processes;
};

}  // namespace hs
