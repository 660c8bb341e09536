#pragma once

// The whole time loop of a cell whose weights stay in the nearest cache. Its speed is the latency
// of one step's chain of instructions, so nothing is called or stored along that chain but h.

#include <cstdint>

#include "kernels/cell.h"

namespace recurra {

inline constexpr int kMostSmallCellUnits = 96;
inline constexpr int kMostSmallCellRows = 4;

/// One direction of a cell, as the model has it. The rule is plain, or an RNN's with only a Relu.
struct SmallCellWeights {
  const CellRule* rule;
  int inputs;
  int hidden;
  /// [gates * hidden, inputs] and [gates * hidden, hidden]
  const float* w;
  const float* r;
  /// [gates * hidden] each, or null.
  const float* w_bias;
  const float* r_bias;
};

/// Strides count elements, and each row is dense.
struct SmallCellCall {
  int inputs;
  int hidden;
  int rows;
  std::int64_t steps;
  /// From `pack`.
  const float* weights;
  const float* x;
  std::int64_t x_time_stride;
  std::int64_t x_row_stride;
  /// Null means zeros.
  const float* initial_h;
  const float* initial_c;
  std::int64_t h_row_stride;
  std::int64_t c_row_stride;
  /// Each may be null. The final states are [rows, hidden], and may be the initial ones.
  float* y;
  std::int64_t y_time_stride;
  std::int64_t y_row_stride;
  float* final_h;
  float* final_c;
};

struct SmallCellKernels {
  using Run = void (*)(const SmallCellCall& call);

  /// Reads only the rule and the sizes.
  std::int64_t (*packed_elements)(const SmallCellWeights& weights);
  void (*pack)(const SmallCellWeights& weights, float* packed);
  Run (*choose)(const CellRule& rule, int hidden);
};

}  // namespace recurra
