// The elementwise, reduction and normalisation kernels of the active instruction set, against plain
// loops in double. Sizes straddle every vector width.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "base/dtype.h"
#include "base/float_mode.h"
#include "kernels/convert.h"
#include "kernels/isa.h"
#include "kernels/normalize.h"
#include "kernels/reduce.h"
#include "kernels/tile_loop.h"

namespace recurra::math {
namespace {

using enum Primitive;
using Kind = Argument::Kind;

constexpr int64_t kSizes[] = {1, 2, 3, 4, 7, 8, 15, 16, 17, 33, 67, 600, 2500};

std::vector<float> normal(int64_t count, unsigned seed = 0) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> distribution;
  std::vector<float> values(count);
  for (float& value : values) value = distribution(engine);
  return values;
}

template <class T>
std::vector<T> run(Primitive primitive, const std::vector<T>& x, bool accurate = false) {
  const Instruction program[] = {{primitive, {{Kind::kInput}}}};
  const int results[] = {0};
  const TileLoop loop(program, results, kDTypeOf<T>, {std::ssize(x)}, {Shape{1}, Shape{1}},
                      accurate);
  std::vector<T> y(x.size());
  const void* operands[] = {x.data(), y.data()};
  loop.run(operands, 0, loop.tiles());
  return y;
}

TEST(Tiles, FunctionsAreWithinFourUlpOfLibm) {
  const FloatMode mode;
  std::vector<float> x = {0, std::numeric_limits<float>::infinity(), std::nanf("")};
  for (std::uint32_t bits = 0x01000000; bits < 0x7f800000; bits += 400009) {
    x.push_back(std::bit_cast<float>(bits));
    x.push_back(-x.back());
  }
  for (const Primitive primitive : {kNeg, kAbs, kSqrt, kFloor, kCeil, kRound, kExp, kExpm1, kLog,
                                    kLog1p, kSigmoid, kTanh, kErf, kSin, kCos}) {
    const std::vector<float> got = run(primitive, x);
    const std::vector<double> exact = run(primitive, std::vector<double>(x.begin(), x.end()));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const auto wanted = static_cast<float>(exact[i]);
      ASSERT_EQ(std::isnan(got[i]), std::isnan(wanted))
          << static_cast<int>(primitive) << " at " << x[i];
      if (std::isnan(wanted)) continue;
      ASSERT_FLOAT_EQ(got[i], wanted) << static_cast<int>(primitive) << " at " << x[i];
    }
  }
}

TEST(Tiles, AccurateActivationsRoundAsLibmDoes) {
  const std::vector<float> x = normal(1000);
  const std::vector<float> exps = run(kExp, x, true);
  const std::vector<float> tanhs = run(kTanh, x, true);
  const std::vector<float> sigmoids = run(kSigmoid, x, true);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double value = x[i];
    ASSERT_EQ(exps[i], static_cast<float>(std::exp(value)));
    ASSERT_EQ(tanhs[i], static_cast<float>(std::tanh(value)));
    ASSERT_EQ(sigmoids[i], 1.0F / (1.0F + static_cast<float>(std::exp(-value))));
  }
}

TEST(Tiles, AProgramReadsBroadcastAndTransposedInputs) {
  const Instruction program[] = {
      {kMulAdd, {{Kind::kInput, 0}, {Kind::kInput, 1}, {Kind::kInput, 2}}},
      {kClip, {{Kind::kResult, 0}, {Kind::kLiteral, 0, -1}, {Kind::kLiteral, 0, 0.5}}},
      {kLeakyRelu, {{Kind::kResult, 1}, {Kind::kInput, 3}}}};
  constexpr int64_t kRows = 19;
  for (const int64_t columns : kSizes) {
    const auto turned = normal(kRows * columns, 0);
    const auto per_row = normal(kRows, 1);
    const auto per_column = normal(columns, 2);
    const auto dense = normal(kRows * columns, 3);
    const int results[] = {static_cast<int>(std::size(program)) - 1};
    const TileLoop loop(program, results, DType::kFloat32, {kRows, columns},
                        {{1, kRows}, {1, 0}, {0, 1}, {columns, 1}, {columns, 1}}, false);
    std::vector<float> y(dense.size());
    const void* operands[] = {turned.data(), per_row.data(), per_column.data(), dense.data(),
                              y.data()};
    // The second half first: neither may write into the other.
    loop.run(operands, loop.tiles() / 2, loop.tiles());
    loop.run(operands, 0, loop.tiles() / 2);
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t row = i / columns;
      const int64_t column = i % columns;
      const float sum = turned[column * kRows + row] * per_row[row] + per_column[column];
      const float clipped = std::clamp(sum, -1.0F, 0.5F);
      ASSERT_EQ(y[i], clipped > 0 ? clipped : clipped * dense[i])
          << columns << " columns, at " << i;
    }
  }
}

