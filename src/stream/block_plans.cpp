#include "stream/block_plans.h"

#include <utility>

#include "base/interrupt.h"

namespace recurra {
namespace {

// Up to this, each length gets its own plan. Past it, blocks are cut into pieces if they may be.
constexpr int64_t kCheapPlanBytes = 8 << 20;

// The axes of the feeds that hold a block's length.
struct BlockAxes {
  // For each feed, or -1.
  std::vector<int> of_feeds;
  int64_t frames = 0;
  bool is_ambiguous = false;
};

// Without time axes, a block's length is whatever the model leaves open, but for the rows.
BlockAxes find_block_axes(const StreamPorts& ports, const BatchRows& rows,
                          std::span<const Tensor> feeds) {
  BlockAxes found{.of_feeds = std::vector(feeds.size(), -1)};
  for (std::size_t feed = 0; feed < feeds.size(); ++feed) {
    const int slot = ports.input_slots[feed];
    const TensorInfo& declared = ports.inputs[feed];
    const Shape& shape = feeds[feed].shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const bool is_open = !declared.has_shape || declared.shape[axis].size < 0;
      const bool has_rows = shape[axis] == rows.count && (slot != rows.input || axis == rows.axis);
      if (ports.has_time ? axis != ports.time_axis(slot, shape.rank())
                         : !is_open || has_rows || shape[axis] <= 1) {
        continue;
      }
      found.is_ambiguous = found.is_ambiguous || found.of_feeds[feed] >= 0 ||
                           (found.frames != 0 && found.frames != shape[axis]);
      found.of_feeds[feed] = axis;
      found.frames = shape[axis];
    }
  }
  return found;
}

}  // namespace

BlockPlans plan_blocks(StreamState& state, const StreamPorts& ports,
                       std::span<const Tensor> largest, OutputTypes expect) {
  BlockPlans plans;
  const auto prepare = [&](std::span<const Tensor> feeds) {
    check_interrupt();
    Executor::Prepared prepared = state.prepare(feeds);
    plans.gaps.merge(prepared.gaps);
    for (const std::vector<TensorType>& types : prepared.output_types) {
      for (int index = 0; index < std::ssize(types); ++index) expect(index, types[index]);
    }
    return prepared;
  };
  const Executor::Prepared whole = prepare(largest);
  const BlockAxes axes = find_block_axes(ports, state.rows(), largest);
  if (axes.is_ambiguous) {
    plans.gaps.insert(
        "The feeds have several open axes, so only these very shapes are prepared. Give "
        "time_axes, or call prepare for each shape.");
    return plans;
  }
  const auto prepare_length = [&](int64_t frames) {
    std::vector<Tensor> feeds;
    for (std::size_t feed = 0; feed < largest.size(); ++feed) {
      Shape shape = largest[feed].shape();
      if (axes.of_feeds[feed] >= 0) shape[axes.of_feeds[feed]] = frames;
      feeds.push_back(Tensor::borrow(largest[feed].dtype(), shape, nullptr));
    }
    try {
      return prepare(feeds);
    } catch (const Error&) {
      if (ports.has_time && frames > 0) throw;
      return Executor::Prepared{};  // the model does not take this length
    }
  };

  if (axes.frames == 0) return plans;
  prepare_length(0);
  const int64_t stride = state.program().chunk_multiple();
  if (axes.frames / stride > kCheapPlanBytes / whole.plan_bytes && plans.gaps.empty() &&
      Pieces::may_cut(state.program(), ports)) {
    auto pieces = std::make_unique<Pieces>(state, ports, largest, whole.output_types.at(0));
    bool joins = true;
    for (const int64_t frames : Pieces::lengths_up_to(axes.frames, stride)) {
      const Executor::Prepared prepared = prepare_length(frames);
      for (const std::vector<TensorType>& types : prepared.output_types) {
        for (int index = 0; index < std::ssize(types); ++index)
          joins = joins && types[index] == pieces->output_type(index, frames);
      }
    }
    if (joins) {
      plans.pieces = std::move(pieces);
      return plans;
    }
  }
  int64_t bytes = 0;
  for (int64_t frames = stride; frames < axes.frames; frames += stride) {
    if (bytes > kMostPlanBytes) {
      plans.gaps.insert(message("Blocks of ", frames, " to ", axes.frames - stride,
                                " frames are not prepared, as their plans would pass ",
                                kMostPlanBytes >> 20, " MiB. Step through them in shorter ones."));
      break;
    }
    bytes += prepare_length(frames).plan_bytes;
  }
  return plans;
}

}  // namespace recurra
