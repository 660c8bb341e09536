// The optimizers of the `popart` and `poptorch` packages.

#include "updater.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "plan/program.h"

namespace recurra::python {
namespace {

using nb::literals::operator""_a;

void bind_rules(nb::module_& module) {
  nb::enum_<ExtraUpdate>(module, "ExtraUpdate")
      .value("NONE", ExtraUpdate::kNone)
      .value("ADAMAX", ExtraUpdate::kAdaMax)
      .value("LAMB", ExtraUpdate::kLamb)
      .value("RMSPROP", ExtraUpdate::kRmsProp);
  nb::class_<WeightRule>(module, "WeightRule")
      .def_static(
          "sgd",
          [](double rate, double decay, double momentum, double dampening, bool nesterov) {
            WeightRule rule;
            static_cast<OptimizerOptions&>(rule) = {.kind = OptimizerKind::kSgd,
                                                    .learning_rate = rate,
                                                    .weight_decay = decay,
                                                    .momentum = momentum,
                                                    .dampening = dampening,
                                                    .nesterov = nesterov};
            rule.dampen_first_step = true;
            return rule;
          },
          "learning_rate"_a, "weight_decay"_a, "momentum"_a, "dampening"_a, "nesterov"_a)
      .def_static(
          "adam",
          [](double rate, double decay, double beta1, double beta2, double eps, bool decoupled) {
            WeightRule rule;
            static_cast<OptimizerOptions&>(rule) = {
                .kind = decoupled ? OptimizerKind::kAdamW : OptimizerKind::kAdam,
                .learning_rate = rate,
                .weight_decay = decay,
                .beta1 = beta1,
                .beta2 = beta2,
                .eps = eps};
            return rule;
          },
          "learning_rate"_a, "weight_decay"_a, "beta1"_a, "beta2"_a, "eps"_a, "decoupled"_a)
      .def_rw("amsgrad", &WeightRule::amsgrad)
      .def_rw("bias_correction", &WeightRule::bias_correction)
      .def_rw("centered", &WeightRule::centered)
      .def_rw("dampen_first_step", &WeightRule::dampen_first_step)
      .def_rw("max_weight_norm", &WeightRule::max_weight_norm);
}

void bind_updater_class(nb::module_& module) {
  nb::class_<BoundUpdater>(module, "WeightUpdater")
      .def(
          "__init__",
          [](BoundUpdater* self, const ArrayList& weights, const std::vector<int>& groups,
             ExtraUpdate extra) {
            BoundUpdater bound;
            bound.engine = std::make_unique<WeightUpdater>(borrow_list(weights, bound.keep), groups,
                                                           extra, make_settings({}).threads);
            new (self) BoundUpdater(std::move(bound));
          },
          "weights"_a, "groups"_a, "extra"_a)
      .def(
          "configure",
          [](BoundUpdater& self, std::vector<WeightRule> rules, std::vector<double> norms,
             double scale) { self.engine->configure(std::move(rules), std::move(norms), scale); },
          "rules"_a, "max_norms"_a, "loss_scale"_a)
      .def(
          "state",
          [](const BoundUpdater& self, int index) {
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
          [](BoundUpdater& self, int index, int64_t steps, const ArrayList& moments) {
            std::vector<nb::object> keep;
            self.engine->set_state(index, steps, borrow_list(moments, keep));
          },
          "index"_a, "steps"_a, "moments"_a)
      .def("weights_changed", [](BoundUpdater& self) { self.engine->weights_changed(); });
}

}  // namespace

void bind_updater(nb::module_& module) {
  bind_rules(module);
  bind_updater_class(module);
}

}  // namespace recurra::python
