#include "training/weights/weight_uses.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "ir/traversal.h"
#include "ops/table.h"
#include "training/weights/tensor_values.h"

namespace recurra {
namespace {

/// Far more than any layer is made of. It keeps the work on a hostile model linear.
constexpr std::size_t kMostOrigins = 256;

/// A constant, and the read through which it reached a value.
struct Origin {
  FloatConstants::value_type* constant;
  bool uniform;
  int node = -1;
  int input = -1;
};

struct Trace {
  /// Whether the value depends on the elements of an input.
  bool is_data = false;
  Stage stage = Stage::kOther;
  /// The last weight that the data met and that no exporter would take for another.
  std::string_view layer;
  /// For a value that is not data.
  std::vector<Origin> origins;
};

bool moves_elements(const Node& node) { return is_source(roles_of(node)[0]); }
bool adds(const Node& node) { return roles_of(node)[0] == InputRole::kShift; }
bool scales(const Node& node) { return roles_of(node)[0] == InputRole::kGain; }
bool normalizes(const Node& node) { return kind_of(node) == OpKind::kNormalization; }

/// An input that no gradient reaches, such as a scale of quantised weights, counts as a setting.
InputRole learning_role(const Node& node, int input) {
  const InputRole role = roles_of(node)[input];
  const OpDef* def = find_op(node);
  const bool is_reached = def != nullptr && contains(def->gradients, input);
  return is_reached || role == InputRole::kStatistic ? role : InputRole::kSetting;
}

/// For each value, whether more than scaling lies between it and the model's outputs.
std::vector<bool> find_layer_inputs(const Graph& graph, bool outputs_reach_layer) {
  std::vector<bool> reaches(graph.values.size());
  std::vector<bool> is_output(graph.values.size());
  for (const ValueId value : graph.outputs) {
    if (value != kNoValue) (outputs_reach_layer ? reaches : is_output)[value] = true;
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool passes_on = std::ranges::any_of(
        node->outputs, [&](ValueId value) { return value != kNoValue && reaches[value]; });
    const bool only_scales =
        adds(*node) || scales(*node) || moves_elements(*node) || kind_of(*node) == OpKind::kMeasure;
    if (!passes_on && only_scales) continue;
    for (const ValueId value : node->inputs) {
      if (value != kNoValue) reaches[value] = !is_output[value];
    }
  }
  return reaches;
}

/// Where the states of a Loop or Scan lie. Its inputs and its body's have the same places.
struct CarriedStates {
  int first_input = 0;
  int first_result = 0;
  int count = 0;

  /// Has none for an If, or for a node that does not fit its body.
  CarriedStates(const Node& node, const Graph& body) {
    if (node.inputs.size() != body.inputs.size()) return;
    int64_t own = std::ssize(node.inputs) - count_captures(node);
    if (node.is("Loop")) {
      first_input = 2;
      first_result = 1;
    } else if (const auto scanned = node.attributes.find("num_scan_inputs");
               scanned != node.attributes.end() &&
               std::holds_alternative<int64_t>(scanned->second)) {
      own -= std::clamp<int64_t>(std::get<int64_t>(scanned->second), 0, own);
    } else {
      return;
    }
    const int64_t results = std::ssize(body.outputs) - first_result;
    count = static_cast<int>(std::max<int64_t>(0, std::min(own - first_input, results)));
  }
};

/// What `value` is an Identity of, or else itself.
ValueId unwrapped(const Graph& graph, std::span<const int> producers, ValueId value) {
  while (value != kNoValue && producers[value] >= 0 &&
         graph.nodes[producers[value]].is("Identity")) {
    value = graph.nodes[producers[value]].input(0);
  }
  return value;
}

class Tracer {
 public:
  Tracer(const Graph& graph, const Provenance& provenance)
      : main_(&graph), provenance_(&provenance) {}

  FloatConstants trace_model() && {
    const std::vector<Trace> inputs(main_->inputs.size(), {.is_data = true});
    for (const Trace& output : trace_graph(*main_, inputs, false)) {
      record_all(output, {}, 0, InputRole::kData, {.follows_layer = true});
    }
    return std::move(constants_);
  }

