// What recurra.nn runs: one pass of a TorchCell node, on PyTorch's memory, lent through DLPack.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/error.h"
#include "bindings.h"
#include "engine_call.h"
#include "openmp_pool.h"
#include "runtime/session_impl.h"

namespace recurra::python {
namespace {

using Lent = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

constexpr int kCellInputs = 14;
constexpr int kCellOutputs = 4;

// The graph's inputs are the node's, of which a call may leave any absent. Its outputs are those of
// the node's that are `wanted`.
Graph cell_graph(Attributes attributes, bool backward, const std::vector<bool>& wanted) {
  Graph graph;
  Node node{.type = "TorchCell", .attributes = std::move(attributes), .domain = kEngineDomain};
  if (backward) node.gradient_of = GradientOf{kCellInputs, kCellOutputs};
  for (int input = 0; input < kCellInputs + (backward ? 2 * kCellOutputs : 0); ++input) {
    node.inputs.push_back(graph.inputs.emplace_back(graph.add_value()));
  }
  for (const bool is_wanted : wanted) {
    node.outputs.push_back(is_wanted ? graph.outputs.emplace_back(graph.add_value()) : kNoValue);
  }
  graph.nodes.push_back(std::move(node));
  return graph;
}

Tensor borrow(const Lent& lent) {
  const auto dtype = [&] {
    if (lent.dtype() == nb::dtype<float>()) return DType::kFloat32;
    if (lent.dtype() == nb::dtype<double>()) return DType::kFloat64;
    if (lent.dtype() == nb::dtype<int64_t>()) return DType::kInt64;
    if (lent.dtype() == nb::dtype<std::uint8_t>()) return DType::kUint8;
    fail("A tensor has an element type that the cells do not take. Convert it to float32.");
  }();
  return Tensor::borrow(dtype, Shape(std::span(lent.shape_ptr(), lent.ndim())), lent.data());
}

std::vector<Tensor> borrow_all(const nb::list& capsules, std::vector<Lent>& keep) {
  std::vector<Tensor> tensors;
  tensors.reserve(capsules.size());
  for (const nb::handle capsule : capsules) {
    tensors.push_back(
        capsule.is_none() ? Tensor() : borrow(keep.emplace_back(nb::cast<Lent>(capsule, false))));
  }
  return tensors;
}

class CellPass {
 public:
  CellPass(const std::string& mode, int64_t directions, bool batch_first, bool backward,
           const std::vector<bool>& wanted, const Options& options)
      : session_(
            cell_graph(
                {{"mode", mode}, {"directions", directions}, {"batch_first", int64_t{batch_first}}},
                backward, wanted),
            {options}, /*optimize=*/false) {}

  nb::object run(const nb::list& inputs, const nb::list& outputs) {
    std::vector<Lent> keep;
    const std::vector<Tensor> read = borrow_all(inputs, keep);
    const std::vector<Tensor> written = borrow_all(outputs, keep);
    if (read.size() != session_.inputs().size()) {
      fail("The cell was given ", read.size(), " inputs. Give ", session_.inputs().size(), ".");
    }
    Tensor saved;
    const auto sink = [&](int index, const TensorType& type) {
      if (std::cmp_greater_equal(index, written.size())) {
        saved = Tensor(type.dtype, type.shape);
        return saved.raw();
      }
      const Tensor& tensor = written[index];
      if (TensorType{tensor.dtype(), tensor.shape()} != type) {
        fail("The weights give a result of shape ", type.shape, ", but the layer's sizes call for ",
             tensor.shape(), ". Keep each weight in the shape that the layer made it.");
      }
      return tensor.raw();
    };
    {
      const EngineCall call;
      const OpenMpPool pool;
      CallState state;
      session_.with_executor([&](Executor& executor) { executor.run(read, sink, state); });
    }
    return to_array(std::move(saved));
  }

 private:
  Session::Impl session_;
};

}  // namespace

void bind_nn(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<CellPass>(module, "CellPass")
      .def(nb::init<const std::string&, int64_t, bool, bool, const std::vector<bool>&,
                    const Options&>(),
           "mode"_a, "directions"_a, "batch_first"_a, "backward"_a, "wanted"_a, "options"_a)
      .def("run", &CellPass::run, "inputs"_a, "outputs"_a,
           "Takes DLPack capsules, or None for an absent input. If `outputs` is one short, gives "
           "the last output as a new array.",
           nb::sig("def run(self, inputs: list[typing.Any], outputs: list[typing.Any]) -> "
                   "typing.Any"));
  module.def("find_openmp", &find_openmp, "library"_a);
}

}  // namespace recurra::python
