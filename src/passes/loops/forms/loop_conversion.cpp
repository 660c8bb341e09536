#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/interrupt.h"
#include "ir/traversal.h"
#include "passes/loops/forms/branches.h"
#include "passes/loops/forms/forms.h"
#include "passes/loops/forms/open_loop.h"
#include "passes/loops/forms/trips.h"

namespace recurra::forms {
namespace {

// A Loop and its body take the trips and the condition before the states; the body gives the
// latter.
constexpr std::size_t kFirstState = 2;

class LoopConversion {
 public:
  LoopConversion(Editor& editor, Examples& examples, const Node& node)
      : editor_(&editor),
        examples_(&examples),
        node_(&node),
        counting_(editor),
        loop_{.counting = counting_, .parts = {.first_node = editor.size()}} {}

  /// With `collects`, false if the loop has to be converted again without it.
  bool run(bool collects) {
    open();
    drop_unchanged_states();
    find_counters();
    const bool is_steady = collects && stack_collected_states(loop_);
    const std::optional<Trips> trips = is_steady ? count_trips(loop_, *node_) : std::nullopt;
    if (trips) {
      loop_.condition = kNoValue;
      lift_reads(*trips);
      scan_reads(*trips);
      drop_counters(*trips);
      take_trip_numbers(*trips);
    }
    if (!loop_.unsure_frames.empty() && !frames_stack()) return false;
    if (trips) {
      add_scan(*editor_, loop_.parts, *node_);
    } else {
      add_loop();
    }
    for (const auto& [value, same] : loop_.results) editor_->alias(value, same);
    return true;
  }

 private:
  void open() {
    Graph& graph = editor_->graph();
    const OpenBody body = open_body(*editor_, *node_);
    loop_.condition = body.outputs[0];
    loop_.trip = graph.add_value("trip");
    counting_.assume(
        loop_.trip,
        {.factors = {{{loop_.trip, Count::kItself}, 1}}, .dtype = DType::kInt64, .rank = 0});
    const Values given{loop_.trip, graph.add_constant(scalar_tensor(1, DType::kBool))};
    for (std::size_t index = 0; index < kFirstState; ++index) {
      const auto& declared = graph.values[body.inputs[index]].declared_shape;
      editor_->alias(body.inputs[index],
                     declared && declared->size() == 1
                         ? editor_->add("Unsqueeze", {given[index], editor_->add_ints({0})})
                         : given[index]);
    }
    const std::size_t states = body.inputs.size() - kFirstState;
    for (std::size_t index = 0; index < states; ++index) {
      loop_.parts.states.push_back(
          {node_->inputs[kFirstState + index], body.inputs[kFirstState + index],
           original_of(*editor_, body.outputs[1 + index]), node_->output(index)});
    }
    for (std::size_t index = states; index + 1 < body.outputs.size(); ++index) {
      loop_.parts.outputs.push_back({node_->output(index), body.outputs[1 + index]});
    }
  }

  void drop_unchanged_states() {
    std::erase_if(loop_.parts.states, [&](const State& state) {
      if (state.next != state.current) return false;
      editor_->alias(state.current, state.initial);
      loop_.results.emplace_back(state.last, state.initial);
      return true;
    });
    // A stream's saved state has these names.
    Values outputs;
    for (const State& state : loop_.parts.states) outputs.push_back(state.last);
    for (const Framed& output : loop_.parts.outputs) outputs.push_back(output.sequence);
    std::erase(outputs, kNoValue);
    std::vector<Value>& values = editor_->graph().values;
    loop_.name = values[outputs.empty() ? first_output(*node_) : outputs[0]].name;
    int index = 0;
    for (const State& state : loop_.parts.states)
      values[state.current] = {.name = message(loop_.name, ":state", index++)};
  }

  void find_counters() {
    std::vector<std::pair<State, Count>> integers;
    for (const State& state : loop_.parts.states) {
      const Count start = counting_.of(state.initial);
      if (start.rank < 0 || (start.dtype != DType::kInt64 && start.dtype != DType::kInt32))
        continue;
      integers.emplace_back(state, start);
    }
    const auto itself = [](const State& state, const Count& start) {
      return Count{0, {{{state.current, Count::kItself}, 1}}, start.dtype, start.rank};
    };
    for (const auto& [state, start] : integers)
      counting_.assume(state.current, itself(state, start));
    for (const auto& [state, start] : integers) {
      const Count next = counting_.of(state.next);
      const std::optional<int64_t> step = next.excess_over(itself(state, start));
      if (!step || next.rank != start.rank || next.dtype != start.dtype) continue;
      if (const auto count = start.plus(counting_.of(loop_.trip), *step))
        counters_.emplace(state.current, *count);
    }
    for (const auto& [current, count] : counters_) counting_.assume(current, count);
  }

