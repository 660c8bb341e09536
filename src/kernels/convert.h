#pragma once

#include <cstdint>

#include "recurra/tensor.h"

namespace recurra {

/// Converts dense elements, to the same bits as `convert` gives, but for the payload of a NaN.
using ConvertKernel = void (*)(const void* from, void* to, std::int64_t count);

struct ConvertKernels {
  /// Null for all but the commonest pairs of types.
  ConvertKernel (*find)(DType from, DType to);
};

}  // namespace recurra
