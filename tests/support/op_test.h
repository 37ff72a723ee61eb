#pragma once

#include <functional>
#include <vector>

#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace hs::test {

namespace ref = reference;
using Tensors = std::vector<Tensor>;
using Arrays = std::vector<ref::Array>;

struct OpCase {
  std::vector<Shape> inputs;
  std::function<Tensors(const Tensors&)> op;
  std::function<Arrays(const Arrays&)> reference;
  /// For a gradient that is zero in theory, and so only rounding in practice.
  double absolute_tolerance = 0;
};

class OpTest : public DeviceTest {
 protected:
  /// The one body that every op goes through. On random inputs of the test's type it compares
  /// outputs and gradients with the float64 reference: as they are, with every pointer off by one
  /// element, and with gradients added to earlier ones. In fp32 it also takes finite differences.
  void check(const OpCase& c);

 private:
  struct Expected;

  Tensors apply(const OpCase& c, const Tensors& inputs) const;
  void check_once(const OpCase& c, const Tensors& inputs, const Expected& expected) const;
  void check_accumulation(const OpCase& c, const Tensors& inputs, const Expected& expected) const;
  void check_finite_differences(const OpCase& c, const Tensors& inputs, const Expected& expected);
};

}  // namespace hs::test
