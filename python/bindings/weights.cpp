// What the command line shows of a file's weights, and saving a part of a model.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "engine_call.h"
#include "files.h"
#include "training/kept_outputs.h"
#include "training/weights/survey.h"

namespace recurra::python {

void bind_weights(nb::module_& module) {
  nb::class_<TensorReport>(module, "TensorReport")
      .def_ro("name", &TensorReport::name)
      .def_prop_ro("shape",
                   [](const TensorReport& self) {
                     return std::vector<int64_t>(self.shape.begin(), self.shape.end());
                   })
      .def_ro("parameters", &TensorReport::parameters)
      .def_ro("reason", &TensorReport::reason);
  nb::class_<WeightSurvey>(module, "WeightSurvey")
      .def_static("of_trainer", [](const Trainer& trainer) { return survey_weights(trainer); })
      .def_static("of_model",
                  [](nb::handle model, const Options& options) {
                    return load_model(
                        model, [&](const auto& source) { return survey_weights(source, options); });
                  })
      .def_ro("tensors", &WeightSurvey::tensors)
      .def_ro("guesses", &WeightSurvey::guesses);
  module.def("keep_outputs", [](const nb::bytes& model, const std::vector<std::string>& outputs,
                                const TrainerOptions& options) {
    const std::string kept = [&, whole = std::string_view(model.c_str(), model.size())] {
      const EngineCall call;
      return keep_outputs(whole, outputs, options);
    }();
    return nb::bytes(kept.data(), kept.size());
  });
}

}  // namespace recurra::python
