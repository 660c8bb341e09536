// Convolution with neighbouring positions in the lanes: weights are broadcast, inputs loaded.

#include "kernels/simd/conv_tile.h"
#include "kernels/simd/strided.h"

namespace recurra::RECURRA_ISA {
namespace {

constexpr int kConvTileRows = kRegisters == 32 ? 8 : 4;
constexpr int kPositionVectors = 3;

enum class Source : std::uint8_t { kTaps, kTapsIntoPanel, kPanel };

template <class T>
[[gnu::noinline]] void finish_narrow(const ConvBlock<T>& block, const Vec<T>* sums, int rows,
                                     int vectors, const Spot* spots, int64_t channel) {
  for (int64_t m = channel; m < channel + rows; ++m) {
    const Vec<T> slope = block.slopes != nullptr ? splat(block.slopes[m]) : Vec<T>{};
    for (int v = 0; v < vectors; ++v) {
      finish_lanes(block, *sums++, m * block.y_channel_stride + spots[v].y, block.lanes, slope);
    }
  }
}

template <class T, int kRows, int kVectors, Source kSource>
[[gnu::always_inline]] inline void tile(const ConvBlock<T>& block, const T* x, const Spot* spots,
                                        int64_t channel) {
  ConvTile<T, kRows, kVectors> tile{};
  if (const T* bias = block.bias) {
    tile.each([&](Vec<T>& sum, int row, int)
                  RECURRA_INLINE_LAMBDA { sum = splat(bias[channel + row]); });
  }
  const int64_t weight_stride = block.weight_stride;
  const T* weights = block.weights + channel * weight_stride;
  const T* inputs[kVectors];
  for_each_index<kVectors>([&](int v) RECURRA_INLINE_LAMBDA { inputs[v] = x + spots[v].x; });
  const int64_t* taps = block.taps;
  T* panel = block.panel;
  // With a panel, x and y have more channels than the CPU can follow as streams.
  const auto fetch_ahead = [](const T* tile_start) RECURRA_INLINE_LAMBDA {
    for_each_index<(kVectors * kVectorBytes + 63) / 64>([&](int64_t line) RECURRA_INLINE_LAMBDA {
      __builtin_prefetch(tile_start + (2 * kVectors * kVectorBytes + 64 * line) / sizeof(T), 0, 2);
    });
  };
  if constexpr (kSource != Source::kTaps) {
    for_each_index<kRows>([&](int row) RECURRA_INLINE_LAMBDA {
      fetch_ahead(block.y + (channel + row) * block.y_channel_stride + spots[0].y);
    });
  }
  for (int64_t k = 0, depth = block.depth; k < depth; ++k) {
    const int64_t tap = kSource == Source::kPanel ? 0 : taps[k];
    if constexpr (kSource == Source::kTapsIntoPanel) fetch_ahead(inputs[0] + tap);
    tile.add_outer_product(
        [&](int row) RECURRA_INLINE_LAMBDA { return weights[row * weight_stride + k]; },
        [&](int v) RECURRA_INLINE_LAMBDA {
          const int64_t slot = (k * kVectors + v) * kLanesOf<T>;
          const Vec<T> input = load(kSource == Source::kPanel ? panel + slot : inputs[v] + tap);
          if (kSource == Source::kTapsIntoPanel) store(panel + slot, input);
          return input;
        });
  }
  if (block.lanes < kLanesOf<T>) {
    Vec<T> sums[kRows * kVectors];
    tile.each([&](Vec<T>& sum, int row, int v)
                  RECURRA_INLINE_LAMBDA { sums[row * kVectors + v] = sum; });
    finish_narrow(block, sums, kRows, kVectors, spots, channel);
    return;
  }
  const int64_t y_stride = block.y_channel_stride;
  int64_t y_offsets[kVectors];
  for_each_index<kVectors>([&](int v) RECURRA_INLINE_LAMBDA { y_offsets[v] = spots[v].y; });
  tile.finish(
      block,
      [&](int row, int v)
          RECURRA_INLINE_LAMBDA { return (channel + row) * y_stride + y_offsets[v]; },
      [&](int row, int) RECURRA_INLINE_LAMBDA { return splat(block.slopes[channel + row]); });
}

// Whole tiles from `channel` on; gives the first channel left over.
template <class T, int kRows, int kVectors, Source kSource>
[[gnu::noinline]] int64_t tiles(const ConvBlock<T>& block, const T* x, const Spot* spots,
                                int64_t channel, int64_t end) {
  for (; channel + kRows <= end; channel += kRows) {
    tile<T, kRows, kVectors, kSource>(block, x, spots, channel);
  }
  return channel;
}

template <class T, int kVectors>
void all_channels(const ConvBlock<T>& block, const Spot* spots) {
  for (int64_t group = 0; group < block.groups; ++group) {
    const T* x = block.x + group * block.x_group_stride;
    int64_t m = group * block.outputs;
    const int64_t end = m + block.outputs;
    if constexpr (sizeof(T) == 4) {
      // Rows of different channels often share a cache set, so they are read from x only once.
      if (block.panel != nullptr && m + 4 <= end) {
        m = tiles<T, 4, kVectors, Source::kTapsIntoPanel>(block, x, spots, m, m + 4);
        m = tiles<T, kConvTileRows, kVectors, Source::kPanel>(block, x, spots, m, end);
      }
      // Five channels go as three and two: one alone would wait on its own sums.
      const int64_t fours = (end - m) % 4 == 1 ? end - 5 : end;
      if (m + 4 <= fours) m = tiles<T, 4, kVectors, Source::kTaps>(block, x, spots, m, fours);
      if (m + 3 <= end) m = tiles<T, 3, kVectors, Source::kTaps>(block, x, spots, m, end);
    }
    if (m + 2 <= end) m = tiles<T, 2, kVectors, Source::kTaps>(block, x, spots, m, end);
    if (m < end) tiles<T, 1, kVectors, Source::kTaps>(block, x, spots, m, end);
  }
}

template <class T, int kVectors>
[[gnu::noinline]] void lone_channels(const ConvBlock<T>& block, const Spot* spots) {
  for (int64_t group = 0; group < block.groups; ++group) {
    tile<T, 1, kVectors, Source::kTaps>(block, block.x + group * block.x_group_stride, spots,
                                        group);
  }
}

// Calls run(width, spots) on tiles of up to `widest` spots. The last two share theirs evenly.
template <class T, class Run>
void for_each_tile(const ConvBlock<T>& block, int64_t widest, const Run& run) {
  for (int64_t left = block.spot_count; left > 0;) {
    const int64_t width = left >= 2 * widest ? widest : left > widest ? (left + 1) / 2 : left;
    run(width, block.spots + (block.spot_count - left));
    left -= width;
  }
}

// Five or six channels in one tile, so that x is read once.
template <class T, int kVectors>
void few_channels(const ConvBlock<T>& block, const Spot* spots) {
  const auto run = block.outputs == 5 ? tiles<T, 5, kVectors, Source::kTaps>
                                      : tiles<T, 6, kVectors, Source::kTaps>;
  for (int64_t group = 0; group < block.groups; ++group) {
    run(block, block.x + group * block.x_group_stride, spots, group * block.outputs,
        (group + 1) * block.outputs);
  }
}

template <class T>
void across_positions(const ConvBlock<T>& block) {
  using Tiles = void (*)(const ConvBlock<T>&, const Spot*);
  const auto run = [&]<int kWidest>(const Tiles(&by_width)[kWidest]) {
    for_each_tile(block, kWidest,
                  [&](int64_t width, const Spot* spots) { by_width[width - 1](block, spots); });
  };
  if constexpr (sizeof(T) == 8) {
    run({all_channels<T, 1>});
  } else if constexpr (kIsCompact) {
    run({all_channels<T, 1>, all_channels<T, 2>});
  } else if (block.outputs == 1) {
    // With no inputs to share, more positions hide the latency.
    run({lone_channels<T, 1>, lone_channels<T, 2>, lone_channels<T, 3>, lone_channels<T, 4>,
         lone_channels<T, 5>, lone_channels<T, 6>});
  } else if (block.outputs == 5 || block.outputs == 6) {
    run({all_channels<T, 1>, few_channels<T, 2>});
  } else {
    run({all_channels<T, 1>, all_channels<T, 2>, all_channels<T, kPositionVectors>});
  }
}

// A depthwise convolution is bound by its loads, most of which straddle vectors. Here each load
// serves two rows of the output.
template <int kVectors>
void twin_tiles(const ConvBlock<float>& block, const TwinRow& twin, const Spot* spots) {
  const int64_t* taps = block.taps;
  int64_t x_offsets[kVectors];
  for_each_index<kVectors>([&](int v) RECURRA_INLINE_LAMBDA { x_offsets[v] = spots[v].x; });
  for (int64_t group = 0; group < block.groups; ++group) {
    const float* x = block.x + group * block.x_group_stride;
    const float* weights = block.weights + group * block.weight_stride;
    const Floats bias = block.bias != nullptr ? splat(block.bias[group]) : Floats{};
    ConvTile<float, 2, kVectors> tile;
    tile.each([&](Floats& sum, int, int) RECURRA_INLINE_LAMBDA { sum = bias; });
    int64_t k = 0;
    const auto sum_until = [&](int64_t end, bool first, bool second) RECURRA_INLINE_LAMBDA {
      for (const int64_t lag = twin.weight_lag; k < end; ++k) {
        const float* from = opaque(x + taps[k]);
        const Floats upper = first ? splat(weights[k]) : Floats{};
        const Floats lower = second ? splat(weights[k - lag]) : Floats{};
        for_each_index<kVectors>([&](int v) RECURRA_INLINE_LAMBDA {
          const Floats input = load_once(from + x_offsets[v]);
          if (first) tile.sums[0][v] += upper * input;
          if (second) tile.sums[1][v] += lower * input;
        });
      }
    };
    sum_until(twin.shared_begin, true, false);
    sum_until(twin.shared_end, true, true);
    sum_until(block.depth, false, true);
    const int64_t rows[] = {group * block.y_channel_stride,
                            group * block.y_channel_stride + twin.y_offset};
    tile.finish(
        block, [&](int row, int v) RECURRA_INLINE_LAMBDA { return rows[row] + spots[v].y; },
        [&](int, int) RECURRA_INLINE_LAMBDA { return splat(block.slopes[group]); });
  }
}

void twin_rows(const ConvBlock<float>& block, const TwinRow& twin) {
  static constexpr decltype(&twin_tiles<1>) kByWidth[] = {
      twin_tiles<1>, twin_tiles<2>, twin_tiles<3>, twin_tiles<4>, twin_tiles<5>};
  for_each_tile(block, 5,
                [&](int64_t width, const Spot* spots) { kByWidth[width - 1](block, twin, spots); });
}

template <class T>
void scale_columns(const T* from, const T* factors, int64_t rows, int64_t columns, T* to) {
  for (int64_t row = 0; row < rows; ++row, from += columns, to += columns) {
    for (int64_t i = 0; i < columns; i += kLanesOf<T>) {
      const int64_t left = columns - i;
      store_up_to(to + i, load_up_to(from + i, left) * load_up_to(factors + i, left), left);
    }
  }
}

// `copy(from, to)` fills the elements [begin, end) of a row, and may add a vector of zeros.
template <class T, class Copy>
[[gnu::always_inline]] inline void stage_rows(const RowStaging<T> s, int64_t begin, int64_t end,
                                              const Copy& copy) {
  constexpr int kStep = kLanesOf<T>;
  for (int64_t channel = 0; channel < s.channels; ++channel) {
    const T* from = s.from + (channel * s.channel_stride + s.start + begin * s.stride);
    T* to = s.to + channel * s.to_channel_stride;
    for (int64_t row = 0; row < s.rows; ++row, from += s.row_stride, to += s.pitch) {
      for (int64_t i = 0; i < begin; i += kStep) store_apart(to + i, Vec<T>{});
      for (int64_t i = end & -kStep; i < s.pitch; i += kStep) store_apart(to + i, Vec<T>{});
      copy(from, to + begin);
    }
  }
}

template <class T>
void stage(const RowStaging<T>& s) {
  const auto first_at = [&](int64_t position) {
    const int64_t distance = at_least<int64_t>(position - s.start, 0);
    return at_most(ceil_div(distance, s.stride), s.pitch);
  };
  const int64_t begin = first_at(0);
  const int64_t end = first_at(s.width);
  const int64_t count = end - begin;
  const auto copy_vectors = [&](const auto& read) RECURRA_INLINE_LAMBDA {
    stage_rows(s, begin, end, [&](const T* from, T* to) RECURRA_INLINE_LAMBDA {
      const int64_t last = count - kLanesOf<T>;
      for (int64_t i = 0; i < last; i += kLanesOf<T>) store_apart(to + i, read(from, i));
      store(to + last, read(from, last));
    });
  };
  if (s.stride == 1 && count >= kLanesOf<T>) {
    copy_vectors([](const T* from, int64_t i) RECURRA_INLINE_LAMBDA { return load(from + i); });
  } else if (s.stride == 2 && count >= kLanesOf<T>) {
    copy_vectors([](const T* from, int64_t i)
                     RECURRA_INLINE_LAMBDA { return load_alternate(from + 2 * i); });
  } else if (s.stride == 1) {
    stage_rows(s, begin, end, [&](const T* from, T* to) RECURRA_INLINE_LAMBDA {
      store(to, load_first(from, count));
    });
  } else {
    stage_rows(s, begin, end, [&, stride = s.stride](const T* from, T* to) RECURRA_INLINE_LAMBDA {
      for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
    });
  }
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(ConvPositionKernels<float>,
                     {simd::kLanes, simd::kPositionVectors, simd::stage, simd::scale_columns,
                      simd::across_positions, simd::twin_rows})
RECURRA_KERNEL_TABLE(ConvPositionKernels<double>,
                     {simd::kLanesOf<double>, 1, simd::stage, simd::scale_columns,
                      simd::across_positions, nullptr})

}  // namespace recurra
