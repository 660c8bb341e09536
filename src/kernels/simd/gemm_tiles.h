#pragma once

// The register tiles of a product, and the order in which they sweep it.

#include "kernels/gemm.h"
#include "kernels/simd/outer_product.h"

namespace recurra::RECURRA_ISA {

inline constexpr int kTileRows = 6;
inline constexpr int kDepthUnroll = kIsCompact ? 1 : 4;

/// How many vectors wide the tiles of a product with this many rows are: enough sums to hide the
/// FMA's latency, and few enough to stay in registers.
constexpr int tile_groups(int64_t rows) {
  if (kIsCompact) return rows == 1 ? 4 : 2;
  if (rows == 1) return 8;
  if (kRegisters > 16) return rows == 2 ? 8 : 4;
  if (rows <= 3) return 4;
  return rows == 4 || rows == 7 || rows == 8 ? 3 : 2;
}

/// One tile's corner in each matrix.
template <class T>
struct GemmTile {
  Matrix<T> a;
  Panels<T> b;
  Matrix<T> start;
  T* c;
  int64_t c_row_stride;
  int64_t depth;
  /// Of the last group, if it is partial.
  int64_t columns;
  /// How far from its own b the tile prefetches.
  int64_t prefetch_offset = 0;
};

/// Adds `start` to a tile's sums and stores them.
template <bool kPartial, class T, int kRows, int kGroups>
[[gnu::always_inline]] inline void finish_tile(const GemmTile<T>& tile,
                                               const Vec<T> (&sums)[kRows][kGroups]) {
  constexpr int kWidth = kLanesOf<T>;
  const Matrix<T> start = tile.start;
  const auto finish = [&](auto start_at) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
      for (int group = 0; group < kGroups; ++group) {
        T* const to = tile.c + row * tile.c_row_stride + group * kWidth;
        const Vec<T> value = start_at(sums[row][group], row, group);
        if (kPartial && group == kGroups - 1) {
          store_first(to, value, tile.columns);
        } else {
          store(to, value);
        }
      }
    }
  };
  if (start.data == nullptr) {
    finish([](Vec<T> sum, int /*row*/, int /*group*/) { return sum; });
  } else if (start.column_stride == 0) {
    finish([&](Vec<T> sum, int row, int /*group*/) {
      return sum + start.data[row * start.row_stride];
    });
  } else {
    finish([&](Vec<T> sum, int row, int group) {
      const T* const from = start.data + row * start.row_stride + group * kWidth;
      return sum + (kPartial && group == kGroups - 1 ? load_first(from, tile.columns) : load(from));
    });
  }
}

/// What a tile knows of its strides: nothing, or that b is packed and a has dense rows, or is
/// packed too. That spares the loop's own instructions, which count when another hardware thread
/// shares the core's front end.
enum class TileStrides : std::uint8_t { kAny, kDenseRows, kPacked };

template <class T, int kRows, int kGroups, bool kPartial, TileStrides kStrides = TileStrides::kAny>
[[gnu::noinline]] void multiply_tile(const GemmTile<T>& tile) {
  using enum TileStrides;
  if constexpr (!kIsCompact && kStrides == kAny && !kPartial && kRows > (kSavesRoom ? 5 : 3) &&
                sizeof(T) == 4) {
    const bool is_packed = tile.b.row_stride == kLanesOf<T>;
    if (is_packed && tile.a.column_stride == 1)
      return multiply_tile<T, kRows, kGroups, false, kDenseRows>(tile);
    if constexpr (!kSavesRoom && kRows == kTileRows && kGroups == tile_groups(kRows)) {
      if (is_packed && tile.a.row_stride == 1 && tile.a.column_stride == kRows)
        return multiply_tile<T, kRows, kGroups, false, kPacked>(tile);
    }
  }
  Vec<T> sums[kRows][kGroups];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    if (kRows > 2) __builtin_prefetch(tile.c + row * tile.c_row_stride, 1);
#pragma GCC unroll 8
    for (int group = 0; group < kGroups; ++group) sums[row][group] = Vec<T>{};
  }
  const T* a = tile.a.data;
  const T* b = tile.b.data;
  const int64_t a_row = kStrides == kPacked ? 1 : tile.a.row_stride;
  const int64_t b_group = tile.b.group_stride;
  const int64_t a_step = kStrides == kAny ? tile.a.column_stride : kStrides == kPacked ? kRows : 1;
  const int64_t b_step = kStrides == kAny ? tile.b.row_stride : kLanesOf<T>;
#pragma GCC unroll kDepthUnroll
  for (int64_t left = tile.depth; left > 0; --left, a += a_step, b += b_step) {
    if constexpr (kRows > 3) __builtin_prefetch(b + tile.prefetch_offset);
    add_outer_product<T>(
        sums, [&](int row) RECURRA_INLINE_LAMBDA { return splat(a[row * a_row]); },
        [&](int group) RECURRA_INLINE_LAMBDA {
          const T* const from = b + group * b_group;
          return kPartial && group == kGroups - 1 ? load_first(from, tile.columns) : load(from);
        });
  }
  finish_tile<kPartial>(tile, sums);
}

