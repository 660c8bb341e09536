#include "runtime/prepare.h"

#include "passes/fuse_elementwise.h"
#include "passes/fuse_linear.h"
#include "passes/loop_invariants.h"
#include "passes/simplify.h"
#include "passes/stack_cells.h"
#include "runtime/executor.h"
#include "runtime/planner.h"

namespace recurra {
namespace {

// The fusions leave their arithmetic on weights as nodes, which the next `simplify` folds.
void fuse(Graph& graph, void (*pass)(Graph&)) {
  rewrite_subgraphs(graph, [&](Graph& body) { fuse(body, pass); });
  pass(graph);
}

}  // namespace

void simplify(Graph& graph, const Settings& settings) {
  require_ops(graph);
  Settings exact = settings;
  exact.precision = Precision::kFp32;
  simplify(graph, [&](const Graph& part) {
    const Program program(part, exact);
    return Executor(program).run({});
  });
  fuse(graph, &capture_loop_invariants);
}

void optimize_for_inference(Graph& graph, const Settings& settings, bool before_outline) {
  simplify(graph, settings);
  // The fusions may then trust each node's attributes and arity.
  const Program checked(graph, settings);
  for (const auto pass : {&fuse_linear, &fuse_elementwise}) {
    fuse(graph, pass);
    simplify(graph, settings);
  }
  if (settings.threads > 1 && !before_outline) fuse(graph, &stack_cells);
}

std::vector<TensorType> infer_types(const Graph& graph, std::span<const TensorType> inputs,
                                    const Settings& settings) {
  return Planner::infer_types(Program(graph, settings), inputs);
}

}  // namespace recurra
