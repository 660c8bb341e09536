#pragma once

#include <cstdint>

namespace recurra {

/// Sets the engine's floating-point mode on this thread while it lives, then restores the caller's.
/// It rounds to nearest, which the kernels' range reductions rely on, and traps nothing. It flushes
/// denormals to zero: decaying state reaches them, and many CPUs then slow down more than tenfold.
class FloatMode {
 public:
  FloatMode() noexcept;
  /// Another mode, which `current` gave: for the caller's code that the engine runs.
  explicit FloatMode(std::uint64_t mode) noexcept;
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

  static std::uint64_t current() noexcept;

 private:
  std::uint64_t saved_;
  bool differs_;
};

}  // namespace recurra
