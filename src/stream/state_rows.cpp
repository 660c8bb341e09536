#include "stream/state_rows.h"

#include <algorithm>

#include "passes/batch_axis.h"
#include "plan/prepare.h"
#include "session/feeds.h"

namespace recurra {
namespace {

/// Any axis of a feed may hold the rows, but for its time axis.
BatchAnalysis analyse_feeds(const Graph& graph, const StreamPorts& ports,
                            std::span<const TensorType> types) {
  std::vector<BatchInput> inputs;
  for (const TensorType& type : types) inputs.push_back({type});
  for (const int slot : ports.input_slots) {
    const int rank = types[slot].shape.rank();
    for (int axis = 0; axis < rank; ++axis) {
      if (axis != ports.time_axis(slot, rank)) inputs[slot].axes.push_back(axis);
    }
  }
  return {graph, std::move(inputs)};
}

/// For a model in which no axis leads to every state: whether that is for want of a batch.
bool has_one_row(std::span<const BatchChoice> choices, const std::vector<int64_t>& in_recurrences) {
  if (choices.empty() || std::ranges::count(in_recurrences, 1) != 0) return true;
  return in_recurrences.empty() && std::ranges::any_of(choices, [](const BatchChoice& choice) {
           return choice.axes[choice.lead] == 0 && choice.rows == 1;
         });
}

}  // namespace

BatchRows find_batch_rows(const StreamProgram& program, const StreamPorts& ports,
                          std::span<const TensorType> inputs, std::span<const StatePort> states) {
  const Graph& graph = program.graph();
  const InferTypes infer = [&](const Graph& part, std::span<const TensorType> given) {
    return infer_types(part, given, program.program().settings());
  };
  const std::vector<TensorType> types = infer(graph, inputs);
  const BatchAnalysis analysis = analyse_feeds(graph, ports, inputs);
  const std::size_t own = ports.declared.size();
  const auto retype_added = [&](std::span<const TensorType> other) {
    std::vector<TensorType> retyped(graph.values.size());
    std::size_t input = own;
    for (const TensorType& added : program.added_types(other.first(own)))
      retyped[graph.inputs[input++]] = added;
    return retyped;
  };
  const std::vector<BatchChoice> choices = analysis.choices();
  for (const BatchChoice& choice : choices) {
    if (choice.rows == 0) continue;
    const Trails trails = follow_index(graph, types, choice.axes, choice.rows, infer);
    BatchRows rows{choice.rows, choice.lead, choice.axes[choice.lead]};
    for (const StatePort& state : states) {
      std::optional<BatchAnalysis::Retype> retype;
      if (state.is_added) retype = retype_added;
      const std::optional<AxisPosition> at =
          state.is_flag ? rows.in_states.back()
                        : analysis.locate(choice, state.input,
                                          trails.values[graph.outputs[state.output]], retype);
      if (!at) break;
      rows.in_states.push_back(*at);
    }
    if (rows.in_states.size() == states.size()) return rows;
  }
  return {.count = has_one_row(choices, recurrence_rows(graph, types)) ? 1 : 0};
}

std::vector<int64_t> open_state_sizes(const Graph& graph, const StreamPorts& ports,
                                      std::span<const Tensor> feeds) {
  const auto is_unknown = [&](const Dimension& dim) {
    return dim.size < 0 && size_of_dimension(dim.name, ports.inputs, feeds) < 0;
  };
  const auto lacks_size = [&](const StatePort& state) {
    return std::ranges::any_of(ports.declared[state.input].shape, is_unknown);
  };
  if (std::ranges::none_of(ports.states, lacks_size)) return {1};
  std::vector<TensorType> types(ports.declared.size());
  for (std::size_t i = 0; i < feeds.size(); ++i)
    types[ports.input_slots[i]] = {feeds[i].dtype(), feeds[i].shape()};
  std::vector<int64_t> sizes;
  const auto add = [&](int64_t size) {
    if (std::ranges::count(sizes, size) == 0) sizes.push_back(size);
  };
  for (const BatchChoice& choice : analyse_feeds(graph, ports, types).choices()) add(choice.rows);
  add(1);
  return sizes;
}

}  // namespace recurra
