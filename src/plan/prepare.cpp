#include "plan/prepare.h"

#include <utility>

#include "ir/traversal.h"
#include "passes/fusion/fuse_elementwise.h"
#include "passes/fusion/fuse_linear.h"
#include "passes/fusion/stack_cells.h"
#include "passes/loops/forms/forms.h"
#include "passes/node_kind.h"
#include "passes/quantization/quantization.h"
#include "passes/simplify.h"
#include "plan/executor.h"
#include "plan/planner.h"

namespace recurra {
namespace {

void apply_innermost_first(Graph& graph, void (*pass)(Graph&)) {
  rewrite_subgraphs(graph, [&](Graph& body) { apply_innermost_first(body, pass); });
  pass(graph);
}

forms::Oracle make_oracle(Settings settings) {
  settings.precision = Precision::kFp32;
  settings.limits.max_call_seconds = 0;  // this is no call of the user's
  return {.infer_types =
              [=](const Graph& graph, std::span<const TensorType> inputs) {
                return infer_types(graph, inputs, settings);
              },
          .evaluate = [=](const Graph& graph) { return evaluate(graph, {}, settings); }};
}

}  // namespace

void simplify(Graph& graph, const Settings& settings) {
  require_ops(graph);
  const Evaluator folder = make_oracle(settings).evaluate;
  if (!is_quantized(graph) || backward_begin(graph) < std::ssize(graph.nodes))
    return simplify(graph, folder);
  do {
    hold_integer_weights(graph);
    simplify(graph, folder);
  } while (lift_integer_products(graph));
}

void prepare(Graph& graph, const Settings& settings, const Preparation& how) {
  simplify(graph, settings);
  // A gradient node has to keep the inputs and the body of its forward node.
  if (backward_begin(graph) < std::ssize(graph.nodes)) return;
  const forms::Oracle oracle = make_oracle(settings);
  forms::Examples examples(oracle, graph, how.example);
  if (forms::convert_loops(graph, examples)) simplify(graph, settings);
  if (forms::roll_up_steps(graph, examples, {.ignores_seeds = how.trains}))
    simplify(graph, settings);
  if (forms::extract_cells(graph, examples)) simplify(graph, settings);
}

void convert_loops(Graph& graph, const Settings& settings) {
  const forms::Oracle oracle = make_oracle(settings);
  forms::Examples examples(oracle, graph);
  if (forms::convert_loops(graph, examples)) simplify(graph, settings);
}

bool roll_up_for_stream(Graph& graph, int64_t frames, const Settings& settings) {
  const forms::Oracle oracle = make_oracle(settings);
  forms::Examples examples(oracle, graph);
  if (!forms::roll_up_steps(graph, examples, {.for_stream = true, .frames = frames})) return false;
  simplify(graph, settings);
  return true;
}

void optimize_for_inference(Graph& graph, const Settings& settings, bool before_outline) {
  // The fusions may then trust each node's attributes and arity.
  const Program checked(graph, settings);
  if (is_quantized(graph)) {
    fuse_integer_products(graph);
    simplify(graph, make_oracle(settings).evaluate);
  }
  for (const auto pass : {&fuse_linear, &fuse_elementwise}) {
    apply_innermost_first(graph, pass);
    // A fusion leaves behind nodes and weights that nothing reads any more.
    simplify(graph, settings);
  }
  if (settings.threads > 1 && !before_outline) apply_innermost_first(graph, &stack_cells);
}

std::vector<TensorType> infer_types(const Graph& graph, std::span<const TensorType> inputs,
                                    const Settings& settings) {
  return Planner::infer_types(Program(graph, settings), inputs);
}

std::vector<Tensor> evaluate(Graph graph, std::span<const Tensor> inputs,
                             const Settings& settings) {
  const Program program(std::move(graph), settings);
  return Executor(program).run(inputs);
}

std::vector<TensorType> observe_output_types(Graph graph, std::span<const TensorType> inputs,
                                             const Settings& settings) {
  std::vector<Tensor> zeros;
  for (const TensorType& input : inputs) zeros.push_back(zeros_within(input, settings.limits));
  return types_of(evaluate(std::move(graph), zeros, settings));
}

Tensor zeros_within(const TensorType& type, const Limits& limits) {
  if (type.shape.elements() * size_of(type.dtype) > limits.max_tensor_bytes) {
    fail("The model needs an input or a state of shape ", type.shape, ", which takes more than ",
         limits.max_tensor_bytes,
         " bytes. If you trust the model, raise the limit max_tensor_bytes.");
  }
  return Tensor::zeros(type.dtype, type.shape);
}

}  // namespace recurra
