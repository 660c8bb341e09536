#include "kernels/correlation.h"

#include "kernels/simd/conv_tile.h"
#include "kernels/simd/strided.h"

namespace recurra::RECURRA_ISA {
namespace {

constexpr int kMostTaps = 5;

template <int kTaps, int kStride>
void correlate_taps(const Correlation& c, int64_t first_tap) {
  // A row's last vector overlaps the one before, and must not count those lanes again.
  const int64_t last = c.columns - kLanes;
  Floats fresh;
  for (int lane = 0; lane < kLanes; ++lane) fresh[lane] = lane >= (-last & (kLanes - 1)) ? 1 : 0;
  Floats totals[kTaps] = {};
  for (int64_t item = 0; item < c.items; ++item) {
    for (int64_t row = 0; row < c.rows; ++row) {
      const float* x = c.x + item * c.x_item_stride + row * c.x_row_stride + first_tap * c.dilation;
      const float* y = c.y + item * c.y_item_stride + row * c.columns;
      // Sums of its own let each row start before the last has ended, and round less.
      ConvTile<float, 1, kTaps> tile{};
      const auto add = [&](int64_t column, Floats factors) RECURRA_INLINE_LAMBDA {
        tile.each([&](Floats& sum, int, int tap) RECURRA_INLINE_LAMBDA {
          const float* from = x + column * kStride + tap * c.dilation;
          sum += factors * (kStride == 1 ? load(from) : load_alternate(from));
        });
      };
      for (int64_t column = 0; column < last; column += kLanes) add(column, load(y + column));
      add(last, load(y + last) * fresh);
      tile.each([&](Floats& sum, int, int tap) RECURRA_INLINE_LAMBDA { totals[tap] += sum; });
    }
  }
  for_each_index<kTaps>([&](int tap) RECURRA_INLINE_LAMBDA {
    c.sums[first_tap + tap] = sum_lanes<float>(totals[tap]);
  });
}

template <int kStride>
constexpr void (*kByTaps[kMostTaps])(const Correlation&, int64_t) = {
    correlate_taps<1, kStride>, correlate_taps<2, kStride>, correlate_taps<3, kStride>,
    correlate_taps<4, kStride>, correlate_taps<5, kStride>};

void correlate(const Correlation& c) {
  for (int64_t tap = 0; tap < c.taps; tap += kMostTaps) {
    (c.stride == 1 ? kByTaps<1> : kByTaps<2>)[at_most<int64_t>(c.taps - tap, kMostTaps) - 1](c,
                                                                                             tap);
  }
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(CorrelationKernels, {simd::correlate})

}  // namespace recurra