template <class T>
void check_reductions() {
  constexpr int64_t kBlocks = 2;
  for (const int64_t length : kSizes) {
    for (const int64_t width : kSizes) {
      if (length * width > 50000) continue;
      // Whole numbers, whose sums are exact in any order.
      std::vector<T> x;
      for (const float value : normal(kBlocks * length * width)) {
        x.push_back(static_cast<T>(std::round(value * 100) - 500));
      }
      const auto reduce = [&](Reduction reduction) {
        std::vector<T> y(kBlocks * width);
        kernels<ReduceKernels>().find(
            reduction, kDTypeOf<T>)({x.data(), y.data(), kBlocks, length, width, width, 1});
        return y;
      };
      std::vector<T> sums(kBlocks * width);
      std::vector<T> peaks(sums.size(), -10000);
      for (int64_t i = 0; i < std::ssize(x); ++i) {
        const int64_t at = i / (length * width) * width + i % width;
        sums[at] += x[i];
        peaks[at] = std::max(peaks[at], x[i]);
      }
      ASSERT_EQ(reduce(Reduction::kSum), sums) << length << " by " << width;
      ASSERT_EQ(reduce(Reduction::kMax), peaks) << length << " by " << width;
    }
  }
}

TEST(Reductions, OfFloats) { check_reductions<float>(); }
TEST(Reductions, OfDoubles) { check_reductions<double>(); }
TEST(Reductions, OfIntegers) { check_reductions<int64_t>(); }

TEST(Normalizations, MatchTheirDefinitions) {
  constexpr int64_t kRows = 19;
  const auto& table = kernels<NormalizeKernels>();
  for (const int64_t length : kSizes) {
    const auto x = normal(kRows * length);
    const auto scale = normal(length, 1);
    const auto bias = normal(length, 2);
    std::vector<float> soft(x.size());
    std::vector<float> logs(x.size());
    std::vector<float> standard(x.size());
    table.softmax({x.data(), soft.data(), kRows, length});
    table.log_softmax({x.data(), logs.data(), kRows, length});
    table.standardize({x.data(), standard.data(), kRows, length},
                      {0.5F, true, scale.data(), bias.data(), nullptr, nullptr});
    for (int64_t first = 0; first < std::ssize(x); first += length) {
      const std::vector<double> row(x.begin() + first, x.begin() + first + length);
      double weights = 0;
      double mean = 0;
      double mean_square = 0;
      for (const double value : row) {
        weights += std::exp(value);
        mean += value / static_cast<double>(length);
        mean_square += value * value / static_cast<double>(length);
      }
      const double deviation = std::sqrt(mean_square - mean * mean + 0.5);
      // A few roundings of values that stay under 16.
      for (int64_t i = 0; i < length; ++i) {
        ASSERT_NEAR(soft[first + i] * weights / std::exp(row[i]), 1, 1e-6) << length;
        ASSERT_NEAR(logs[first + i], row[i] - std::log(weights), 3e-6) << length;
        ASSERT_NEAR(standard[first + i], (row[i] - mean) / deviation * scale[i] + bias[i], 3e-6)
            << length;
      }
    }
  }
}

TEST(Conversions, GiveTheBitsOfThePlainOnes) {
  using enum DType;
  // Denormals stay on: qemu, unlike a CPU, would flush those of float16 in F16C instructions too.

  std::vector<float> numbers = normal(203);
  for (int i = 0; i < 203; ++i) numbers[i] = i % 5 == 0 ? 0 : std::ldexp(numbers[i], i % 50 - 30);
  int found = 0;
  for (const DType from : {kBool, kInt32, kInt64, kFloat16, kFloat32}) {
    for (const DType to : {kBool, kInt32, kInt64, kFloat16, kFloat32}) {
      const ConvertKernel kernel = kernels<ConvertKernels>().find(from, to);
      if (kernel == nullptr) continue;
      ++found;
      const Tensor x = convert(Tensor::borrow({203}, numbers.data()), from);
      const Tensor y(to, x.shape());
      kernel(x.raw(), y.raw(), x.elements());
      EXPECT_EQ(to_doubles(y), to_doubles(convert(x, to)))
          << name_of(from) << " to " << name_of(to);
    }
  }
  EXPECT_GT(found, 0);
}

}  // namespace
}  // namespace recurra::math
