#pragma once

#include <cstdint>

namespace recurra {

/// How FoldFrames pairs the taps of a window: past the first `skipped`, the first with the last,
/// and so on inwards. A middle tap pairs with itself.
///
/// FoldFrames takes float32 [batch, 1, samples], Conv's window attributes, `skipped` and `signs`.
/// It gives [batch, signs * length, frames]: for each sign, front + sign * back of each pair, then
/// the skipped samples.
struct FramePairs {
  /// Shorter windows would not fill a vector.
  static constexpr std::int64_t kLeastTaps = 32;

  std::int64_t taps;
  std::int64_t skipped;

  std::int64_t pairs() const { return (taps - skipped + 1) / 2; }
  std::int64_t length() const { return pairs() + skipped; }
};

}  // namespace recurra
