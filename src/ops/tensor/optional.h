#pragma once

// An optional value is its element, or else a tensor of a shape that nothing else has. So whether
// it has an element is settled while a plan is made, and costs nothing in a call.

#include "recurra/tensor.h"

namespace recurra {

inline Shape no_element_shape() { return {0, 0, 0, 0, 0, 0, 0}; }

inline bool is_no_element(const Shape& shape) { return shape == no_element_shape(); }

}  // namespace recurra
