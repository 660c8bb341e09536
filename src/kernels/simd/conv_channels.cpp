// Convolution with neighbouring output channels in the lanes: inputs are broadcast, weights loaded.

#include "kernels/simd/conv_tile.h"
#include "kernels/simd/strided.h"

namespace recurra::RECURRA_ISA {
namespace {

constexpr int kTileSpots = 6;
constexpr int kTileVectors = kRegisters / 8;

// One vector of a value per channel, or zeros.
template <class T>
[[gnu::always_inline]] inline Vec<T> per_channel(const T* values, int64_t channel, int64_t end) {
  return values != nullptr ? load_up_to(values + channel, end - channel) : Vec<T>{};
}

template <class T>
[[gnu::noinline]] void finish_tail(const ConvBlock<T>& block, const Vec<T>* sums, int rows,
                                   int vectors, const Spot* spots, int64_t channel) {
  for (int v = 0; v < vectors; ++v, channel += kLanesOf<T>) {
    const Vec<T> slope = per_channel(block.slopes, channel, block.outputs);
    for (int row = 0; row < rows; ++row) {
      finish_lanes(block, sums[row * vectors + v], spots[row].y + channel, block.outputs - channel,
                   slope);
    }
  }
}

// The tiles of some channels over [spots, end), while those channels' weights are in the cache.
template <class T, int kSpots, int kVectors>
[[gnu::noinline]] void tiles(const ConvBlock<T>& block, const Spot* spots, const Spot* end,
                             int64_t channel) {
  constexpr int64_t kStep = kLanesOf<T>;
  const int64_t weight_stride = block.weight_stride;
  const T* weights = block.weights + channel / kStep * weight_stride;
  const int64_t* taps = block.taps;
  Vec<T> bias[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    bias[v] = per_channel(block.bias, channel + v * kStep, block.outputs);
  }
  for (; spots != end; spots += kSpots) {
    ConvTile<T, kSpots, kVectors> tile;
    tile.each([&](Vec<T>& sum, int, int v) RECURRA_INLINE_LAMBDA { sum = bias[v]; });
    const T* inputs[kSpots];
    for_each_index<kSpots>([&](int row)
                               RECURRA_INLINE_LAMBDA { inputs[row] = block.x + spots[row].x; });
    for (int64_t k = 0, depth = block.depth; k < depth; ++k) {
      const int64_t tap = taps[k];
      tile.add_outer_product([&](int row) RECURRA_INLINE_LAMBDA { return inputs[row][tap]; },
                             [&](int v) RECURRA_INLINE_LAMBDA {
                               return load(weights + v * weight_stride + k * kStep);
                             });
    }
    if (channel + kVectors * kStep > block.outputs) {
      Vec<T> sums[kSpots * kVectors];
      tile.each([&](Vec<T>& sum, int row, int v)
                    RECURRA_INLINE_LAMBDA { sums[row * kVectors + v] = sum; });
      finish_tail(block, sums, kSpots, kVectors, spots, channel);
      continue;
    }
    tile.finish(
        block,
        [&](int row, int v) RECURRA_INLINE_LAMBDA { return spots[row].y + channel + v * kStep; },
        [&](int, int v) RECURRA_INLINE_LAMBDA { return load(block.slopes + channel + v * kStep); });
  }
}

// The fewest tiles of up to kSpots, all about as high, so that none waits on its own sums.
template <class T, int kSpots, int kVectors>
void all_spots(const ConvBlock<T>& block, int64_t channel) {
  const Spot* spots = block.spots;
  const Spot* end = spots + block.spot_count;
  if constexpr (kSpots == kTileSpots) {
    constexpr decltype(&tiles<T, 3, 1>) kByHeight[] = {
        tiles<T, 3, kVectors>, tiles<T, 4, kVectors>, tiles<T, 5, kVectors>, tiles<T, 6, kVectors>};
    const int64_t count = ceil_div(block.spot_count, kSpots);
    const int64_t height = ceil_div(block.spot_count, count);
    const Spot* lower = end - (height * count - block.spot_count) * (height - 1);
    kByHeight[height - 3](block, spots, lower, channel);
    if (lower != end) kByHeight[height - 4](block, lower, end, channel);
  } else {
    tiles<T, kSpots, kVectors>(block, spots, end, channel);
  }
}

// Every channel from `channel` on, in tiles of kVectors and then narrower ones.
template <class T, int kSpots, int kVectors>
void all_channels(const ConvBlock<T>& block, int64_t channel = 0) {
  constexpr int64_t kStep = kLanesOf<T>;
  for (; channel + (kVectors - 1) * kStep < block.outputs; channel += kVectors * kStep) {
    all_spots<T, kSpots, kVectors>(block, channel);
  }
  if constexpr (kVectors > 1) all_channels<T, kSpots, (kVectors + 1) / 2>(block, channel);
}

template <class T>
void across_channels(const ConvBlock<T>& block) {
  if constexpr (sizeof(T) == 4) {
    constexpr int kWide = kRegisters == 32 ? 4 : 3;
    static constexpr decltype(&all_channels<T, 1, 1>) kBySpots[] = {
        all_channels<T, 1, 8>, all_channels<T, 2, 4>, all_channels<T, 3, kWide>,
        all_channels<T, 4, kWide>, all_channels<T, kTileSpots, kTileVectors>};
    // Eight spots go as four and four, with the wider tile that those need.
    kBySpots[(block.spot_count == 8 ? 4 : at_most<int64_t>(block.spot_count, 5)) - 1](block, 0);
  } else {
    all_channels<T, 1, 2>(block);
  }
}

// Whole vectors of channels, for a few spots that share each load of the weights.
template <class T, int kSpots>
void depthwise_tiles(const ConvBlock<T>& block, const Spot* spots) {
  constexpr int64_t kStep = kLanesOf<T>;
  const int64_t* taps = block.taps;
  int64_t x_offsets[kSpots];
  for_each_index<kSpots>([&](int row) RECURRA_INLINE_LAMBDA { x_offsets[row] = spots[row].x; });
  const T* weights = block.weights;
  for (int64_t m = 0; m + kStep <= block.outputs; m += kStep, weights += block.weight_stride) {
    const Vec<T> bias = block.bias != nullptr ? load(block.bias + m) : Vec<T>{};
    ConvTile<T, kSpots, 1> tile;
    tile.each([&](Vec<T>& sum, int, int) RECURRA_INLINE_LAMBDA { sum = bias; });
    for (int64_t k = 0, depth = block.depth; k < depth; ++k) {
      const T* x = opaque(block.x + (m + taps[k]));
      const Vec<T> weight = load(weights + k * kStep);
      tile.each([&](Vec<T>& sum, int row, int)
                    RECURRA_INLINE_LAMBDA { sum += load(x + x_offsets[row]) * weight; });
    }
    tile.finish(
        block, [&](int row, int) RECURRA_INLINE_LAMBDA { return spots[row].y + m; },
        [&](int, int) RECURRA_INLINE_LAMBDA { return load(block.slopes + m); });
  }
}

template <class T>
void depthwise(const ConvBlock<T>& block) {
  constexpr int64_t kStep = kLanesOf<T>;
  constexpr int kSpots = 5;
  const Spot* end = block.spots + block.spot_count;
  const Spot* tiled = block.spots;
  if constexpr (sizeof(T) == 4) {
    for (; end - tiled >= kSpots; tiled += kSpots) depthwise_tiles<T, kSpots>(block, tiled);
  }
  for (const Spot* spot = block.spots; spot != end; ++spot) {
    const int64_t first = spot < tiled ? block.outputs / kStep : 0;
    const T* weights = block.weights + first * block.weight_stride;
    for (int64_t m = first * kStep; m < block.outputs; m += kStep, weights += block.weight_stride) {
      const int64_t count = block.outputs - m;
      const T* x = block.x + (spot->x + m);
      Vec<T> sum = per_channel(block.bias, m, block.outputs);
      for (int64_t k = 0; k < block.depth; ++k) {
        sum += load_up_to(x + block.taps[k], count) * load(weights + k * kStep);
      }
      finish_lanes(block, sum, spot->y + m, count, per_channel(block.slopes, m, block.outputs));
    }
  }
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(ConvChannelKernels<float>, {simd::across_channels, simd::depthwise})
RECURRA_KERNEL_TABLE(ConvChannelKernels<double>, {simd::across_channels, simd::depthwise})

}  // namespace recurra
