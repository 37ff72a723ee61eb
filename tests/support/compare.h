#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "halfstep/halfstep.h"

namespace hs::test {

using Doubles = std::vector<double>;

inline Doubles doubles(const Tensor& tensor) {
  const std::vector<float> values = tensor.to_floats();
  return {values.begin(), values.end()};
}

/// Twice the spacing of the type's values near 1; for fp32, room for the order of long sums.
double tolerance_of(DType dtype);

/// The error's norm against the expected norm, and the worst error against the largest expected
/// value, are both within `tolerance`, less `absolute` for each error. NaN never passes.
testing::AssertionResult close(const std::vector<float>& actual,
                               const std::vector<double>& expected, double tolerance,
                               double absolute = 0);
testing::AssertionResult close(const Tensor& actual, const std::vector<double>& expected,
                               double tolerance, double absolute = 0);

testing::AssertionResult same_bits(const std::vector<float>& a, const std::vector<float>& b);

/// Every weight in node, for `same_bits`.
void append_weights(const Parameters& parameters, std::vector<float>& numbers);

/// The first piece that this rank holds of the optimizer's `index`-th state tensor.
Tensor rule_state(const Optimizer& optimizer, size_t index);

/// `action` throws `Exception`, with `fragment` in its message.
template <class Exception = InputError>
testing::AssertionResult throws(const std::function<void()>& action, const std::string& fragment) {
  try {
    action();
  } catch (const Exception& error) {
    if (std::string{error.what()}.find(fragment) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace hs::test
