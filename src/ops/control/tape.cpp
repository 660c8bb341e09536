#include "ops/control/tape.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/memory.h"

namespace recurra {

void Tape::clear() {
  stretches_.clear();
  used_bytes_ = trips_ = 0;
}

void* Tape::append(const TensorType& type) {
  int64_t start = used_bytes_;
  if (stretches_.empty() || stretches_.back().type != type) {
    start = round_up(start, size_of(type.dtype));
    stretches_.push_back({type, type.shape.elements() * size_of(type.dtype), trips_, start});
  }
  const int64_t end = start + stretches_.back().tensor_bytes;
  if (end > max_bytes_) {
    fail("after ", trips_, " trips, the values kept from each are over the limit of ", max_bytes_,
         " bytes. Raise Limits.max_tensor_bytes if the model needs it.");
  }
  if (end > capacity_bytes_) {
    const int64_t capacity = std::min(2 * end, max_bytes_);
    std::shared_ptr<void> larger = allocate_aligned(capacity);
    if (used_bytes_ != 0) std::memcpy(larger.get(), memory_.get(), used_bytes_);
    memory_ = std::move(larger);
    capacity_bytes_ = capacity;
  }
  used_bytes_ = end;
  ++trips_;
  return static_cast<std::byte*>(memory_.get()) + start;
}

Tensor Tape::at(int64_t trip) const {
  const Stretch& stretch =
      *(std::ranges::upper_bound(stretches_, trip, {}, &Stretch::first_trip) - 1);
  return Tensor::borrow(stretch.type.dtype, stretch.type.shape,
                        static_cast<const std::byte*>(memory_.get()) + stretch.offset_bytes +
                            (trip - stretch.first_trip) * stretch.tensor_bytes);
}

}  // namespace recurra
