#pragma once

// What the values of a float constant say of it.

#include "recurra/tensor.h"

namespace recurra {

/// Whether all elements are equal, as they are in a fresh bias or gain.
bool is_uniform(const Tensor& tensor);

/// Whether parameters could hold this value before any training, and so be equal by more than luck.
bool is_initial_value(const Tensor& tensor);

/// Whether it is no mask, and holds no counts.
bool looks_learned(const Tensor& tensor);

/// Whether it is a table of sines and of the cosines that go with them.
bool is_sinusoid(const Tensor& tensor);

/// Whether all slices along the axis are equal.
bool repeats_along(const Tensor& tensor, int axis);

/// The elements at the given strides, which count elements, as a dense tensor.
Tensor strided_copy(const Tensor& tensor, const Shape& shape, const Shape& strides);

}  // namespace recurra
