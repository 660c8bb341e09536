#include "kernels/copy.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/locks.h"
#include "kernels/isa.h"

namespace recurra {
namespace {

using std::int64_t;

constexpr int64_t kWordBytes = 4;
/// From here on, memcpy's aligned stores make up for the call.
constexpr int64_t kLongRowBytes = 2048;
/// Rows this far apart share a few cache sets, and evict each other before they are read again.
constexpr int64_t kAliasingBytes = 1024;

int floor_log2(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value))) - 1;
}

}  // namespace

StridedCopy::StridedCopy(const Shape& shape, const Shape& from_strides, const Shape& to_strides,
                         int64_t element_bytes) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0) {
      rank_ = kBlockRank;
      block_ = [](const void*, void*, const Axis*) {};
      return;
    }
    if (shape[axis] == 1) continue;
    const Axis next{shape[axis], from_strides[axis] * element_bytes,
                    to_strides[axis] * element_bytes};
    int at = rank_++;  // Ordered so that the target is written front to back.
    for (; at > 0 && std::abs(axes_[at - 1].to_stride_bytes) < std::abs(next.to_stride_bytes);
         --at) {
      axes_[at] = axes_[at - 1];
    }
    axes_[at] = next;
  }
  merge_axes();
  for (; rank_ < kBlockRank; ++rank_) {
    std::copy_backward(axes_, axes_ + rank_, axes_ + rank_ + 1);
    axes_[0] = {1, 0, 0};
  }
  block_ = choose_block(element_bytes);
}

void StridedCopy::merge_axes() {
  const int count = std::exchange(rank_, 0);
  for (int index = 0; index < count; ++index) {
    Axis axis = axes_[index];
    if (rank_ > 0 && axes_[rank_ - 1].from_stride_bytes == axis.from_stride_bytes * axis.size &&
        axes_[rank_ - 1].to_stride_bytes == axis.to_stride_bytes * axis.size) {
      axis.size *= axes_[--rank_].size;
    }
    axes_[rank_++] = axis;
  }
}

StridedCopy::Block StridedCopy::choose_block(int64_t element_bytes) {
  const CopyKernels& table = *once([] { return &kernels<CopyKernels>(); });
  Axis& inner = axes_[rank_ - 1];
  Axis& outer = axes_[rank_ - 2];
  const bool dense_target = inner.to_stride_bytes == element_bytes;
  const int64_t row_bytes = inner.size * element_bytes;
  if (dense_target && inner.from_stride_bytes == element_bytes && row_bytes >= kWordBytes) {
    inner.size = row_bytes;
    return row_bytes >= kLongRowBytes ? table.long_rows
                                      : table.rows[std::min(floor_log2(row_bytes) - 2, 4)];
  }
  if (dense_target && element_bytes == 1 && inner.from_stride_bytes == 0 && outer.size == 1) {
    return [](const void* from, void* to, const Axis* axes) {
      std::memset(to, *static_cast<const char*>(from), axes[kBlockRank - 1].size);
    };
  }
  if (dense_target && element_bytes == kWordBytes) {
    if (inner.from_stride_bytes == 0 && inner.size >= 4) return table.fill[inner.size >= 8 ? 1 : 0];
    Axis* across = std::find_if(axes_, &inner, [](const Axis& axis) {
      return axis.from_stride_bytes == kWordBytes && axis.size >= 4;
    });
    if (across != &inner && inner.size >= 4) {
      std::rotate(across, across + 1, &inner);
      if (inner.from_stride_bytes % kAliasingBytes == 0 &&
          std::min(inner.size, outer.size) >= CopyKernels::kLineWords)
        return table.transpose_lines;
      return table.transpose[inner.size >= 8 ? 1 : 0];
    }
    if (across == &outer && inner.size == 2 && outer.to_stride_bytes == row_bytes)
      return table.interleave;
    if (inner.from_stride_bytes == 2 * kWordBytes && inner.size >= 8) return table.every_other;
    if (inner.from_stride_bytes == -kWordBytes && inner.size >= 8) return table.reverse;
  }
  if (dense_target && outer.from_stride_bytes == element_bytes &&
      std::min(inner.size, outer.size) >= 8) {
    const Block transpose = element_bytes == 1   ? table.transpose_bytes
                            : element_bytes == 8 ? table.transpose_pairs
                                                 : nullptr;
    if (transpose != nullptr) return transpose;
  }
  // A short inner loop is mostly overhead.
  if (inner.size < 8 && outer.size > inner.size) std::swap(inner, outer);
  return table.elements[floor_log2(element_bytes)];
}

void StridedCopy::walk(int axis, const char* from, char* to) const {
  if (axis == rank_ - kBlockRank) return block_(from, to, axes_ + axis);
  const auto [size, from_stride_bytes, to_stride_bytes] = axes_[axis];
  for (int64_t i = 0; i < size; ++i) {
    walk(axis + 1, from + i * from_stride_bytes, to + i * to_stride_bytes);
  }
}

}  // namespace recurra
