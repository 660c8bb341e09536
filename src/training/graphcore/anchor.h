#pragma once

#include "base/memory.h"
#include "ir/graph.h"
#include "training/graphcore/spec.h"

namespace recurra {

/// Collects one tensor over the runs of a step, into an array of the caller's.
class Anchor {
 public:
  Anchor(AnchorSpec spec, const TensorType& type, const StepLoops& loops);

  /// The array's type: the loops that the anchor keeps, but for those of one trip, then the
  /// tensor's own shape.
  const TensorType& array_type() const { return array_type_; }

  /// Throws unless the array has the right element type and size. An undefined one gets nothing.
  void begin_step(const Tensor& array);
  /// Where run number `run` of the step puts the tensor. Throws if its type has changed.
  void* place(int64_t run, const TensorType& type);
  void end_run(int64_t run);

 private:
  /// The position of a run's tensor in the array, or -1.
  int64_t slot(int64_t run) const;

  AnchorSpec spec_;
  TensorType type_;
  StepLoops loops_;
  TensorType array_type_;
  Tensor array_;
  Block scratch_;
  /// For kSum: the totals so far, in float64 or int64.
  Tensor totals_;
};

}  // namespace recurra
