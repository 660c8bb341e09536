#include "passes/streaming/stages.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "ir/traversal.h"
#include "ops/shapes.h"
#include "ops/table.h"

namespace recurra {
namespace {

/// The nodes with a Reach that a value's frames come from, with -1 for the inputs, and the nodes
/// that have made values without frames for it. Values that agree in both are ready together.
using Origins = std::pair<std::set<int>, std::set<int>>;

bool is_streamed(const Timing& time) { return time.has_frames() && !time.is_uniform; }

/// Decides the stages. A node without frames of its own belongs to none, and is repeated in each
/// that needs it.
class StageSplitter {
 public:
  explicit StageSplitter(StreamContext& ctx)
      : ctx_(&ctx),
        whole_(&ctx.graph()),
        step_(&ctx.result().step),
        producers_(find_producers(*whole_)),
        stage_of_(whole_->nodes.size(), -1) {}

  Stages split();

 private:
  class Builder;

  void assign_nodes();
  int maker_of(ValueId value) const {
    return producers_[value] < 0 ? -1 : stage_of_[producers_[value]];
  }
  std::string name_of_value(ValueId value) const {
    const std::string& name = whole_->values[value].name;
    return name.empty() ? message("#", value) : name;
  }
  int flow_for(ValueId value);
  int register_for(ValueId value);
  /// Of the state with this place among the added ones.
  ValueId state_input(std::size_t state) const {
    return step_->inputs[whole_->inputs.size() + state];
  }
  ValueId state_output(std::size_t state) const {
    return step_->outputs[whole_->outputs.size() + state];
  }

  StreamContext* ctx_;
  const Graph* whole_;
  const Graph* step_;
  std::vector<int> producers_;
  /// For each node its stage, or -1, and for each stage its nodes.
  std::vector<int> stage_of_;
  std::vector<std::vector<int>> members_;
  Stages result_;
  std::map<ValueId, int> flows_;
  std::map<ValueId, int> registers_;
};

/// Makes one stage's graph.
class StageSplitter::Builder {
 public:
  Builder(StageSplitter& splitter, Stage& stage) : owner_(&splitter), stage_(&stage) {}

  /// Copies what a node has emitted, or `instead`.
  void add_node(int index, const Node* instead = nullptr) {
    const StreamContext& ctx = *owner_->ctx_;
    const Node& source = owner_->whole_->nodes[index];
    const Node* const outer = std::exchange(source_, &source);
    const Emission& emitted = ctx.emissions()[index];
    for (const ValueId value : source.inputs) {
      if (value != kNoValue && is_streamed(ctx.timing(value)) && reads(source, value)) own(value);
    }
    for (std::size_t state = emitted.first_state; state < emitted.end_state; ++state) {
      const AddedState& added = owner_->ctx_->result().states[state];
      const auto kept = static_cast<int>(owner_->result_.registers.size());
      owner_->result_.registers.push_back(
          {added.name, added.type_among(ctx.probes()[0].types), owner_->stage_of_[index]});
      take_register(owner_->state_input(state), kept);
      states_.emplace_back(kept, owner_->state_output(state));
    }
    if (instead != nullptr) copy(*instead);
    for (std::size_t at = emitted.first_node; instead == nullptr && at < emitted.end_node; ++at) {
      copy(owner_->step_->nodes[at]);
    }
    source_ = outer;
  }

  /// The stage's value for one of the step's.
  ValueId own(ValueId value) {
    if (value == kNoValue) return kNoValue;
    if (!values_.contains(value)) bring(value);
    return values_.at(value);
  }

  /// Once all stages have said what they read.
  Graph finish(int index) {
    graph_.inputs = flow_inputs_;
    graph_.inputs.insert(graph_.inputs.end(), register_inputs_.begin(), register_inputs_.end());
    for (const auto& [value, flow] : owner_->flows_) {
      if (owner_->result_.flows[flow].stage != index) continue;
      stage_->flows_out.push_back(flow);
      graph_.outputs.push_back(own(value));
    }
    for (const auto& [value, kept] : owner_->registers_) {
      if (owner_->result_.registers[kept].stage == index) states_.emplace_back(kept, value);
    }
    for (const auto& [kept, value] : states_) {
      stage_->registers_out.push_back(kept);
      graph_.outputs.push_back(own(value));
    }
    for (const ValueId input : graph_.inputs) stage_->example.push_back(types_.at(input));
    return std::move(graph_);
  }

