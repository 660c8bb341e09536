#include "kernels/winograd.h"

#include "kernels/simd/conv_tile.h"

namespace recurra::RECURRA_ISA {
namespace {

// Product j weighs the inputs by the coefficients of the polynomial whose roots are the other
// points. Those of p and -p share their even and their odd terms.
template <class Read, class Write>
[[gnu::always_inline]] inline void transform_inputs(const Read& read, const Write& write) {
  Floats d[kWinogradProducts];
  for_each_index<kWinogradProducts>([&](int i) RECURRA_INLINE_LAMBDA { d[i] = read(i); });
  const auto pair = [&](int j, float point, float a, float b) RECURRA_INLINE_LAMBDA {
    const Floats even = d[6] + a * d[4] + b * d[2];
    const Floats odd = d[5] + a * d[3] + b * d[1];
    write(j, even + point * odd);
    write(j + 1, even - point * odd);
  };
  write(0, (d[6] - d[0]) + 5.25F * (d[2] - d[4]));
  pair(1, 1, -4.25F, 1);
  pair(3, 2, -1.25F, 0.25F);
  pair(5, 0.5F, -5, 4);
  write(7, (d[7] - d[1]) + 5.25F * (d[3] - d[5]));
}

void to_tiles(const WinogradRow& row, const float* x, float* tiles) {
  const int64_t channels = row.channels;
  const int64_t stride = row.column_stride;
  for (int64_t tile = row.first_tile; tile < row.end_tile; ++tile) {
    const int64_t column = row.first + tile * row.step;
    float* to = tiles + tile * row.tile_stride;
    const bool inside = column >= 0 && column + kWinogradProducts <= row.width;
    for (int64_t next = 0; next < channels; next += kLanes) {
      const int64_t c = at_most(next, channels - kLanes);
      const auto write = [&](int j, Floats value)
                             RECURRA_INLINE_LAMBDA { store(to + j * channels + c, value); };
      const auto read = [&](int i)
                            RECURRA_INLINE_LAMBDA { return load(x + (column + i) * stride + c); };
      if (inside) {
        transform_inputs(read, write);
      } else {
        transform_inputs(
            [&](int i) RECURRA_INLINE_LAMBDA {
              return column + i >= 0 && column + i < row.width ? read(i) : Floats{};
            },
            write);
      }
    }
  }
}

// Output i sums the products, each times its point to the power i; the last also takes infinity's.
template <int kStep>
void transform_outputs(const WinogradRow& row, const float* tiles, const ConvBlock<float>& block) {
  const int64_t channels = row.channels;
  for (int64_t tile = row.first_tile; tile < row.end_tile; ++tile) {
    const int64_t column = tile * kStep;
    for (int64_t next = 0; next < channels; next += kLanes) {
      const int64_t c = at_most(next, channels - kLanes);
      const auto product = [&](int j) RECURRA_INLINE_LAMBDA {
        return load(tiles + tile * row.tile_stride + j * channels + c);
      };
      const Floats bias = block.bias != nullptr ? load(block.bias + c) : Floats{};
      ConvTile<float, kStep, 1> y;
      y.each([&](Floats& sum, int i, int) RECURRA_INLINE_LAMBDA {
        const auto pair = [&](int j) RECURRA_INLINE_LAMBDA {
          return i % 2 == 0 ? product(j) + product(j + 1) : product(j) - product(j + 1);
        };
        const auto power = static_cast<float>(1 << i);
        sum = pair(1) + power * pair(3) + (1 / power) * pair(5);
        if (i == 0) sum += product(0);
        if (i == kStep - 1) sum += product(7);
        sum += bias;
      });
      const auto offset = [&](int i, int) RECURRA_INLINE_LAMBDA {
        return (column + i) * row.column_stride + c;
      };
      const auto slope = [&](int, int) RECURRA_INLINE_LAMBDA {
        return block.slopes != nullptr ? load(block.slopes + c) : Floats{};
      };
      if (column + kStep <= row.width) {
        y.finish(block, offset, slope);
        continue;
      }
      y.each([&](Floats& sum, int i, int) RECURRA_INLINE_LAMBDA {
        if (column + i < row.width) finish_lanes(block, sum, offset(i, 0), kLanes, slope(i, 0));
      });
    }
  }
}

void from_tiles(const WinogradRow& row, const float* tiles, const ConvBlock<float>& block) {
  constexpr decltype(&from_tiles) kBySteps[] = {transform_outputs<4>, transform_outputs<5>,
                                                transform_outputs<6>};
  kBySteps[row.step - 4](row, tiles, block);
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(WinogradKernels, {simd::to_tiles, simd::from_tiles})

}  // namespace recurra
