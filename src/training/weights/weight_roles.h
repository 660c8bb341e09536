#pragma once

// Whether a constant is a weight, judged where it, or something computed from constants alone,
// meets data.

#include "training/weights/provenance.h"

namespace recurra {

enum class Role : std::uint8_t {
  /// A scale, a bound, a stored statistic, a zero initial state.
  kFixed,
  /// The running mean or variance of a batch norm in training mode, which each step updates.
  kStatistic,
  /// A bias, a gain, a slope, a learned initial state, a token, a table of positions.
  kVector,
  /// A factor of a product, a cell's matrix, an embedding.
  kMatrix,
};

constexpr bool is_weight(Role role) { return role == Role::kVector || role == Role::kMatrix; }

/// What kind of layer a value has just left.
enum class Stage : std::uint8_t { kOther, kWeighted, kScaled, kNormalised };

/// Where, in the model, a node meets data.
struct Place {
  Stage stage = Stage::kOther;
  bool follows_layer = false;
  /// More than scaling lies between it and the outputs.
  bool precedes_layer = false;
};

struct Verdict {
  Role role = Role::kFixed;
  /// The file would be the same if the opposite held.
  bool is_guess = false;
};

Verdict judge_read(const ConstantRead& read, Standing standing, Place place);

}  // namespace recurra
