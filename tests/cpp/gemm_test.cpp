#include "kernels/gemm.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <string_view>
#include <vector>

#include "kernels/isa.h"
#include "kernels/narrow_gemm.h"

namespace recurra {
namespace {

using std::int64_t;

// Multiplies seeded random matrices of many shapes and layouts, and holds the results against sums
// in double. `tolerance` is relative to the size that a result typically has.
template <class T>
void check_products(const GemmKernels<T>& gemm, bool packed, double tolerance) {
  constexpr int64_t kRows[] = {1, 2, 3, 4, 5, 6, 7, 8, 13, 25, 55, 103};
  constexpr int64_t kColumns[] = {1, 2, 5, 8, 10, 16, 23, 27, 40, 64, 83, 131};
  constexpr int64_t kDepths[] = {1, 2, 3, 4, 16, 33, 70, 257, 515};
  constexpr T kGuard = 12345;
  std::mt19937 random(7);
  const auto pick = [&](const auto& from) { return from[random() % std::size(from)]; };
  const auto values = [&](int64_t count) {
    std::vector<T> result(count);
    for (T& value : result) value = std::uniform_real_distribution<T>(-1, 1)(random);
    return result;
  };
  for (int trial = 0; trial < 250; ++trial) {
    const int64_t rows = pick(kRows);
    const int64_t columns = pick(kColumns);
    const int64_t depth = pick(kDepths);
    SCOPED_TRACE(testing::Message()
                 << "trial " << trial << ": " << rows << "x" << depth << "x" << columns);
    const std::vector<T> as = values(rows * depth);
    const std::vector<T> bs = values(depth * columns);
    const std::vector<T> starts = values(rows * columns);
    const Matrix<T> a =
        random() % 3 != 0 ? Matrix<T>{as.data(), depth, 1} : Matrix<T>{as.data(), 1, rows};
    const Matrix<T> b =
        random() % 2 != 0 ? Matrix<T>{bs.data(), columns, 1} : Matrix<T>{bs.data(), 1, depth};
    const Matrix<T> kinds[] = {
        {}, {starts.data(), 0, 1}, {starts.data(), 1, 0}, {starts.data(), columns, 1}};
    const Matrix<T> start = pick(kinds);
    std::vector<T> c(rows * (columns + 1), kGuard);
    Product<T> product{rows,  columns,          depth, a, {}, c.data(), columns + 1,
                       start, random() % 2 != 0};
    if (packed) {
      std::vector<T> panels(gemm.packed_elements(depth, columns));
      gemm.pack(b, depth, columns, panels.data());
      product.b = gemm.panels(panels.data(), depth);
      gemm.multiply(product);
    } else {
      gemm.multiply_unpacked(product, b);
    }
    const auto at = [](Matrix<T> m, int64_t i, int64_t j) -> double {
      return m.data == nullptr ? 0 : m.data[i * m.row_stride + j * m.column_stride];
    };
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        double wanted = at(start, i, j);
        for (int64_t k = 0; k < depth; ++k) wanted += at(a, i, k) * at(b, k, j);
        ASSERT_NEAR(c[i * (columns + 1) + j], wanted, tolerance * std::sqrt(depth))
            << i << "," << j;
      }
      ASSERT_EQ(c[i * (columns + 1) + columns], kGuard);
    }
  }
}

TEST(Gemm, PackedFloat) { check_products(kernels<GemmKernels<float>>(), true, 2e-6); }
TEST(Gemm, UnpackedFloat) { check_products(kernels<GemmKernels<float>>(), false, 2e-6); }
TEST(Gemm, PackedDouble) { check_products(kernels<GemmKernels<double>>(), true, 1e-14); }
TEST(Gemm, UnpackedDouble) { check_products(kernels<GemmKernels<double>>(), false, 1e-14); }

