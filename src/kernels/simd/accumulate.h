#pragma once

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

template <class T>
void add_scaled(const T* from, T scale, int64_t count, T* to) {
  int64_t i = 0;
  for (; i + kLanesOf<T> <= count; i += kLanesOf<T>) {
    store(to + i, load(to + i) + load(from + i) * scale);
  }
  for (; i < count; ++i) to[i] += from[i] * scale;
}

}  // namespace recurra::RECURRA_ISA
