#include "session/lowered_ops.h"

#include "onnx/foreign/foreign_ops.h"
#include "ops/tensor/list_ops.h"

namespace recurra {

std::vector<std::string> lowered_ops() {
  std::vector<std::string> types;
  for (const ListOp& op : kListOps) types.emplace_back(op.type);
  for (const onnx::ForeignOp& op : onnx::foreign_ops())
    types.push_back(message(op.domain, op.domain.empty() ? "" : ".", op.type));
  return types;
}

}  // namespace recurra
