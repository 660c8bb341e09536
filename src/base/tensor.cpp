#include "recurra/tensor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/memory.h"

namespace recurra {
namespace {

[[noreturn]] void fail_rank(std::size_t rank) {
  fail("a tensor would have ", rank, " axes, and the most is ", Shape::kMaxRank,
       ". Merge some axes with Reshape.");
}

}  // namespace

Shape::Shape(std::span<const std::int64_t> dims) : rank_(static_cast<int>(dims.size())) {
  if (dims.size() > kMaxRank) fail_rank(dims.size());
  std::ranges::copy(dims, dims_);
}

std::int64_t Shape::elements() const {
  // Far enough below 2^63 for sizes in bytes, and sums of a few of them, to be safe. Empty axes
  // count as 1 here, so that the strides of an empty tensor are safe too.
  constexpr std::int64_t kMost = std::int64_t{1} << 56;
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t dim : *this) {
    if (dim < 0) fail("shape ", *this, " has a negative dimension. Check the sizes that made it.");
    empty = empty || dim == 0;
    if (dim > 1 && (__builtin_mul_overflow(product, dim, &product) || product > kMost)) {
      fail("the size of shape ", *this, " overflows. Check the sizes that made it.");
    }
  }
  return empty ? 0 : product;
}

void Shape::insert(std::int64_t axis, std::int64_t dim) {
  if (rank_ == kMaxRank) fail_rank(kMaxRank + 1);
  for (std::int64_t i = rank_++; i > axis; --i) dims_[i] = dims_[i - 1];
  dims_[axis] = dim;
}

void Shape::erase(std::int64_t axis) noexcept {
  for (--rank_; axis < rank_; ++axis) dims_[axis] = dims_[axis + 1];
}

bool Shape::operator==(const Shape& other) const noexcept {
  if (rank_ != other.rank_) return false;
  for (int i = 0; i < rank_; ++i) {
    if (dims_[i] != other.dims_[i]) return false;
  }
  return true;
}

Tensor::Tensor(DType dtype, const Shape& shape)
    : dtype_(dtype), shape_(shape), owner_(allocate_aligned(bytes())) {
  data_ = owner_.get();
}

Tensor Tensor::zeros(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  std::memset(tensor.data_, 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::borrow(DType dtype, const Shape& shape, const void* data,
                      std::shared_ptr<void> owner) noexcept {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = shape;
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  if (bytes() != 0) std::memcpy(copy.data_, data_, bytes());
  return copy;
}

Tensor Tensor::reshaped(const Shape& shape) const {
  if (shape.elements() != elements()) {
    fail("cannot view shape ", shape_, " as ", shape, ". Keep the number of elements.");
  }
  return borrow(dtype_, shape, data_, owner_);
}

void Tensor::require(DType dtype) const {
  if (dtype != dtype_) {
    fail("a tensor of ", dtype_, " was read as ", dtype, ". Use its own element type.");
  }
}

}  // namespace recurra