// Runs both kernels of a precision. `./dev test` lists in RECURRA_TEST_DOTS the dot products that
// a CPU or a build has, so that one which the engine passes over is a failure.
void check_narrow(Precision precision, std::string_view name, const GemmKernels<float>& plain,
                  const GemmKernels<float>& dot, double tolerance) {
  static_assert(sizeof(NarrowGemmKernels) == 4 * sizeof(GemmKernels<float>), "test the new one");
  const GemmKernels<float>& chosen = gemm_for_weights<float>(precision, 512);
  if (const char* const listed = std::getenv("RECURRA_TEST_DOTS")) {
    const bool has_dot = std::string_view(listed).find(name) != std::string_view::npos;
    ASSERT_EQ(&chosen, has_dot ? &dot : &plain);
  }
  check_products(plain, true, tolerance);
  if (&chosen != &plain) check_products(chosen, true, tolerance);
}

// Each factor is off by at most 2^-9 in bf16, and by 1/126 and 1/254 of its range in int8.
TEST(Gemm, Bf16) {
  const auto& table = kernels<NarrowGemmKernels>();
  check_narrow(Precision::kBf16, "bf16", table.bf16, table.bf16_dot, 6e-3);
}
TEST(Gemm, Int8) {
  const auto& table = kernels<NarrowGemmKernels>();
  check_narrow(Precision::kInt8, "int8", table.int8, table.int8_dot, 2e-2);
}

// Both factors are mostly at the ends of their ranges, where sums of 16 bits would saturate.
void check_integers(const IntegerGemm& integers, int most_weight) {
  constexpr int64_t kRows = 7;
  constexpr int64_t kRun = 75;
  constexpr int64_t kDepth = 2 * kRun;
  constexpr int64_t kColumns = 83;
  std::mt19937 random(1);
  const auto draw = [&](int64_t count, int most) {
    std::vector<std::uint8_t> bytes(count);
    for (auto& byte : bytes) byte = std::clamp(static_cast<int>(random() % 768) - 256, 0, most);
    return bytes;
  };
  const std::vector<std::uint8_t> a = draw(kRows * kDepth, 255);
  const std::vector<std::uint8_t> b = draw(kDepth * kColumns, most_weight);
  const std::vector<float> scales(kColumns, 2);
  const std::vector<int32_t> zeros(kColumns, 50);
  const ByteGrid grid{0.25F, 9};
  std::vector<float> packed(integers.gemm.packed_elements(kDepth, kColumns));
  integers.pack({{b.data(), kColumns, 1}, false, scales.data(), zeros.data()}, kDepth, kColumns,
                packed.data());
  std::vector<float> real(a.size());
  std::ranges::transform(a, real.begin(), [&](float byte) { return (byte - 9) * grid.scale; });
  std::vector<float> wanted(kRows * kColumns);
  std::vector<int64_t> starts(kRows);
  for (int64_t i = 0; i < kRows; ++i) {
    starts[i] = i * kDepth;
    for (int64_t j = 0; j < kColumns; ++j) {
      int sum = 0;
      for (int64_t k = 0; k < kDepth; ++k)
        sum += (a[i * kDepth + k] - 9) * (b[k * kColumns + j] - 50);
      wanted[i * kColumns + j] = static_cast<float>(sum) / 2;
    }
  }
  std::vector<float> c(wanted.size());
  const Product<float> product{.rows = kRows,
                               .columns = kColumns,
                               .depth = kDepth,
                               .a = {real.data(), kDepth, 1},
                               .b = integers.gemm.panels(packed.data(), kDepth),
                               .c = c.data(),
                               .c_row_stride = kColumns,
                               .grid = &grid};
  integers.gemm.multiply(product);
  EXPECT_EQ(c, wanted);
  std::ranges::fill(c, 0);
  const int64_t runs[] = {0, kRun};
  integers.multiply_windows(product, {a.data(), starts.data(), runs, kRun});
  EXPECT_EQ(c, wanted);
}

TEST(Gemm, IntegersOfAFileAreExact) {
  check_integers(kernels<IntegerKernels>().narrow, 128);
  // Most pairs of these saturate.
  check_integers(kernels<IntegerKernels>().narrow, 255);
  check_integers(kernels<IntegerKernels>().widened, 255);
  check_integers(integer_gemm(false), 255);
  if (active_isa() == Isa::kAvx2 && has_avx_vnni()) {
    check_integers(kernels<IntegerKernels>().dot, 255);
    check_products(kernels<NarrowGemmKernels>().int8_dot, true, 2e-2);
  }
}

}  // namespace
}  // namespace recurra
