#include "ops/math/recurrence.h"

#include "kernels/isa.h"
#include "ops/math/split_work.h"

namespace recurra::math {

void plan_recurrence(StepContext& ctx, const Task::Recurrence& recurrence, Operands inputs,
                     const Operand& old, const Operand& next) {
  constexpr double kWorkPerLink = 3;
  if (recurrence.links.empty()) return;
  const int64_t trips = next.shape[0];
  const auto in_order = [&](const Operand& x) {
    return recurrence.backwards ? x.sliced(0, trips - 1, trips, -1) : x;
  };
  const Operand out = in_order(next);
  Chain like = {};
  like.link_count = static_cast<int>(recurrence.links.size());
  like.trips = trips;
  like.columns = next.shape[2];
  like.out_trip_stride = out.strides[0];
  std::vector<Operand> reads;
  std::vector<int64_t> row_strides;
  for (const Operand& input : inputs) {
    Chain::Input& place = like.inputs[reads.size()];
    const Operand& read = reads.emplace_back(in_order(input));
    place = {nullptr, read.strides[0], read.strides[2] == 0};
    row_strides.push_back(read.strides[1]);
  }
  reads.push_back(in_order(old));
  const SplitWork work(ctx, next.shape[1],
                       kWorkPerLink * static_cast<double>(trips * like.columns * like.link_count));
  ctx.step(reads, {out},
           [like, row_strides, work, links = recurrence.links,
            kernel = kernels<ChainKernels>().run](const StepArgs& args) {
             work.run([&](int64_t begin, int64_t end) {
               Chain chain = like;
               chain.links = links.data();
               for (int64_t row = begin; row < end; ++row) {
                 for (std::size_t input = 0; input < row_strides.size(); ++input) {
                   chain.inputs[input].data = args.in<float>(input) + row * row_strides[input];
                 }
                 chain.first = args.in<float>(row_strides.size()) + row * chain.columns;
                 chain.out = args.out<float>(0) + row * chain.columns;
                 kernel(chain);
               }
             });
           });
}

}  // namespace recurra::math
