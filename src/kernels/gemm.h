#pragma once

#include <cstdint>

namespace recurra {

/// Element (i, j) is data[i * row_stride + j * column_stride].
template <class T>
struct Matrix {
  const T* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// The right-hand matrix of a product, as the register tiles read it: columns in groups of one
/// vector. Element (k, j) is data[k * row_stride + j / lanes * group_stride + j % lanes]. `pack`
/// makes one; so is any row-major matrix, with group_stride = lanes. A partial last group is read
/// no further than its last column.
template <class T>
struct Panels {
  const T* data;
  std::int64_t row_stride;
  std::int64_t group_stride;
};

/// The 256 numbers scale * (byte - zero), where `zero` is a byte too.
struct ByteGrid {
  float scale;
  float zero;
};

/// The depth of a product whose strip of b still fits the cache.
template <class T>
inline constexpr std::int64_t kLongestChain = 2048 / sizeof(T);

/// c = start + a * b, where a is [rows, depth] and b is [depth, columns]. Every tile sums in the
/// same order, so a row's result does not depend on the rows beside it.
template <class T>
struct Product {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Matrix<T> a;
  Panels<T> b;
  T* c;
  std::int64_t c_row_stride;
  /// Null data means zero. Strides {0, 1} give a bias per column, {1, 0} one per row, and c's own
  /// accumulate. The column stride is 0 or 1.
  Matrix<T> start = {};
  /// Walk the columns from the last, to reuse what the previous product left in the cache.
  bool backwards = false;
  /// What the int8 kernels round a to. Null gives each row the grid that spans it.
  const ByteGrid* grid = nullptr;
  /// `multiply` sums the depth in chains, each in order from zero, and adds those up in order. This
  /// is their length: at most kLongestChain, below `depth`, and at least half of a depth that one
  /// chain could hold. 0 takes the fewest, as the narrow kernels and a build for inference must.
  std::int64_t chain = 0;
};

/// `count` products of one row each, all with a b of their own: row i of c is row i of start, plus
/// row i of a times the matrix that begins i * b_stride after b. Either b has dense rows, or
/// it has dense columns and a dense rows.
template <class T>
struct RowProducts {
  std::int64_t count;
  std::int64_t columns;
  std::int64_t depth;
  Matrix<T> a;
  Matrix<T> b;
  std::int64_t b_stride;
  T* c;
  std::int64_t c_row_stride;
  Matrix<T> start;
};

/// Single-threaded. T is float or double.
template <class T>
struct GemmKernels {
  std::int64_t lanes;
  /// The elements that `pack` writes.
  std::int64_t (*packed_elements)(std::int64_t depth, std::int64_t columns);
  /// Lays out b, of any strides, group after group; the last group is padded with zeros.
  void (*pack)(Matrix<T> b, std::int64_t depth, std::int64_t columns, T* packed);
  /// Describes what `pack` wrote. Columns from g * lanes on start at data + g * group_stride.
  Panels<T> (*panels)(const T* packed, std::int64_t depth);
  void (*multiply)(const Product<T>& product);
  /// c = start + a * b for a b of any strides that is used once: `b` replaces `product.b`. It packs
  /// blocks of a and b on the stack where that pays. With few rows and b transposed it takes dot
  /// products, which sum in another order.
  void (*multiply_unpacked)(const Product<T>& product, Matrix<T> b);
  /// Takes dot products if b is transposed, and otherwise sums in the order of `multiply`.
  void (*multiply_rows)(const RowProducts<T>& products);
};

}  // namespace recurra
