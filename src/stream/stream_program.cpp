#include "stream/stream_program.h"

#include <utility>

#include "plan/prepare.h"

namespace recurra {
namespace {

// Stands for open sizes until the real ones come. It must not broadcast, nor equal a probed length.
constexpr int64_t kGuessedSize = 3;

// As infer_types, but where planning stops, as at a Loop, it runs the graph on zeros.
std::vector<TensorType> observe_types(const Graph& graph, std::span<const TensorType> inputs,
                                      const Settings& settings) {
  std::vector<TensorType> types = infer_types(graph, inputs, settings);
  Graph observed = graph;
  observed.outputs.clear();
  for (const Node& node : graph.nodes) {
    for (const ValueId value : node.outputs) {
      if (value != kNoValue && types[value].dtype == DType::kUndefined)
        observed.outputs.push_back(value);
    }
  }
  if (observed.outputs.empty()) return types;
  const std::vector<TensorType> seen = observe_output_types(observed, inputs, settings);
  for (std::size_t i = 0; i < seen.size(); ++i) types[observed.outputs[i]] = seen[i];
  return types;
}

Graph optimized_step(const StreamingGraph& streaming, const Settings& settings) {
  Graph graph = streaming.step;
  prepare(graph, settings, {.example = streaming.example});
  optimize_for_inference(graph, settings);
  return graph;
}

GraphOracle oracle_for(const Settings& settings) {
  return {.infer_types =
              [=](const Graph& part, std::span<const TensorType> given) {
                return observe_types(part, given, settings);
              },
          .evaluate = [=](const Graph& part) { return evaluate(part, {}, settings); }};
}

// Steps are rolled up only if that is needed: time cannot be followed across a Scan's steps.
StreamingGraph cut_into_chunks(Graph graph, std::span<const StreamedInput> inputs,
                               const Settings& settings, Stages* delayed) {
  const GraphOracle oracle = oracle_for(settings);
  convert_loops(graph, settings);
  try {
    return make_streaming(graph, inputs, oracle, delayed);
  } catch (const Error&) {
    Graph rolled = graph;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const auto& [type, time_axis, is_state] = inputs[index];
      auto& declared = rolled.values[graph.inputs[index]].declared_shape;
      if (!declared) declared.emplace(type.shape.rank());
      for (int axis = 0; axis < type.shape.rank(); ++axis) {
        if (axis != time_axis) declared->at(axis).size = type.shape[axis];
      }
    }
    if (!roll_up_for_stream(rolled, declared_length(graph, inputs), settings)) throw;
    for (const ValueId input : graph.inputs) rolled.values[input] = graph.values[input];
    StreamingGraph streaming = make_streaming(std::move(rolled), inputs, oracle, delayed);
    streaming.is_specialised = true;
    return streaming;
  }
}

}  // namespace

StreamProgram::StreamProgram(const Session::Impl& session) : session_(&session) {}

StreamProgram::StreamProgram(StreamingGraph streaming, const Settings& settings)
    : streaming_(std::move(streaming)),
      own_program_(std::in_place, optimized_step(streaming_, settings), settings) {}

StreamProgram::StreamProgram(StreamingGraph streaming, Stages stages, const Settings& settings)
    : streaming_(std::move(streaming)),
      delayed_(std::make_unique<DelayedProgram>(std::move(stages), streaming_.whole,
                                                oracle_for(settings), settings)) {}

StreamCache::Entry StreamProgram::for_declared(Session::Impl& session, const StreamPorts& ports) {
  if (!ports.has_time) return std::make_shared<StreamProgram>(session);
  std::vector<TensorType> types;
  bool is_guessed = false;
  for (int index = 0; index < std::ssize(ports.declared); ++index) {
    const TensorInfo& info = ports.declared[index];
    if (!info.has_shape) return nullptr;
    const int time_axis = ports.time_axis(index, static_cast<int>(info.shape.size()));
    Shape shape;
    for (const Dimension& dim : info.shape) {
      is_guessed = is_guessed || (dim.size < 0 && shape.rank() != time_axis);
      shape.push_back(dim.size < 0 ? kGuessedSize : dim.size);
    }
    types.push_back({info.dtype, shape});
  }
  try {
    return for_types(session, ports, types);
  } catch (const SizeDependentError&) {
    if (!is_guessed) throw;
    return nullptr;
  }
}

StreamCache::Entry StreamProgram::for_types(Session::Impl& session, const StreamPorts& ports,
                                            std::span<const TensorType> types) {
  std::vector<StreamedInput> inputs;
  std::string key = ports.key;
  for (int index = 0; index < std::ssize(types); ++index) {
    StreamedInput& input = inputs.emplace_back(
        StreamedInput{types[index], ports.time_axis(index, types[index].shape.rank())});
    if (input.time_axis >= 0) input.type.shape[input.time_axis] = 0;
    key += message(input.type.shape);
  }
  for (const StatePort& state : ports.states) inputs[state.input].is_state = true;

  const Settings& settings = session.program().settings();
  return session.streams().get(key, [&] {
    Stages stages;
    StreamingGraph streaming =
        cut_into_chunks(session.source(), inputs, settings, ports.delays ? &stages : nullptr);
    return ports.delays
               ? std::make_shared<StreamProgram>(std::move(streaming), std::move(stages), settings)
               : std::make_shared<StreamProgram>(std::move(streaming), settings);
  });
}

std::vector<TensorType> StreamProgram::output_types(std::span<const TensorType> inputs) const {
  const std::vector<TensorType> types =
      observe_types(streaming_.whole, inputs, program().settings());
  std::vector<TensorType> outputs;
  for (const ValueId value : streaming_.whole.outputs) outputs.push_back(types[value]);
  return outputs;
}

std::vector<TensorType> StreamProgram::added_types(std::span<const TensorType> inputs) const {
  if (streaming_.states.empty()) return {};
  const std::vector<TensorType> types =
      observe_types(streaming_.whole, inputs, program().settings());
  std::vector<TensorType> added;
  for (const AddedState& state : streaming_.states) added.push_back(state.type_among(types));
  return added;
}

}  // namespace recurra
