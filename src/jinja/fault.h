// How the interpreter gives up, and the limits that make it.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "src/base/limits.h"
#include "src/base/require.h"

namespace hs::jinja {

/// Template catches it, and adds its name and the line.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Fault{concatenate(parts...)};
}

/// For what Jinja or Python has, and this interpreter has not.
template <class... Parts>
[[noreturn]] void unsupported(const Parts&... what) {
  fail(what..., " is not supported");
}

inline void check_size(size_t bytes) {
  if (bytes > limits::kTemplateValueBytes) {
    fail("a value or the output is over ", limits::kTemplateValueBytes >> 20, " MiB");
  }
}

inline void append(std::string& text, std::string_view more) {
  check_size(text.size() + more.size());
  text += more;
}

/// Bounds the time and the memory of one rendering.
class Budget {
 public:
  void step() {
    if (++steps_ > limits::kTemplateSteps) fail("it takes over ", limits::kTemplateSteps, " steps");
  }

  /// For bytes that an operation reads or makes.
  void spend(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > limits::kTemplateWorkBytes) {
      fail("it works through over ", limits::kTemplateWorkBytes >> 20, " MiB of values");
    }
  }

 private:
  int64_t steps_ = 0;
  size_t bytes_ = 0;
};

}  // namespace hs::jinja
