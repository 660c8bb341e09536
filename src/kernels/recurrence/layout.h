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
  /// the others. Either parts run side by side, or `unit_threads` share the hidden units of each.
  int slices = 1;
  int part_threads = 1;
  int unit_threads = 1;

  CellKind kind() const { return rules[0].kind; }
  int64_t gates() const { return kind() == CellKind::kLstm ? 4 : kind() == CellKind::kGru ? 3 : 1; }
  /// A GRU whose candidate needs the reset gate first, and so takes two products a step.
  bool resets_first() const { return kind() == CellKind::kGru && !rules[0].linear_before_reset; }
  bool runs_backwards(int direction) const { return reverse || direction == 1; }
  int parts() const { return directions * slices; }

  // What the forward pass saves of each token: see CellStep::saved. Then come the previous h, and
  // with a projection, the new h before it.
  int64_t saved_extra_at() const { return gates() * padded; }
  int64_t saved_h_at() const { return saved_extra_at() + (kind() == CellKind::kRnn ? 0 : padded); }
  int64_t saved_unprojected_at() const { return saved_h_at() + padded; }
  int64_t saved_stride() const { return saved_unprojected_at() + (projects ? padded : 0); }

  /// Chooses `slices`, `part_threads` and `unit_threads`.
  void share_among(int threads);
};

/// Hands out consecutive, cache-line-aligned arrays. From a null base it only measures.
class Workspace {
 public:
  explicit Workspace(void* base) : base_(reinterpret_cast<std::uintptr_t>(base)) {}

  template <class T>
  T* take(int64_t count) {
    const std::uintptr_t start = base_ + used_bytes_;
    used_bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), kCacheLineBytes);
    return reinterpret_cast<T*>(start);
  }
  int64_t used_bytes() const { return used_bytes_; }

 private:
  std::uintptr_t base_;
  int64_t used_bytes_ = 0;
};

}  // namespace recurra
