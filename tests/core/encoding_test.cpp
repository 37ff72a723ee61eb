#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "src/tensor/encoded.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using kernels::Encoding;

class EncodingTest : public DeviceTest {
 protected:
  /// Finite values of every size, with the ties and the subnormals of each sign.
  static std::vector<float> awkward_values() {
    std::vector<uint32_t> words{0,          1,          0x7FFF,     0x8000,     0x8001,
                                0x007FFFFF, 0x3F808000, 0x3F818000, 0x3F7FFFFF, 0x7F7F7FFF};
    std::mt19937 generator{3};
    while (words.size() < 5001) words.push_back(generator() % 0x7F7F8000);
    std::vector<float> values;
    for (const uint32_t word : words) {
      values.insert(values.end(), {std::bit_cast<float>(word), -std::bit_cast<float>(word)});
    }
    return values;
  }

  Tensor split(const std::vector<float>& values, Encoding encoding) const {
    Tensor masters =
        split_over(Tensor::zeros(context(), {std::ssize(values)}, DType::bf16), encoding);
    masters.copy_from(floats(values));
    return masters;
  }

  std::vector<float> rounded(const std::vector<float>& values, Encoding encoding) const {
    const Tensor stored = encoded_zeros(context(), {std::ssize(values)}, encoding);
    stored.copy_from(floats(values));
    return stored.to_floats();
  }

  /// The squared error of rounding each block of 64 to `levels` times its largest size.
  static double error_of_reference(const std::vector<float>& values, const Doubles& levels) {
    double error = 0;
    for (size_t first = 0; first < values.size(); first += 64) {
      double largest = 0;
      for (size_t i = first; i < first + 64; ++i)
        largest = std::max<double>(largest, std::abs(values[i]));
      for (size_t i = first; i < first + 64; ++i) {
        const auto distance = [&](double level) { return std::abs((level * largest) - values[i]); };
        error += std::pow(distance(std::ranges::min(levels, {}, distance)), 2);
      }
    }
    return error;
  }

  /// NormalFloat's, from their definition: 7 quantiles below zero, and 8 above it.
  static Doubles normal_levels() {
    const auto quantile = [](double p) {
      double x = 0;
      for (int i = 0; i < 40; ++i)
        x += std::ldexp(std::erfc(-x / std::numbers::sqrt2) / 2 < p ? 2 : -2, -i);
      return x;
    };
    const double outermost = 1 - ((1.0 / 30 + 1.0 / 32) / 2);
    Doubles levels{0};
    for (const int count : {-7, 8}) {
      for (int i = 1; i <= std::abs(count); ++i) {
        const double size = quantile(0.5 + ((outermost - 0.5) * i / std::abs(count)));
        levels.push_back(std::copysign(size / quantile(outermost), count));
      }
    }
    return levels;
  }
};

HS_SUITE(Encodings, EncodingTest, kBackends);

TEST_P(Encodings, ASplitMasterIsExactAndItsUpperHalfIsANearestBf16) {
  const std::vector<float> values = awkward_values();
  const Tensor masters = split(values, Encoding::split);
  EXPECT_TRUE(same_bits(masters.to_floats(), values));

  const Doubles uppers = doubles(shadow_of(masters));
  const Doubles nearest = doubles(floats(values, DType::bf16));
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(std::abs(uppers[i] - values[i]), std::abs(nearest[i] - values[i])) << values[i];
  }
}

TEST_P(Encodings, ASplitMasterKeepsTheLargestNumbersAndThoseThatAreNotFinite) {
  const std::vector<float> values{0x1.FFFFFEp127F, -0x1.FFFFFEp127F, INFINITY, -INFINITY};
  EXPECT_TRUE(same_bits(split(values, Encoding::split).to_floats(), values));
  for (const Encoding encoding : {Encoding::split, Encoding::short_split}) {
    const Tensor masters = split({std::bit_cast<float>(0x7FFFFFFF)}, encoding);
    EXPECT_TRUE(std::isnan(masters.to_floats()[0]) && std::isnan(shadow_of(masters).item()));
  }
}

TEST_P(Encodings, AShortSplitMasterHasSixteenSignificantBits) {
  const std::vector<float> values = random_values(999);
  const std::vector<float> kept = split(values, Encoding::short_split).to_floats();
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_NEAR(kept[i], values[i], std::abs(values[i]) * 0x1p-16);
  }
}

TEST_P(Encodings, AQuantizedBlockThatIsEmptyOrSpikedErrsNoMoreThanTheReference) {
  Doubles even_levels;
  for (int i = -127; i <= 127; ++i) even_levels.push_back(i / 127.0);
  std::vector<float> spiked = random_values(640);
  for (size_t i = 5; i < spiked.size(); i += 64) spiked[i] = i % 3 == 0 ? 1024 : -1024;

  for (const auto& [encoding, levels] :
       {std::pair{Encoding::int8, even_levels}, {Encoding::nf4, normal_levels()}}) {
    for (const auto& values : {random_values(6400), spiked, std::vector<float>(128)}) {
      const std::vector<float> kept = rounded(values, encoding);
      double error = 0;
      for (size_t i = 0; i < values.size(); ++i) error += std::pow(kept[i] - values[i], 2);
      EXPECT_LE(error, error_of_reference(values, levels) * (1 + 1e-4));
    }
  }
}

// That is what lets a checkpoint hold them as plain numbers.
TEST_P(Encodings, DecodedValuesEncodeToTheSameBits) {
  for (const Encoding encoding :
       {Encoding::first_moment, Encoding::second_moment, Encoding::int8, Encoding::nf4}) {
    // A moment decays through all sizes, down to the subnormals. A weight never is so small.
    const float smallest = encoding == Encoding::nf4 ? 1e-25F : 1e-40F;
    std::vector<float> values = random_values(6400);
    for (size_t i = 0; i < values.size(); ++i) {
      if (encoding == Encoding::second_moment) values[i] = std::abs(values[i]);
      values[i] *= std::pow(smallest, static_cast<float>(i) / 6400);
    }
    const std::vector<float> once = rounded(values, encoding);
    EXPECT_TRUE(same_bits(rounded(once, encoding), once)) << static_cast<int>(encoding);
  }
}

TEST_P(Encodings, ABlockWithANumberThatIsNotFiniteDoesNotPassForFinite) {
  for (const Encoding encoding : {Encoding::int8, Encoding::nf4}) {
    for (const float bad : {NAN, INFINITY}) {
      std::vector<float> values = random_values(64);
      values[9] = bad;
      EXPECT_FALSE(std::isfinite(rounded(values, encoding)[9]));
    }
  }
}

}  // namespace
}  // namespace hs::test