  void give(ValueId value, int kept) { states_.emplace_back(kept, value); }

 private:
  static bool reads(const Node& node, ValueId value) {
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (node.inputs[input] == value && reads_elements(node, input)) return true;
    }
    return false;
  }

  void copy(Node node) {
    const StreamContext& ctx = *owner_->ctx_;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      ValueId& value = node.inputs[input];
      // Frames that only lend their element type need not be waited for.
      const bool lends_type = value != kNoValue && !values_.contains(value) &&
                              value < std::ssize(owner_->producers_) &&
                              ctx.timing(value).has_frames() && !reads_elements(node, input);
      value =
          lends_type ? graph_.add_constant(scalar_tensor(0, ctx.type(value).dtype)) : own(value);
    }
    for (ValueId& value : node.outputs) {
      if (value != kNoValue) value = add_value(value);
    }
    graph_.nodes.push_back(std::move(node));
  }

  ValueId add_value(ValueId value) {
    return values_[value] = graph_.add_value(owner_->step_->values[value].name);
  }

  ValueId add_input(ValueId value, const TensorType& type, int open_axis) {
    const ValueId input = add_value(value);
    graph_.values[input].declared_dtype = type.dtype;
    auto& dims = graph_.values[input].declared_shape.emplace();
    for (const int64_t size : type.shape)
      dims.push_back({std::ssize(dims) == open_axis ? -1 : size});
    types_[input] = type;
    return input;
  }

  void take_register(ValueId value, int kept) {
    stage_->registers_in.push_back(kept);
    register_inputs_.push_back(add_input(value, owner_->result_.registers[kept].type, -1));
  }

  void bring(ValueId value) {
    const StreamContext& ctx = *owner_->ctx_;
    const Value& given = owner_->step_->values[value];
    if (given.constant.defined()) {
      values_[value] = graph_.add_constant(given.constant, given.name);
      return;
    }
    const Timing& time = ctx.timing(value);
    const Tensor& known = ctx.probes()[0].values[value];
    if (is_streamed(time)) {
      if (flow_inputs_.empty()) clock_ = time;
      stage_->flows_in.push_back(owner_->flow_for(value));
      flow_inputs_.push_back(add_input(value, ctx.type(value), time.at.axis));
    } else if (time.kind == Timing::Kind::kLength) {
      values_[value] = for_own_frames(value);
    } else if (time.kind == Timing::Kind::kFixed && known.defined()) {
      values_[value] = graph_.add_constant(known, given.name);
    } else if (owner_->producers_[value] < 0 || owner_->maker_of(value) >= 0) {
      take_register(value, owner_->register_for(value));
    } else {
      add_node(owner_->producers_[value]);
    }
  }

