#pragma once

#include <cstdint>

namespace recurra {

/// The primes that a transform has butterflies for.
inline constexpr int kFourierPrimes[] = {2, 3, 5, 7};

/// The discrete Fourier transforms of frames of one length. A complex number is two neighbouring
/// elements, the real part first, and so are the entries of the tables.
template <class T>
struct FourierJob {
  /// Scratch planes end with this many spare entries, which whole vectors may overrun.
  static constexpr std::int64_t kSpare = 16;

  /// Frame `f` starts at x + f / item_frames * item_stride + f % item_frames * frame_stride.
  const T* x;
  std::int64_t item_frames;
  std::int64_t item_stride;
  std::int64_t frame_stride;
  /// A frame has this many entries, each times that of `window` unless it is null, and then zeros.
  std::int64_t taken;
  const T* window;
  bool takes_complex;
  /// [frames, given]: the first entries of each result times `scale`, or only their real parts.
  T* y;
  std::int64_t given;
  T scale;
  bool gives_complex;
  /// The exponent's sign is plus.
  bool is_inverse;

  /// The length of the complex transform that does the work: the frame's, or with `half_roots`,
  /// which needs a real side, half of it.
  std::int64_t points;
  /// exp(-pi i k / points), for k < points.
  const T* half_roots;
  /// A product of kFourierPrimes: `points`, or with `chirp` at least 2 * points - 1.
  std::int64_t padded;
  /// exp(-2 pi i k / padded), for k < padded.
  const T* roots;
  /// For Bluestein's method: exp(-pi i k^2 / points), for k < points...
  const T* chirp;
  /// ...and the transform of its conjugate, wrapped around `padded` entries, over `padded`.
  const T* chirp_spectrum;

  /// Four planes of plane_entries * width elements, for `width` frames at a time. The entries are
  /// kSpare more than each of `taken`, `given` and `padded`.
  T* scratch;
  std::int64_t plane_entries;
  std::int64_t width;
};

struct FourierKernels {
  /// Transforms the frames from `begin` up to `end`. A frame's result does not depend on the
  /// others.
  void (*floats)(const FourierJob<float>& job, std::int64_t begin, std::int64_t end);
  void (*doubles)(const FourierJob<double>& job, std::int64_t begin, std::int64_t end);
};

}  // namespace recurra
