#include "passes/loops/forms/frame_access.h"

#include <algorithm>

#include "ops/shapes.h"

namespace recurra::forms {
namespace {

bool is_number(const Count& count, int64_t number) {
  return count.factors.empty() && count.constant == number;
}

std::vector<Count> slice_bounds(Counting& counting, const Node& slice, std::string_view name,
                                int input) {
  if (slice.input(input) != kNoValue) return counting.elements(slice.input(input));
  std::vector<Count> counts;
  for (const int64_t bound : counting.editor().list(slice, name, input).value_or(Ints{}))
    counts.push_back({.constant = std::clamp(bound, -kNoEnd, kNoEnd)});
  return counts;
}

// Paddle clamps the end of a slice itself.
ValueId without_clamp(Counting& counting, ValueId end, ValueId data, int64_t axis) {
  const Node* least = counting.editor().made_by(end, "Min");
  for (int side = 0; least != nullptr && least->inputs.size() == 2 && side < 2; ++side) {
    if (counting.of(least->inputs[side]).excess_over(counting.size_of(data, axis)) == 0)
      return least->inputs[1 - side];
  }
  return end;
}

std::optional<FrameRead> match_slice(Counting& counting, const Node& node) {
  const Editor& editor = counting.editor();
  const std::optional<Ints> axes = editor.list(node, "axes", 3);
  const std::optional<Ints> steps = editor.list(node, "steps", 4);
  if (!axes || !steps || std::ranges::count(*steps, 1) != std::ssize(*steps)) return std::nullopt;
  const std::vector<Count> starts = slice_bounds(counting, node, "starts", 1);
  const std::vector<Count> ends =
      axes->size() == 1 && node.input(2) != kNoValue
          ? counting.elements(without_clamp(counting, node.input(2), node.input(0), (*axes)[0]))
          : slice_bounds(counting, node, "ends", 2);
  if (ends.size() != starts.size() || (!axes->empty() && axes->size() != starts.size()))
    return std::nullopt;
  std::optional<FrameRead> read;
  for (int64_t index = 0; index < std::ssize(starts); ++index) {
    const Count& end = ends[index];
    if (is_number(starts[index], 0) && end.factors.empty() && end.constant >= kNoEnd) continue;
    if (read || end.excess_over(starts[index]) != 1) return std::nullopt;
    read = {original_of(editor, node.input(0)), axes->empty() ? index : (*axes)[index],
            starts[index], true, true};
  }
  return read;
}

// For Expand(frame, Shape(buffer[position])): that read.
std::optional<FrameRead> expanded_like_frame(Counting& counting, const Node& expand,
                                             const FrameWrite& write) {
  const Editor& editor = counting.editor();
  const Node* shape = editor.made_by(expand.input(1), "Shape");
  if (shape == nullptr || int_attribute(*shape, "start", 0) != 0 ||
      shape->attributes.contains("end")) {
    return std::nullopt;
  }
  const Node* picker = editor.producer(original_of(editor, shape->input(0)));
  std::optional<FrameRead> read = picker ? match_frame_read(counting, *picker) : std::nullopt;
  if (read && (read->data != write.buffer || read->axis != write.axis)) read.reset();
  return read;
}

// Takes off the ops that only fit the written value to the indices.
void find_written(Counting& counting, FrameWrite& write, const Shape* shape) {
  const Editor& editor = counting.editor();
  if (const Node* reshape = editor.made_by(write.frame, "Reshape")) write.frame = reshape->input(0);
  const Node* expand = editor.made_by(write.frame, "Expand");
  if (expand == nullptr) return;
  const auto take = [&](bool keeps_axis) {
    write.frame = expand->input(0);
    write.keeps_axis = keeps_axis;
  };
  if (const std::optional<FrameRead> read = expanded_like_frame(counting, *expand, write)) {
    take(read->keeps_axis);
  } else if (const auto sizes = editor.ints(expand->input(1)); sizes && shape != nullptr) {
    if (write.axis >= shape->rank()) return;
    Shape frame = resized(*shape, static_cast<int>(write.axis), 1);
    if (std::ranges::equal(*sizes, frame)) take(true);
    frame.erase(write.axis);
    if (std::ranges::equal(*sizes, frame)) take(false);
  }
}

// Index tuples that go through all positions of the first axes in order, but for one axis.
bool match_constant_tuples(const Tensor& indices, const Ints& numbers, const Shape& shape,
                           FrameWrite& write) {
  const int64_t width = indices.shape().rank() == 0 ? 0 : indices.shape().back();
  if (width == 0 || width > shape.rank() || numbers.empty()) return false;
  for (int64_t axis = width - 1; axis >= 0; --axis) {
    const Shape grid =
        resized(sub_shape(shape, 0, static_cast<int>(width)), static_cast<int>(axis), 1);
    bool fits = grid.elements() == std::ssize(numbers) / width;
    for (int64_t tuple = 0; fits && tuple < grid.elements(); ++tuple) {
      for (int64_t at = width - 1, rest = tuple; at >= 0; rest /= grid[at--])
        fits =
            fits && numbers[tuple * width + at] == (at == axis ? numbers[axis] : rest % grid[at]);
    }
    if (!fits) continue;
    write.axis = axis;
    write.position = {.constant = numbers[axis]};
    return true;
  }
  return false;
}

// Whether the value is Range(the buffer's size along `axis`), with `ones` axes of size 1 after it.
bool runs_along(Counting& counting, ValueId value, ValueId buffer, int64_t axis, int64_t ones,
                const Shape* shape) {
  const Editor& editor = counting.editor();
  Ints sizes(ones + 1, 1);
  if (const std::optional<Ints> numbers = editor.ints(value)) {
    sizes[0] = shape != nullptr && axis < shape->rank() ? (*shape)[axis] : -1;
    int64_t expected = 0;
    return std::ranges::equal(editor.constant(value)->shape(), sizes) &&
           std::ranges::all_of(*numbers, [&](int64_t number) { return number == expected++; });
  }
  sizes[0] = -1;
  if (const Node* reshape = editor.made_by(value, "Reshape")) {
    if (editor.ints(reshape->input(1)) != sizes) return false;
    value = reshape->input(0);
  } else if (ones != 0) {
    return false;
  }
  const Node* range = editor.made_by(original_of(editor, value), "Range");
  return range != nullptr && is_number(counting.of(range->input(0)), 0) &&
         is_number(counting.of(range->input(2)), 1) &&
         counting.of(range->input(1)).excess_over(counting.size_of(buffer, axis)) == 0;
}

// PyTorch's index_put: one part for each leading axis, all broadcast together.
bool match_joined_tuples(Counting& counting, const Node& join, const Shape* shape,
                         FrameWrite& write) {
  const Editor& editor = counting.editor();
  const int64_t width = std::ssize(join.inputs);
  if (int_attribute(join, "axis", 0) != -1 || width > Shape::kMaxRank) return false;
  write.axis = -1;
  for (int64_t axis = 0; axis < width; ++axis) {
    const Node* column = editor.made_by(join.inputs[axis], "Unsqueeze");
    if (column == nullptr || !editor.has_axis(*column, -1)) return false;
    const Node* spread = editor.made_by(column->input(0), "Expand");
    const ValueId part = spread != nullptr ? spread->input(0) : column->input(0);
    if (runs_along(counting, part, write.buffer, axis, width - 1 - axis, shape)) continue;
    write.position = counting.of(part);
    // `out[:, t : t + 1]` takes its index from all those of the axis.
    const Node* reshape = editor.made_by(part, "Reshape");
    const Node* slice = editor.made_by(reshape != nullptr ? reshape->input(0) : part, "Slice");
    if (const auto read = slice != nullptr ? match_frame_read(counting, *slice) : std::nullopt;
        read && runs_along(counting, read->data, write.buffer, axis, 0, shape)) {
      write.position = read->position;
      write.position.rank = 1;
      write.clamps = true;
    }
    if (write.axis >= 0 || write.position.rank < 0) return false;
    write.axis = axis;
  }
  return write.axis >= 0;
}

bool match_scatter_tuples(Counting& counting, const Node& node, const Shape* shape,
                          FrameWrite& write) {
  const Editor& editor = counting.editor();
  const ValueId indices = node.input(1);
  write.position = counting.of(indices);
  if (write.position.rank > 0) return true;
  if (const std::optional<Ints> numbers = editor.ints(indices)) {
    return shape != nullptr &&
           match_constant_tuples(*editor.constant(indices), *numbers, *shape, write);
  }
  const Node* join = editor.made_by(indices, "Concat");
  return join != nullptr && match_joined_tuples(counting, *join, shape, write);
}

// Every index is the position, and the updates are shaped as the frame.
bool match_scatter_elements(Counting& counting, const Node& node, const Shape* shape,
                            FrameWrite& write) {
  const Editor& editor = counting.editor();
  write.axis = int_attribute(node, "axis", 0);
  if (const std::optional<Ints> numbers = editor.ints(node.input(1))) {
    if (shape == nullptr || numbers->empty()) return false;
    if (write.axis < 0) write.axis += shape->rank();
    write.position = {.constant = numbers->front()};
    return write.axis >= 0 && write.axis < shape->rank() &&
           editor.constant(node.input(1))->shape() ==
               resized(*shape, static_cast<int>(write.axis), 1) &&
           std::ranges::count(*numbers, numbers->front()) == std::ssize(*numbers);
  }
  const Node* spread = editor.producer(node.input(1));
  const Node* expand = editor.made_by(node.input(2), "Expand");
  if (spread == nullptr || expand == nullptr || (!spread->is("Tile") && !spread->is("Expand")))
    return false;
  const std::optional<FrameRead> read = expanded_like_frame(counting, *expand, write);
  if (!read || !read->keeps_axis) return false;
  write.position = read->position;
  write.clamps = read->clamps;
  const Node* reshape = editor.made_by(spread->input(0), "Reshape");
  const Node* range = reshape != nullptr ? editor.made_by(reshape->input(0), "Range") : nullptr;
  if (range == nullptr) return counting.of(spread->input(0)).excess_over(read->position) == 0;
  const Node* scalar = editor.made_by(range->input(1), "Squeeze");
  const ValueId end = without_clamp(
      counting, scalar != nullptr ? scalar->input(0) : range->input(1), write.buffer, write.axis);
  return counting.of(range->input(0)).excess_over(read->position) == 0 &&
         counting.of(end).excess_over(read->position) == 1 &&
         is_number(counting.of(range->input(2)), 1);
}

}  // namespace

std::optional<FrameRead> match_frame_read(Counting& counting, const Node& node) {
  if ((!node.is("Gather") && !node.is("Slice")) || node.input(0) == kNoValue ||
      node.output(0) == kNoValue || !is_well_formed(node)) {
    return std::nullopt;
  }
  if (node.is("Slice")) return match_slice(counting, node);
  const Count position = counting.of(node.input(1));
  if (position.rank < 0 || position.rank > 1 || !is_integer(position.dtype)) return std::nullopt;
  return FrameRead{original_of(counting.editor(), node.input(0)), int_attribute(node, "axis", 0),
                   position, position.rank == 1};
}

std::optional<FrameWrite> match_frame_write(Counting& counting, const Node& node,
                                            const Shape* shape) {
  const bool by_tuples = node.is("ScatterND");
  if ((!by_tuples && !node.is("ScatterElements") && !node.is("Scatter")) || !is_well_formed(node) ||
      std::ranges::count(node.inputs, kNoValue) != 0) {
    return std::nullopt;
  }
  const auto reduction = node.attributes.find("reduction");
  if (reduction != node.attributes.end() && std::get<std::string>(reduction->second) != "none")
    return std::nullopt;
  FrameWrite write{.buffer = original_of(counting.editor(), node.input(0)), .frame = node.input(2)};
  if (!(by_tuples ? match_scatter_tuples : match_scatter_elements)(counting, node, shape, write) ||
      write.position.constant < -kNoEnd || write.position.constant > kNoEnd) {
    return std::nullopt;
  }
  write.writer = &node;
  find_written(counting, write, write.axis >= 0 ? shape : nullptr);
  return write;
}

ValueId add_fill(Editor& editor, const FrameWrite& write, ValueId stack, ValueId start,
                 int64_t step) {
  Graph& graph = editor.graph();
  const ValueId filled = graph.add_value(graph.values[write.writer->outputs[0]].name);
  editor.add({.type = "FillFrames",
              .inputs = {stack, write.buffer, start},
              .outputs = {filled},
              .attributes = {{"axis", write.axis},
                             {"step", step},
                             {"keepdims", int64_t{write.keeps_axis}},
                             {"clamps", int64_t{write.clamps}}},
              .name = write.writer->name,
              .domain = kEngineDomain,
              .replaced_type = shown_type(*write.writer)});
  return filled;
}

int64_t count_last_frames(const Editor& editor, const Node& node, int64_t axis) {
  constexpr int64_t kMostFrames = 1024;
  const auto depth = [](int64_t start) { return start < 0 && start >= -kMostFrames ? -start : 0; };
  if (node.is("Gather")) {
    const std::optional<Ints> indices = editor.ints(node.input(1));
    return int_attribute(node, "axis", 0) == axis && indices && !indices->empty() &&
                   std::ranges::max(*indices) < 0
               ? depth(std::ranges::min(*indices))
               : 0;
  }
  if (!node.is("Slice") || editor.list(node, "axes", 3) != Ints{axis}) return 0;
  const Ints starts = editor.list(node, "starts", 1).value_or(Ints{});
  const Ints ends = editor.list(node, "ends", 2).value_or(Ints{});
  const std::optional<Ints> steps = editor.list(node, "steps", 4);
  return starts.size() == 1 && ends.size() == 1 && (ends[0] < 0 || ends[0] >= kNoEnd) &&
                 (steps == Ints{} || steps == Ints{1})
             ? depth(starts[0])
             : 0;
}

bool is_join(const Node& node) { return node.is("Concat") || is_engine_op(node, "JoinLists"); }

}  // namespace recurra::forms
