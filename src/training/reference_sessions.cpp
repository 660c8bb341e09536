#include "training/reference_sessions.h"

#include <memory>
#include <utility>

#include "onnx/model.h"
#include "session/feeds.h"
#include "session/session_impl.h"
#include "training/differentiate.h"

namespace recurra {

Session unoptimized_session(std::span<const std::byte> model, const SessionOptions& options) {
  return Session(std::make_shared<Session::Impl>(read_model(model, options.limits).graph, options,
                                                 /*optimize=*/false, /*literal=*/true));
}

Session gradient_session(std::span<const std::byte> model, const Options& options,
                         const std::vector<std::string>& wanted, bool optimize) {
  Graph graph = read_model(model, options.limits).graph;
  const std::vector<TensorInfo> inputs = describe_values(graph, graph.inputs);
  Differentiation request = {.dropout = false, .optimize = optimize};
  for (const std::string& name : wanted) {
    request.wanted.push_back(graph.inputs[find_declared(inputs, name, "input")]);
  }
  for (const ValueId output : std::exchange(graph.outputs, {})) {
    if (!is_float(graph.values[output].declared_dtype)) continue;
    const ValueId gradient =
        graph.inputs.emplace_back(graph.add_value("d:" + graph.values[output].name));
    graph.values[gradient].declared_dtype = graph.values[output].declared_dtype;
    request.seeds.push_back({output, gradient});
  }
  differentiate(graph, request, make_settings(options));
  return Session(std::make_shared<Session::Impl>(std::move(graph), SessionOptions{options},
                                                 /*optimize=*/false));
}

}  // namespace recurra
