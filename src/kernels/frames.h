#pragma once

#include <cstdint>

namespace recurra {

struct FrameKernels {
  /// to[i] = front[i] + sign * back[-i], for at least 16 elements.
  void (*fold)(const float* front, const float* back, float sign, std::int64_t count, float* to);
};

}  // namespace recurra