  // Whether a Slice finds its frame on every trip. The sizes of two tensors are compared in an
  // example; should they differ in a call, Frames reports it.
  bool stays_inside(const Trips& trips, const FrameRead& read, const Count& start, int64_t step) {
    const Count size = counting_.size_of(read.data, read.axis);
    if (step == -1) {
      const auto starts_high = [&](const Count& most) { return start.excess_over(most) >= -1; };
      return size.excess_over(start) >= 1 && std::ranges::any_of(trips.bounds, starts_high);
    }
    if (step != 1 || !start.factors.empty() || start.constant < 0) return false;
    const auto fits = [&](const Count& most) { return size.excess_over(most) >= start.constant; };
    const auto fits_example = [&](const Count& most) {
      if (most.factors.empty())
        return examples_->fixed_size(*editor_, read.data, read.axis) >=
               start.constant + most.constant;
      const std::optional<Count> room = size.plus(most, -1);
      if (!room) return false;
      Values tensors;
      for (const auto& [unknown, factor] : room->factors) tensors.push_back(unknown.first);
      const std::vector<TensorType> types = examples_->find(*editor_, tensors);
      if (types.empty()) return false;
      auto type = types.begin();
      auto total = static_cast<double>(room->constant - start.constant);
      for (const auto& [unknown, factor] : room->factors) {
        const Shape& shape = (type++)->shape;
        const int64_t axis = unknown.second < 0 ? unknown.second + shape.rank() : unknown.second;
        if (axis < 0 || axis >= shape.rank()) return false;
        total += static_cast<double>(factor) * static_cast<double>(shape[axis]);
      }
      return total == 0;
    };
    return std::ranges::any_of(trips.bounds, fits) ||
           std::ranges::any_of(trips.bounds, fits_example);
  }

  // What the trips read, as a sequence of just those frames.
  Framed take_frames(const Trips& trips, const FrameRead& read, const Node& reader) {
    const int64_t step = read.position.factor_of(loop_.trip);
    const Count start = read.position.without(loop_.trip);
    Graph& graph = editor_->graph();
    const std::string name = graph.values[reader.outputs[0]].name;
    Framed framed{read.data, graph.add_value(name), read.axis};
    const Count size = counting_.size_of(read.data, read.axis);
    if (trips.count && trips.count->excess_over(size) == 0) {
      framed.reversed = step == -1 && size.excess_over(start) == 1;
      if (framed.reversed || (step == 1 && start.excess_over({}) == 0)) return framed;
    }
    framed.sequence = graph.add_value(name);
    editor_->add({.type = "Frames",
                  .inputs = {read.data, trips.value, counting_.emit(start)},
                  .outputs = {framed.sequence},
                  .attributes = {{"axis", read.axis}, {"step", step}},
                  .name = reader.name,
                  .domain = kEngineDomain,
                  .replaced_type = shown_type(reader)});
    return framed;
  }

  // `if t == 0: h = f(x[:, t])` reads its frame in a branch.
  void lift_reads(const Trips& trips) {
    const auto is_sure_read = [&](const Node& node) {
      const std::optional<FrameRead> read = match_frame_read(counting_, node);
      return read && !read->clamps && read->position.excess_over(counting_.of(loop_.trip)) == 0 &&
             stays_inside(trips, *read, {}, 1);
    };
    for (const int index : loop_.varying().nodes)
      lift_from_branches(*editor_, editor_->node(index), is_sure_read);
  }

  void scan_reads(const Trips& trips) {
    Editor& editor = *editor_;
    const Varying varying = loop_.varying();
    // A Squeeze fails on a Slice that has missed its frame, so the two are as strict as a Gather.
    std::map<ValueId, const Node*> squeezes;
    for (const int index : varying.nodes) {
      const Node& node = editor.node(index);
      if (node.is("Squeeze")) squeezes[node.input(0)] = &node;
    }
    using Key = std::tuple<ValueId, int64_t, int64_t, std::map<Count::Unknown, int64_t>>;
    std::map<Key, ValueId> frames;
    for (const int index : varying.nodes) {
      const Node& node = editor.node(index);
      const std::optional<FrameRead> read = match_frame_read(counting_, node);
      if (!read || varying.values.contains(read->data) || !loop_.moves_steadily(read->position))
        continue;
      const int64_t step = read->position.factor_of(loop_.trip);
      const Count start = read->position.without(loop_.trip);
      const auto squeeze = squeezes.find(node.outputs[0]);
      if (read->clamps &&
          (squeeze == squeezes.end() || !editor.has_axis(*squeeze->second, read->axis)) &&
          !stays_inside(trips, *read, start, step)) {
        continue;
      }
      const auto [entry, is_new] =
          frames.try_emplace({read->data, read->axis, start.constant, read->position.factors});
      if (is_new)
        entry->second = loop_.parts.inputs.emplace_back(take_frames(trips, *read, node)).frame;
      editor.alias(node.outputs[0],
                   read->keeps_axis
                       ? editor.add("Unsqueeze", {entry->second, editor.add_ints({read->axis})})
                       : entry->second);
    }
  }

