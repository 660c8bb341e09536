#include "stream/pool_rows.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "ops/shapes.h"
#include "plan/prepare.h"
#include "session/feeds.h"

namespace recurra {
namespace {

using Joints = std::vector<Joint>;

Joint along(int axis) { return {Joint::Kind::kConcatenated, axis}; }

/// The first axis of size 1 but for time, or else a new one in front.
Joint first_unit_axis(const Shape& shape, int time_axis) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1 && axis != time_axis) return along(axis);
  }
  return {Joint::Kind::kStacked};
}

/// From an output's shapes for one row and for two.
Joint joint_between(const Shape& one, const Shape& two, int time_axis) {
  const auto axis = static_cast<int>(std::ranges::mismatch(one, two).in1 - one.begin());
  for (const Joint joint : {along(axis), Joint{Joint::Kind::kStacked, axis}}) {
    const bool has_axis = joint.kind == Joint::Kind::kStacked || axis < one.rank();
    if (has_axis && joint.joined(one, 2) == two) return joint;
  }
  return first_unit_axis(one, time_axis);
}

class RowSearch {
 public:
  RowSearch(const Session::Impl& session, const StreamPorts& ports, const StreamProgram* program,
            std::span<const Tensor> feeds, const Feeds& saved)
      : session_(&session), ports_(&ports), program_(program), feeds_(feeds), saved_(&saved) {
    for (int feed = 0; feed < std::ssize(feeds); ++feed) {
      const TensorInfo& info = ports.inputs[feed];
      Shape shape = feeds[feed].shape();
      if (info.has_shape && shape.rank() == std::ssize(info.shape) + 1) shape.erase(0);
      // Of another rank it is refused, but with the message that knows of the rows.
      if (info.has_shape && shape.rank() != std::ssize(info.shape)) {
        shape = {};
        while (shape.rank() < std::ssize(info.shape)) shape.push_back(1);
      }
      shapes_.push_back(shape);
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (!is_open(feed, axis)) shapes_[feed][axis] = info.shape[axis].size;
      }
      if (const int axis = time_axis(feed); axis >= 0) {
        const TensorInfo& whole = session.inputs()[ports.input_slots[feed]];
        const int64_t least = program != nullptr ? program->chunk_multiple() : 1;
        const bool is_fixed = whole.has_shape && whole.shape[axis].size >= 0;
        shapes_[feed][axis] = is_fixed ? whole.shape[axis].size : 2 * std::max(shape[axis], least);
      }
    }
  }

  PoolRows find() {
    for (int feed = 0; feed < std::ssize(shapes_); ++feed) {
      for (int axis = 0; axis < shapes_[feed].rank(); ++axis) {
        if (!is_open(feed, axis) || axis == time_axis(feed) || is_length(feed, axis)) continue;
        if (std::optional<PoolRows> rows = try_batch_axis(feed, axis)) return *std::move(rows);
      }
    }
    return for_one_row();
  }

 private:
  struct Trial {
    std::vector<TensorType> inputs;
    std::vector<TensorType> outputs;
  };

  int time_axis(int feed) const {
    return ports_->time_axis(ports_->input_slots[feed], shapes_[feed].rank());
  }
  int output_time_axis(int slot) const {
    return program_ != nullptr ? program_->output_time_axis(slot) : -1;
  }
  bool is_open(int feed, int axis) const {
    return !ports_->inputs[feed].has_shape || ports_->inputs[feed].shape[axis].size < 0;
  }
  std::string_view name_of_axis(int feed, int axis) const {
    const TensorInfo& info = ports_->inputs[feed];
    return info.has_shape ? std::string_view(info.shape[axis].name) : std::string_view();
  }
  bool is_length(int feed, int axis) const {
    return std::ranges::count(lengths_, std::pair(feed, axis)) != 0;
  }

  std::vector<Shape> with_rows(const Joints& joints, int64_t rows) const {
    std::vector<Shape> shapes = shapes_;
    for (std::size_t feed = 0; feed < shapes.size(); ++feed) {
      if (joints[feed].kind == Joint::Kind::kConcatenated) shapes[feed][joints[feed].axis] = rows;
    }
    return shapes;
  }

  /// The feed, cut or repeated along each axis, as zeros might be no valid index or divisor.
  Tensor filled(const TensorType& type, const Tensor& feed) const {
    Tensor tensor = zeros_within(type, session_->program().settings().limits);
    const int added = feed.shape().rank() - type.shape.rank();
    const int64_t count = feed.elements() == 0 || added < 0 ? 0 : tensor.elements();
    const int64_t bytes = size_of(type.dtype);
    const Shape strides = dense_strides(feed.shape());
    for (int64_t index = 0; index < count; ++index) {
      int64_t source = 0;
      int64_t rest = index;
      for (int axis = type.shape.rank() - 1; axis >= 0; rest /= type.shape[axis--]) {
        source += rest % type.shape[axis] % feed.shape()[axis + added] * strides[axis + added];
      }
      std::memcpy(static_cast<char*>(tensor.raw()) + index * bytes,
                  static_cast<const char*>(feed.raw()) + source * bytes, bytes);
    }
    return tensor;
  }

  Shape state_shape(const TensorInfo& info, std::span<const Tensor> feeds, int64_t rows) const {
    const auto saved = saved_->find(info.name);
    const bool is_saved = saved != saved_->end();
    if (!info.has_shape && !is_saved) {
      fail("The model declares no shape for the state ", quote(info.name),
           ". Give its first value to open.");
    }
    if (!info.has_shape) return saved->second.shape();
    Shape shape;
    for (const Dimension& dim : info.shape) {
      int64_t size = dim.size >= 0 ? dim.size : size_of_dimension(dim.name, ports_->inputs, feeds);
      if (size < 0 && is_saved && saved->second.shape()[shape.rank()] != 1) {
        size = saved->second.shape()[shape.rank()];
      }
      shape.push_back(size < 0 ? rows : size);
    }
    return shape;
  }

  Trial run(const std::vector<Shape>& shapes, int64_t rows) const {
    std::vector<Tensor> feeds;
    std::vector<Tensor> inputs(ports_->declared.size());
    for (std::size_t feed = 0; feed < shapes.size(); ++feed) {
      inputs[ports_->input_slots[feed]] =
          feeds.emplace_back(filled({feeds_[feed].dtype(), shapes[feed]}, feeds_[feed]));
    }
    for (const StatePort& state : ports_->states) {
      const TensorInfo& info = ports_->declared[state.input];
      inputs[state.input] = zeros_within({info.dtype, state_shape(info, feeds, rows)},
                                         session_->program().settings().limits);
    }
    return {types_of(inputs), types_of(Executor(session_->program()).run(inputs))};
  }

  std::optional<Trial> try_run(const std::vector<Shape>& shapes, int64_t rows) const {
    try {
      return run(shapes, rows);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// The axes of the other feeds that go with this one: its namesakes, and else the open axes that
  /// the model needs to be as long.
  Joints companions(int lead, int lead_axis) const {
    Joints joints(shapes_.size());
    joints[lead] = along(lead_axis);
    const std::string_view name = name_of_axis(lead, lead_axis);
    std::vector<int> unsure;
    for (int feed = 0; feed < std::ssize(shapes_); ++feed) {
      bool is_named = feed == lead;
      for (int axis = shapes_[feed].rank() - 1; axis >= 0 && !is_named; --axis) {
        if (!is_open(feed, axis) || axis == time_axis(feed)) continue;
        is_named = !name.empty() && name_of_axis(feed, axis) == name;
        // One row for all may run, by broadcasting, and is no reason to take the input for shared.
        const int64_t size = shapes_[feed][axis];
        const bool is_first = joints[feed].kind == Joint::Kind::kShared;
        if (is_named || size == shapes_[lead][lead_axis] || (size == 1 && is_first)) {
          joints[feed] = along(axis);
        }
      }
      if (!is_named && joints[feed].kind != Joint::Kind::kShared) unsure.push_back(feed);
    }
    for (const int feed : unsure) {
      std::vector<Shape> shapes = with_rows(joints, 2);
      shapes[feed][joints[feed].axis] = 3;
      if (try_run(shapes, 2)) joints[feed] = {};
    }
    return joints;
  }

  /// Nothing unless the model takes two rows along this axis, and its state has them too.
  std::optional<PoolRows> try_batch_axis(int feed, int axis) {
    const Joints joints = companions(feed, axis);
    const std::optional<Trial> one = try_run(with_rows(joints, 1), 1);
    const std::optional<Trial> two = one ? try_run(with_rows(joints, 2), 2) : std::nullopt;
    if (one && !two) return std::nullopt;
    const auto has_rows = [&](const StatePort& state) {
      return one->outputs[state.output] != two->outputs[state.output];
    };
    if (!one || !two ||
        (!ports_->states.empty() && std::ranges::none_of(ports_->states, has_rows))) {
      for (int other = 0; other < std::ssize(joints); ++other) {
        if (joints[other].kind != Joint::Kind::kShared)
          lengths_.emplace_back(other, joints[other].axis);
      }
      return std::nullopt;
    }
    PoolRows rows{.inputs = joints, .input_types = one->inputs};
    for (const int slot : ports_->output_slots) {
      rows.output_types.push_back(one->outputs[slot]);
      rows.outputs.push_back(joint_between(one->outputs[slot].shape, two->outputs[slot].shape,
                                           output_time_axis(slot)));
    }
    return rows;
  }

  /// An axis that is declared open may be fixed inside the model all the same.
  PoolRows for_one_row() const {
    PoolRows rows;
    for (int feed = 0; feed < std::ssize(shapes_); ++feed) {
      Shape shape = shapes_[feed];
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (is_open(feed, axis)) shape[axis] = is_length(feed, axis) ? 2 : 1;
      }
      rows.inputs.push_back(shape.rank() == 0 ? Joint{} : first_unit_axis(shape, time_axis(feed)));
    }
    std::vector<Shape> shapes = with_rows(rows.inputs, 1);
    const Trial one = run(shapes, 1);
    // An output's axis that follows a length is no place for rows, even while that is 1.
    for (const auto& [feed, axis] : lengths_) shapes[feed][axis] *= 2;
    const Trial longer = lengths_.empty() ? one : try_run(shapes, 1).value_or(one);
    rows.input_types = one.inputs;
    for (const int slot : ports_->output_slots) {
      rows.output_types.push_back(one.outputs[slot]);
      const Shape& shape = one.outputs[slot].shape;
      const Shape& other = longer.outputs[slot].shape;
      rows.outputs.push_back(
          first_unit_axis(other.rank() == shape.rank() ? other : shape, output_time_axis(slot)));
    }
    return rows;
  }

  const Session::Impl* session_;
  const StreamPorts* ports_;
  const StreamProgram* program_;
  std::span<const Tensor> feeds_;
  const Feeds* saved_;
  /// The feeds' shapes, with the sizes that the model fixes, and a length that it takes.
  std::vector<Shape> shapes_;
  /// The feeds' open axes that have proved to hold no rows.
  std::vector<std::pair<int, int>> lengths_;
};

}  // namespace

Shape Joint::joined(Shape one, int64_t count) const {
  if (kind == Kind::kStacked) one.insert(axis, count);
  if (kind == Kind::kConcatenated) one[axis] *= count;
  return one;
}

PoolRows find_pool_rows(const Session::Impl& session, const StreamPorts& ports,
                        const StreamProgram* program, std::span<const Tensor> feeds,
                        const Feeds& saved) {
  const auto search = [&](const Feeds& sizes) {
    return RowSearch(session, ports, program, feeds, sizes).find();
  };
  if (saved.empty()) return search(saved);
  // A state of several rows must not pass for one of other sizes: the pool refuses it by name.
  std::optional<PoolRows> plain;
  try {
    plain = search({});
    PoolRows sized = search(saved);
    if (sized.inputs == plain->inputs) return sized;
  } catch (const Error&) {
    if (!plain) return search(saved);
  }
  return *std::move(plain);
}

}  // namespace recurra
