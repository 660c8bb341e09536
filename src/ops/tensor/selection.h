#pragma once

#include <optional>

#include "ops/plan_context.h"
#include "ops/tensor/lattice.h"

namespace recurra {

/// How an update combines with the element that it lands on.
enum class Reduction : std::uint8_t { kNone, kAdd, kMul, kMax, kMin, kMean };

/// The elements of a tensor that some indices pick. Every gather and scatter op, and its gradient,
/// is one of these read or written.
class Selection {
 public:
  /// Picked element [o][i][r] is element o * block + offsets[i] + r of the dense tensor.
  struct Runs {
    /// Dense int64.
    Operand offsets;
    /// The axes before this one make `o`.
    int first_axis = 0;
    /// The axes from this one on make `r`.
    int run_axis = 0;
  };

  /// `whole` is the shape picked from, and `picked` the shape of the result.
  Selection(PlanContext& ctx, const Shape& whole, const Shape& picked, const Runs& runs);

  /// What will be done with the elements. Known, evenly spaced indices make a strided view of them
  /// for kRead, and for kWrite if none comes twice.
  enum class Access : std::uint8_t { kRead, kWrite, kReduce };

  /// Gather's: input 1 holds positions along one axis.
  static Selection along_axis(PlanContext& ctx, int64_t axis, Access access);
  /// GatherND's: the last axis of input 1 holds tuples.
  static Selection of_tuples(PlanContext& ctx, int64_t batch_axes, Access access);
  /// GatherElements': input 1 holds one coordinate of each picked element.
  static Selection of_elements(PlanContext& ctx, int64_t axis);

  const Shape& picked_shape() const { return picked_; }

  Operand gather(const Operand& data) const;
  /// `data` with the picked elements updated: in place, if nothing reads it afterwards.
  Operand scatter(const Operand& data, const Operand& updates, Reduction reduction) const;
  /// The transpose of `gather`, for kWrite: adds `picked` onto `base`, or onto zeros if that is
  /// absent.
  Operand spread(const Operand& picked, const Operand& base = {}) const;

 private:
  /// Tuples of `width` index the axes from `first_axis + batch_axes` on.
  static Selection plan_tuples(PlanContext& ctx, const Shape& picked, int first_axis,
                               int batch_axes, int width, Access access);
  /// The picked elements of `data` as a view, with one axis per loop of the lattice.
  std::optional<Operand> view_of(const Operand& data) const;
  void update(const Operand& target, const Operand& updates, Reduction reduction) const;

  PlanContext* ctx_;
  Shape whole_;
  Shape picked_;
  Runs runs_;
  /// Stands in for `runs_.offsets`.
  std::optional<Lattice> lattice_;
};

}  // namespace recurra
