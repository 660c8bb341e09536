#pragma once

#include "ops/plan_context.h"

namespace recurra {

/// A linear map from frames to frames: pad with zeros or cut to `length`, transform, scale, and
/// keep the first entries. Its adjoint is another such map.
struct Fourier {
  int64_t length = 1;
  /// The exponent's sign is plus.
  bool is_inverse = false;
  double scale = 1;
  /// The entries of a result, at most `length`.
  int64_t given = 1;
  /// 2, or 1 for the real parts alone.
  int64_t parts = 2;

  /// Takes a result's gradient to that of the first `taken` entries of a frame of `frame_parts`.
  Fourier adjoint(int64_t taken, int64_t frame_parts) const {
    return {length, !is_inverse, scale, taken, frame_parts};
  }
};

/// Where the frames lie along a signal.
struct Framing {
  int64_t frames = 1;
  int64_t step = 1;
};

/// From [items, samples, 1 or 2] to [items, frames, given, parts]. `window` is absent, or has a
/// factor for each entry of a frame.
Operand plan_fourier(PlanContext& ctx, const Fourier& map, const Operand& signal,
                     const Operand& window = {}, Framing framing = {});

/// Throws unless input 0 holds floats, and ends in an axis of 1 or 2: real or complex numbers.
void require_signal(const PlanContext& ctx);

/// The value of an input that is one integer, from `least` up to what memory could hold.
int64_t size_input(PlanContext& ctx, int index, int64_t least = 1);

}  // namespace recurra
