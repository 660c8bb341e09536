#pragma once

#include <optional>

#include "ops/plan_context.h"

namespace recurra {

/// A list of index tuples that nested loops with fixed steps would make. What it selects from a
/// tensor is a strided view.
class Lattice {
 public:
  /// Nothing unless `indices`, read as tuples of `width`, are known and of that kind.
  static std::optional<Lattice> find(PlanContext& ctx, const Operand& indices, int width);

  /// What the tuples select from the axes of `data` that begin at `first_axis`: those give way to
  /// one axis per loop. Nothing if an index is out of range, or if the rank would be too high.
  std::optional<Operand> select(const Operand& data, int first_axis) const;

 private:
  explicit Lattice(Tensor table) : table_(std::move(table)) {}

  /// int64 [1 + most loops][1 + width]. The first row has the number of loops, or -1, and the first
  /// tuple; then each loop, from the innermost, has its length and the step of each component.
  Tensor table_;
};

/// Whether the strides show that no two elements of the view are the same one.
bool has_distinct_elements(const Operand& view);

}  // namespace recurra