#if defined(__FMA__) && RECURRA_VECTOR_BYTES == 32
inline constexpr bool kHasPacedTile = !kSavesRoom;

/// The highest tile for a packed b, and an a that has dense rows or is packed. It prefetches only a
/// half or a quarter (`pace_bits` 1 or 2) of what it reads of one group. Spread so over a strip's
/// tiles, a b from beyond the cache holds up none.
template <bool kPacked>
[[gnu::noinline]] void multiply_paced_tile(const GemmTile<float>& tile, int pace_bits) {
  constexpr int kBlock = 4;
  Floats sums[kTileRows][2];
  for_each_index<kTileRows>([&](int row) RECURRA_INLINE_LAMBDA {
    __builtin_prefetch(tile.c + row * tile.c_row_stride, 1);
    sums[row][0] = sums[row][1] = Floats{};
  });
  const float* a = tile.a.data;
  const float* b = tile.b.data;
  const int64_t a_row = kPacked ? 1 : tile.a.row_stride;
  const int64_t b_group = tile.b.group_stride;
  const auto add_step = [&](int /*step*/) RECURRA_INLINE_LAMBDA {
    const Floats columns[] = {load(b), load(b + b_group)};
    for_each_index<kTileRows>([&](int row) RECURRA_INLINE_LAMBDA {
      // Left to itself, the compiler moves the sums between registers.
      Floats left = sums[row][0];
      Floats right = sums[row][1];
      asm volatile("vfmadd231ps %3, %2, %0\n\tvfmadd231ps %4, %2, %1"
                   : "+&x"(left), "+x"(right)
                   : "x"(splat(a[row * a_row])), "x"(columns[0]), "x"(columns[1]));
      sums[row][0] = left;
      sums[row][1] = right;
    });
    a += kPacked ? kTileRows : 1;
    b += kLanes;
  };
  const float* ahead = b + tile.prefetch_offset;
  const int64_t ahead_step = int64_t{kBlock} * kLanes >> pace_bits;
  int64_t left = tile.depth;
  for (; left >= kBlock; left -= kBlock, ahead += ahead_step) {
    __builtin_prefetch(ahead, 0, 2);
    for_each_index<kBlock>(add_step);
  }
  for (; left > 0; --left) add_step(0);
  finish_tile<false>(tile, sums);
}
#else
inline constexpr bool kHasPacedTile = false;
template <bool kPacked, class T>
void multiply_paced_tile(const GemmTile<T>& tile, int pace_bits);
#endif

template <class T>
using TileFunction = void (*)(const GemmTile<T>&);

/// Whether a partial group may share its tiles with a whole one. Alone, each has too few sums.
template <class T>
inline constexpr bool kJoinsPartial = !kSavesRoom && sizeof(T) == 4;
inline constexpr int kWholeAndPartial = 9;

/// By rows, then by groups; 0 groups is the partial group. Null where `tile_groups` never leads.
template <class T>
struct TileTable {
  TileFunction<T> at[kTileRows + 1][kWholeAndPartial + 1] = {};

  template <int kRows = kTileRows, int kGroups = tile_groups(kRows)>
  constexpr void fill() {
    if constexpr (kGroups > 0) {
      at[kRows][kGroups] = &multiply_tile<T, kRows, kGroups, false>;
      fill<kRows, kGroups - 1>();
    } else {
      at[kRows][0] = &multiply_tile<T, kRows, 1, true>;
      if constexpr (kJoinsPartial<T>)
        at[kRows][kWholeAndPartial] = &multiply_tile<T, kRows, 2, true>;
      if constexpr (kRows > 1) fill<kRows - 1>();
    }
  }
  constexpr TileTable() { fill(); }
};

/// Rows [row, row + rows) and depths [k, k + depth). Later depths add to what c holds.
template <class T>
Product<T> part_of(Product<T> p, int64_t row, int64_t rows, int64_t k, int64_t depth) {
  p.chain = 0;
  p.rows = at_most(rows, p.rows - row);
  p.depth = at_most(depth, p.depth - k);
  p.a.data += row * p.a.row_stride + k * p.a.column_stride;
  p.b.data += k * p.b.row_stride;
  p.c += row * p.c_row_stride;
  if (k > 0) {
    p.start = {p.c, p.c_row_stride, 1};
  } else if (p.start.data != nullptr) {
    p.start.data += row * p.start.row_stride;
  }
  return p;
}

/// Narrows all but b to the columns [column, column + columns).
template <class T>
void keep_columns(Product<T>& p, int64_t column, int64_t columns) {
  p.columns = at_most(p.columns - column, columns);
  p.c += column;
  if (p.start.data != nullptr) p.start.data += column * p.start.column_stride;
}

