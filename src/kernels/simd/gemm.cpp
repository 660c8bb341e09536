#include "kernels/gemm.h"

#include "kernels/simd/fold.h"
#include "kernels/simd/gemm_tiles.h"
#include "kernels/simd/transpose.h"

namespace recurra::RECURRA_ISA {
namespace {

// The bytes of a that one block may hold in L2, beside the b and c that stream through.
constexpr int64_t kBlockBytes = 192 << 10;
constexpr int kMostShallow = 4;

template <class T>
int64_t group_stride(int64_t depth) {
  return odd_lines<T>(depth * kLanesOf<T>);
}

template <class T>
int64_t packed_elements(int64_t depth, int64_t columns) {
  return ceil_div(columns, kLanesOf<T>) * group_stride<T>(depth);
}

template <class T>
Panels<T> panels(const T* packed, int64_t depth) {
  return {packed, kLanesOf<T>, group_stride<T>(depth)};
}

template <class T>
void pack_rows(Matrix<T> b, int64_t depth, int64_t columns, T* packed) {
  constexpr int64_t kWidth = kLanesOf<T>;
  constexpr int64_t kRows = 8;  // at a time, so that both sides move in whole cache lines
  const int64_t stride = group_stride<T>(depth);
  for (int64_t first = 0; first < depth; first += kRows) {
    const int64_t last = at_most(first + kRows, depth);
    for (int64_t column = 0; column < columns; column += kWidth) {
      T* const group = packed + column / kWidth * stride;
      for (int64_t k = first; k < last; ++k) {
        store(group + k * kWidth, load_up_to(b.data + k * b.row_stride + column, columns - column));
      }
    }
  }
}

template <class T>
void pack(Matrix<T> b, int64_t depth, int64_t columns, T* packed) {
  constexpr int64_t kWidth = kLanesOf<T>;
  if (b.column_stride == 1) {
    pack_rows(b, depth, columns, packed);
    return;
  }
  for (int64_t column = 0; column < columns; column += kWidth, packed += group_stride<T>(depth)) {
    const T* const from = b.data + column * b.column_stride;
    const int64_t width = at_most(columns - column, kWidth);
    int64_t k = 0;
    for (; b.row_stride == 1 && k + kWidth <= depth; k += kWidth) {
      Vec<T> square[kWidth];
#pragma GCC unroll 16
      for (int lane = 0; lane < kWidth; ++lane) {
        square[lane] = lane < width ? load(from + lane * b.column_stride + k) : Vec<T>{};
      }
      transpose<T>(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kWidth; ++lane) store(packed + (k + lane) * kWidth, square[lane]);
    }
    for (; k < depth; ++k) {
      for (int64_t lane = 0; lane < kWidth; ++lane) {
        packed[k * kWidth + lane] =
            lane < width ? from[k * b.row_stride + lane * b.column_stride] : 0;
      }
    }
  }
}

// The size of the equal parts, none over `most`, that `size` splits into.
int64_t even_part(int64_t size, int64_t most) {
  if (size <= most) return size;
  const int64_t parts = ceil_div(size, most);
  return ceil_div(size, parts);
}

// For a weight gradient, where a is stored by columns. A tile would use a few bytes of each cache
// line that it loads, so blocks of a are first copied into the order in which tiles read them.
template <class T>
[[gnu::noinline]] void multiply_transposed(const Product<T>& p) {
  constexpr int64_t kRows = 8 * kTileRows;
  constexpr int64_t kDepth = 1024 / sizeof(T);
  alignas(64) T block[kRows * kDepth];
  const int64_t depth = even_part(p.depth, kDepth);
  for (int64_t k = 0; k < p.depth; k += depth) {
    for (int64_t row = 0; row < p.rows; row += kRows) {
      Product<T> part = part_of(p, row, kRows, k, depth);
      for (int64_t j = 0; j < part.depth; ++j) {
        const T* const from = part.a.data + j * p.a.column_stride;
        // These lines lie too far apart for the CPU to fetch them ahead.
        for (int64_t i = 0; !kSavesRoom && i <= kRows; i += 64 / sizeof(T))
          __builtin_prefetch(from + 8 * p.a.column_stride + i);
        int64_t i = 0;
        for (; i + kTileRows <= part.rows; i += kTileRows) {
          __builtin_memcpy(block + i * depth + j * kTileRows, from + i, kTileRows * sizeof(T));
        }
        for (int64_t r = i; r < part.rows; ++r) block[i * depth + j * kTileRows + r - i] = from[r];
      }
      part.a = {block, 1, kTileRows};
      multiply_large_block(part, depth * kTileRows);
    }
  }
}

// For the weight gradient of a few tokens. Tiles would be over as soon as they began, so it writes
// whole rows instead.
template <class T, int kDepth = 1>
[[gnu::noinline]] void multiply_shallow(const Product<T>& given) {
  if constexpr (kDepth < kMostShallow) {
    if (given.depth > kDepth) return multiply_shallow<T, kDepth + 1>(given);
  }
  constexpr int64_t kWidth = kLanesOf<T>;
  const Product<T> p = given;
  for (int64_t row = 0; row < p.rows; ++row) {
    Vec<T> xs[kDepth];
    for_each_index<kDepth>([&](int k) RECURRA_INLINE_LAMBDA {
      xs[k] = splat(p.a.data[row * p.a.row_stride + k * p.a.column_stride]);
    });
    const T* b = p.b.data;
    const auto write = [&](int64_t column, int64_t count) RECURRA_INLINE_LAMBDA {
      Vec<T> sum = {};
      for_each_index<kDepth>([&](int k) RECURRA_INLINE_LAMBDA {
        sum += xs[k] * load_up_to(b + k * p.b.row_stride, count);
      });
      if (p.start.data != nullptr) {
        const T* const start = p.start.data + row * p.start.row_stride;
        sum += p.start.column_stride == 0 ? splat(*start) : load_up_to(start + column, count);
      }
      store_up_to(p.c + row * p.c_row_stride + column, sum, count);
    };
    int64_t column = 0;
    for (; column + kWidth <= p.columns; column += kWidth, b += p.b.group_stride)
      write(column, kWidth);
    if (column < p.columns) write(column, p.columns - column);
  }
}

template <class T>
void multiply(const Product<T>& p) {
  constexpr int64_t kDepth = kLongestChain<T>;
  constexpr int64_t kFewRows = 4 * kTileRows;
  if (p.depth <= kDepth && p.rows <= kFewRows) {
    multiply_block(p, 0);
    return;
  }
  if constexpr (!kSavesRoom && sizeof(T) == 4) {
    if (p.depth > 0 && p.depth <= kMostShallow && p.columns >= 4 * kLanes)
      return multiply_shallow(p);
  }
  if (p.a.row_stride == 1 && p.a.column_stride > 16 && p.depth > 32 && p.rows > 1) {
    multiply_transposed(p);
    return;
  }
  const int64_t depth = first_chain(p, even_part(p.depth, kDepth));
  // A shallow product is bound by its writes to c, which are quickest a few rows at a time.
  const int64_t rows =
      depth * p.columns * static_cast<int64_t>(sizeof(T)) <= kBlockBytes / 2 || depth <= 32
          ? kFewRows / 2
          : kBlockBytes / (depth * sizeof(T)) / kTileRows * kTileRows;
  const int64_t parts = depth == 0 ? 1 : ceil_div(p.depth, depth);
  for (int64_t row = 0, count = 0; row < p.rows; row += count) {
    count = p.rows - row < rows + kTileRows ? p.rows - row : rows;
    for (int64_t part = 0; part < parts; ++part)
      multiply_large_block(part_of(p, row, count, part * depth, depth), 0);
  }
}

// One vector of c's row: dot products of a row of a with columns of b, both read along the depth.
template <class T, bool kPartial>
Vec<T> dot_group(const T* a, const T* b, int64_t b_stride, int64_t depth, int64_t width) {
  constexpr int kWidth = kLanesOf<T>;
  Vec<T> sums[kWidth] = {};
  const auto add = [&](int64_t k, auto read) {
    const Vec<T> x = read(a + k);
#pragma GCC unroll 16
    for (int lane = 0; lane < kWidth; ++lane) {
      if (!kPartial || lane < width) sums[lane] += x * read(b + lane * b_stride + k);
    }
  };
  int64_t k = 0;
  for (; k + kWidth <= depth; k += kWidth) add(k, [](const T* from) { return load(from); });
  if (k < depth) add(k, [&](const T* from) { return load_first(from, depth - k); });
  return fold_each<T>(sums, [](Vec<T> x, Vec<T> y) { return x + y; });
}

template <class T>
void multiply_by_dots(const Product<T>& p, Matrix<T> b) {
  constexpr int64_t kWidth = kLanesOf<T>;
  for (int64_t column = 0; column < p.columns; column += kWidth) {
    const int64_t width = p.columns - column;
    const auto dot = width < kWidth ? &dot_group<T, true> : &dot_group<T, false>;
    for (int64_t row = 0; row < p.rows; ++row) {
      Vec<T> sum = dot(p.a.data + row * p.a.row_stride, b.data + column * b.column_stride,
                       b.column_stride, p.depth, width);
      if (p.start.data != nullptr) {
        const T* const start = p.start.data + row * p.start.row_stride;
        sum += p.start.column_stride == 0 ? splat(*start) : load_up_to(start + column, width);
      }
      store_up_to(p.c + row * p.c_row_stride + column, sum, width);
    }
  }
}

template <class T>
[[gnu::noinline]] void multiply_by_strips(const Product<T>& p, Matrix<T> b) {
  constexpr int64_t kColumns = 4 * kLanesOf<T>;
  constexpr int64_t kDepth = 256;
  constexpr int64_t kRows = 32 * kTileRows;
  alignas(64) T strip[kColumns * (kDepth + 8)];
  const int64_t depth = even_part(p.depth, kDepth);
  for (int64_t row = 0; row < p.rows; row += kRows) {
    for (int64_t k = 0; k < p.depth; k += depth) {
      for (int64_t column = 0; column < p.columns; column += kColumns) {
        Product<T> part = part_of(p, row, kRows, k, depth);
        keep_columns(part, column, kColumns);
        pack<T>(
            {b.data + k * b.row_stride + column * b.column_stride, b.row_stride, b.column_stride},
            part.depth, part.columns, strip);
        part.b = panels<T>(strip, part.depth);
        multiply_block(part, 0);
      }
    }
  }
}

// For one dense column, such as the head of a model with one output: a dot product for each row.
template <class T>
void multiply_column(const Product<T>& p, const T* b) {
  constexpr int64_t kWidth = kLanesOf<T>;
  const int64_t whole = p.depth / kWidth * kWidth;
  for (int64_t row = 0; row < p.rows; ++row) {
    const T* const a = p.a.data + row * p.a.row_stride;
    Vec<T> sums = {};
    for (int64_t k = 0; k < whole; k += kWidth) sums += load(a + k) * load(b + k);
    if (const int64_t rest = p.depth - whole; rest > 0)
      sums += load_first(a + whole, rest) * load_first(b + whole, rest);
    const T sum = fold_lanes<T>(sums, FoldSum{});
    p.c[row * p.c_row_stride] =
        p.start.data == nullptr ? sum : sum + p.start.data[row * p.start.row_stride];
  }
}

template <class T>
[[gnu::noinline]] void multiply_columns(const Product<T>& product, Matrix<T> b) {
  Product<T> p = product;
  p.b = {b.data, 0, 0};
  const bool reads_in_place = p.rows <= 3 * kTileRows || p.depth <= 32 || b.row_stride <= 64;
  if (b.row_stride == 1 && p.a.column_stride == 1 && p.depth >= kLanesOf<T> &&
      (p.rows <= 4 || p.columns <= 2)) {
    multiply_by_dots(p, b);
  } else if (p.depth == 0 || ((b.column_stride == 1 || p.columns == 1) && reads_in_place)) {
    p.b = {b.data, b.row_stride, kLanesOf<T>};
    multiply(p);
  } else {
    multiply_by_strips(p, b);
  }
}

template <class T>
void multiply_unpacked(const Product<T>& p, Matrix<T> b) {
  if (p.columns == 1 && b.row_stride == 1 && p.a.column_stride == 1 && p.depth >= 4) {
    multiply_column(p, b.data);
  } else {
    multiply_columns(p, b);
  }
}

// kCount products of one row, for kGroups vectors of columns: together they have enough sums to
// hide the FMA's latency. One group alone may be partial.
template <class T, int kCount, int kGroups>
void multiply_some_rows(const RowProducts<T>& p, int64_t first, int64_t column) {
  constexpr int64_t kWidth = kLanesOf<T>;
  const int64_t width = kGroups > 1 ? kWidth : at_most(p.columns - column, kWidth);
  const T* a = p.a.data + first * p.a.row_stride;
  const T* b = p.b.data + first * p.b_stride + column;
  Vec<T> sums[kCount][kGroups] = {};
  for (int64_t k = 0; k < p.depth; ++k, a += p.a.column_stride, b += p.b.row_stride) {
    for_each_index<kCount>([&](int index) RECURRA_INLINE_LAMBDA {
      const Vec<T> x = splat(a[index * p.a.row_stride]);
      for_each_index<kGroups>([&](int group) RECURRA_INLINE_LAMBDA {
        sums[index][group] += x * load_up_to(b + index * p.b_stride + group * kWidth, width);
      });
    });
  }
  for_each_index<kCount * kGroups>([&](int tile) RECURRA_INLINE_LAMBDA {
    const int64_t row = first + tile / kGroups;
    const int64_t left = column + tile % kGroups * kWidth;
    Vec<T> sum = sums[tile / kGroups][tile % kGroups];
    if (p.start.data != nullptr) {
      const T* const start = p.start.data + row * p.start.row_stride;
      sum += p.start.column_stride == 0 ? splat(*start) : load_up_to(start + left, width);
    }
    store_up_to(p.c + row * p.c_row_stride + left, sum, width);
  });
}

template <class T, int kCount = 4>
void multiply_rows(const RowProducts<T>& p, int64_t first) {
  constexpr int64_t kWidth = kLanesOf<T>;
  for (; first + kCount <= p.count; first += kCount) {
    int64_t column = 0;
    for (; column + 2 * kWidth <= p.columns; column += 2 * kWidth) {
      multiply_some_rows<T, kCount, 2>(p, first, column);
    }
    for (; column < p.columns; column += kWidth) multiply_some_rows<T, kCount, 1>(p, first, column);
  }
  if constexpr (kCount > 1) multiply_rows<T, kCount / 2>(p, first);
}

template <class T>
void multiply_all_rows(const RowProducts<T>& p) {
  // Strips of several products at once would come slowly from beyond the cache.
  const bool streams = p.columns >= 4 * kLanesOf<T> &&
                       p.count * p.depth * p.columns >= 2 * kBlockBytes / int64_t{sizeof(T)};
  if (p.b.column_stride == 1 && (kSavesRoom || !streams)) return multiply_rows(p, 0);
  Product<T> one{1, p.columns, p.depth, p.a, {}, p.c, 0, p.start};
  Matrix<T> b = p.b;
  for (int64_t index = 0; index < p.count; ++index) {
    if (!kSavesRoom && b.column_stride == 1) {
      one.b = {b.data, b.row_stride, kLanesOf<T>};
      multiply_block(one, 0);
    } else {
      multiply_by_dots(one, b);
    }
    one.a.data += p.a.row_stride;
    one.c += p.c_row_stride;
    one.start.data += p.start.row_stride;
    b.data += p.b_stride;
  }
}

template <class T>
constexpr GemmKernels<T> kGemm = {kLanesOf<T>,          &packed_elements<T>, &pack<T>,
                                  &panels<T>,           &multiply<T>,        &multiply_unpacked<T>,
                                  &multiply_all_rows<T>};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(GemmKernels<float>, simd::kGemm<float>)
RECURRA_KERNEL_TABLE(GemmKernels<double>, simd::kGemm<double>)
}  // namespace recurra
