#pragma once

#include <cstdint>

namespace recurra::math {

/// One step of a chain: it combines the running value with an operand.
struct Link {
  enum class Kind : std::uint8_t { kAdd, kSubtract, kSubtractFrom, kMultiply, kNegate };
  static constexpr int kHeld = -1;

  Kind kind = Kind::kAdd;
  /// One of the chain's inputs, or the value that is held: at first the state itself.
  int operand = kHeld;
  /// The result replaces the value that is held.
  bool is_held = false;
};

inline constexpr int kMostLinks = 8;

/// One row of a state that goes through the same few links on each trip, such as h = a * h + b.
/// It stays in registers from the first trip to the last, and each link rounds as a sweep does.
struct Chain {
  struct Input {
    const float* data;
    std::int64_t trip_stride;
    /// It has one element for each trip.
    bool is_repeated;
  };

  const Link* links;
  int link_count;
  std::int64_t trips;
  std::int64_t columns;
  Input inputs[kMostLinks];
  /// The state before the first trip, and where it goes after each.
  const float* first;
  float* out;
  std::int64_t out_trip_stride;
};

struct ChainKernels {
  void (*run)(const Chain& chain);
};

}  // namespace recurra::math
