#include "training/weights/weight_uses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/interrupt.h"
#include "ir/traversal.h"
#include "ops/table.h"
#include "training/weights/graph_edits.h"

namespace recurra {
namespace {

/// Far more than any layer is made of. It keeps the work on a hostile model linear.
constexpr std::size_t kMostOrigins = 256;

/// A constant, and the read through which it reached a value.
struct Origin {
  std::pair<const std::string, FloatConstant>* constant;
  bool uniform;
  int node = -1;
  int input = -1;
};

/// What kind of layer a value has just left.
enum class Stage : std::uint8_t { kOther, kWeighted, kScaled, kNormalised };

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

/// For what use alone cannot tell from a buffer: a free vector that scales or shifts.
bool is_named_as_weight(std::string_view name) {
  name = name.substr(name.find_last_of("./") + 1);
  return std::ranges::any_of(std::array{"weight", "bias", "gamma", "beta"},
                             [&](const char* word) { return name.starts_with(word); });
}

/// Where, in the model, a node meets data.
struct Place {
  Stage stage = Stage::kOther;
  /// Between two layers, as the scaling of a model's inputs and outputs is not.
  bool is_hidden = false;
};

/// Whether this could be a learned gain or shift, rather than a mask or a repeated number.
bool looks_learned(const Origin& origin, double initial_value) {
  const std::vector<double> values = to_doubles(origin.constant->second.tensor);
  if (origin.uniform) return values[0] == initial_value;
  return std::ranges::all_of(values, [](double x) { return std::abs(x) < 1e4; }) &&
         !std::ranges::all_of(values, [](double x) { return x == std::round(x); });
}

/// The role of a constant that is added to data, or multiplies it.
Role elementwise_role(bool adds, const Origin& origin, Place place) {
  const Tensor& tensor = origin.constant->second.tensor;
  const bool is_bias = adds && place.stage == Stage::kWeighted;
  // A layer of one output has a bias of one element, but never a scalar.
  if (tensor.shape().rank() == 0 || (tensor.elements() == 1 && !is_bias)) return Role::kFixed;
  const bool is_gain = !adds && place.stage == Stage::kNormalised;
  // A bias has one axis that matters; a mask or a table of positions has more.
  const bool is_vector = std::ranges::max(tensor.shape()) == tensor.elements();
  if (((is_bias || is_gain) && is_vector) || is_named_as_weight(origin.constant->first)) {
    return Role::kVector;
  }
  const bool could_be = is_vector || (!origin.uniform && (!adds || place.stage == Stage::kScaled));
  return place.is_hidden && could_be && looks_learned(origin, adds ? 0 : 1) ? Role::kVector
                                                                            : Role::kFixed;
}

/// For each value, whether a product or a cell depends on it, other than through an output.
std::vector<bool> find_layer_inputs(const Graph& graph) {
  std::vector<bool> reaches(graph.values.size());
  std::vector<bool> is_output(graph.values.size());
  for (const ValueId value : graph.outputs) {
    if (value != kNoValue) is_output[value] = true;
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool passes_on = std::ranges::any_of(
        node->outputs, [&](ValueId value) { return value != kNoValue && reaches[value]; });
    if (!passes_on && !roles_of(*node).has(InputRole::kFactor)) continue;
    for (const ValueId value : node->inputs) {
      if (value != kNoValue) reaches[value] = !is_output[value];
    }
  }
  return reaches;
}

Role role_of(const Node& node, int input, const Origin& origin, Place place) {
  switch (const InputRole role = roles_of(node)[input]) {
    case InputRole::kFactor:
      return Role::kMatrix;
    case InputRole::kParameter:
      return Role::kVector;
    case InputRole::kFirstState:
      return origin.uniform ? Role::kFixed : Role::kVector;
    case InputRole::kTable: {
      // A zero initial state is gathered when a packed batch is sorted.
      const bool is_state = origin.uniform && origin.constant->second.tensor.shape().rank() > 2;
      return is_state ? Role::kFixed : Role::kMatrix;
    }
    case InputRole::kStatistic:
      return gathers_statistics(node) ? Role::kStatistic : Role::kFixed;
    case InputRole::kShift:
    case InputRole::kGain:
      return elementwise_role(role == InputRole::kShift, origin, place);
    default:
      return Role::kFixed;
  }
}

class Tracer {
 public:
  std::map<std::string, FloatConstant> trace_model(const Graph& graph) && {
    trace_graph(graph, {}, true);
    return std::move(constants_);
  }

