#include "passes/loops/rolling/written_buffers.h"

#include <algorithm>
#include <map>

#include "base/interrupt.h"
#include "ops/shapes.h"
#include "passes/loops/forms/frame_access.h"
#include "passes/loops/rolling/traces.h"

namespace recurra::forms {
namespace {

/// Scatters, each into the result of the one before.
struct WriteRun {
  std::vector<const Node*> nodes;
  Values frames = {};
  FrameWrite first = {};
  int64_t stride = 0;
  /// Of the buffer and of the frames, in an example.
  Shape shape = {};
  Shape frame_shape = {};
};

std::vector<WriteRun> find_write_runs(const Editor& editor) {
  std::vector<WriteRun> runs;
  std::map<ValueId, std::size_t> by_result;
  for (int index = 0; index < editor.size(); ++index) {
    const Node& node = editor.node(index);
    if (!node.type.starts_with("Scatter") || node.output(0) == kNoValue) continue;
    const auto earlier = by_result.extract(original_of(editor, node.input(0)));
    if (!earlier) runs.emplace_back();
    const std::size_t run = earlier ? earlier.mapped() : runs.size() - 1;
    runs[run].nodes.push_back(&node);
    by_result[node.outputs[0]] = run;
  }
  std::erase_if(runs, [](const WriteRun& run) { return std::ssize(run.nodes) < kFewestSteps; });
  return runs;
}

// Whether the writes move steadily along one axis, and take whole frames of one type.
bool describe_writes(Counting& counting, Examples& examples, WriteRun& run) {
  const Editor& editor = counting.editor();
  const ValueId buffer = run.nodes[0]->input(0);
  examples.suggest_size(std::ssize(run.nodes));
  const Shape shape = examples.find(editor, buffer).shape;
  Ints fixed_sizes;
  for (int axis = 0; axis < shape.rank(); ++axis)
    fixed_sizes.push_back(examples.fixed_size(editor, buffer, axis));
  const bool is_fixed = std::ranges::count(fixed_sizes, -1) == 0;
  for (const Node* node : run.nodes) {
    const auto write = match_frame_write(counting, *node, is_fixed ? &shape : nullptr);
    if (!write || !write->position.factors.empty() || write->position.constant < 0) return false;
    const int64_t step = std::ssize(run.frames);
    if (step == 0) run.first = *write;
    const int64_t moved = write->position.constant - run.first.position.constant;
    if (step == 1) run.stride = moved;
    if (write->axis != run.first.axis || moved != step * run.stride) return false;
    if (write->clamps && (write->axis < 0 || write->axis >= shape.rank() ||
                          write->position.constant >= fixed_sizes[write->axis])) {
      return false;
    }
    run.frames.push_back(write->frame);
  }
  Values asked = run.frames;
  asked.push_back(buffer);
  std::vector<TensorType> types = examples.find(editor, asked);
  if (types.empty() || run.stride == 0) return false;
  run.shape = types.back().shape;
  types.pop_back();
  run.frame_shape = types[0].shape;
  return run.first.axis >= 0 && run.first.axis < run.shape.rank() &&
         std::ranges::count(types, types[0]) == std::ssize(types) &&
         run.frame_shape.elements() ==
             resized(run.shape, static_cast<int>(run.first.axis), 1).elements();
}

// Lets a node that measures the buffer after `writes` writes, or takes one frame, do without it.
void bypass_writes(Counting& counting, const WriteRun& run, int64_t writes, const Node& node) {
  Editor& editor = counting.editor();
  const std::optional<FrameRead> read = match_frame_read(counting, node);
  const bool takes_frame = read && read->axis == run.first.axis && read->position.factors.empty() &&
                           read->position.constant >= 0;
  if (!takes_frame && !node.is("Shape")) return;
  Node unwritten = node;
  unwritten.inputs[0] = run.first.buffer;
  const int64_t moved = takes_frame ? read->position.constant - run.first.position.constant : 0;
  const int64_t step = moved / run.stride;
  if (!takes_frame || moved % run.stride != 0 || step < 0 || step >= writes)
    return editor.add(std::move(unwritten));
  const auto axis = static_cast<int>(read->axis);
  ValueId frame = run.frames[step];
  Shape shape = resized(run.shape, axis, 1);
  if (run.frame_shape == shape) {
    if (!read->keeps_axis) frame = editor.add("Squeeze", {frame, editor.add_ints({axis})});
    return editor.alias(node.outputs[0], frame);
  }
  shape.erase(axis);
  if (run.frame_shape != shape) return;
  if (read->keeps_axis) frame = editor.add("Unsqueeze", {frame, editor.add_ints({axis})});
  editor.alias(node.outputs[0], frame);
}

}  // namespace

bool stack_buffer_writes(Editor& editor, Examples& examples) {
  // Each may cost a walk over the graph.
  constexpr int kMostRuns = 256;
  std::vector<WriteRun> runs = find_write_runs(editor);
  if (runs.size() > kMostRuns) runs.resize(kMostRuns);
  Counting counting(editor);
  std::map<ValueId, std::pair<const WriteRun*, int64_t>> written;
  for (WriteRun& run : runs) {
    check_interrupt();
    if (!describe_writes(counting, examples, run)) {
      run.nodes.clear();
      continue;
    }
    for (int64_t step = 0; step + 1 < std::ssize(run.nodes); ++step)
      written[run.nodes[step]->outputs[0]] = {&run, step + 1};
  }
  for (int index = 0, count = editor.size(); index < count && !written.empty(); ++index) {
    const Node& node = editor.node(index);
    const auto found = written.find(original_of(editor, node.input(0)));
    if (found != written.end())
      bypass_writes(counting, *found->second.first, found->second.second, node);
  }
  for (const WriteRun& run : runs) {
    if (run.nodes.empty()) continue;
    const ValueId front = editor.add_ints({0});
    Values parts;
    for (const ValueId frame : run.frames) parts.push_back(editor.add("Unsqueeze", {frame, front}));
    const ValueId stack = editor.add("Concat", parts, {{"axis", int64_t{0}}});
    const ValueId start = editor.add_number(run.first.position.constant);
    editor.alias(run.nodes.back()->outputs[0],
                 add_fill(editor, run.first, stack, start, run.stride));
  }
  return !written.empty();
}

}  // namespace recurra::forms
