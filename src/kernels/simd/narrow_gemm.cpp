#include "kernels/narrow_gemm.h"

#include "kernels/simd/narrow_formats.h"

namespace recurra::RECURRA_ISA {
namespace {

// The depth is cut into blocks of this much, each with its own scales. A group of columns is its
// blocks in order: each block's words, then its trailer.
constexpr int64_t kDepth = 512;

template <class Format>
constexpr int64_t words_in(int64_t depth) {
  return ceil_div(depth, Format::kPerWord);
}

template <class Format>
constexpr int64_t kBlockStride = (words_in<Format>(kDepth) + Format::kTrailer) * kLanes;

template <class Format>
int64_t words_per_group(int64_t depth) {
  const int64_t words =
      (words_in<Format>(depth) + ceil_div(depth, kDepth) * Format::kTrailer) * kLanes;
  return odd_lines<int32_t>(words);
}

template <class Format>
void pack(Matrix<float> b, int64_t depth, int64_t columns, float* packed) {
  const int64_t stride = words_per_group<Format>(depth);
  __builtin_memset(packed, 0, ceil_div(columns, kLanes) * stride * sizeof(float));
  for (int64_t column = 0; column < columns; ++column) {
    Word* to = reinterpret_cast<Word*>(packed) + column / kLanes * stride + column % kLanes;
    for (int64_t k = 0; k < depth; k += kDepth, to += kBlockStride<Format>) {
      Format::pack_column(b.data + k * b.row_stride + column * b.column_stride, b.row_stride,
                          at_most(depth - k, kDepth), to);
    }
  }
}

// A converted row's words, with room for the vector that ends it.
template <class Format>
constexpr int64_t kRowStride = words_in<Format>(kDepth) * Format::kRowWords + 16;

struct NarrowTile {
  const Word* a;
  const RowScale* scales;
  const Word* b;
  int64_t group_stride;
  int64_t words;
  Matrix<float> start;
  float* c;
  int64_t c_row_stride;
  int64_t columns;
};

template <class Format, int kRows, int kGroups>
[[gnu::noinline]] void multiply_tile(const NarrowTile& given) {
  const NarrowTile tile = given;
  typename Format::Sum sums[kRows][kGroups];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int group = 0; group < kGroups; ++group) sums[row][group] = typename Format::Sum{};
  }
  const Word* a = tile.a;
  const Word* b = tile.b;
  for (int64_t left = tile.words; left > 0; --left, a += Format::kRowWords, b += kLanes) {
#pragma GCC unroll 2
    for (int phase = 0; phase < Format::kRowWords; ++phase) {
      Ints columns[kGroups];
#pragma GCC unroll 8
      for (int group = 0; group < kGroups; ++group) {
        columns[group] = Format::prepare(load<int32_t>(b + group * tile.group_stride), phase);
      }
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Ints x = splat<int32_t>(a[row * kRowStride<Format> + phase]);
#pragma GCC unroll 8
        for (int group = 0; group < kGroups; ++group)
          sums[row][group] = Format::multiply(sums[row][group], x, columns[group]);
      }
    }
  }
  typename Format::Sum totals[kRows][kGroups];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int group = 0; group < kGroups; ++group) totals[row][group] = sums[row][group];
  }
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t group = 0; group < kGroups; ++group) {
      const int64_t column = group * kLanes;
      Floats value =
          Format::finish(totals[row][group], tile.scales[row], b + group * tile.group_stride);
      if (tile.start.data != nullptr) {
        const float* const start = tile.start.data + row * tile.start.row_stride;
        value += tile.start.column_stride == 0 ? splat(*start)
                                               : load_up_to(start + column, tile.columns - column);
      }
      store_up_to(tile.c + row * tile.c_row_stride + column, value, tile.columns - column);
    }
  }
}

constexpr int wide_groups(int64_t rows) {
  return rows == 1 ? 8 : rows == 2 || kRegisters > 16 ? 4 : 2;
}

