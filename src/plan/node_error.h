#pragma once

#include "ir/graph.h"

namespace recurra {

/// An error that already names its node.
class NodeError : public Error {
 public:
  using Error::Error;
};

/// Throws `error`, which is being handled, again with the node in front, unless it names one inside
/// this node already. The build for inference has no dynamic_cast to tell that by.
[[noreturn]] inline void throw_at(const Graph& graph, const Node& node, const Error& error) {
  try {
    throw;
  } catch (const NodeError&) {
    throw;
  } catch (const Error&) {
    throw NodeError(message(describe(graph, node), ": ", error.what()));
  }
}

[[noreturn]] inline void fail_omitted_input(int index) {
  fail("input ", index, " is required, but omitted. Export the model again.");
}

}  // namespace recurra
