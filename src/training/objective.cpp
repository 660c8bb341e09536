#include "training/objective.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace recurra {
namespace {

constexpr std::pair<std::string_view, std::string_view> kLossOps[] = {
    {"mse", "MseLoss"},
    {"l1", "L1Loss"},
    {"huber", "HuberLoss"},
    {"quantile", "QuantileLoss"},
    {"gaussian_nll", "GaussianNllLoss"},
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

struct OptionUse {
  const char* option;
  bool is_set;
  std::vector<std::string_view> takers;
};

std::vector<OptionUse> term_options(const LossOptions& options) {
  const LossOptions plain;
  return {{"delta", options.delta != plain.delta, {"huber"}},
          {"quantiles", options.quantiles != plain.quantiles, {"quantile"}},
          {"pos_weight", !options.pos_weight.empty(), {"bce_with_logits"}},
          {"variance", !options.variance.empty(), {"gaussian_nll"}},
          {"log_variance", options.log_variance, {"gaussian_nll"}},
          {"eps", options.eps != plain.eps, {"gaussian_nll"}},
          {"full", options.full, {"gaussian_nll"}}};
}

std::vector<OptionUse> all_options(const LossOptions& options) {
  const LossOptions plain;
  std::vector<OptionUse> uses = term_options(options);
  uses.insert(uses.end(),
              {{"probabilities", options.probabilities, {"cross_entropy", "ctc"}},
               {"ignore_index", options.ignore_index != plain.ignore_index, {"cross_entropy"}},
               {"label_smoothing", options.label_smoothing != 0, {"cross_entropy"}},
               {"weight", !options.class_weights.empty(), {"cross_entropy"}},
               {"blank", options.blank != plain.blank, {"ctc"}},
               {"zero_infinity", options.zero_infinity, {"ctc"}},
               {"batch_first", options.batch_first, {"ctc"}}});
  return uses;
}

void check_weights(std::string_view what, std::span<const double> weights) {
  for (const double weight : weights) {
    if (!std::isfinite(weight) || weight < 0) {
      fail(what, " is ", weight, ". Give finite weights that are not negative.");
    }
  }
}

void check_loss(const LossOptions& options) {
  op_of(options.name);
  for (const auto& [option, is_set, takers] : all_options(options)) {
    if (is_set && std::ranges::count(takers, options.name) == 0) {
      fail("the loss ", options.name, " does not take the option ", option, ". Leave it out.");
    }
  }
  check_weights("a class weight", options.class_weights);
  check_weights("a pos_weight", options.pos_weight);
  for (const auto& [name, value] : {std::pair("delta", options.delta), {"eps", options.eps}}) {
    if (!std::isfinite(value) || value <= 0) fail(name, " is ", value, ". Give a positive number.");
  }
  if (options.quantiles.empty()) fail("quantiles is empty. Give one or more between 0 and 1.");
  for (const double quantile : options.quantiles) {
    if (quantile > 0 && quantile < 1) continue;
    fail("a quantile is ", quantile, ". Give numbers between 0 and 1.");
  }
}

/// Scores whose softmax is `probabilities`.
ValueId append_logarithm(Graph& graph, ValueId probabilities) {
  // The floor keeps a probability that has underflowed from making the loss infinite.
  const ValueId floor = graph.add_constant(scalar_tensor(1e-30, DType::kFloat32));
  const ValueId typed_floor = graph.add_node("CastLike", {floor, probabilities});
  return graph.add_node("Log", {graph.add_node("Add", {probabilities, typed_floor})});
}

ValueId append_numbers(Graph& graph, const std::vector<double>& numbers) {
  if (numbers.empty()) return kNoValue;
  return graph.add_constant(Tensor::borrow({std::ssize(numbers)}, numbers.data()).clone());
}

/// Takes the values that it reads off the front of `judged`.
LossValues append_one_loss(Graph& graph, std::span<const ValueId>& judged,
                           const LossOptions& options, const std::string& name) {
  const auto take = [&] { return std::exchange(judged, judged.subspan(1)).front(); };
  const auto add_input = [&](const char* part) {
    return graph.inputs.emplace_back(graph.add_value(part));
  };
  ValueId output = take();
  const ValueId target = add_input("target");
  const ValueId mask = add_input("mask");
  const ValueId input_lengths = add_input("input_lengths");
  const ValueId target_lengths = add_input("target_lengths");
  if (options.name == "mean") {
    return {graph.add_node(options.sum ? "ReduceSum" : "ReduceMean", {output},
                           {{"keepdims", int64_t{0}}}),
            graph.add_node("Size", {output})};
  }

  if (options.probabilities) output = append_logarithm(graph, output);
  Node node = {.type = op_of(options.name),
               .inputs = {output, target, mask},
               .outputs = {graph.add_value("loss"), graph.add_value("terms")},
               .attributes = {{"reduction", std::string(options.sum ? "sum" : "mean")}},
               .name = name,
               .domain = kEngineDomain};
  if (options.name == "cross_entropy") {
    node.inputs = {output, target, append_numbers(graph, options.class_weights), mask};
    node.attributes["ignore_index"] = options.ignore_index;
    node.attributes["label_smoothing"] = options.label_smoothing;
  } else if (options.name == "ctc") {
    node.inputs = {output, target, input_lengths, target_lengths};
    node.attributes["blank"] = options.blank;
    node.attributes["zero_infinity"] = int64_t{options.zero_infinity};
    node.attributes["batch_first"] = int64_t{options.batch_first};
  } else if (options.name == "huber") {
    node.attributes["delta"] = options.delta;
  } else if (options.name == "quantile") {
    node.inputs.push_back(append_numbers(graph, options.quantiles));
  } else if (options.name == "bce_with_logits") {
    node.inputs.push_back(append_numbers(graph, options.pos_weight));
  } else if (options.name == "gaussian_nll") {
    if (!options.variance.empty()) node.inputs.push_back(take());
    node.attributes["log_variance"] = int64_t{options.log_variance};
    node.attributes["eps"] = options.eps;
    node.attributes["full"] = int64_t{options.full};
  }
  graph.nodes.push_back(node);
  return {node.outputs[0], node.outputs[1]};
}

/// In float64. A mean over no terms adds nothing, unless no loss has any.
LossValues append_weighted_sum(Graph& graph, std::span<const ValueId> judged,
                               const TrainerOptions& options) {
  const auto number = [&](double value) {
    return graph.add_constant(scalar_tensor(value, DType::kFloat64));
  };
  const auto widened = [&](ValueId value) {
    return graph.add_node("Cast", {value}, {{"to", static_cast<int64_t>(DType::kFloat64)}});
  };
  const auto unless_empty = [&](ValueId terms, double fallback, ValueId value) {
    const ValueId is_empty = graph.add_node("Equal", {terms, number(0)});
    return graph.add_node("Where", {is_empty, number(fallback), value});
  };
  LossValues total = {number(0), number(0)};
  for (const auto& [output, loss, weight] : options.losses) {
    const LossValues own = append_one_loss(graph, judged, loss, message("loss of ", output));
    const ValueId terms = widened(own.terms);
    const ValueId share =
        graph.add_node("Mul", {unless_empty(terms, 0, widened(own.loss)), number(weight)});
    total = {graph.add_node("Add", {total.loss, share}),
             graph.add_node("Add", {total.terms, terms})};
  }
  if (!sums_terms(options)) total.loss = unless_empty(total.terms, NAN, total.loss);
  return total;
}

OutputTarget target_of(const OutputLoss& loss, const Target& target) {
  const auto found = target.outputs.find(loss.output);
  return found == target.outputs.end() ? OutputTarget() : found->second;
}

void check_one_target(const LossOptions& options, const OutputTarget& target,
                      std::string_view output) {
  const auto refuse = [&](const auto&... cause) {
    fail("the loss ", options.name, output.empty() ? "" : " of " + quote(output), cause...);
  };
  const bool ctc = options.name == "ctc";
  const bool own = options.name == "mean";
  if (target.values.defined() == own) {
    refuse(own ? " takes no target. Feed the model's own targets with its inputs."
               : " needs a target. Give what the output should have been.");
  }
  if (target.mask.defined() && (ctc || own)) {
    refuse(" takes no mask. ", ctc ? "Give input lengths instead." : "Apply it in the model.");
  }
  if (!ctc && (target.input_lengths.defined() || target.target_lengths.defined())) {
    refuse(" takes no lengths. Give a mask instead.");
  }
}

}  // namespace

void check_losses(const TrainerOptions& options) {
  check_loss(options.loss);
  if (options.losses.empty()) return;
  if (options.loss.name != LossOptions().name || options.loss.sum || !options.output.empty()) {
    fail("each of several losses has its own options and output. Leave out those for one loss.");
  }
  std::set<std::string> outputs;
  for (const auto& [output, loss, weight] : options.losses) {
    check_loss(loss);
    check_weights(message("the weight of the loss of ", quote(output)), {&weight, 1});
    if (output.empty() || !outputs.insert(output).second) {
      fail("a loss judges ", quote(output), ". Name another tensor for each loss.");
    }
    if (loss.sum != sums_terms(options)) {
      fail("some losses are means and some are sums. Give all of them the same reduction.");
    }
  }
}

std::vector<std::string> judged_names(const TrainerOptions& options) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& output, const LossOptions& loss) {
    names.push_back(output);
    if (!loss.variance.empty()) names.push_back(loss.variance);
  };
  if (options.losses.empty()) add(options.output, options.loss);
  for (const OutputLoss& each : options.losses) add(each.output, each.loss);
  return names;
}

