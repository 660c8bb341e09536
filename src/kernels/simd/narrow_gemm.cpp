#include "kernels/narrow_gemm.h"

#include "kernels/simd/gemm_tiles.h"
#include "kernels/simd/int8_formats.h"
#include "kernels/simd/strided.h"

namespace recurra::RECURRA_ISA {
namespace {

// The depth is cut into blocks of this much, each with its own trailer. A group of columns is its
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

// Calls block(column, first depth, depths, words) for each block of each column.
template <class Format, class Block>
void pack_blocks(int64_t depth, int64_t columns, float* packed, const Block& block) {
  const int64_t stride = words_per_group<Format>(depth);
  __builtin_memset(packed, 0, ceil_div(columns, kLanes) * stride * sizeof(float));
  for (int64_t column = 0; column < columns; ++column) {
    Word* to = reinterpret_cast<Word*>(packed) + column / kLanes * stride + column % kLanes;
    for (int64_t k = 0; k < depth; k += kDepth, to += kBlockStride<Format>)
      block(column, k, at_most(depth - k, kDepth), to);
  }
}

template <class Format>
void pack(Matrix<float> b, int64_t depth, int64_t columns, float* packed) {
  pack_blocks<Format>(depth, columns, packed, [&](int64_t j, int64_t k, int64_t count, Word* to) {
    Format::pack_column(b.data + k * b.row_stride + j * b.column_stride, b.row_stride, count, to);
  });
}

template <class Format>
void pack_integers(const IntegerMatrix& b, int64_t depth, int64_t columns, float* packed) {
  pack_blocks<Format>(depth, columns, packed, [&](int64_t j, int64_t k, int64_t count, Word* to) {
    Format::pack_integers(b, j, k, count, to);
  });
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
  /// From b to a group that a later tile needs, which this one fetches into the cache.
  int64_t ahead = 0;
};

// Turns sums, which lie row by row, into results. `trailer` is the first group's. A single row has
// a copy of its own, as the loops' set-up would take longer than its work.
template <class Format, bool kIsSingle>
[[gnu::noinline]] void finish_tile(const NarrowTile& given, const Word* trailer,
                                   typename Format::Sum* sums, int64_t rows, int64_t groups) {
  if constexpr (kIsSingle) rows = 1;
  const NarrowTile tile = given;
  const Matrix<float>& start = tile.start;
  for (int64_t group = 0; group < groups; ++group, trailer += tile.group_stride) {
    const int64_t column = group * kLanes;
    const int64_t count = tile.columns - column;
    float* c = tile.c + column;
    if constexpr (requires { Format::kMarksAt; }) {
      Format::mend(tile.a, kRowStride<Format>, tile.b + group * tile.group_stride, tile.words, rows,
                   sums + group, groups);
    }
    // A copy, which the stores cannot alias.
    Ints own[Format::kTrailer + 1] = {};
    for_each_index<Format::kTrailer>(
        [&](int64_t i) RECURRA_INLINE_LAMBDA { own[i] = load<int32_t>(trailer + i * kLanes); });
    // Rounded before `start` is added, in whichever loop, so that other rows change no bit.
    const auto value = [&](int64_t row) RECURRA_INLINE_LAMBDA {
      return unfused(Format::finish(sums[row * groups + group], tile.scales[row], own));
    };
    if (count >= kLanes && start.data != nullptr && start.column_stride != 0) {
      for (int64_t row = 0; row < rows; ++row, c += tile.c_row_stride)
        store(c, value(row) + load(start.data + row * start.row_stride + column));
      continue;
    }
    for (int64_t row = 0; row < rows; ++row, c += tile.c_row_stride) {
      Floats result = value(row);
      if (start.data != nullptr) {
        const float* const from = start.data + row * start.row_stride;
        result += start.column_stride == 0 ? splat(*from) : load_up_to(from + column, count);
      }
      store_up_to(c, result, count);
    }
  }
}

template <class Format, int kRows, int kGroups>
[[gnu::noinline]] void multiply_tile(const NarrowTile& tile) {
  typename Format::Sum sums[kRows][kGroups];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    if (kRows > 2) __builtin_prefetch(tile.c + row * tile.c_row_stride, 1);
#pragma GCC unroll 8
    for (int group = 0; group < kGroups; ++group) sums[row][group] = typename Format::Sum{};
  }
  const Word* a = tile.a;
  const Word* b = tile.b;
  for (int64_t left = tile.words; left > 0; --left, a += Format::kRowWords, b += kLanes) {
    if constexpr (kRows > 1) __builtin_prefetch(b + tile.ahead, 0, 2);
    if constexpr (kRows == 1 && requires { &Format::multiply_stored; }) {
      const Ints x = splat<int32_t>(*a);
      for_each_index<kGroups>([&](int group) RECURRA_INLINE_LAMBDA {
        sums[0][group] = Format::multiply_stored(sums[0][group], x, b + group * tile.group_stride);
      });
      continue;
    }
#pragma GCC unroll 2
    for (int phase = 0; phase < Format::kRowWords; ++phase) {
      // Each phase of a high tile loads the weights anew, since no register is left to keep them.
      if constexpr (kRows > 4) b = opaque(b);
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
  finish_tile<Format, kRows == 1 && !kSavesRoom>(tile, b, &totals[0][0], kRows, kGroups);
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
    for (int64_t row = 0, turn = 0; row < rows; row += Format::kRows) {
      tile.a = all.a + row * kRowStride<Format>;
      tile.scales = all.scales + row;
      // Only the first tile of these columns waits for their weights, so all fetch the next ones.
      const int64_t next = backwards ? -1 - turn : width + turn;
      tile.ahead = width + turn < left ? next * all.group_stride : 0;
      tile.c = all.c + row * all.c_row_stride + group * kLanes;
      if (all.start.data != nullptr) {
        tile.start.data =
            all.start.data + row * all.start.row_stride + group * kLanes * all.start.column_stride;
      }
      run_tile<Format>(tile, rows - row, width);
      if (++turn == width) turn = 0;
    }
  }
}

// Some rows of a, one block of their depth, and where that goes.
struct RowBlock {
  int64_t top;
  int64_t rows;
  int64_t first;
  int64_t depth;
  Word* words;
  RowScale* scales;
};

template <class Format, class Convert>
void multiply_converted(const Product<float>& p, const Convert& convert) {
  constexpr int64_t kRows = (14 << 10) / kRowStride<Format> / 12 * 12;
  alignas(64) int32_t converted[kRows * kRowStride<Format>];
  RowScale scales[kRows];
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
    // Few rows wait on the weights, which are then read in the order of memory: all the blocks of
    // some columns.
    const int64_t blocks = ceil_div(p.depth, kDepth);
    const bool at_once = !kSavesRoom && rows <= 4 && rows * blocks <= kRows && blocks > 1;
    const auto convert_block = [&](int64_t block) {
      const int64_t at = at_once ? block * rows : 0;
      for (int64_t row = 0; at > 0 && row < rows; ++row) scales[at + row] = scales[row];
      convert(RowBlock{top, rows, block * kDepth, at_most(p.depth - block * kDepth, kDepth),
                       converted + at * kRowStride<Format>, scales + at});
    };
    for (int64_t block = 0; at_once && block < blocks; ++block) convert_block(block);
    const int64_t width = at_once ? wide_groups(1) * kLanes : p.columns;
    const int64_t strips = ceil_div(p.columns, width);
    for (int64_t strip = 0; strip < strips; ++strip) {
      const int64_t left = (p.backwards ? strips - 1 - strip : strip) * width;
      NarrowTile part = tile;
      part.b += left / kLanes * tile.group_stride;
      part.c += left;
      part.columns = at_most(p.columns - left, width);
      if (part.start.data != nullptr) part.start.data += left * part.start.column_stride;
      for (int64_t block = 0; block < blocks; ++block) {
        if (!at_once) convert_block(block);
        part.words = words_in<Format>(at_most(p.depth - block * kDepth, kDepth));
        multiply_block<Format>(part, rows, p.backwards);
        part.b += kBlockStride<Format>;
        part.start = {part.c, p.c_row_stride, 1};
        part.a += at_once ? rows * kRowStride<Format> : 0;
        part.scales += at_once ? rows : 0;
      }
    }
  }
}

// Many rows share the widening of bf16 weights: a strip at a time, for the float32 tiles, whose
// sums are the same.
[[gnu::noinline]] void multiply_widened(const Product<float>& p) {
  constexpr int64_t kGroups = kVectorBytes == 64 ? 2 : tile_groups(kTileRows);
  constexpr int64_t kGroupStride = odd_lines<float>(kDepth * kLanes);
  constexpr int64_t kMostRows = 108;
  alignas(64) float strip[kGroups * kGroupStride];
  const int64_t rows = ceil_div(p.rows, ceil_div(p.rows, kMostRows) * kTileRows) * kTileRows;
  for (int64_t top = 0; top < p.rows; top += rows) {
    const Word* block = reinterpret_cast<const Word*>(p.b.data);
    for (int64_t k = 0; k < p.depth; k += kDepth, block += kBlockStride<Bf16>) {
      for (int64_t column = 0; column < p.columns; column += kGroups * kLanes) {
        Product<float> part = part_of(p, top, rows, k, kDepth);
        part.b = {strip, kLanes, kGroupStride};
        keep_columns(part, column, kGroups * kLanes);
        for (int64_t group = 0; group * kLanes < part.columns; ++group) {
          const Word* const words = block + (column / kLanes + group) * p.b.group_stride;
          float* const wide = strip + group * kGroupStride;
          for (int64_t at = 0; at < words_in<Bf16>(part.depth) * kLanes; at += kLanes) {
            const Ints pairs = load<int32_t>(words + at);
            store(wide + 2 * at, Floats(Bf16::prepare(pairs, 0)));
            store(wide + 2 * at + kLanes, Floats(Bf16::prepare(pairs, 1)));
          }
        }
        RECURRA_ISA::multiply_block(part, 0);
      }
    }
  }
}

template <class Format>
void multiply(const Product<float>& p) {
  if constexpr (!kSavesRoom && __is_same(Format, Bf16)) {
    if (p.rows >= 10) return multiply_widened(p);
  }
  multiply_converted<Format>(p, [&](const RowBlock& block) {
    for (int64_t row = 0; block.first == 0 && row < block.rows; ++row)
      block.scales[row] = Format::scale_row(p, block.top + row);
    float gathered[kDepth];
    for (int64_t row = 0; row < block.rows; ++row) {
      const int64_t stride = p.a.column_stride;
      const float* from = p.a.data + (block.top + row) * p.a.row_stride + block.first * stride;
      if (stride != 1) {
        for (int64_t k = 0; k < block.depth; ++k) gathered[k] = from[k * stride];
        from = gathered;
      }
      Format::convert_row(from, block.depth, block.scales[row],
                          block.words + row * kRowStride<Format>);
    }
  });
}

template <class Format>
void multiply_windows(const Product<float>& p, const ByteWindows& a) {
  const auto zero = static_cast<int32_t>(p.grid->zero);
  const Ints ones = Format::prepare(splat<int32_t>(0x01010101), 0);
  multiply_converted<Format>(p, [&](const RowBlock& block) {
    const int64_t last = (ceil_div(block.depth * Format::kRowWords, kVectorBytes) - 1) * kLanes;
    for (int64_t row = 0; row < block.rows; ++row)
      store<int32_t>(block.words + row * kRowStride<Format> + last, Ints{});
    for (int64_t k = 0, count = 0; k < block.depth; k += count) {
      const int64_t skipped = (block.first + k) % a.run_length;
      const std::uint8_t* const run = a.bytes + a.runs[(block.first + k) / a.run_length] + skipped;
      count = at_most(a.run_length - skipped, block.depth - k);
      for (int64_t row = 0; row < block.rows; ++row) {
        Format::copy_bytes(run + a.starts[block.top + row], count,
                           block.words + row * kRowStride<Format>, k);
      }
    }
    const auto offsets = static_cast<int32_t>(block.depth) * (zero - Format::kRowShift);
    for (int64_t row = 0; row < block.rows; ++row) {
      const Word* const words = block.words + row * kRowStride<Format>;
      Ints sum = {};
      for (int64_t at = 0; at <= last; at += kLanes)
        sum = Format::multiply(sum, load<int32_t>(words + at), ones);
      block.scales[row] = {p.grid->scale, zero, add_lanes(sum) - offsets};
    }
  });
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
  NarrowGemmKernels table{.bf16 = kNarrow<Bf16>, .int8 = kNarrow<Int7>};
#if RECURRA_VECTOR_BYTES == 64
  table.bf16_dot = kNarrow<Bf16Dot>;
#endif
#if RECURRA_VECTOR_REGISTERS > 16 || defined(__AVX2__)
  table.int8_dot = kNarrow<Int8Dot>;
#endif
  return table;
}

template <class Format>
constexpr IntegerGemm kInteger = {kNarrow<Format>, &pack_integers<Format>,
                                  &multiply_windows<Format>};

constexpr IntegerKernels make_integer_table() {
  IntegerKernels table{
      .narrow = kInteger<Int7>,
      .widened = kInteger<Int8>,
      .span = [](const float* from, int64_t count) { return span_grid(from, 1, count); },
      .round = &round_to_grid};
#if RECURRA_VECTOR_REGISTERS > 16 || defined(__AVX2__)
  table.dot = kInteger<Int8Dot>;
#endif
  return table;
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(NarrowGemmKernels, simd::make_table())
RECURRA_KERNEL_TABLE(IntegerKernels, simd::make_integer_table())
}  // namespace recurra
