// The copies around recurrent cells are small, so the edges matter most. Each loop here ends on a
// whole piece that overlaps the one before, rather than on single elements.

#include "kernels/copy.h"

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {
namespace {

using Axis = StridedCopy::Axis;

template <int kCount, class T>
struct WordsOf {
  using Type [[gnu::vector_size(4 * kCount)]] = T;
};
template <int kCount, class T = float>
using Words = typename WordsOf<kCount, T>::Type;
/// Wider pieces than this would straddle cache lines more often than not.
constexpr int kWide = kLanes >= 8 ? 8 : 4;

template <class T>
[[gnu::always_inline]] inline T read(const char* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
[[gnu::always_inline]] inline void write(char* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

/// Calls body(start) for pieces that cover [0, size), which is at least one piece.
template <class Body>
[[gnu::always_inline]] inline void cover(int64_t size, int64_t piece, const Body& body) {
  const int64_t last = size - piece;
  for (int64_t start = 0; start < last; start += piece) body(start);
  body(last);
}

template <class Body>
[[gnu::always_inline]] inline void along(Axis axis, const void* from, void* to, const Body& body) {
  for (int64_t i = 0; i < axis.size; ++i) {
    body(static_cast<const char*>(from) + i * axis.from_stride_bytes,
         static_cast<char*>(to) + i * axis.to_stride_bytes);
  }
}

/// Calls body(from, to, last axis) for each row.
template <class Body>
[[gnu::always_inline]] inline void each_row(const void* from, void* to, const Axis* axes,
                                            const Body& body) {
  const Axis rows = axes[1];
  const Axis row = axes[2];
  along(axes[0], from, to, [&](const char* plane_from, char* plane_to) {
    along(rows, plane_from, plane_to,
          [&](const char* source, char* target) { body(source, target, row); });
  });
}

template <int kBytes>
void copy_elements(const void* from, void* to, const Axis* axes) {
  each_row(from, to, axes, [](const char* source, char* target, const Axis& row) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < row.size; ++i) {
      __builtin_memcpy(target + i * row.to_stride_bytes, source + i * row.from_stride_bytes,
                       kBytes);
    }
  });
}

template <int kBytes>
void copy_rows(const void* from, void* to, const Axis* axes) {
  constexpr int kMove = kBytes < 4 * kWide ? kBytes : 4 * kWide;
  each_row(from, to, axes, [](const char* source, char* target, const Axis& row) {
    cover(row.size, kBytes, [&](int64_t at) {
#pragma GCC unroll 4
      for (int part = 0; part < kBytes; part += kMove) {
        write(target + at + part, read<Words<kMove / 4>>(source + at + part));
      }
    });
  });
}

void copy_long_rows(const void* from, void* to, const Axis* axes) {
  each_row(from, to, axes, [](const char* source, char* target, const Axis& row) {
    __builtin_memcpy(target, source, row.size);
  });
}

template <int kCount>
void fill_rows(const void* from, void* to, const Axis* axes) {
  each_row(from, to, axes, [](const char* source, char* target, const Axis& row) {
    const auto run = Words<kCount, int32_t>{} + read<int32_t>(source);
    cover(row.size, kCount, [&](int64_t at) { write(target + 4 * at, run); });
  });
}

/// Alternates the first or last two words of each four of `a` and `b`.
template <int kFrom, class V>
[[gnu::always_inline]] inline V zip(V a, V b) {
  if constexpr (sizeof(V) == 16) {
    return __builtin_shufflevector(a, b, kFrom, kFrom + 4, kFrom + 1, kFrom + 5);
  } else {
    return __builtin_shufflevector(a, b, kFrom, kFrom + 8, kFrom + 1, kFrom + 9, kFrom + 4,
                                   kFrom + 12, kFrom + 5, kFrom + 13);
  }
}

/// Transposes four words of each of kCount source rows. Rows i and i + 4 share a vector, so that
/// no shuffle crosses its halves.
template <int kCount>
[[gnu::always_inline]] inline void transpose_four(const char* from, int64_t from_stride, char* to,
                                                  int64_t to_stride) {
  const auto row = [&](int i) {
    const auto low = read<Words<4>>(from + i * from_stride);
    if constexpr (kCount == 4) {
      return low;
    } else {
      const auto high = read<Words<4>>(from + (i + 4) * from_stride);
#if defined(__AVX2__)
      return Words<8>(_mm256_set_m128(high, low));
#else
      return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
#endif
    }
  };
  const Words<kCount> rows[] = {row(0), row(1), row(2), row(3)};
  const Words<kCount> even[] = {zip<0>(rows[0], rows[2]), zip<2>(rows[0], rows[2])};
  const Words<kCount> odd[] = {zip<0>(rows[1], rows[3]), zip<2>(rows[1], rows[3])};
  write(to, zip<0>(even[0], odd[0]));
  write(to + to_stride, zip<2>(even[0], odd[0]));
  write(to + 2 * to_stride, zip<0>(even[1], odd[1]));
  write(to + 3 * to_stride, zip<2>(even[1], odd[1]));
}

/// The same for four source rows of elements of two words.
[[gnu::always_inline]] inline void transpose_four_pairs(const char* from, int64_t from_stride,
                                                        char* to, int64_t to_stride) {
  for_each_index<4>([&](int64_t square) RECURRA_INLINE_LAMBDA {
    const int64_t row = square / 2 * 2;
    const int64_t column = square % 2 * 2;
    const auto first = read<Words<4>>(from + column * from_stride + 8 * row);
    const auto second = read<Words<4>>(from + (column + 1) * from_stride + 8 * row);
    char* const corner = to + row * to_stride + 8 * column;
    write(corner, __builtin_shufflevector(first, second, 0, 1, 4, 5));
    write(corner + to_stride, __builtin_shufflevector(first, second, 2, 3, 6, 7));
  });
}

template <int kCount, int kBytes = 4>
void transposing_copy(const void* from, void* to, const Axis* axes) {
  // So many source rows that their cache lines last until they have been read to the end.
  constexpr int64_t kBand = 64;
  constexpr auto kTranspose = kBytes == 4 ? transpose_four<kCount> : transpose_four_pairs;
  const int64_t rows = axes[1].size;
  const int64_t columns = axes[2].size;
  const int64_t to_stride = axes[1].to_stride_bytes;
  const int64_t from_stride = axes[2].from_stride_bytes;
  along(axes[0], from, to, [&](const char* source, char* target) {
    for (int64_t first = 0, width = 0; first < columns; first += width) {
      width = columns - first < 2 * kBand ? columns - first : kBand;
      cover(rows, 4, [&](int64_t row) {
        const char* band_from = source + kBytes * row + first * from_stride;
        char* band_to = target + kBytes * first + row * to_stride;
        cover(width, kCount, [&](int64_t column) RECURRA_INLINE_LAMBDA {
          kTranspose(band_from + column * from_stride, from_stride, band_to + kBytes * column,
                     to_stride);
        });
      });
    }
  });
}

void transpose_lines(const void* from, void* to, const Axis* axes) {
  constexpr int64_t kTile = CopyKernels::kLineWords;
  const int64_t rows = axes[1].size;
  const int64_t columns = axes[2].size;
  const int64_t to_stride = axes[1].to_stride_bytes;
  const int64_t from_stride = axes[2].from_stride_bytes;
  along(axes[0], from, to, [&](const char* source, char* target) {
    cover(rows, kTile, [&](int64_t top) {
      cover(columns, kTile, [&](int64_t left) RECURRA_INLINE_LAMBDA {
        for (int64_t column = left; column < left + kTile; column += kWide) {
          for (int64_t row = top; row < top + kTile; row += 4) {
            transpose_four<kWide>(source + 4 * row + column * from_stride, from_stride,
                                  target + 4 * column + row * to_stride, to_stride);
          }
        }
      });
    });
  });
}

void interleave(const void* from, void* to, const Axis* axes) {
  const int64_t pairs = axes[1].size;
  const int64_t apart = axes[2].from_stride_bytes;
  along(axes[0], from, to, [&](const char* source, char* target) {
    cover(pairs, 4, [&](int64_t at) {
      const auto first = read<Words<4>>(source + 4 * at);
      const auto second = read<Words<4>>(source + apart + 4 * at);
      write(target + 8 * at, zip<0>(first, second));
      write(target + 8 * at + 16, zip<2>(first, second));
    });
  });
}

void transpose_bytes(const void* from, void* to, const Axis* axes) {
  using Bytes [[gnu::vector_size(16)]] = std::uint8_t;
  using Halves [[gnu::vector_size(16)]] = std::uint64_t;
  const auto low = [](Bytes a, Bytes b) {
    return __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  };
  const auto high = [](Bytes a, Bytes b) {
    return __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                                   31);
  };
  const int64_t rows = axes[1].size;
  const int64_t columns = axes[2].size;
  const int64_t to_stride = axes[1].to_stride_bytes;
  const int64_t from_stride = axes[2].from_stride_bytes;
  along(axes[0], from, to, [&](const char* source, char* target) {
    cover(rows, 8, [&](int64_t row) {
      cover(columns, 8, [&](int64_t column) RECURRA_INLINE_LAMBDA {
        const auto line = [&](int i) {
          return Bytes(Halves{read<std::uint64_t>(source + row + (column + i) * from_stride), 0});
        };
        // Three perfect shuffles of 64 bytes transpose them.
        Bytes v[4];
        for_each_index<4>([&](int i) RECURRA_INLINE_LAMBDA { v[i] = low(line(i), line(i + 4)); });
        const Bytes w[] = {low(v[0], v[2]), high(v[0], v[2]), low(v[1], v[3]), high(v[1], v[3])};
        const Bytes x[] = {low(w[0], w[2]), high(w[0], w[2]), low(w[1], w[3]), high(w[1], w[3])};
        for_each_index<8>([&](int i) RECURRA_INLINE_LAMBDA {
          write<std::uint64_t>(target + column + (row + i) * to_stride, Halves(x[i / 2])[i % 2]);
        });
      });
    });
  });
}

void every_other(const void* from, void* to, const Axis* axes) {
  each_row(from, to, axes, [](const char* source, char* target, const Axis& row) {
    cover(row.size, 4, [&](int64_t at) {
      // The second read starts a word early, so as to end on the last word wanted.
      write(target + 4 * at,
            __builtin_shufflevector(read<Words<4>>(source + 8 * at),
                                    read<Words<4>>(source + 8 * at + 12), 0, 2, 5, 7));
    });
  });
}

void reverse(const void* from, void* to, const Axis* axes) {
  each_row(from, to, axes, [](const char* source, char* target, const Axis& row) {
    cover(row.size, 4, [&](int64_t at) {
      const auto words = read<Words<4>>(source - 4 * (at + 3));
      write(target + 4 * at, __builtin_shufflevector(words, words, 3, 2, 1, 0));
    });
  });
}

constexpr CopyKernels kCopyKernels = {
    .elements = {copy_elements<1>, copy_elements<2>, copy_elements<4>, copy_elements<8>},
    .rows = {copy_rows<4>, copy_rows<8>, copy_rows<16>, copy_rows<32>, copy_rows<64>},
    .long_rows = copy_long_rows,
    .fill = {fill_rows<4>, fill_rows<kWide>},
    .transpose = {transposing_copy<4>, transposing_copy<kWide>},
    .transpose_lines = transpose_lines,
    .interleave = interleave,
    .transpose_bytes = kSavesRoom ? nullptr : transpose_bytes,
    .transpose_pairs = kSavesRoom ? nullptr : transposing_copy<4, 8>,
    .every_other = every_other,
    .reverse = reverse};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(CopyKernels, simd::kCopyKernels)

}  // namespace recurra
