#pragma once

#include <cstdint>

#include "recurra/tensor.h"

namespace recurra {

/// A copy between two strided views, reduced once to the fewest axes and the best inner loop.
class StridedCopy {
 public:
  /// Strides count elements. The target's elements must be distinct.
  StridedCopy(const Shape& shape, const Shape& from_strides, const Shape& to_strides,
              std::int64_t element_bytes);
  void operator()(const void* from, void* to) const;

  struct Axis {
    std::int64_t size;
    std::int64_t from_stride;
    std::int64_t to_stride;
  };
  /// Copies the two innermost axes.
  using Plane = void (*)(const void* from, void* to, const Axis& outer, const Axis& inner);

 private:
  void walk(int axis, const char* from, char* to) const;

  Axis axes_[Shape::kMaxRank] = {};
  int rank_ = 0;
  std::int64_t element_bytes_;
  Plane plane_ = nullptr;
};

}  // namespace recurra
