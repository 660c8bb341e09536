#pragma once

#include <cstdint>

namespace recurra {

template <class T>
struct AccumulateKernels {
  /// to += scale * from
  void (*add_scaled)(const T* from, T scale, std::int64_t count, T* to);
};

}  // namespace recurra
