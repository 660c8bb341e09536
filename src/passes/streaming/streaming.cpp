#include "passes/streaming/streaming.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/interrupt.h"
#include "ops/table.h"
#include "passes/streaming/first_states.h"
#include "passes/streaming/frame_rules.h"
#include "passes/streaming/normal_form.h"

namespace recurra {
namespace {

using Kind = Timing::Kind;

// The lengths that are probed, in units. Neighbours tell a size that follows the length from one
// that follows its half.
constexpr int64_t kProbeUnits[] = {5, 6, 11};
// Frames in a unit, tried in turn: a graph with strides or long kernels runs only at some lengths.
constexpr int64_t kUnitFrames[] = {1, 16, 240, 7680};
constexpr int64_t kMostUnitFrames = int64_t{1} << 20;
// A window that equals a shorter export's length is likely to do so by chance.
constexpr int64_t kShortestTellingLength = 8;

void check_outputs(StreamContext& ctx) {
  const Graph& graph = ctx.graph();
  const std::vector<int> producers = find_producers(graph);
  for (const ValueId value : graph.outputs) {
    const Timing& time = ctx.timing(value);
    const std::string name = quote(graph.values[value].name);
    if (time.kind == Kind::kLength) {
      ctx.refuse(graph.nodes[producers[value]], "the output ", name,
                 " depends on the sequence's length");
    }
    if (time.lead + time.trail != 0) {
      ctx.refuse(graph.nodes[producers[value]], "the output ", name, " has ",
                 time.lead + time.trail, " frames of padding, which every chunk would repeat");
    }
    const Shape& shape = ctx.type(value).shape;
    if (time.has_frames() && shape[time.at.axis] != time.frames(ctx.probes()[0]) * time.at.inner) {
      // With one row, [rows * frames, ...] is in order.
      throw SizeDependentError(ctx.refusal(
          graph.nodes[producers[value]],
          message("the output ", name,
                  " interleaves time with another axis, so chunks cannot be put together")));
    }
    ctx.result().output_time_axes.push_back(time.has_frames() ? time.at.axis : -1);
  }
  // A history would take in the frames past a row's length.
  const auto is_history = [](const AddedState& state) { return state.axis >= 0; };
  if (!ctx.delays() && std::ranges::none_of(ctx.result().states, is_history)) return;
  const auto is_carried = [&](ValueId value) { return ctx.timing(value).kind == Kind::kLatest; };
  for (const Node& node : ctx.step().nodes) {
    if (kind_of(node) != OpKind::kRecurrence || std::ranges::none_of(node.outputs, is_carried))
      continue;
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      if (roles_of(node)[input] == InputRole::kRowLengths && node.inputs[input] != kNoValue) {
        ctx.refuse(node, "it takes sequence_lens, which ",
                   ctx.delays() ? "a delay" : "the model's convolutions", " cannot follow");
      }
    }
  }
}

// Applies the rules to the nodes that no settled If feeds, and gives those Ifs' conditions by
// index. The probes know the shapes behind an If, so one walk settles a whole chain of them.
std::map<std::size_t, bool> apply_rules(StreamContext& ctx) {
  const Graph& graph = ctx.graph();
  std::map<std::size_t, bool> conditions;
  std::vector<bool> is_behind(graph.values.size());
  const auto behind = [&](ValueId value) { return value != kNoValue && is_behind[value]; };
  const auto opaque = [&](ValueId value) { return ctx.timing(value).is_opaque; };
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    check_interrupt();
    const Node& node = graph.nodes[index];
    const bool is_opaque = std::ranges::any_of(node.inputs, opaque);
    if (node.is("If") && ctx.timing(node.inputs[0]).kind == Kind::kFixed &&
        ctx.probes()[0].values[node.inputs[0]].defined()) {
      conditions[index] = ctx.fixed_ints(node, 0).at(0) != 0;
    } else if (std::ranges::none_of(node.inputs, behind) ||
               (kind_of(node) == OpKind::kMeasure && !is_opaque)) {
      stream_node(ctx, node);
      ctx.end_node();
      continue;
    }
    // Until the branches are inlined, all that is known of these is that they may vary.
    for (const ValueId value : node.outputs) {
      if (value == kNoValue) continue;
      is_behind[value] = true;
      ctx.set_timing(value, {.kind = Kind::kLatest, .is_opaque = is_opaque});
    }
  }
  return conditions;
}

class Streamer {
 public:
  Streamer(Graph graph, std::span<const StreamedInput> inputs, const GraphOracle& oracle,
           int64_t length, Stages* delayed)
      : graph_(std::move(graph)),
        inputs_(inputs),
        oracle_(&oracle),
        length_(length),
        delayed_(delayed) {
    expose_recurrences(graph_);
  }

  StreamingGraph for_any_length() {
    std::string first_failure;
    for (int64_t unit_frames : kUnitFrames) {
      try {
        while (unit_frames <= kMostUnitFrames) {
          try {
            StreamContext ctx = trace(unit_frames, kProbeUnits);
            check_outputs(ctx);
            check_windows(ctx);
            check_first_states(ctx, *oracle_);
            if (delayed_ != nullptr) *delayed_ = split_into_stages(ctx);
            ctx.result().is_specialised |= is_specialised_;
            return std::move(ctx.result());
          } catch (const NeedsLongerUnit& need) {
            unit_frames *= std::min(need.factor, kMostUnitFrames + 1);
          }
        }
        fail("the model cannot stream: its strides in time span more than ", kMostUnitFrames,
             " frames. Run whole sequences with Session.run.");
      } catch (const SizeDependentError& error) {
        if (first_failure.empty()) first_failure = error.what();
      }
    }
    throw SizeDependentError(first_failure);
  }

