#pragma once

#include <cmath>
#include <cstdint>

#include "recurra/tensor.h"

namespace recurra {

/// Irregular float32 numbers within `scale` of zero. A small change of `phase` moves each a little.
inline Tensor ripple(const Shape& shape, double scale, double phase = 0) {
  Tensor tensor(DType::kFloat32, shape);
  auto* const numbers = tensor.data<float>();
  for (std::int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    numbers[i] = static_cast<float>(scale * std::sin(phase + static_cast<double>(i * i % 97)));
  }
  return tensor;
}

}  // namespace recurra
