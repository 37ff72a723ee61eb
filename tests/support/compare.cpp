#include "tests/support/compare.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "src/optim/engine.h"

namespace hs::test {

double tolerance_of(DType dtype) {
  if (dtype == DType::fp32) return 1e-5;
  return dtype == DType::fp16 ? 0x1p-9 : 0x1p-6;
}

testing::AssertionResult close(const std::vector<float>& actual,
                               const std::vector<double>& expected, double tolerance,
                               double absolute) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  double error_squares = 0;
  double squares = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::abs(actual[i] - expected[i]);
    if (!std::isfinite(difference) || difference - absolute > tolerance * largest) {
      return testing::AssertionFailure() << "element " << i << " of " << actual.size() << " is "
                                         << actual[i] << ", not " << expected[i];
    }
    error_squares += std::pow(std::max(difference - absolute, 0.0), 2);
    squares += expected[i] * expected[i];
  }
  if (error_squares <= tolerance * tolerance * squares) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "the relative error is " << std::sqrt(error_squares / squares);
}

testing::AssertionResult close(const Tensor& actual, const std::vector<double>& expected,
                               double tolerance, double absolute) {
  if (!actual) return testing::AssertionFailure() << "there is no tensor";
  return close(actual.to_floats(), expected, tolerance, absolute);
}

testing::AssertionResult same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  if (a.size() != b.size())
    return testing::AssertionFailure() << a.size() << " values against " << b.size();
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::bit_cast<uint32_t>(a[i]) != std::bit_cast<uint32_t>(b[i])) {
      return testing::AssertionFailure() << "element " << i << ": " << a[i] << " against " << b[i];
    }
  }
  return testing::AssertionSuccess();
}

void append_weights(const Parameters& parameters, std::vector<float>& numbers) {
  for (const NamedTensor& parameter : parameters.all()) {
    std::ranges::copy(parameter.tensor.to_floats(), std::back_inserter(numbers));
  }
}

Tensor rule_state(const Optimizer& optimizer, size_t index) {
  return OptimizerEngine::of(optimizer)->state_tensors().at(index).pieces.at(0).second;
}

}  // namespace hs::test