 private:
  /// `captured` describes the graph's last inputs. The others are data.
  void trace_graph(const Graph& graph, std::span<const Trace> captured, bool is_main) {
    std::vector<Trace> traces(graph.values.size());
    for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
      const std::size_t from_end = graph.inputs.size() - index;
      traces[graph.inputs[index]] = from_end <= captured.size()
                                        ? captured[captured.size() - from_end]
                                        : Trace{.is_data = true};
    }
    for (std::size_t id = 0; id < graph.values.size(); ++id) {
      const Value& value = graph.values[id];
      if (!is_float(value.constant.dtype()) || value.constant.elements() == 0) continue;
      const FloatConstant constant = {value.constant, value.is_initializer};
      traces[id].origins = {
          {&*constants_.emplace(value.name, constant).first, is_uniform(value.constant)}};
    }
    const std::vector<bool> layer_inputs = find_layer_inputs(graph);
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      check_interrupt();
      const Node& node = graph.nodes[index];
      std::vector<Trace> inputs;
      for (const ValueId id : node.inputs) {
        inputs.push_back(id == kNoValue ? Trace{} : traces[id]);
        for (Origin& origin : inputs.back().origins) {
          if (origin.input >= 0) continue;
          origin.node = is_main ? index : -1;
          origin.input = static_cast<int>(inputs.size()) - 1;
        }
      }
      const Trace result =
          trace_node(node, inputs, node.output(0) != kNoValue && layer_inputs[node.output(0)]);
      for (const ValueId id : node.outputs) {
        if (id != kNoValue) traces[id] = result;
      }
    }
  }

  Trace trace_node(const Node& node, std::span<const Trace> inputs, bool precedes_layer) {
    if (kind_of(node) == OpKind::kMeasure) return {};
    if (has_subgraph(node)) {
      const int64_t captures = count_captures(node);
      for_each_subgraph(
          node, [&](const Subgraph& body) { trace_graph(*body, inputs.last(captures), false); });
      meet_data(node, inputs.first(inputs.size() - captures), precedes_layer);
      return {.is_data = true};
    }
    return std::ranges::any_of(inputs, &Trace::is_data) ? meet_data(node, inputs, precedes_layer)
                                                        : join_constants(node, inputs);
  }

  static Trace join_constants(const Node& node, std::span<const Trace> inputs) {
    Trace result;
    for (const Trace& input : inputs) {
      for (const Origin& origin : input.origins) {
        // In arithmetic on weights, a uniform tensor is a scale or a zero state.
        if (origin.uniform && !moves_elements(node)) {
          if (!adds(node)) record(origin, Role::kFixed, "");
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
    const Place place = {stage, precedes_layer && !result.layer.empty()};
    for (int index = 0; index < std::ssize(inputs); ++index) {
      for (const Origin& origin : inputs[index].origins) {
        if (!origin.uniform && role_of(node, index, origin, place) == Role::kMatrix) {
          result.layer = origin.constant->first;
        }
      }
    }
    bool has_weight = false;
    for (int index = 0; index < std::ssize(inputs); ++index) {
      const int slot = adds(node) || scales(node) ? 0 : index;
      for (const Origin& origin : inputs[index].origins) {
        const Role role = role_of(node, index, origin, place);
        has_weight = has_weight || is_weight(role);
        record(origin, role, message(node.type, " ", slot, " after ", result.layer));
      }
    }
    result.stage = stage_after(node, inputs, stage, has_weight);
    // Two norms in a row are two layers, though neither has a weight that tells them apart.
    if (normalizes(node) && has_weight) {
      const auto next = message("norm ", norm_layers_.size());
      result.layer = norm_layers_.emplace(result.layer, next).first->second;
    }
    return result;
  }

  static Stage stage_after(const Node& node, std::span<const Trace> inputs, Stage before,
                           bool has_weight) {
    if (has_weight) {
      if (scales(node)) return before == Stage::kNormalised ? Stage::kWeighted : Stage::kScaled;
      return kind_of(node) == OpKind::kProduct || adds(node) ? Stage::kWeighted : Stage::kOther;
    }
    // The pattern of a normalisation that is spelled out.
    const bool of_data_alone = std::ranges::all_of(inputs, &Trace::is_data);
    if (node.type == "Reciprocal" || normalizes(node) || (of_data_alone && node.type == "Div") ||
        (of_data_alone && scales(node) && before == Stage::kNormalised)) {
      return Stage::kNormalised;
    }
    return moves_elements(node) || adds(node) ? before : Stage::kOther;
  }

  static void record(const Origin& origin, Role role, std::string purpose) {
    origin.constant->second.uses.push_back(
        {role, origin.node, origin.input, role == Role::kFixed ? "" : std::move(purpose)});
  }

  std::map<std::string, FloatConstant> constants_;
  std::map<std::string_view, std::string> norm_layers_;
};

}  // namespace

std::map<std::string, FloatConstant> find_weight_uses(const Graph& graph) {
  return Tracer().trace_model(graph);
}

bool is_uniform(const Tensor& tensor) {
  const int64_t step = size_of(tensor.dtype());
  const auto* bytes = static_cast<const char*>(tensor.raw());
  return tensor.elements() <= 1 || std::memcmp(bytes, bytes + step, tensor.bytes() - step) == 0;
}

}  // namespace recurra
