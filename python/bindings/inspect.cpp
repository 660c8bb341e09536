#include "recurra/inspect.h"

#include "bindings.h"
#include "files.h"
#include "text.h"

namespace recurra::python {
namespace {

nb::list describe_ports(const std::vector<TensorInfo>& infos) {
  nb::list ports;
  for (const TensorInfo& info : infos) {
    nb::list dims;
    for (const Dimension& dim : info.shape)
      dims.append(dim.size >= 0 ? nb::cast(dim.size) : to_text(dim.name));
    ports.append(nb::make_tuple(to_text(info.name), to_text(name_of(info.dtype)),
                                info.has_shape ? nb::object(dims) : nb::none()));
  }
  return ports;
}

nb::list describe_cells(const std::vector<CellInfo>& infos) {
  nb::list cells;
  for (const CellInfo& cell : infos) {
    cells.append(nb::make_tuple(to_text(cell.op_type), to_text(cell.name), to_text(cell.direction),
                                cell.hidden_size ? nb::cast(*cell.hidden_size) : nb::none()));
  }
  return cells;
}

nb::list texts(const std::vector<std::string>& strings) {
  nb::list list;
  for (const std::string& string : strings) list.append(to_text(string));
  return list;
}

nb::dict counts(const std::map<std::string, std::int64_t>& numbers) {
  nb::dict dict;
  for (const auto& [name, number] : numbers) dict[to_text(name)] = number;
  return dict;
}

nb::dict model_facts(nb::handle source, const Options& options) {
  const ModelInfo info =
      load_model(source, [&](const auto& from) { return inspect(from, options.limits); });
  nb::dict facts;
  facts["producer"] = to_text(info.producer);
  facts["opsets"] = counts(info.opsets);
  facts["inputs"] = describe_ports(info.inputs);
  facts["outputs"] = describe_ports(info.outputs);
  facts["ops"] = counts(info.ops);
  facts["cells"] = describe_cells(info.cells);
  facts["parameters"] = info.parameters;
  facts["constant_bytes"] = info.constant_bytes;
  facts["missing_ops"] = texts(info.missing_ops);
  facts["unsupported_types"] = texts(info.unsupported_types);
  return facts;
}

}  // namespace

void bind_inspect(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "describe_model", &model_facts, "model"_a, "options"_a,
      "Facts about a model, even one that the engine cannot run.",
      nb::sig("def describe_model(model: object, options: Options) -> dict[str, typing.Any]"));
}

}  // namespace recurra::python
