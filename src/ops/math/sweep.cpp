#include "ops/math/sweep.h"

#include <utility>

#include "base/parallel.h"

namespace recurra::math {

void plan_sweep(StepContext& ctx, const Task::Sweep& sweep, Operands reads, Operands writes) {
  std::vector<Shape> strides;
  strides.reserve(reads.size() + writes.size());
  for (const Operands& operands : {reads, writes}) {
    for (const Operand& operand : operands) strides.push_back(operand.strides);
  }
  TileLoop loop(sweep.program, sweep.results, writes[0].dtype, writes[0].shape, std::move(strides),
                ctx.settings().accurate_activations);
  const int threads = loop.tiles() > 1 ? useful_threads(ctx.settings().threads, loop.work()) : 1;
  ctx.step(reads, writes,
           [loop = std::move(loop), threads, inputs = reads.size(),
            outputs = writes.size()](const StepArgs& args) {
             const void* operands[TileLoop::kMaxOperands];
             for (std::size_t i = 0; i < inputs; ++i) operands[i] = args.in(i);
             for (std::size_t i = 0; i < outputs; ++i) operands[inputs + i] = args.out(i);
             const auto run = [&](int64_t begin, int64_t end) { loop.run(operands, begin, end); };
             if (threads == 1) {
               run(0, loop.tiles());
             } else {
               parallel_ranges(threads, loop.tiles(), 1, run);
             }
           });
}

}  // namespace recurra::math
