// What recurra.nn runs: one pass over a stack of layers, on PyTorch's memory, lent through DLPack.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/error.h"
#include "bindings.h"
#include "engine_call.h"
#include "openmp_pool.h"
#include "session/session_impl.h"
#include "stack_graph.h"

namespace recurra::python {
namespace {

using Lent = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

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

class StackPass {
 public:
  StackPass(Graph graph, const Options& options)
      : session_(std::move(graph), {options}, /*optimize=*/false) {}

  nb::list run(const nb::list& inputs, const nb::list& outputs) {
    std::vector<Lent> keep;
    const std::vector<Tensor> read = borrow_all(inputs, keep);
    const std::vector<Tensor> written = borrow_all(outputs, keep);
    if (read.size() != session_.inputs().size()) {
      fail("The layers were given ", read.size(), " inputs. Give ", session_.inputs().size(), ".");
    }
    std::vector<Tensor> made(session_.outputs().size());
    const auto sink = [&](int index, const TensorType& type) {
      if (std::cmp_greater_equal(index, written.size())) {
        made[index] = Tensor(type.dtype, type.shape);
        return made[index].raw();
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
    nb::list arrays;
    for (Tensor& tensor : made) {
      if (tensor.defined()) arrays.append(to_array(std::move(tensor)));
    }
    return arrays;
  }

 private:
  Session::Impl session_;
};

}  // namespace

void bind_nn(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<StackPass>(module, "StackPass")
      .def("run", &StackPass::run, "inputs"_a, "outputs"_a,
           "Takes DLPack capsules, or None for an absent input. Gives the outputs that come after "
           "`outputs` as new arrays.",
           nb::sig("def run(self, inputs: list[typing.Any], outputs: list[typing.Any]) -> "
                   "list[typing.Any]"));
  nb::class_<Stack>(module, "Stack")
      .def(nb::init<std::string, int, int, bool, bool, bool>(), "mode"_a, "layers"_a,
           "directions"_a, "bias"_a, "projects"_a, "batch_first"_a)
      .def(
          "forward",
          [](const Stack& stack, bool saves, const Options& options) {
            return std::make_unique<StackPass>(forward_graph(stack, saves), options);
          },
          "saves"_a, "options"_a)
      .def(
          "backward",
          [](const Stack& stack, const std::vector<bool>& wanted, const Options& options) {
            return std::make_unique<StackPass>(backward_graph(stack, wanted), options);
          },
          "wanted"_a, "options"_a);
  module.def("find_openmp", &find_openmp, "library"_a);
}

}  // namespace recurra::python