bool sums_terms(const TrainerOptions& options) {
  return (options.losses.empty() ? options.loss : options.losses.front().loss).sum;
}

bool has_term_options(const LossOptions& options) {
  return std::ranges::any_of(term_options(options), &OptionUse::is_set);
}

LossValues append_loss(Graph& graph, std::span<const ValueId> judged,
                       const TrainerOptions& options) {
  return options.losses.empty() ? append_one_loss(graph, judged, options.loss, "loss")
                                : append_weighted_sum(graph, judged, options);
}

void append_target(const TrainerOptions& options, const Target& target,
                   std::vector<Tensor>& inputs) {
  const auto append = [&](const OutputTarget& own) {
    inputs.insert(inputs.end(), {own.values, own.mask, own.input_lengths, own.target_lengths});
  };
  if (options.losses.empty()) append(target);
  for (const OutputLoss& loss : options.losses) append(target_of(loss, target));
}

void check_target(const TrainerOptions& options, const Target& target) {
  if (options.losses.empty()) {
    if (!target.outputs.empty()) {
      fail("the target is given by output, but there is one loss. Give one array.");
    }
    check_one_target(options.loss, target, "");
    return;
  }
  const auto refuse = [&](const auto&... cause) {
    std::vector<std::string> outputs;
    for (const OutputLoss& loss : options.losses) outputs.push_back(quote(loss.output));
    fail(cause..., ". Give targets and masks by output: ", outputs, ".");
  };
  if (target.values.defined() || target.mask.defined() || target.input_lengths.defined() ||
      target.target_lengths.defined()) {
    refuse("there are several losses");
  }
  for (const auto& [output, own] : target.outputs) {
    if (std::ranges::count(options.losses, output, &OutputLoss::output) == 0) {
      refuse("no loss judges ", quote(output));
    }
  }
  for (const OutputLoss& each : options.losses) {
    check_one_target(each.loss, target_of(each, target), each.output);
  }
}

}  // namespace recurra