 private:
  /// Gives the traces of the outputs.
  std::vector<Trace> trace_graph(const Graph& graph, std::span<const Trace> given,
                                 bool precedes_layer) {
    std::vector<Trace> traces(graph.values.size());
    for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
      traces[graph.inputs[index]] = given[index];
    }
    for (std::size_t id = 0; id < graph.values.size(); ++id) {
      const Value& value = graph.values[id];
      if (!is_float(value.constant.dtype()) || value.constant.elements() == 0) continue;
      traces[id].origins = {{&*constants_.emplace(value.name, FloatConstant{value}).first,
                             is_uniform(value.constant)}};
    }
    const auto traces_of = [&](const std::vector<ValueId>& values) {
      std::vector<Trace> found;
      for (const ValueId id : values) found.push_back(id == kNoValue ? Trace{} : traces[id]);
      return found;
    };
    const std::vector<bool> layer_inputs = find_layer_inputs(graph, precedes_layer);
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      check_interrupt();
      const Node& node = graph.nodes[index];
      std::vector<Trace> inputs = traces_of(node.inputs);
      for (int input = 0; input < std::ssize(inputs); ++input) {
        if (!reads_elements(node, input)) inputs[input] = {};
        for (Origin& origin : inputs[input].origins) {
          if (origin.input >= 0) continue;
          origin.node = &graph == main_ ? index : -1;
          origin.input = input;
        }
      }
      const bool precedes = node.output(0) != kNoValue && layer_inputs[node.output(0)];
      const std::vector<Trace> results =
          has_subgraph(node) ? trace_control(node, inputs, precedes)
                             : std::vector(node.outputs.size(), trace_node(node, inputs, precedes));
      for (std::size_t output = 0; output < node.outputs.size(); ++output) {
        if (node.outputs[output] != kNoValue) traces[node.outputs[output]] = results[output];
      }
    }
    return traces_of(graph.outputs);
  }

  std::vector<Trace> trace_control(const Node& node, std::span<const Trace> inputs,
                                   bool precedes_layer) {
    std::vector<Trace> results(node.outputs.size(), {.is_data = true});
    for_each_subgraph(node, [&](const Subgraph& body) {
      std::vector<Trace> given(body->inputs.size(), {.is_data = true});
      const CarriedStates states(node, *body);
      // Past the states lie what a Scan steps through, and the captures.
      const bool fits = given.size() == inputs.size() && (states.count > 0 || node.is("Scan"));
      const int64_t passed =
          fits ? std::ssize(inputs) - states.first_input - states.count : count_captures(node);
      std::ranges::copy(inputs.last(passed), given.end() - passed);

      // tf2onnx hands a cell its weights as states that the body gives back unchanged.
      const std::vector<int> producers = find_producers(*body);
      std::vector<bool> is_kept(body->outputs.size());
      for (int state = 0; state < states.count; ++state) {
        const int input = states.first_input + state;
        const int result = states.first_result + state;
        is_kept[result] = unwrapped(*body, producers, body->outputs[result]) == body->inputs[input];
        if (is_kept[result] || inputs[input].is_data) {
          given[input] = inputs[input];
        } else {
          record_all(inputs[input], node, input, InputRole::kFirstState, {});
        }
      }
      const std::vector<Trace> ends = trace_graph(*body, given, precedes_layer || !node.is("If"));
      const std::size_t skipped = node.is("Loop") ? 1 : 0;
      for (std::size_t at = skipped; at < std::min(ends.size(), results.size() + skipped); ++at) {
        Trace& result = results[at - skipped];
        if (is_kept[at]) {
          result = ends[at];
        } else {
          // What a branch gives in place of data is as a rule a state to start from.
          record_all(ends[at], node, 0, InputRole::kFirstState, {});
          if (result.layer.empty()) result.layer = ends[at].layer;
        }
      }
    });
    return results;
  }

  Trace trace_node(const Node& node, std::span<const Trace> inputs, bool precedes_layer) {
    if (kind_of(node) == OpKind::kMeasure) return {};
    return std::ranges::any_of(inputs, &Trace::is_data) ? meet_data(node, inputs, precedes_layer)
                                                        : join_constants(node, inputs);
  }

  Trace join_constants(const Node& node, std::span<const Trace> inputs) {
    Trace result;
    for (int index = 0; index < std::ssize(inputs); ++index) {
      const InputRole role = learning_role(node, index);
      for (const Origin& origin : inputs[index].origins) {
        // In arithmetic on weights, a uniform tensor is a scale or a zero state.
        if (origin.uniform && !moves_elements(node) &&
            !provenance_->may_be_parameter(origin.constant->second.value)) {
          if (!adds(node)) record(origin, {}, "");
        } else if (role == InputRole::kSetting) {
          record(origin, {}, "");
        } else if (result.origins.size() < kMostOrigins &&
                   std::ranges::none_of(result.origins, [&](const Origin& seen) {
                     return seen.constant == origin.constant && seen.node == origin.node &&
                            seen.input == origin.input;
                   })) {
          result.origins.push_back(origin);
        }
      }
    }
    return result;
  }