template <class T>
int64_t first_chain(const Product<T>& p, int64_t otherwise) {
  return !kSavesRoom && p.chain != 0 ? p.chain : otherwise;
}

/// The tile that adds the rest of `depth` to what `first` has stored.
template <class T>
[[gnu::always_inline]] inline GemmTile<T> second_chain(const GemmTile<T>& first, int64_t depth) {
  const auto& [a, b, start, c, c_row_stride, k, columns, prefetch_offset] = first;
  return {{a.data + k * a.column_stride, a.row_stride, a.column_stride},
          {b.data + k * b.row_stride, b.row_stride, b.group_stride},
          {c, c_row_stride, 1},
          c,
          c_row_stride,
          depth - k,
          columns,
          prefetch_offset};
}

/// Runs a product whose operands fit the cache: a strip of b stays while the rows of a pass by.
/// If `a_tile_stride` is not 0, a is packed, and each tile of kTileRows rows starts that far on.
template <class T, bool kPaced = false>
void multiply_block(const Product<T>& p, int64_t a_tile_stride) {
  static constexpr TileTable<T> kTiles;
  constexpr int64_t kWidth = kLanesOf<T>;
  const int64_t widest = tile_groups(a_tile_stride != 0 && p.rows > kTileRows ? kTileRows : p.rows);
  const bool joins = kJoinsPartial<T> && p.columns % kWidth != 0 && p.columns > kWidth &&
                     p.columns / kWidth % widest == 1;
  const int64_t groups = p.columns / kWidth - (joins ? 1 : 0);
  GemmTile<T> tile{
      p.a, p.b, p.start, p.c, p.c_row_stride, first_chain(p, p.depth), p.columns % kWidth};
  const int pace_bits = p.rows >= 8 * kTileRows ? 2 : 1;
  const auto run_strip = [&](int64_t group, int64_t width) {
    tile.a.data = p.a.data;
    tile.b.data = p.b.data + group * p.b.group_stride;
    for (int64_t row = 0, count = 0, index = 0; row < p.rows; row += count, ++index) {
      const int64_t left = p.rows - row;
      count = left < kTileRows ? left : kTileRows;
      // Seven or eight rows go as two middling tiles, since one of 1 or 2 rows would stall.
      if (a_tile_stride == 0 && (left == 7 || left == 8)) count = 4;
      tile.c = p.c + row * p.c_row_stride + group * kWidth;
      if (p.start.data != nullptr) {
        tile.start.data =
            p.start.data + row * p.start.row_stride + group * kWidth * p.start.column_stride;
      }
      // A strip's first tile would wait for b to arrive, so the first few tiles fetch the next
      // strip: a group each, or a part of one.
      const auto next_group = [&](int64_t turn) {
        return turn < width && width != kWholeAndPartial
                   ? (turn + (p.backwards ? -width : width)) * p.b.group_stride
                   : 0;
      };
      if constexpr (kPaced) {
        if (width == 2 && count == kTileRows) {
          const int64_t part = index - (index >> pace_bits << pace_bits);
          tile.prefetch_offset =
              next_group(index >> pace_bits) + (part * p.depth * kWidth >> pace_bits);
          if (a_tile_stride != 0) {
            multiply_paced_tile<true>(tile, pace_bits);
          } else {
            multiply_paced_tile<false>(tile, pace_bits);
          }
          tile.a.data += a_tile_stride != 0 ? a_tile_stride : count * p.a.row_stride;
          continue;
        }
      }
      tile.prefetch_offset = next_group(index);
      kTiles.at[count][width](tile);
      // At once, so that b is read on without a break.
      if (!kSavesRoom && p.chain != 0) kTiles.at[count][width](second_chain(tile, p.depth));
      tile.a.data += a_tile_stride != 0 ? a_tile_stride : count * p.a.row_stride;
    }
  };
  for (int64_t done = 0, width = 0; done < groups; done += width) {
    const int64_t left = groups - done;
    // Likewise, a narrow last strip shares with the one before it.
    width = left <= widest ? left : left < 2 * widest ? (left + 1) / 2 : widest;
    run_strip(p.backwards ? left - width : done, width);
  }
  if (tile.columns != 0) run_strip(groups, joins ? kWholeAndPartial : 0);
}

/// The same for a block of a large product.
template <class T>
void multiply_large_block(const Product<T>& p, int64_t a_tile_stride) {
  if constexpr (kHasPacedTile && sizeof(T) == 4) {
    if (p.rows >= 4 * kTileRows && p.depth >= 128 && p.b.row_stride == kLanes &&
        (a_tile_stride != 0 || p.a.column_stride == 1)) {
      return multiply_block<T, true>(p, a_tile_stride);
    }
  }
  multiply_block(p, a_tile_stride);
}

}  // namespace recurra::RECURRA_ISA