  // A counter as it is on trip `at`.
  ValueId counter_at(const State& state, ValueId at) {
    const Count& count = counters_.at(state.current);
    const int64_t step = count.factor_of(loop_.trip);
    if (step != 1) at = editor_->add("Mul", {at, editor_->add_number(step)});
    at = editor_->add("Cast", {at}, {{"to", static_cast<int64_t>(count.dtype)}});
    return editor_->add("Add", {state.initial, at});
  }

  void drop_counters(const Trips& trips) {
    std::erase_if(loop_.parts.states, [&](const State& state) {
      if (!counters_.contains(state.current)) return false;
      editor_->alias(state.current, counter_at(state, loop_.trip));
      loop_.results.emplace_back(state.last, counter_at(state, trips.value));
      return true;
    });
  }

  // Carried, the trip's number goes on in a stream's next chunk. Where the export fixes the number
  // of trips, the body may compare the two, so the numbers are a sequence, which no stream extends.
  void take_trip_numbers(const Trips& trips) {
    Editor& editor = *editor_;
    const Values results = loop_.parts.results();
    const auto has_trip = [&](const Values& values) {
      return std::ranges::count(values, loop_.trip) != 0;
    };
    const bool is_read =
        has_trip(results) || std::ranges::any_of(loop_.varying().nodes, [&](int index) {
          return has_trip(editor.node(index).inputs);
        });
    if (is_read && trips.is_fixed) {
      const ValueId numbers =
          editor.add("Range", {editor.add_number(0), trips.value, editor.add_number(1)});
      editor.graph().values[numbers].name = "the numbers of its trips";
      loop_.parts.inputs.push_back({numbers, loop_.trip});
    } else if (is_read) {
      editor.graph().values[loop_.trip].name = message(loop_.name, ":trip");
      loop_.parts.states.push_back({editor.add_number(0), loop_.trip,
                                    editor.add("Add", {loop_.trip, editor.add_number(1)})});
    }
    if (loop_.parts.inputs.empty()) loop_.parts.inputs.push_back(empty_frames(editor, trips.value));
  }

  bool frames_stack() {
    examples_->assume(loop_.trip, {DType::kInt64, {}});
    if (!assume_steady_types(*editor_, loop_.parts, *examples_)) return false;
    return std::ranges::all_of(loop_.unsure_frames, [&](ValueId frame) {
      return examples_->find_in_same(*editor_, frame).dtype != DType::kUndefined;
    });
  }

  void add_loop() {
    Editor& editor = *editor_;
    Node loop = *node_;
    loop.inputs.resize(kFirstState);
    loop.outputs.clear();
    Values inputs{loop_.trip, editor.graph().add_value("going")};
    for (const State& state : loop_.parts.states) {
      loop.inputs.push_back(state.initial);
      inputs.push_back(state.current);
      loop.outputs.push_back(state.last);
    }
    for (const Framed& output : loop_.parts.outputs) {
      const bool is_plain = output.axis == 0 && !output.reversed;
      loop.outputs.push_back(is_plain ? output.sequence : editor.graph().add_value());
      if (!is_plain) set_from_trip_order(editor, output, loop.outputs.back());
    }
    Values results = loop_.parts.results();
    results.insert(results.begin(), loop_.condition);
    close_body(editor, loop_.parts, std::move(inputs), results, loop);
    editor.add(std::move(loop));
  }

  Editor* editor_;
  Examples* examples_;
  const Node* node_;
  Counting counting_;
  OpenLoop loop_;
  /// By the state's value at the start of a trip.
  std::map<ValueId, Count> counters_;
};

bool nests_loop(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    bool found = node.is("Loop");
    for_each_subgraph(node, [&](const Subgraph& body) { found = found || nests_loop(*body); });
    return found;
  });
}

bool is_complete_loop(const Node& node) {
  if (!node.is("Loop") || first_output(node) == kNoValue || !is_well_formed(node)) return false;
  const Graph& body = *std::get<Subgraph>(node.attributes.at("body"));
  return node.inputs.size() == body.inputs.size() && node.inputs.size() >= kFirstState &&
         std::find(node.inputs.begin() + kFirstState, node.inputs.end(), kNoValue) ==
             node.inputs.end();
}

}  // namespace

bool convert_loops(Graph& graph, Examples& examples) {
  bool has_changed = false;
  for (Node& node : graph.nodes) {
    bool has_loop = false;
    for_each_subgraph(node,
                      [&](const Subgraph& body) { has_loop = has_loop || nests_loop(*body); });
    if (!has_loop) continue;
    rewrite_subgraphs(node, [&](Graph& body) {
      Examples none(examples.oracle());
      has_changed = convert_loops(body, none) || has_changed;
    });
  }
  if (std::ranges::none_of(graph.nodes, is_complete_loop)) return has_changed;
  Editor editor(graph);
  for (int index = 0, count = editor.size(); index < count; ++index) {
    const Node& node = editor.node(index);
    if (!is_complete_loop(node)) continue;
    check_interrupt();
    if (!LoopConversion(editor, examples, node).run(true))
      LoopConversion(editor, examples, node).run(false);
  }
  editor.finish();
  return true;
}

}  // namespace recurra::forms