  /// Sizes that follow the sequence's length, as they would be if it had the stage's frames alone.
  ValueId for_own_frames(ValueId value) {
    const StreamContext& ctx = *owner_->ctx_;
    const std::span<const Probe> probes = ctx.probes();
    const Tensor& first = probes[0].values[value];
    const auto refuse = [&] {
      ctx.refuse(*source_, "its input ", quote(owner_->name_of_value(value)),
                 " depends on the sequence's length, and is no size of the frames that it takes");
    };
    if (flow_inputs_.empty() || !first.defined() || !is_integer(first.dtype())) refuse();
    std::vector<int64_t> bases = to_ints(first);
    std::vector<int64_t> slopes(bases.size());
    for (const Probe& probe : probes.subspan(1)) {
      if (probe.values[value].shape() != first.shape()) refuse();
      const std::vector<int64_t> sizes = to_ints(probe.values[value]);
      const int64_t more = clock_.frames(probe) - clock_.frames(probes[0]);
      for (std::size_t i = 0; i < sizes.size(); ++i) {
        if (&probe == &probes[1]) slopes[i] = (sizes[i] - bases[i]) / more;
        if (sizes[i] != bases[i] + slopes[i] * more) refuse();
      }
    }
    for (std::size_t i = 0; i < bases.size(); ++i) bases[i] -= slopes[i] * clock_.frames(probes[0]);
    const auto constant = [&](const std::vector<int64_t>& numbers, const Shape& shape) {
      return graph_.add_constant(ints_tensor(numbers).reshaped(shape));
    };
    const Flow& flow = owner_->result_.flows[stage_->flows_in[0]];
    const ValueId size = graph_.add_node(
        "Gather", {graph_.add_node("Shape", {flow_inputs_[0]}), constant({flow.axis}, {})});
    const ValueId frames = graph_.add_node("Div", {size, constant({flow.axis_per_frame}, {})});
    const ValueId grown = graph_.add_node("Mul", {constant(slopes, first.shape()), frames});
    const ValueId sizes = graph_.add_node("Add", {constant(bases, first.shape()), grown});
    return graph_.add_node("Cast", {sizes}, {{"to", static_cast<int64_t>(first.dtype())}});
  }

  StageSplitter* owner_;
  Stage* stage_;
  Graph graph_;
  std::map<ValueId, ValueId> values_;
  std::map<ValueId, TensorType> types_;
  std::vector<ValueId> flow_inputs_;
  std::vector<ValueId> register_inputs_;
  /// The registers that it writes, with the step's values for them.
  std::vector<std::pair<int, ValueId>> states_;
  /// Of the first flow.
  Timing clock_;
  /// The node that is being copied.
  const Node* source_ = nullptr;
};

void StageSplitter::assign_nodes() {
  std::vector<Origins> origins(whole_->values.size());
  for (const ValueId input : whole_->inputs) {
    if (ctx_->timing(input).has_frames()) origins[input].first = {-1};
  }
  // A stage reads only from those whose origins come earlier in this order. A node with a Reach
  // comes just ahead of all that has it for its latest origin.
  using Rank = std::tuple<int, std::size_t, Origins>;
  std::map<Rank, std::vector<int>> ranked;
  for (int index = 0; index < std::ssize(whole_->nodes); ++index) {
    const Node& node = whole_->nodes[index];
    Origins merged;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (!reads_elements(node, input)) continue;
      const Origins& given = origins[node.inputs[input]];
      merged.first.insert(given.first.begin(), given.first.end());
      merged.second.insert(given.second.begin(), given.second.end());
    }
    const bool has_reach = ctx_->emissions()[index].reach.has_value();
    const int timed = ctx_->find_input(node, Timing::Kind::kFrames);
    const bool carries = ctx_->emissions()[index].first_state != ctx_->emissions()[index].end_state;
    if (merged.first.empty() && timed >= 0 && (has_reach || carries)) {
      ctx_->refuse(node, "it works along ", quote(name_of_value(node.inputs[timed])),
                   ", which takes only its length from the sequence");
    }
    if (has_reach) {
      ranked[{index, 0, {}}] = {index};
      merged = {{index}, {}};
    } else if (!merged.first.empty()) {
      const int latest =
          std::max(*merged.first.rbegin(), merged.second.empty() ? -1 : *merged.second.rbegin());
      ranked[{latest, merged.first.size() + merged.second.size(), merged}].push_back(index);
    }
    for (const ValueId value : node.outputs) {
      if (value == kNoValue) continue;
      Origins& own = origins[value] = merged;
      if (is_streamed(ctx_->timing(value)) || own.first.empty()) continue;
      own.first.clear();
      own.second.insert(index);
    }
  }
  for (auto& [rank, nodes] : ranked) {
    for (const int index : nodes) stage_of_[index] = static_cast<int>(members_.size());
    members_.push_back(std::move(nodes));
  }
}

