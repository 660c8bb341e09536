// Ops that do at once what a loop did with one frame on each trip: `x[:, t]` and `out[:, t] = h`.

#include <algorithm>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/stream_context.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

int64_t count_input(PlanContext& ctx, int index) {
  integer_view(ctx, index);
  scalar_view(ctx, index);
  return ctx.ints(index)[0];
}

/// The positions `start + step * trip` along one axis. A negative one counts from the end.
class Walk {
 public:
  /// Trips whose positions have one sign.
  struct Run {
    int64_t first_trip;
    int64_t trips;
    int64_t start;
  };

  explicit Walk(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", 0)), step_(attributes.get<int64_t>("step", 1)) {
    if (step_ == 0 || step_ <= -kEndOfAnySequence || step_ >= kEndOfAnySequence)
      fail("step is ", step_, ". Give a small one, other than 0.");
  }

  int axis(int rank) const { return normalize_axis(axis_, rank); }
  int64_t step() const { return step_; }

  /// How many trips stay on an axis of this size.
  int64_t room(int64_t start, int64_t size) const {
    if (start < -size || start >= size) return 0;
    return (step_ > 0 ? (size - 1 - start) / step_ : (start + size) / -step_) + 1;
  }

  /// Throws if a position is not on the axis of `shape`.
  std::vector<Run> runs(int64_t start, int64_t trips, const Shape& shape) const {
    if (trips == 0) return {};
    const int64_t size = shape[axis(shape.rank())];
    if (const int64_t most = room(start, size); trips > most) {
      fail("index ", start + most * step_, " is out of range for axis ", axis_, " of shape ", shape,
           ". Feed a sequence with a frame for each of the loop's ", trips, " trips.");
    }
    int64_t first = trips;
    if (start < 0 && step_ > 0) first = std::min(trips, ceil_div(-start, step_));
    if (start >= 0 && step_ < 0) first = std::min(trips, start / -step_ + 1);
    const auto place = [&](int64_t position) { return position < 0 ? position + size : position; };
    std::vector<Run> found{{0, first, place(start)}};
    if (first < trips) found.push_back({first, trips - first, place(start + first * step_)});
    return found;
  }

  Operand frames(const Operand& data, const Run& run) const {
    return data.sliced(axis(data.rank()), run.start, run.trips, step_);
  }

  /// For a stream, where input `index` is the start. Gives that.
  int64_t require_forwards(StreamContext& ctx, const Node& node, int index) const {
    if (step_ < 0) ctx.refuse_look_ahead(node, "it goes backwards in time, and so looks ahead");
    if (step_ > 1) ctx.refuse(node, "it skips frames");
    const int64_t start = ctx.fixed_ints(node, index).at(0);
    if (start < 0) ctx.refuse(node, "it starts ", -start, " frames before the sequence's end");
    return start;
  }

 private:
  int64_t axis_;
  int64_t step_;
};

/// The frames of `data` that a loop of `trips` reads, from `start` on.
class Frames final : public Op {
  enum Input : std::uint8_t { kData, kTrips, kStart };

 public:
  explicit Frames(AttributeReader& attributes)
      : walk_(attributes),
        size_(attributes.get<int64_t>("size", 0)),
        is_from_end_(attributes.flag("to_end")) {}

  void plan(PlanContext& ctx) const override {
    const Operand data = ctx.view(kData);
    const int64_t axis = walk_.axis(data.rank());
    std::vector<Operand> parts;
    for (const Walk::Run& run : runs(ctx)) parts.push_back(walk_.frames(data, run));
    ctx.set_output(
        0, parts.empty() ? data.sliced(axis, 0, 0) : ctx.apply("Concat", parts, {{"axis", axis}}));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Operand data = gradients.input(kData);
    const Operand given = gradients.of_output(0);
    const std::vector<Walk::Run> all = runs(ctx);
    if (all.size() == 1 && all[0].start == 0 && given.shape == data.shape)
      return gradients.set(kData, given);
    const Operand result = ctx.zeros(data.dtype, data.shape);
    for (const Walk::Run& run : all) {
      const Operand place = walk_.frames(result, run);
      const Operand part = given.sliced(walk_.axis(data.rank()), run.first_trip, run.trips);
      ctx.copy(run.first_trip == 0 ? part : ctx.apply("Add", {place, part}), place);
    }
    gradients.set(kData, result);
  }

