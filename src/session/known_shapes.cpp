#include "session/known_shapes.h"

#include <vector>

#include "base/float_mode.h"
#include "plan/prepare.h"
#include "session/session_impl.h"

namespace recurra {

std::map<std::string, Shape> fixed_output_shapes(const Session& session) {
  std::vector<TensorType> inputs;
  for (const TensorInfo& info : session.inputs()) {
    if (!info.has_shape) return {};
    Shape& shape = inputs.emplace_back(TensorType{info.dtype, {}}).shape;
    for (const Dimension& dim : info.shape) {
      if (dim.size < 0) return {};
      shape.push_back(dim.size);
    }
  }
  const FloatMode mode;
  const Graph& graph = session.impl()->source();
  const std::vector<TensorType> types =
      infer_types(graph, inputs, session.impl()->program().settings());
  std::map<std::string, Shape> shapes;
  for (std::size_t index = 0; index < graph.outputs.size(); ++index) {
    const TensorType& type = types[graph.outputs[index]];
    if (type.dtype != DType::kUndefined) shapes[session.outputs()[index].name] = type.shape;
  }
  return shapes;
}

Feeds short_constants(const Session& session) {
  constexpr int64_t kMostElements = 2 * int64_t{Shape::kMaxRank};
  Feeds constants;
  for (const Value& value : session.impl()->source().values) {
    if (value.constant.defined() && value.constant.elements() <= kMostElements) {
      constants[value.name] = value.constant.clone();
    }
  }
  return constants;
}

}  // namespace recurra
