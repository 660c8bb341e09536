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

constexpr auto kNear = static_cast<float>(kSquarePoints[1]);
constexpr auto kFar = static_cast<float>(kSquarePoints[3]);

// As `transform_inputs`, for one line of a square.
template <class Read, class Write>
[[gnu::always_inline]] inline void spread_line(const Read& read, const Write& write) {
  Floats d[kSquareInputs];
  for_each_index<kSquareInputs>([&](int i) RECURRA_INLINE_LAMBDA { d[i] = read(i); });
  const auto pair = [&](int j, float point, float other) RECURRA_INLINE_LAMBDA {
    const Floats even = d[4] - other * other * d[2];
    const Floats odd = d[3] - other * other * d[1];
    write(j, even + point * odd);
    write(j + 1, even - point * odd);
  };
  constexpr float kSum = kNear * kNear + kFar * kFar;
  constexpr float kProduct = kNear * kNear * kFar * kFar;
  write(0, d[4] - kSum * d[2] + kProduct * d[0]);
  pair(1, kNear, kFar);
  pair(3, kFar, kNear);
  write(5, d[5] - kSum * d[3] + kProduct * d[1]);
}

// As `transform_outputs`, for one line of a square.
template <class Read, class Write>
[[gnu::always_inline]] inline void gather_line(const Read& read, const Write& write) {
  Floats p[kSquareInputs];
  for_each_index<kSquareInputs>([&](int i) RECURRA_INLINE_LAMBDA { p[i] = read(i); });
  const Floats even[] = {p[1] + p[2], p[3] + p[4]};
  const Floats odd[] = {p[1] - p[2], p[3] - p[4]};
  write(0, p[0] + even[0] + even[1]);
  write(1, kNear * odd[0] + kFar * odd[1]);
  write(2, kNear * kNear * even[0] + kFar * kFar * even[1]);
  write(3, p[5] + kNear * kNear * kNear * odd[0] + kFar * kFar * kFar * odd[1]);
}

void to_square(const float* const* inputs, int64_t channels, float* products, int64_t stride) {
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t c = at_most(next, channels - kLanes);
    Floats lines[kSquareInputs][kSquareInputs];
    for (int64_t j = 0; j < kSquareInputs; ++j) {
      spread_line([&](int64_t i)
                      RECURRA_INLINE_LAMBDA { return load(inputs[i * kSquareInputs + j] + c); },
                  [&](int i, Floats value) RECURRA_INLINE_LAMBDA { lines[i][j] = value; });
    }
    for (int64_t i = 0; i < kSquareInputs; ++i) {
      float* const to = products + i * kSquareInputs * stride + c;
      spread_line([&](int j) RECURRA_INLINE_LAMBDA { return lines[i][j]; },
                  [&](int j, Floats value)
                      RECURRA_INLINE_LAMBDA { store(to + j * stride, value); });
    }
  }
}

void from_square(const float* products, int64_t stride, const WinogradSquare& square,
                 const ConvBlock<float>& block) {
  // A row is stored from its end. Columns outside y go to the last one inside, which comes after.
  int64_t offsets[kSquareOutputs];
  for (int64_t j = 0; j < kSquareOutputs; ++j) {
    offsets[j] = at_most(kSquareOutputs - 1 - j, square.columns - 1) * square.column_stride;
  }
  for (int64_t next = 0; next < block.outputs; next += kLanes) {
    const int64_t c = at_most(next, block.outputs - kLanes);
    Floats lines[kSquareOutputs][kSquareInputs];
    for (int64_t j = 0; j < kSquareInputs; ++j) {
      const float* const from = products + j * stride + c;
      gather_line([&](int64_t i)
                      RECURRA_INLINE_LAMBDA { return load(from + i * kSquareInputs * stride); },
                  [&](int i, Floats value) RECURRA_INLINE_LAMBDA { lines[i][j] = value; });
    }
    const Floats bias = block.bias != nullptr ? load(block.bias + c) : Floats{};
    for (int64_t i = 0; i < square.rows; ++i) {
      ConvTile<float, kSquareOutputs, 1> y;
      gather_line([&](int j) RECURRA_INLINE_LAMBDA { return lines[i][j]; },
                  [&](int j, Floats value)
                      RECURRA_INLINE_LAMBDA { y.sums[kSquareOutputs - 1 - j][0] = value + bias; });
      const int64_t first = square.offset + i * square.row_stride + c;
      y.finish(
          block, [&](int j, int) RECURRA_INLINE_LAMBDA { return first + offsets[j]; },
          [&](int, int) RECURRA_INLINE_LAMBDA { return load(block.slopes + c); });
    }
  }
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(WinogradKernels,
                     {simd::to_tiles, simd::from_tiles, simd::to_square, simd::from_square})

}  // namespace recurra