  // An export for one length has it written into its reshapes and slices.
  void open_length() {
    constexpr int64_t kWhole[] = {1};
    StreamContext ctx = trace(length_, kWhole);
    for (Node& node : graph_.nodes) {
      if (ctx.timing(node.output(0)).has_frames()) make_op(node)->open_length(ctx, graph_, node);
    }
    expose_recurrences(graph_);
    is_specialised_ = true;
  }

 private:
  Probe probe(int64_t unit_frames, int64_t units) const {
    std::vector<TensorType> types;
    for (const StreamedInput& input : inputs_) {
      types.push_back(input.type);
      if (input.time_axis >= 0) types.back().shape[input.time_axis] = unit_frames * units;
    }
    try {
      return make_probe(graph_, types, units, *oracle_);
    } catch (const Error& error) {
      throw SizeDependentError(message(
          "the model cannot stream, for it does not run with ", unit_frames * units,
          " frames. Check time_axes",
          length_ >= 0 ? ", and export the model with that axis dynamic"
                       : ". If a trace has fixed the length, as that of a loop does, declare that "
                         "length for the axis, or script the loop",
          ". The cause: ", error.what()));
    }
  }

  // State-space layers make a kernel as long as their input, which an export then fixes.
  void check_windows(StreamContext& ctx) const {
    if (length_ < kShortestTellingLength) return;
    const auto refuse = [&](const Node& node) {
      ctx.refuse(node, "its window is the ", length_,
                 " frames that the model was exported for, and may be meant to grow with them; if "
                 "it is not, export the model for another length");
    };
    for (const AddedState& state : ctx.result().states) {
      if (state.axis < 0 || state.frames != length_ - 1) continue;
      const auto reads_it = [&](const Node& node) { return node.input(0) == state.like; };
      refuse(*std::ranges::find_if(ctx.graph().nodes, reads_it));
    }
    for (std::size_t index = 0; index < ctx.emissions().size(); ++index) {
      const std::optional<Reach>& reach = ctx.emissions()[index].reach;
      if (reach && reach->back + reach->ahead == length_ - 1) refuse(ctx.graph().nodes[index]);
    }
  }

  StreamContext start(int64_t unit_frames, std::span<const int64_t> lengths) const {
    std::vector<Probe> probes;
    for (const int64_t units : lengths) probes.push_back(probe(unit_frames, units));
    StreamContext ctx(graph_, std::move(probes), unit_frames, length_, delayed_ != nullptr);
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const StreamedInput& input = inputs_[i];
      ctx.set_timing(graph_.inputs[i], input.time_axis < 0 ? Timing{.from_state = input.is_state}
                                                           : Timing{.kind = Kind::kFrames,
                                                                    .at = {input.time_axis},
                                                                    .rate = unit_frames});
    }
    return ctx;
  }

  // Applies the rules to every node. Each If whose condition is settled is inlined first.
  StreamContext trace(int64_t unit_frames, std::span<const int64_t> lengths) {
    while (true) {
      StreamContext ctx = start(unit_frames, lengths);
      const std::map<std::size_t, bool> conditions = apply_rules(ctx);
      if (conditions.empty()) return ctx;
      inline_branches(graph_, conditions);
      is_specialised_ = is_specialised_ || ctx.result().is_specialised;
    }
  }

  Graph graph_;
  std::span<const StreamedInput> inputs_;
  const GraphOracle* oracle_;
  /// As it is declared, or -1.
  int64_t length_;
  Stages* delayed_;
  bool is_specialised_ = false;
};

}  // namespace

int64_t declared_length(const Graph& graph, std::span<const StreamedInput> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& shape = graph.values[graph.inputs[i]].declared_shape;
    if (inputs[i].time_axis >= 0 && shape) return (*shape)[inputs[i].time_axis].size;
  }
  return -1;
}

StreamingGraph make_streaming(Graph graph, std::span<const StreamedInput> inputs,
                              const GraphOracle& oracle, Stages* delayed) {
  const int64_t length = declared_length(graph, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    auto& shape = graph.values[graph.inputs[i]].declared_shape;
    if (inputs[i].time_axis >= 0 && shape) (*shape)[inputs[i].time_axis].size = -1;
  }
  if (length < 2)
    return Streamer(std::move(graph), inputs, oracle, length, delayed).for_any_length();
  try {
    return Streamer(graph, inputs, oracle, length, delayed).for_any_length();
  } catch (const Error&) {
    Streamer streamer(std::move(graph), inputs, oracle, length, delayed);
    try {
      streamer.open_length();
    } catch (const NeedsLongerUnit&) {
      fail("the model cannot stream: its strides do not divide its fixed length of ", length,
           ". Export it with a dynamic time axis.");
    }
    return streamer.for_any_length();
  }
}

}  // namespace recurra
