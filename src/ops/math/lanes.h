#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/math/element_types.h"
#include "ops/math/split_work.h"
#include "ops/math/terms.h"

namespace recurra::math {

/// The runs of elements along one axis of a dense tensor.
struct Lanes {
  Lanes(const Shape& shape, int axis)
      : count(reduced_count(shape, ~(1U << axis))),
        length(shape[axis]),
        stride(reduced_count(shape, axes_from(axis + 1, shape.rank()))) {}

  /// Where a lane starts in a tensor that differs from this one only in the length of its lanes.
  int64_t start(int64_t lane, int64_t lane_length) const {
    return stride == 1 ? lane * lane_length : lane / stride * stride * lane_length + lane % stride;
  }
  int64_t start(int64_t lane) const { return start(lane, length); }

  /// From a lane's start to the next one's, within a run of `plan_lane_runs`.
  int64_t apart() const { return stride == 1 ? length : 1; }

  int64_t count;
  int64_t length;
  int64_t stride;
};

inline constexpr double kWorkPerLaneElement = 48;

/// Adds a step that calls body(args, lane) for each lane, on the thread pool.
template <class Body>
void plan_lanes(PlanContext& ctx, const Lanes& lanes, Operands reads, Operands writes, Body body) {
  const SplitWork work(ctx, lanes.count, kWorkPerLaneElement * static_cast<double>(lanes.length));
  ctx.step(reads, writes, [work, body](const StepArgs& args) {
    work.run([&](int64_t begin, int64_t end) {
      for (int64_t lane = begin; lane < end; ++lane) body(args, lane);
    });
  });
}

/// The same, but calls body(args, lane, start, count) for `count` evenly spaced lanes.
template <class Body>
void plan_lane_runs(PlanContext& ctx, const Lanes& lanes, Operands reads, Operands writes,
                    Body body) {
  const SplitWork work(ctx, lanes.count, kWorkPerLaneElement * static_cast<double>(lanes.length));
  ctx.step(reads, writes, [work, lanes, body](const StepArgs& args) {
    work.run([&](int64_t lane, int64_t end) {
      for (int64_t count = end - lane; lane < end; lane += count) {
        if (lanes.stride > 1) count = std::min(end - lane, lanes.stride - lane % lanes.stride);
        body(args, lane, lanes.start(lane), count);
      }
    });
  });
}

/// An input of one of `types`, dense and in its working type.
inline Operand working_input(PlanContext& ctx, const Operand& input, Types types) {
  Formula formula(ctx);
  return ctx.dense(formula.working(require(types, formula.load(input))));
}

/// The value of an input that holds one integer.
inline int64_t single_int(PlanContext& ctx, int index, const char* name) {
  const Operand input = ctx.view(index);
  if (!input) fail("the input ", name, " is missing. Export the model again.");
  if (!is_integer(input.dtype) || input.elements() != 1) {
    fail(name, " is ", input.dtype, " of shape ", input.shape, ". Give one int64.");
  }
  return ctx.ints(index)[0];
}

}  // namespace recurra::math