  int follow_axis(const AxisQuery& query) const override {
    if (!query.keeps_size()) return kMixedAxis;
    return keep_if(query.axis != walk_.axis(query.from().rank()) || walk_.step() == 1, query.axis);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (!walks_time(ctx, node)) return false;
    Timing time = ctx.plain_frames(node, kData);
    time.lead -= walk_.require_forwards(ctx, node, kStart);
    if (time.lead < 0 && time.trail == 0)
      ctx.refuse(node, "its loop starts at frame ", -time.lead, " of the sequence");
    const ValueId trips = node.inputs[kTrips];
    if (!ctx.probes()[0].values[trips].defined())
      ctx.refuse(node, "the number of frames that its loop takes depends on data");
    if (ctx.timing(trips).kind == Timing::Kind::kFixed && !is_from_end_ &&
        ctx.probes().size() > 1) {
      ctx.refuse(node, "its loop makes ", ctx.fixed_ints(node, kTrips).at(0),
                 " steps, however many frames there are; export it as a scripted loop, or with a "
                 "time axis of just that length");
    }
    if (const int64_t threshold = ctx.timing(trips).threshold; threshold != 0)
      ctx.refuse(node, "the number of its loop's steps follows another rule past ", threshold,
                 " frames");
    ctx.set_frames(node, node.outputs[0], time);
    Node streamed = node;
    open_length(ctx, ctx.step(), streamed);
    ctx.emit(std::move(streamed));
    return true;
  }

  // The trips then fall short of the frames by as many as they do now.
  void open_length(StreamContext& ctx, Graph& graph, Node& node) const override {
    if (!walks_time(ctx, node)) return;
    const int axis = ctx.time_axis(node, kData);
    const int64_t spare =
        ctx.type(node.inputs[kData]).shape[axis] - ctx.type(node.outputs[0]).shape[axis];
    node.inputs[kTrips] = graph.add_constant(ints_tensor({-spare}));
    node.attributes["to_end"] = int64_t{1};
  }

 private:
  bool walks_time(const StreamContext& ctx, const Node& node) const {
    return ctx.time_axis(node, kData) == walk_.axis(ctx.type(node.inputs[kData]).shape.rank());
  }

  std::vector<Walk::Run> runs(PlanContext& ctx) const {
    const Shape shape = ctx.view(kData).shape;
    const int64_t size = shape[walk_.axis(shape.rank())];
    int64_t trips = count_input(ctx, kTrips);
    if (is_from_end_) trips = std::min<int64_t>(trips, 0) + size;
    trips = std::max<int64_t>(trips, 0);
    if (size_ != 0 && !is_from_end_ && size != size_) {
      fail(ctx.input_name(kData), " has ", size, " frames (shape ", shape,
           "), but the model was exported for ", size_, ". Feed that many, or stream it.");
    }
    return walk_.runs(count_input(ctx, kStart), trips, shape);
  }

  Walk walk_;
  /// How many frames the data must have, or 0 for any number.
  int64_t size_;
  /// `trips` is not positive, and counts from the number of frames.
  bool is_from_end_;
};

/// Writes the slices of `stack` over the frames of `buffer`, from `start` on. A slice has a frame's
/// elements in order, or else is broadcast to a frame, which with `keepdims` has the axis.
class FillFrames final : public Op {
  enum Input : std::uint8_t { kStack, kBuffer, kStart };

 public:
  explicit FillFrames(AttributeReader& attributes)
      : walk_(attributes),
        keeps_axis_(attributes.flag("keepdims")),
        clamps_(attributes.flag("clamps")),
        resizes_(attributes.flag("resizes")) {}

  void plan(PlanContext& ctx) const override {
    const std::vector<Walk::Run> all = runs(ctx);
    const Operand buffer = ctx.view(kBuffer);
    if (all.empty() && !resizes_) return ctx.set_output(0, buffer);
    require_same_dtype(ctx, kStack, kBuffer);
    const int axis = walk_.axis(buffer.rank());
    const Operand stack = ctx.view(kStack);
    const Shape full = frames_shape(stack.shape, buffer.shape);
    Operand frames = ctx.reshape(stack, padded(stack.shape, full)).broadcast_to(full);
    frames = move_axis(keeps_axis_ ? frames.indexed(1 + axis, 0) : frames, 0, axis);
    if (covers(all, frames.shape, buffer.shape)) return ctx.set_output(0, frames);
    const Operand result = ctx.mutable_copy(buffer);
    for (const Walk::Run& run : all)
      ctx.copy(frames.sliced(axis, run.first_trip, run.trips), walk_.frames(result, run));
    ctx.set_output(0, result);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const std::vector<Walk::Run> all = runs(ctx);
    Operand given = gradients.of_output(0);
    if (all.empty() && !resizes_) return gradients.set(kBuffer, given);
    const int axis = walk_.axis(given.rank());
    const Shape stack = gradients.input(kStack).shape;
    const Shape buffer = gradients.input(kBuffer).shape;
    if (const Shape written = resized(buffer, axis, stack[0]); !covers(all, written, buffer)) {
      const Operand rest = ctx.mutable_copy(given);
      given = ctx.zeros(given.dtype, written);
      // Where two trips write one frame, the later one counts.
      for (auto run = all.rbegin(); run != all.rend(); ++run) {
        const Operand place = walk_.frames(rest, *run);
        ctx.copy(place, given.sliced(axis, run->first_trip, run->trips));
        ctx.copy(ctx.full(0, place.dtype, place.shape), place);
      }
      gradients.set(kBuffer, rest);
    }
    given = move_axis(given, axis, 0);
    if (keeps_axis_) given = given.unsqueezed(1 + axis);
    const Shape narrow = padded(stack, given.shape);
    std::vector<int64_t> spread;
    for (int at = 0; at < narrow.rank(); ++at) {
      if (narrow[at] != given.shape[at]) spread.push_back(at);
    }
    if (!spread.empty()) given = ctx.apply("ReduceSum", {given, ctx.constant(ints_tensor(spread))});
    gradients.set(kStack, ctx.reshape(given, stack));
  }

