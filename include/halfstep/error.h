#pragma once

#include <stdexcept>

namespace [[gnu::visibility("default")]] hs {

/// The base of everything that the library throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument, config or file that cannot be used.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The context stays usable, and a step that threw it has changed no weight.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Gradients are infinite or NaN, and no lower loss scale is left to try.
class Divergence : public Error {
 public:
  using Error::Error;
};

}  // namespace hs