  Trace meet_data(const Node& node, std::span<const Trace> inputs, bool precedes_layer) {
    Trace result = {.is_data = true};
    Stage stage = Stage::kOther;
    for (const Trace& input : inputs) {
      if (stage == Stage::kOther) stage = input.stage;
      if (result.layer.empty()) result.layer = input.layer;
    }
    const Place place = {stage, !result.layer.empty(), precedes_layer};
    std::vector<std::pair<const Origin*, WeightUse>> uses;
    for (int index = 0; index < std::ssize(inputs); ++index) {
      for (const Origin& origin : inputs[index].origins) {
        WeightUse use = judge(origin, node, index, learning_role(node, index), place);
        if (!origin.uniform && use.role == Role::kMatrix) result.layer = layer_of(origin);
        use.purpose = message(node.type, " ", adds(node) || scales(node) ? 0 : index);
        uses.emplace_back(&origin, std::move(use));
      }
    }
    bool has_weight = false;
    for (const auto& [origin, use] : uses) {
      has_weight = has_weight || is_weight(use.role);
      record(*origin, use, message(use.purpose, " after ", result.layer));
    }
    result.stage = stage_after(node, inputs, stage, has_weight);
    // Two norms in a row are two layers, though neither has a weight that tells them apart.
    if (normalizes(node) && has_weight) {
      const auto next = message("norm ", norm_layers_.size());
      result.layer = norm_layers_.emplace(result.layer, next).first->second;
    }
    return result;
  }

  /// The same for equal matrices, such as the copies that an unrolled cell has for its steps.
  std::string_view layer_of(const Origin& origin) {
    const auto [known, is_new] = layers_.try_emplace(origin.constant->first);
    if (is_new) {
      const Tensor& matrix = origin.constant->second.tensor();
      const std::string_view bytes(static_cast<const char*>(matrix.raw()), matrix.bytes());
      known->second = matrices_.emplace(bytes, origin.constant->first).first->second;
    }
    return known->second;
  }

  static Stage stage_after(const Node& node, std::span<const Trace> inputs, Stage before,
                           bool has_weight) {
    if (has_weight) {
      if (scales(node)) return before == Stage::kNormalised ? Stage::kWeighted : Stage::kScaled;
      return kind_of(node) == OpKind::kProduct || adds(node) ? Stage::kWeighted : Stage::kOther;
    }
    // The pattern of a normalisation that is spelled out.
    const bool of_data_alone = std::ranges::all_of(inputs, &Trace::is_data);
    const bool divides = node.is("Reciprocal") || (node.is("Div") && inputs.back().is_data);
    const bool applies = of_data_alone && scales(node) &&
                         std::ranges::count(inputs, Stage::kNormalised, &Trace::stage) != 0;
    if (divides || applies || normalizes(node)) {
      return Stage::kNormalised;
    }
    return moves_elements(node) || adds(node) ? before : Stage::kOther;
  }

  WeightUse judge(const Origin& origin, const Node& node, int input, InputRole role,
                  Place place) const {
    const Node* reader = origin.node < 0 ? nullptr : &main_->nodes[origin.node];
    const ValueId made = reader == nullptr ? kNoValue : first_output(*reader);
    const ConstantRead read = {
        origin.constant->first,
        origin.constant->second.value,
        origin.uniform,
        reader,
        made == kNoValue ? std::string_view() : std::string_view(main_->values[made].name),
        node,
        input,
        role};
    WeightUse use;
    use.claim = provenance_->claim(read);
    use.is_first_state = role == InputRole::kFirstState;
    static_cast<Verdict&>(use) = judge_read(read, use.claim.standing, place);
    return use;
  }

  void record_all(const Trace& trace, const Node& node, int input, InputRole role, Place place) {
    for (const Origin& origin : trace.origins) {
      record(origin, judge(origin, node, input, role, place), message(node.type, " ", input));
    }
  }

  static void record(const Origin& origin, WeightUse use, std::string purpose) {
    use.node = origin.node;
    use.input = origin.input;
    use.purpose = use.role == Role::kFixed ? "" : std::move(purpose);
    origin.constant->second.uses.push_back(std::move(use));
  }

  const Graph* main_;
  const Provenance* provenance_;
  FloatConstants constants_;
  /// By a matrix's name and by its bytes: the name of the first that is equal to it.
  std::map<std::string_view, std::string_view> layers_, matrices_;
  std::map<std::string_view, std::string> norm_layers_;
};

}  // namespace

bool FloatConstant::is_used_as_weight() const {
  return std::ranges::any_of(uses, [](const WeightUse& use) { return is_weight(use.role); });
}

FloatConstants find_weight_uses(const Graph& graph, const Provenance& provenance) {
  return Tracer(graph, provenance).trace_model();
}

}  // namespace recurra
