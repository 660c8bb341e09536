#pragma once

#include <algorithm>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "ops/plan_context.h"
#include "ops/shapes.h"

namespace recurra {

/// A dense tensor seen as [planes, one axis, inner], for work along that axis.
struct AxisPass {
  int64_t planes = 1;
  int64_t inner = 1;
  int64_t block_planes = 1;
  int threads = 1;

  /// `steps` is about the work for one line along the axis.
  AxisPass(const PlanContext& ctx, const Shape& shape, int axis, double steps) {
    planes = sub_shape(shape, 0, axis).elements();
    inner = sub_shape(shape, axis + 1, shape.rank()).elements();
    const double plane_work = std::max(steps * static_cast<double>(inner), 1.0);
    block_planes = std::max<int64_t>(static_cast<int64_t>(16384 / plane_work), 1);
    // A step here takes as long as several multiply-adds of a product.
    threads = useful_threads(ctx.settings().threads, 4 * plane_work * static_cast<double>(planes));
  }

  /// Calls body(first, count) on blocks of planes that fit the cache.
  void for_each_block(FunctionRef<void(int64_t, int64_t)> body) const {
    parallel_ranges(threads, planes, 1, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += block_planes) {
        if (first > begin) check_interrupt();
        body(first, std::min(block_planes, end - first));
      }
    });
  }
};

}  // namespace recurra
