#pragma once

#include <cstdint>

#include "base/memory.h"
#include "kernels/cell.h"

namespace recurra {

using std::int32_t;
using std::int64_t;

/// All that a plan knows of one recurrent layer.
struct CellLayout {
  CellRule rules[2];
  int directions = 1;
  /// Whether the only direction runs backwards. Of two, the second does.
  bool reverse = false;
  int64_t steps = 0;
  int64_t batch = 0;
  /// The most (step, row) pairs that hold data.
  int64_t tokens = 0;
  int64_t inputs = 0;
  int64_t hidden = 0;
  /// The width of h: `hidden`, unless an LSTM projects it.
  int64_t state = 0;
  bool projects = false;
  /// The width of a row of any state, and of each gate: the larger of both, in whole vectors.
  int64_t padded = 0;

  /// The batch is cut into slices. Each slice of each direction is a part, which needs nothing from
  /// the others. `part_threads` of them run side by side, and `unit_threads` share the hidden units
  /// of each, in blocks of this many vectors.
  static constexpr int64_t kVectorsPerShare = 4;
  int slices = 1;
  int part_threads = 1;
  int unit_threads = 1;

  CellKind kind() const { return rules[0].kind; }
  int64_t gates() const { return kind() == CellKind::kLstm ? 4 : kind() == CellKind::kGru ? 3 : 1; }
  /// A GRU whose candidate needs the reset gate first, and so takes two products a step.
  bool resets_first() const { return kind() == CellKind::kGru && !rules[0].linear_before_reset; }
  bool runs_backwards(int direction) const { return reverse || direction == 1; }
  int parts() const { return directions * slices; }
  int working_threads() const { return part_threads * unit_threads; }

  // What the forward pass saves of each token: see CellStep::saved. Then come the previous h, and
  // with a projection, the new h before it.
  int64_t saved_extra_at() const { return gates() * padded; }
  int64_t saved_h_at() const { return saved_extra_at() + (kind() == CellKind::kRnn ? 0 : padded); }
  int64_t saved_unprojected_at() const { return saved_h_at() + padded; }
  int64_t saved_stride() const { return saved_unprojected_at() + (projects ? padded : 0); }

  // What the backward pass keeps of each token: see CellBackStep::d_gates. With a projection, the
  // gradient of the projected h follows. Rows are read by columns, so kept off the powers of two.
  int64_t d_recurrent_at() const { return rules[0].linear_before_reset ? 3 * padded : 0; }
  int64_t d_state_at() const { return d_recurrent_at() + gates() * padded; }
  int64_t d_stride() const {
    return (ceil_div(d_state_at() + (projects ? padded : 0), 16) | 1) * 16;
  }

  /// The most rows that go through the steps together: few enough that an interrupt, which is seen
  /// between steps, never waits long.
  int64_t block_rows() const;

  /// Chooses `slices`, `part_threads` and `unit_threads`, for vectors of `lanes` elements.
  void share_among(int threads, int64_t lanes);
};

}  // namespace recurra
