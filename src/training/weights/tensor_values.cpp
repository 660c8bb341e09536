#include "training/weights/tensor_values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/dtype.h"

namespace recurra {

bool is_uniform(const Tensor& tensor) {
  const int64_t step = size_of(tensor.dtype());
  const auto* bytes = static_cast<const char*>(tensor.raw());
  return tensor.elements() <= 1 || std::memcmp(bytes, bytes + step, tensor.bytes() - step) == 0;
}

bool is_initial_value(const Tensor& tensor) {
  return is_uniform(tensor) &&
         (tensor.elements() > 1 || std::fmod(to_doubles(tensor)[0], 0.25) == 0);
}

bool looks_learned(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  return std::ranges::all_of(values, [](double x) { return std::abs(x) < 1e4; }) &&
         (is_uniform(tensor) ||
          !std::ranges::all_of(values, [](double x) { return x == std::round(x); }));
}

bool is_sinusoid(const Tensor& tensor) {
  if (tensor.shape().rank() < 2 || is_uniform(tensor)) return false;
  const std::vector<double> values = to_doubles(tensor);
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return std::ranges::all_of(values, [](double x) { return std::abs(x) <= 1; }) &&
         std::abs(squares / static_cast<double>(values.size()) - 0.5) < 1e-4;
}

bool repeats_along(const Tensor& tensor, int axis) {
  int64_t slice_bytes = size_of(tensor.dtype());
  for (int inner = axis + 1; inner < tensor.shape().rank(); ++inner) {
    slice_bytes *= tensor.shape()[inner];
  }
  const int64_t block_bytes = slice_bytes * tensor.shape()[axis];
  for (int64_t at = 0; at < tensor.bytes(); at += block_bytes) {
    const char* block = static_cast<const char*>(tensor.raw()) + at;
    if (std::memcmp(block, block + slice_bytes, block_bytes - slice_bytes) != 0) return false;
  }
  return true;
}

Tensor strided_copy(const Tensor& tensor, const Shape& shape, const Shape& strides) {
  Tensor result(tensor.dtype(), shape);
  const int64_t size = size_of(tensor.dtype());
  std::vector<int64_t> index(shape.rank());
  for (int64_t to = 0, from = 0; to < result.elements(); ++to) {
    std::memcpy(static_cast<char*>(result.raw()) + to * size,
                static_cast<const char*>(tensor.raw()) + from * size, size);
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

}  // namespace recurra
