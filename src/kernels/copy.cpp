#include "kernels/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace recurra {
namespace {

using Axis = StridedCopy::Axis;
using std::int64_t;

// An element of any type of this size.
template <int kBytes>
struct [[gnu::may_alias]] Element {
  unsigned char bytes[kBytes];
};

template <class T>
void copy_any(const void* from, void* to, const Axis& outer, const Axis& inner) {
  const Axis rows = outer;
  const Axis columns = inner;
  for (int64_t i = 0; i < rows.size; ++i) {
    const T* source = static_cast<const T*>(from) + i * rows.from_stride;
    T* target = static_cast<T*>(to) + i * rows.to_stride;
    for (int64_t j = 0; j < columns.size; ++j) {
      target[j * columns.to_stride] = source[j * columns.from_stride];
    }
  }
}

template <class T>
void copy_rows(const void* from, void* to, const Axis& outer, const Axis& inner) {
  for (int64_t i = 0; i < outer.size; ++i) {
    std::memcpy(static_cast<T*>(to) + i * outer.to_stride,
                static_cast<const T*>(from) + i * outer.from_stride, inner.size * sizeof(T));
  }
}

template <class T>
void fill_rows(const void* from, void* to, const Axis& outer, const Axis& inner) {
  constexpr int64_t kRun = 32 / sizeof(T);
  const int64_t size = inner.size;
  for (int64_t i = 0; i < outer.size; ++i) {
    T run[kRun];
    std::fill_n(run, kRun, static_cast<const T*>(from)[i * outer.from_stride]);
    T* target = static_cast<T*>(to) + i * outer.to_stride;
    for (int64_t j = 0; j + kRun < size; j += kRun) std::memcpy(target + j, run, sizeof run);
    std::memcpy(target + size - kRun, run, sizeof run);
  }
}

template <class T>
StridedCopy::Plane choose_plane(const Axis& inner) {
  const bool long_rows = inner.to_stride == 1 && inner.size * sizeof(T) >= 32;
  if (long_rows && inner.from_stride == 1) return &copy_rows<T>;
  if (long_rows && inner.from_stride == 0) return &fill_rows<T>;
  return &copy_any<T>;
}

}  // namespace

StridedCopy::StridedCopy(const Shape& shape, const Shape& from_strides, const Shape& to_strides,
                         int64_t element_bytes)
    : element_bytes_(element_bytes) {
  int count = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    int at = count++;  // ordered so that the target is written front to back
    for (; at > 0 && std::abs(axes_[at - 1].to_stride) < std::abs(to_strides[axis]); --at) {
      axes_[at] = axes_[at - 1];
    }
    axes_[at] = {shape[axis], from_strides[axis], to_strides[axis]};
  }
  for (int index = 0; index < count; ++index) {
    const Axis axis = axes_[index];
    if (rank_ > 0 && axes_[rank_ - 1].from_stride == axis.from_stride * axis.size &&
        axes_[rank_ - 1].to_stride == axis.to_stride * axis.size) {
      axes_[rank_ - 1] = {axes_[rank_ - 1].size * axis.size, axis.from_stride, axis.to_stride};
    } else {
      axes_[rank_++] = axis;
    }
  }
  for (; rank_ < 2; ++rank_) {
    axes_[1] = axes_[0];
    axes_[0] = {1, 1, 1};
  }
  const Axis& inner = axes_[rank_ - 1];
  if (element_bytes == 1) plane_ = choose_plane<Element<1>>(inner);
  if (element_bytes == 2) plane_ = choose_plane<Element<2>>(inner);
  if (element_bytes == 4) plane_ = choose_plane<Element<4>>(inner);
  if (element_bytes == 8) plane_ = choose_plane<Element<8>>(inner);
}

void StridedCopy::operator()(const void* from, void* to) const {
  walk(0, static_cast<const char*>(from), static_cast<char*>(to));
}

void StridedCopy::walk(int axis, const char* from, char* to) const {
  if (axis == rank_ - 2) {
    plane_(from, to, axes_[axis], axes_[axis + 1]);
    return;
  }
  for (int64_t i = 0; i < axes_[axis].size; ++i) {
    walk(axis + 1, from + i * axes_[axis].from_stride * element_bytes_,
         to + i * axes_[axis].to_stride * element_bytes_);
  }
}

}  // namespace recurra