  int follow_axis(const AxisQuery& query) const override {
    const int axis = walk_.axis(query.to().rank());
    if (query.input == kBuffer) return keep_if(query.axis != axis, query.axis);
    if (query.input != kStack || query.axis == 0) return kMixedAxis;
    const Shape full = frames_shape(query.from(), query.to());
    const Shape narrow = padded(query.from(), full);
    // Padding only adds and drops axes of one position.
    const auto at =
        query.from()[query.axis] < 2
            ? std::nullopt
            : reshaped_position(query.from(), narrow, {query.axis}, query.from()[query.axis]);
    if (!at || at->axis == 0 || narrow[at->axis] != query.from()[query.axis]) return kUntracedAxis;
    return !keeps_axis_ && at->axis > axis ? at->axis : at->axis - 1;
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (ctx.time_axis(node, kStack) != 0) return false;
    Timing time = ctx.exact_frames(node, kStack);
    time.at.axis = walk_.axis(ctx.type(node.outputs[0]).shape.rank());
    const int64_t start = walk_.require_forwards(ctx, node, kStart);
    for (const Probe& probe : ctx.probes()) {
      const int64_t size = probe.types[node.outputs[0]].shape[time.at.axis];
      if (start == 0 && size == time.frames(probe)) continue;
      ctx.refuse(node, "its loop writes ", time.frames(probe), " frames, from frame ", start,
                 " on, into a buffer of ", size);
    }
    ctx.set_timing(node.outputs[0], time);
    ctx.emit(node);
    return true;
  }

  void open_length(StreamContext& ctx, Graph& /*graph*/, Node& node) const override {
    if (ctx.time_axis(node, kStack) == 0) node.attributes["resizes"] = int64_t{1};
  }

 private:
  std::vector<Walk::Run> runs(PlanContext& ctx) const {
    require_rank(ctx, kStack, 1);
    const int64_t start = count_input(ctx, kStart);
    if (resizes_) return {};
    const Shape shape = ctx.view(kBuffer).shape;
    int64_t trips = ctx.view(kStack).shape[0];
    if (clamps_) trips = std::min(trips, walk_.room(start, shape[walk_.axis(shape.rank())]));
    return walk_.runs(start, trips, shape);
  }

  /// Whether the frames, in their order, are all of the result.
  bool covers(const std::vector<Walk::Run>& all, const Shape& frames, const Shape& buffer) const {
    return resizes_ || (all.size() == 1 && all[0].start == 0 && frames == buffer &&
                        all[0].trips == frames[walk_.axis(frames.rank())]);
  }

  /// A frame for each trip.
  Shape frames_shape(const Shape& stack, Shape buffer) const {
    const int axis = walk_.axis(buffer.rank());
    buffer[axis] = 1;
    if (!keeps_axis_) buffer.erase(axis);
    return join_shapes({stack[0]}, buffer);
  }

  /// The stack's shape, as it broadcasts to `full`.
  static Shape padded(Shape stack, const Shape& full) {
    const auto slice = [](const Shape& shape) {
      return sub_shape(shape, 1, shape.rank()).elements();
    };
    if (slice(stack) == slice(full)) return full;
    while (stack.rank() < full.rank()) stack.insert(1, 1);
    return stack;
  }

  Walk walk_;
  bool keeps_axis_;
  /// Nothing is written past the buffer's end.
  bool clamps_;
  /// The result has as many frames as the stack, and the buffer only gives their shape.
  bool resizes_;
};

}  // namespace

void add_frame_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  for (OpDef row :
       {moving_op<Frames>("Frames", kView, {kSource, kSetting}, 3, 3),
        moving_op<FillFrames>("FillFrames", kMove, {kSource, kSource, kSetting}, 3, 3, 0b11)}) {
    row.internal = true;
    table.push_back(row);
  }
}

}  // namespace recurra
