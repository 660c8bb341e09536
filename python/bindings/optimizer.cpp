// Hyperparameters, and the optimizer as the `popart` and `poptorch` packages drive it.

#include "optimizer.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string_view>
#include <utility>

#include "arrays.h"
#include "base/parallel.h"
#include "bindings.h"

namespace recurra::python {
namespace {

using nb::literals::operator""_a;

void bind_hyperparameters(nb::module_& module) {
  nb::enum_<OptimizerKind>(module, "OptimizerKind")
      .value("SGD", OptimizerKind::kSgd)
      .value("Adam", OptimizerKind::kAdam)
      .value("AdamW", OptimizerKind::kAdamW)
      .value("RMSprop", OptimizerKind::kRmsProp)
      .value("LAMB", OptimizerKind::kLamb);
  nb::class_<WeightGroup> group(module, "WeightGroup");
  group.def(nb::init<>()).def_rw("weights", &WeightGroup::weights);
  nb::class_<OptimizerOptions> options(module, "OptimizerOptions");
  options.def(nb::init<>())
      .def_rw("kind", &OptimizerOptions::kind)
      .def_rw("groups", &OptimizerOptions::groups)
      .def("check", &check_optimizer);
  for_each_hyperparameter([&](const char* name, auto own, auto given) {
    if (name == std::string_view("learning_rate")) name = "lr";
    options.def_rw(name, own);
    group.def_rw(name, given);
  });
  nb::class_<UpdateRule, OptimizerOptions>(module, "UpdateRule")
      .def(nb::init<>())
      .def_rw("dampen_first_step", &UpdateRule::dampen_first_step)
      .def_rw("adamax", &UpdateRule::adamax)
      .def_rw("coupled_decay", &UpdateRule::coupled_decay)
      .def_rw("decoupled_decay", &UpdateRule::decoupled_decay)
      .def_rw("adagrad", &UpdateRule::adagrad)
      .def_rw("adadelta", &UpdateRule::adadelta)
      .def_rw("tensorflow", &UpdateRule::tensorflow)
      .def_prop_ro("family", [](const UpdateRule& rule) { return family_of(rule.kind); });
}

void bind_optimizer_class(nb::module_& module) {
  nb::class_<BoundOptimizer>(module, "Optimizer")
      .def(
          "__init__",
          [](BoundOptimizer* self, const ArrayList& weights, const std::vector<int>& clip_sets) {
            BoundOptimizer bound;
            bound.engine = std::make_unique<Optimizer>(borrow_list(weights, bound.keep), clip_sets,
                                                       available_cores());
            new (self) BoundOptimizer(std::move(bound));
          },
          "weights"_a, "clip_sets"_a)
      .def(
          "configure",
          [](BoundOptimizer& self, std::vector<UpdateRule> rules, std::vector<double> norms,
             double scale) {
            self.engine->configure(
                {.rules = std::move(rules), .max_norms = std::move(norms), .loss_scale = scale});
          },
          "rules"_a, "max_norms"_a, "loss_scale"_a)
      .def(
          "state",
          [](const BoundOptimizer& self, int index) {
            const Optimizer::State& state = self.engine->state(index);
            ArrayList moments;
            for (const Tensor& moment : state.moments) {
              if (moment.defined()) moments.append(to_array(moment.clone()));
            }
            return std::pair(state.steps, moments);
          },
          "index"_a)
      .def(
          "set_state",
          [](BoundOptimizer& self, int index, int64_t steps, const ArrayList& moments) {
            std::vector<nb::object> keep;
            self.engine->set_state(index, steps, borrow_list(moments, keep));
          },
          "index"_a, "steps"_a, "moments"_a)
      .def("weights_changed", [](BoundOptimizer& self) { self.engine->weights_changed(); });
}

}  // namespace

void bind_optimizer(nb::module_& module) {
  bind_hyperparameters(module);
  bind_optimizer_class(module);
}

}  // namespace recurra::python
