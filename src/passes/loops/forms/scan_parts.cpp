#include "passes/loops/forms/scan_parts.h"

#include <algorithm>
#include <utility>

#include "ir/traversal.h"
#include "ops/table.h"
#include "passes/loops/forms/counting.h"

namespace recurra::forms {
namespace {

// Besides random ops: what may be costly or fail, where a loop of no trips would not have run it.
bool stays_in_body(const Editor& editor, const Node& node) {
  if (find_op(node)->random || has_subgraph(node)) return true;
  if (!node.is("Gather")) return false;
  const Node* cast = editor.made_by(node.input(0), "Cast");
  return editor.made_by(cast != nullptr ? cast->input(0) : node.input(0), "Shape") == nullptr;
}

void describe_frames(Node& scan, const std::string& prefix, const std::vector<Framed>& frames) {
  Ints axes;
  Ints directions;
  for (const Framed& framed : frames) {
    axes.push_back(framed.axis);
    directions.push_back(framed.reversed ? 1 : 0);
  }
  scan.attributes[prefix + "axes"] = std::move(axes);
  scan.attributes[prefix + "directions"] = std::move(directions);
}

void read_frames(const Editor& editor, const Node& scan, const std::string& prefix,
                 std::vector<Framed>& frames) {
  const Ints axes = editor.list(scan, prefix + "axes", -1).value_or(Ints{});
  const Ints directions = editor.list(scan, prefix + "directions", -1).value_or(Ints{});
  for (std::size_t index = 0; index < frames.size(); ++index) {
    frames[index].axis = index < axes.size() ? axes[index] : 0;
    frames[index].reversed = index < directions.size() && directions[index] != 0;
  }
}

ValueId flipped_if(Editor& editor, bool reversed, ValueId frames) {
  if (!reversed) return frames;
  const ValueId back = editor.add_ints({-1});
  return editor.add("Slice",
                    {frames, back, editor.add_ints({-INT64_MAX}), editor.add_ints({0}), back});
}

}  // namespace

Values ScanParts::results() const {
  Values values;
  for (const State& state : states) values.push_back(state.next);
  for (const Framed& output : outputs) values.push_back(output.frame);
  return values;
}

OpenBody open_body(Editor& editor, const Node& node, std::string_view name) {
  const Graph& body = *std::get<Subgraph>(node.attributes.find(name)->second);
  const std::size_t own = body.inputs.size() - count_captures(node);
  Values outer(body.values.size(), kNoValue);
  for (std::size_t index = own; index < body.inputs.size(); ++index) {
    outer[body.inputs[index]] = node.inputs[node.inputs.size() - body.inputs.size() + index];
  }
  const auto place = [&](ValueId value) {
    if (value == kNoValue) return kNoValue;
    if (outer[value] == kNoValue) {
      outer[value] = editor.graph().add_value();
      Value& copy = editor.graph().values.back() = body.values[value];
      copy.is_initializer = false;
    }
    return outer[value];
  };
  OpenBody open;
  for (std::size_t index = 0; index < own; ++index)
    open.inputs.push_back(place(body.inputs[index]));
  for (Node inner : body.nodes) {
    std::ranges::transform(inner.inputs, inner.inputs.begin(), place);
    std::ranges::transform(inner.outputs, inner.outputs.begin(), place);
    editor.add(std::move(inner));
  }
  for (const ValueId value : body.outputs) open.outputs.push_back(place(value));
  return open;
}

ScanParts open_scan(Editor& editor, const Node& scan) {
  ScanParts parts{.first_node = editor.size()};
  const OpenBody body = open_body(editor, scan);
  const std::size_t states = body.inputs.size() - int_attribute(scan, "num_scan_inputs", 0);
  for (std::size_t index = 0; index < body.inputs.size(); ++index) {
    if (index < states) {
      parts.states.push_back(
          {scan.inputs[index], body.inputs[index], body.outputs[index], scan.output(index)});
    } else {
      parts.inputs.push_back({scan.inputs[index], body.inputs[index]});
    }
  }
  for (std::size_t index = states; index < body.outputs.size(); ++index) {
    parts.outputs.push_back({scan.output(index), body.outputs[index]});
  }
  read_frames(editor, scan, "scan_input_", parts.inputs);
  read_frames(editor, scan, "scan_output_", parts.outputs);
  return parts;
}

Varying find_varying(const Editor& editor, const ScanParts& parts, const Values& roots,
                     const Values& seeds) {
  Varying varying{.values = {seeds.begin(), seeds.end()}};
  for (const State& state : parts.states) varying.values.insert(state.current);
  for (const Framed& input : parts.inputs) varying.values.insert(input.frame);
  const auto varies = [&](ValueId value) { return varying.values.contains(value); };
  const auto is_border = [&](ValueId value) {
    return editor.producer_index(value) < parts.first_node || varies(value);
  };
  for (const int index : editor.ancestors(roots, is_border)) {
    const Node& node = editor.node(index);
    if (std::ranges::none_of(node.inputs, varies) && !stays_in_body(editor, node)) continue;
    varying.nodes.push_back(index);
    for (const ValueId value : node.outputs) {
      if (editor.producer_index(value) == index) varying.values.insert(value);
    }
  }
  return varying;
}

bool assume_steady_types(const Editor& editor, const ScanParts& parts, Examples& examples) {
  Values outside;
  for (const State& state : parts.states) outside.push_back(state.initial);
  for (const Framed& input : parts.inputs) outside.push_back(input.sequence);
  std::vector<TensorType> types = examples.find(editor, outside);
  if (types.size() != outside.size()) return false;
  auto type = types.begin();
  for (const State& state : parts.states) examples.assume(state.current, *type++);
  for (const Framed& input : parts.inputs) {
    const int rank = type->shape.rank();
    if (input.axis < -rank || input.axis >= rank) return false;
    type->shape.erase(input.axis < 0 ? input.axis + rank : input.axis);
    examples.assume(input.frame, *type++);
  }
  type = types.begin();
  return std::ranges::all_of(parts.states, [&](const State& state) {
    return examples.find_in_same(editor, state.next) == *type++;
  });
}

void close_body(const Editor& editor, const ScanParts& parts, Values inputs, const Values& results,
                Node& node) {
  const auto own = std::ssize(inputs);
  const std::vector<int> nodes = find_varying(editor, parts, results, inputs).nodes;
  Graph body = editor.extract(nodes, inputs, results);
  body.name = "step";
  node.inputs.insert(node.inputs.end(), inputs.begin() + own, inputs.end());
  node.attributes["captures"] = std::ssize(inputs) - own;
  node.attributes["body"] = std::make_shared<const Graph>(std::move(body));
}

void add_scan(Editor& editor, ScanParts parts, const Node& origin) {
  std::erase_if(parts.outputs, [&](const Framed& output) {
    const auto input =
        std::ranges::find(parts.inputs, original_of(editor, output.frame), &Framed::frame);
    if (input == parts.inputs.end()) return false;
    set_from_trip_order(editor, output, in_trip_order(editor, *input));
    return true;
  });
  const Values results = parts.results();
  if (results.empty()) return;
  Node scan{.type = "Scan", .name = origin.name, .replaced_type = shown_type(origin)};
  Values inputs;
  for (const State& state : parts.states) {
    scan.inputs.push_back(state.initial);
    inputs.push_back(state.current);
    scan.outputs.push_back(state.last);
  }
  for (const Framed& input : parts.inputs) {
    scan.inputs.push_back(input.sequence);
    inputs.push_back(input.frame);
  }
  for (const Framed& output : parts.outputs) scan.outputs.push_back(output.sequence);
  close_body(editor, parts, std::move(inputs), results, scan);
  // The names are the body's now, and a stream gives them to its state.
  for (const State& state : parts.states) editor.graph().values[state.current].name.clear();
  scan.attributes["num_scan_inputs"] = std::ssize(parts.inputs);
  describe_frames(scan, "scan_input_", parts.inputs);
  describe_frames(scan, "scan_output_", parts.outputs);
  editor.add(std::move(scan));
}

Framed empty_frames(Editor& editor, ValueId trips) {
  const ValueId shape = editor.add("Mul", {trips, editor.add_ints({1, 0})});
  return {editor.add("ConstantOfShape", {shape}), editor.graph().add_value("nothing")};
}

ValueId in_trip_order(Editor& editor, const Framed& input) {
  const ValueId frames = input.axis == 0
                             ? input.sequence
                             : editor.add("SplitFrames", {input.sequence},
                                          {{"axis", input.axis}, {"keepdims", int64_t{0}}});
  return flipped_if(editor, input.reversed, frames);
}

void set_from_trip_order(Editor& editor, const Framed& output, ValueId frames) {
  frames = flipped_if(editor, output.reversed, frames);
  if (output.axis != 0)
    frames = editor.add("JoinFrames", {frames}, {{"axis", output.axis}, {"new_axis", int64_t{1}}});
  editor.alias(output.sequence, frames);
}

}  // namespace recurra::forms
