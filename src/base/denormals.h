#pragma once

#include <cstdint>

namespace recurra {

/// Flushes denormals to zero on this thread while it lives, then restores the caller's mode.
/// Decaying state reaches them, and many CPUs then slow down more than tenfold.
class FlushDenormals {
 public:
  FlushDenormals() noexcept;
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  std::uint64_t saved_;
};

}  // namespace recurra
