// What runs the graphs that are captured from PyTorch.

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "files.h"
#include "openmp_pool.h"
#include "training/captured_trainer.h"
#include "training/split_pass.h"

namespace recurra::python {
namespace {

/// Calls `use` with the borrowed arrays, and without the GIL.
template <class Use>
auto with_tensors(const ArrayList& arrays, const Use& use) {
  std::vector<nb::object> keep;
  const std::vector<Tensor> tensors = borrow_list(arrays, keep);
  const EngineCall call;
  return use(std::span(tensors));
}

ArrayList to_array_list(std::vector<Tensor> tensors) {
  ArrayList arrays;
  for (Tensor& tensor : tensors) arrays.append(to_array(std::move(tensor)));
  return arrays;
}

template <auto kHalf>
ArrayList run_split(const SplitPass& pass, const ArrayList& inputs, std::uint64_t random_key) {
  return to_array_list(with_tensors(inputs, [&](std::span<const Tensor> tensors) {
    const OpenMpPool pool;
    return (pass.*kHalf)(tensors, random_key);
  }));
}

void bind_captured_trainer(nb::module_& module) {
  const nb::call_guard<EngineCall> without_gil;
  nb::class_<CapturedTrainer>(module, "CapturedTrainer")
      .def(nb::init<Trainer&>(), nb::keep_alive<1, 2>())
      .def("lend",
           [](CapturedTrainer& self, const ArrayList& weights) {
             with_tensors(weights, [&](std::span<const Tensor> tensors) { self.lend(tensors); });
           })
      .def("run",
           [](CapturedTrainer& self, CapturedPass& pass, const ArrayList& inputs,
              const nb::tuple& parts, int piece) {
             std::vector<nb::object> keep;
             const Target target = borrow_target(parts, keep);
             return to_array_list(with_tensors(inputs, [&](std::span<const Tensor> tensors) {
               return self.run(pass, tensors, target, piece);
             }));
           })
      .def("add_piece", &CapturedTrainer::add_piece, without_gil)
      .def("run_nothing", &CapturedTrainer::run_nothing)
      .def("step",
           [](CapturedTrainer& self, const ArrayList& statistics) {
             const StepResult result = with_tensors(
                 statistics, [&](std::span<const Tensor> tensors) { return self.step(tensors); });
             return std::tuple(result.loss, result.terms, result.gradient_norm, result.skipped);
           })
      .def(
          "evaluate",
          [](CapturedTrainer& self) {
            const LossValue result = self.evaluate();
            return std::tuple(result.loss, result.terms);
          },
          without_gil)
      .def("gradients", [](CapturedTrainer& self) {
        return to_arrays([&] {
          const EngineCall call;
          return self.gradients();
        }());
      });
}

}  // namespace

void bind_captured(nb::module_& module) {
  nb::enum_<CapturedLoss>(module, "CapturedLoss")
      .value("NONE", CapturedLoss::kNone)
      .value("NAMED", CapturedLoss::kNamed)
      .value("MEAN", CapturedLoss::kMean)
      .value("SUM", CapturedLoss::kSum);
  nb::class_<CapturedPass>(module, "CapturedPass")
      .def("__init__",
           [](CapturedPass* self, const Trainer& trainer, const nb::bytes& model, CapturedLoss loss,
              const std::vector<std::string>& wanted) {
             const std::span bytes = to_span(model);
             const EngineCall call;
             new (self) CapturedPass(trainer, bytes, loss, wanted);
           })
      .def("arena_bytes", &CapturedPass::arena_bytes);
  bind_captured_trainer(module);
  nb::class_<SplitPass>(module, "SplitPass")
      .def("__init__",
           [](SplitPass* self, const nb::bytes& model, const std::vector<int>& wanted,
              const std::vector<int>& seeded, const Options& options) {
             const std::span bytes = to_span(model);
             const EngineCall call;
             new (self) SplitPass(bytes, wanted, seeded, options);
           })
      .def("forward", &run_split<&SplitPass::forward>)
      .def("backward", &run_split<&SplitPass::backward>);
}

}  // namespace recurra::python