int StageSplitter::flow_for(ValueId value) {
  const auto [entry, is_new] = flows_.try_emplace(value, static_cast<int>(result_.flows.size()));
  if (!is_new) return entry->second;
  const Timing& time = ctx_->timing(value);
  const auto& [dtype, shape] = ctx_->type(value);
  const int axis = time.at.axis;
  const int64_t per_frame = shape[axis] / time.frames(ctx_->probes()[0]);
  result_.flows.push_back(
      {.name = name_of_value(value),
       .type = {dtype, resized(shape, axis, 0)},
       .axis = axis,
       .outer = sub_shape(shape, 0, axis).elements() * (per_frame / time.at.inner),
       .inner = sub_shape(shape, axis + 1, shape.rank()).elements() * time.at.inner,
       .stage = maker_of(value),
       .axis_per_frame = per_frame});
  return entry->second;
}

int StageSplitter::register_for(ValueId value) {
  const auto [entry, is_new] =
      registers_.try_emplace(value, static_cast<int>(result_.registers.size()));
  if (is_new)
    result_.registers.push_back({name_of_value(value), ctx_->type(value), maker_of(value)});
  return entry->second;
}

Stages StageSplitter::split() {
  assign_nodes();
  result_.unit_frames = ctx_->unit_frames();
  result_.steady_frames = ctx_->unit_frames() * ctx_->probes()[0].units;
  for (const ValueId value : whole_->inputs) {
    const bool is_flow = ctx_->timing(value).has_frames();
    result_.inputs.push_back({is_flow, is_flow ? flow_for(value) : register_for(value)});
  }
  const auto last = static_cast<int>(members_.size());
  result_.stages.resize(last + 1);
  std::vector<Builder> builders;
  for (Stage& stage : result_.stages) builders.emplace_back(*this, stage);
  for (int index = 0; index < last; ++index) {
    Stage& stage = result_.stages[index];
    for (const int node : members_[index]) builders[index].add_node(node);
    const Node& first = whole_->nodes[members_[index][0]];
    stage.description = describe(*whole_, first);
    stage.reach = ctx_->emissions()[members_[index][0]].reach;
    const auto has_frames = [&](ValueId value) {
      return flows_.contains(value) && flows_[value] == stage.flows_in[0];
    };
    stage.measure =
        stage.reach ? first.outputs[0] : *std::ranges::find_if(first.inputs, has_frames);
    stage.timing = ctx_->timing(stage.measure);
    const int64_t unit = result_.unit_frames;
    result_.stride_frames =
        std::lcm(result_.stride_frames, unit / std::gcd(unit, stage.timing.rate));
    stage.measure_per_frame = ctx_->type(stage.measure).shape[stage.timing.at.axis] /
                              stage.timing.frames(ctx_->probes()[0]);
  }
  for (const ValueId value : whole_->outputs) {
    const Timing& time = ctx_->timing(value);
    if (time.is_uniform) {
      ctx_->refuse(whole_->nodes[producers_[value]], "the output ", quote(name_of_value(value)),
                   " takes only its length from the sequence");
    }
    if (time.has_frames()) {
      result_.outputs.push_back({true, flow_for(value)});
      continue;
    }
    builders[last].own(value);
    result_.outputs.push_back({false, static_cast<int>(result_.registers.size())});
    result_.registers.push_back(
        {message("output ", result_.outputs.size() - 1), ctx_->type(value), last});
    builders[last].give(value, result_.outputs.back().index);
  }
  for (int index = 0; index <= last; ++index) {
    Stage& stage = result_.stages[index];
    stage.graph = builders[index].finish(index);
    if (!stage.reach || !stage.reach->unpadded) continue;
    // It takes all that the node with its padding does, so that both have the same inputs.
    Stage twin;
    Builder builder(*this, twin);
    builder.add_node(members_[index][0]);
    builder.add_node(members_[index][0], &*stage.reach->unpadded);
    stage.unpadded = builder.finish(index);
  }
  return std::move(result_);
}

}  // namespace

Stages split_into_stages(StreamContext& ctx) { return StageSplitter(ctx).split(); }

}  // namespace recurra