// A tile of `rows` rows and of `groups` groups, which is 1 or `wide_groups` of at least those rows.
template <class Format, int kRows = Format::kRows>
void run_tile(const NarrowTile& tile, int64_t rows, int64_t groups) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      run_tile<Format, kRows - 1>(tile, rows, groups);
      return;
    }
  }
  if (groups == 1) {
    multiply_tile<Format, kRows, 1>(tile);
  } else if (groups == wide_groups(kRows)) {
    multiply_tile<Format, kRows, wide_groups(kRows)>(tile);
  } else {
    multiply_tile<Format, kRows, wide_groups(6)>(tile);
  }
}

// Multiplies converted rows by one block of the depth.
template <class Format>
void multiply_block(const NarrowTile& all, int64_t rows, bool backwards) {
  const int64_t groups = ceil_div(all.columns, kLanes);
  for (int64_t done = 0, width = 0; done < groups; done += width) {
    const int64_t left = groups - done;
    width = left >= wide_groups(rows) ? wide_groups(rows)
            : left >= wide_groups(6)  ? wide_groups(6)
                                      : 1;
    const int64_t group = backwards ? left - width : done;
    NarrowTile tile = all;
    tile.b += group * all.group_stride;
    tile.columns -= group * kLanes;
    for (int64_t row = 0; row < rows; row += Format::kRows) {
      tile.a = all.a + row * kRowStride<Format>;
      tile.scales = all.scales + row;
      tile.c = all.c + row * all.c_row_stride + group * kLanes;
      if (all.start.data != nullptr) {
        tile.start.data =
            all.start.data + row * all.start.row_stride + group * kLanes * all.start.column_stride;
      }
      run_tile<Format>(tile, rows - row, width);
    }
  }
}

template <class Format>
void multiply(const Product<float>& p) {
  constexpr int64_t kRows = (14 << 10) / kRowStride<Format> / 12 * 12;
  alignas(64) int32_t converted[kRows * kRowStride<Format>];
  RowScale scales[kRows];
  float gathered[kDepth];
  for (int64_t top = 0; top < p.rows; top += kRows) {
    const int64_t rows = at_most(p.rows - top, kRows);
    NarrowTile tile{converted,
                    scales,
                    reinterpret_cast<const Word*>(p.b.data),
                    p.b.group_stride,
                    0,
                    p.start,
                    p.c + top * p.c_row_stride,
                    p.c_row_stride,
                    p.columns};
    if (p.start.data != nullptr) tile.start.data += top * p.start.row_stride;
    for (int64_t k = 0; k < p.depth; k += kDepth) {
      const int64_t depth = at_most(p.depth - k, kDepth);
      for (int64_t row = 0; row < rows; ++row) {
        const float* from = p.a.data + (top + row) * p.a.row_stride + k * p.a.column_stride;
        if (p.a.column_stride != 1) {
          for (int64_t j = 0; j < depth; ++j) gathered[j] = from[j * p.a.column_stride];
          from = gathered;
        }
        scales[row] = Format::convert_row(from, depth, converted + row * kRowStride<Format>);
      }
      tile.words = words_in<Format>(depth);
      multiply_block<Format>(tile, rows, p.backwards);
      tile.b += kBlockStride<Format>;
      tile.start = {tile.c, p.c_row_stride, 1};
    }
  }
}

template <class Format>
constexpr GemmKernels<float> kNarrow = {
    .lanes = kLanes,
    .packed_elements =
        [](int64_t depth, int64_t columns) {
          return ceil_div(columns, kLanes) * words_per_group<Format>(depth);
        },
    .pack = &pack<Format>,
    .panels =
        [](const float* packed, int64_t depth) {
          return Panels<float>{packed, 0, words_per_group<Format>(depth)};
        },
    .multiply = &multiply<Format>};

constexpr NarrowGemmKernels make_table() {
  NarrowGemmKernels table{.bf16 = kNarrow<Bf16>, .int8 = kNarrow<Int8>};
#if RECURRA_VECTOR_BYTES == 64
  table.bf16_dot = kNarrow<Bf16Dot>;
#endif
#if RECURRA_VECTOR_REGISTERS > 16
  table.int8_dot = kNarrow<Int8Dot>;
#endif
  return table;
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(NarrowGemmKernels, simd::make_table())
}  // namespace recurra
