#pragma once

#include <cstdint>

#include "recurra/tensor.h"

namespace recurra {

/// A copy between two strided views, reduced once to the fewest axes and the best inner loop.
class StridedCopy {
 public:
  /// Strides count elements. The target's elements must be distinct, and none of the source's.
  StridedCopy(const Shape& shape, const Shape& from_strides, const Shape& to_strides,
              std::int64_t element_bytes);

  void operator()(const void* from, void* to) const {
    if (rank_ == kBlockRank) return block_(from, to, axes_);
    walk(0, static_cast<const char*>(from), static_cast<char*>(to));
  }

  struct Axis {
    std::int64_t size;
    std::int64_t from_stride_bytes;
    std::int64_t to_stride_bytes;
  };
  static constexpr int kBlockRank = 3;
  /// Copies the kBlockRank innermost axes, none of them empty.
  using Block = void (*)(const void* from, void* to, const Axis* axes);

 private:
  void merge_axes();
  /// May reorder the axes.
  Block choose_block(std::int64_t element_bytes);
  void walk(int axis, const char* from, char* to) const;

  Block block_ = nullptr;
  int rank_ = 0;
  Axis axes_[Shape::kMaxRank] = {};
};

/// The inner loops of StridedCopy. "Words" are elements of four bytes.
struct CopyKernels {
  using Block = StridedCopy::Block;
  static constexpr std::int64_t kLineWords = 16;

  /// Any strides, by the logarithm of the element size.
  Block elements[4];
  /// The last axis is dense on both sides, and its size is in bytes: at least 4, 8, 16, 32 or 64.
  Block rows[5];
  /// The same, through memcpy.
  Block long_rows;
  /// The last axis repeats one word into a dense row of at least 4 or 8.
  Block fill[2];
  /// Words; the last axis is dense in the target and the one before in the source. Both have
  /// at least 4, and the last at least 4 or 8.
  Block transpose[2];
  /// The same, a whole cache line of each side at a time. Both have at least kLineWords.
  Block transpose_lines;
  /// The same, where the last axis has 2 words and the target is dense over both.
  Block interleave;
  /// As `transpose`, for at least 8 by 8 single bytes. May be null.
  Block transpose_bytes;
  /// The same, for elements of two words. May be null.
  Block transpose_pairs;
  /// The last axis takes every other word into a dense row of at least 8.
  Block every_other;
  /// The same, taking words backwards.
  Block reverse;
};

}  // namespace recurra
