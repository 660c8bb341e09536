#include "training/objective.h"

#include <cmath>
#include <utility>

namespace recurra {
namespace {

constexpr std::pair<std::string_view, std::string_view> kLossOps[] = {
    {"mse", "MseLoss"},
    {"l1", "L1Loss"},
    {"cross_entropy", "CrossEntropyLoss"},
    {"bce", "BceLoss"},
    {"bce_with_logits", "BceWithLogitsLoss"},
    {"ctc", "CtcLoss"},
    {"mean", ""}};

std::string op_of(const std::string& loss) {
  std::vector<std::string> names;
  for (const auto& [name, op] : kLossOps) {
    if (name == loss) return std::string(op);
    names.emplace_back(name);
  }
  fail("the loss is ", quote(loss), ". Give one of: ", names, ".");
}

/// Scores whose softmax is `probabilities`.
ValueId append_logarithm(Graph& graph, ValueId probabilities) {
  // The floor keeps a probability that has underflowed from making the loss infinite.
  const ValueId floor = graph.add_constant(scalar_tensor(1e-30, DType::kFloat32));
  const ValueId typed_floor = graph.add_node("CastLike", {floor, probabilities});
  return graph.add_node("Log", {graph.add_node("Add", {probabilities, typed_floor})});
}

}  // namespace

void check_loss(const LossOptions& options) {
  op_of(options.name);
  const LossOptions plain;
  const bool classes = options.name == "cross_entropy";
  const bool ctc = options.name == "ctc";
  const auto require = [&](const char* option, bool is_set, bool is_taken) {
    if (is_set && !is_taken) {
      fail("the loss ", options.name, " does not take the option ", option, ". Leave it out.");
    }
  };
  require("probabilities", options.probabilities, classes || ctc);
  require("ignore_index", options.ignore_index != plain.ignore_index, classes);
  require("label_smoothing", options.label_smoothing != 0, classes);
  require("weight", !options.class_weights.empty(), classes);
  require("blank", options.blank != plain.blank, ctc);
  require("zero_infinity", options.zero_infinity, ctc);
  require("batch_first", options.batch_first, ctc);
  for (const double weight : options.class_weights) {
    if (!std::isfinite(weight) || weight < 0) {
      fail("a class weight is ", weight, ". Give finite weights that are not negative.");
    }
  }
}

LossValues append_loss(Graph& graph, ValueId judged, const LossOptions& options) {
  const auto add_input = [&](const char* name) {
    return graph.inputs.emplace_back(graph.add_value(name));
  };
  const ValueId target = add_input("target");
  const ValueId mask = add_input("mask");
  const ValueId input_lengths = add_input("input_lengths");
  const ValueId target_lengths = add_input("target_lengths");
  if (options.name == "mean") {
    return {graph.add_node(options.sum ? "ReduceSum" : "ReduceMean", {judged},
                           {{"keepdims", int64_t{0}}}),
            graph.add_node("Size", {judged})};
  }

  if (options.probabilities) judged = append_logarithm(graph, judged);
  Node node = {.type = op_of(options.name),
               .inputs = {judged, target, mask},
               .outputs = {graph.add_value("loss"), graph.add_value("terms")},
               .attributes = {{"reduction", std::string(options.sum ? "sum" : "mean")}},
               .name = "loss",
               .domain = kEngineDomain};
  if (options.name == "cross_entropy") {
    ValueId weights = kNoValue;
    if (const std::vector<double>& given = options.class_weights; !given.empty()) {
      weights = graph.add_constant(Tensor::borrow({std::ssize(given)}, given.data()).clone());
    }
    node.inputs = {judged, target, weights, mask};
    node.attributes["ignore_index"] = options.ignore_index;
    node.attributes["label_smoothing"] = options.label_smoothing;
  } else if (options.name == "ctc") {
    node.inputs = {judged, target, input_lengths, target_lengths};
    node.attributes["blank"] = options.blank;
    node.attributes["zero_infinity"] = int64_t{options.zero_infinity};
    node.attributes["batch_first"] = int64_t{options.batch_first};
  }
  graph.nodes.push_back(node);
  return {node.outputs[0], node.outputs[1]};
}

void check_target(const LossOptions& options, const Target& target) {
  const bool ctc = options.name == "ctc";
  const bool own = options.name == "mean";
  if (target.values.defined() == own) {
    fail("the loss ", options.name,
         own ? " takes no target. Feed the model's own targets with its inputs."
             : " needs a target. Give what the output should have been.");
  }
  if (target.mask.defined() && (ctc || own)) {
    fail("the loss ", options.name, " takes no mask. ",
         ctc ? "Give input lengths instead." : "Apply it in the model.");
  }
  if (!ctc && (target.input_lengths.defined() || target.target_lengths.defined())) {
    fail("the loss ", options.name, " takes no lengths. Give a mask instead.");
  }
}

}  // namespace recurra
