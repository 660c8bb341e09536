#include "recurra/trainer.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "files.h"
#include "training/objective.h"
#include "training/pieces.h"

namespace recurra::python {
namespace {

/// A call's arrays, borrowed.
struct Batch {
  Batch(nb::handle arrays, const nb::tuple& parts)
      : feeds(borrow_named(arrays, "feeds", keep)), target(borrow_target(parts, keep)) {}

  std::vector<nb::object> keep;
  Feeds feeds;
  Target target;
};

/// Runs `call` without the GIL, which no thread may hold while it waits for the trainer's lock.
template <class Call>
auto released(const Call& call) {
  const EngineCall engine;
  return call();
}

/// `given` holds pairs of feeds and a target. With `shows`, the list has each one's judged tensor.
std::tuple<double, double, double, bool, ArrayList> run_batch(Trainer& trainer,
                                                              const ArrayList& given, bool trains,
                                                              bool shows) {
  std::vector<Batch> batches;
  batches.reserve(given.size());
  std::vector<Piece> pieces;
  for (const nb::handle pair : given) {
    const Batch& batch = batches.emplace_back(pair[0], nb::tuple(pair[1]));
    pieces.push_back({&batch.feeds, &batch.target});
  }
  std::vector<Tensor> outputs;
  const StepResult result =
      released([&] { return run_pieces(trainer, pieces, trains, shows ? &outputs : nullptr); });
  ArrayList shown;
  for (Tensor& output : outputs) shown.append(to_array(std::move(output)));
  return {result.loss, result.terms, result.gradient_norm, result.skipped, shown};
}

/// `sum` takes a list of arrays, and changes them in place.
ProcessGroup make_group(int rank, const nb::callable& sum) {
  // Copies of the group are made and dropped without the GIL.
  const std::shared_ptr<PyObject> held(sum.inc_ref().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire gil;
    Py_DECREF(object);
  });
  return {rank, [held](std::span<const Tensor> tensors) {
            const nb::gil_scoped_acquire gil;
            nb::list arrays;
            for (const Tensor& tensor : tensors) arrays.append(to_array(tensor));
            nb::handle(held.get())(arrays);
          }};
}

void bind_trainer_options(nb::module_& module) {
  nb::class_<LossOptions>(module, "LossOptions")
      .def(nb::init<>())
      .def_rw("name", &LossOptions::name)
      .def_rw("sum", &LossOptions::sum)
      .def_rw("probabilities", &LossOptions::probabilities)
      .def_rw("ignore_index", &LossOptions::ignore_index)
      .def_rw("label_smoothing", &LossOptions::label_smoothing)
      .def_rw("weight", &LossOptions::class_weights)
      .def_rw("blank", &LossOptions::blank)
      .def_rw("zero_infinity", &LossOptions::zero_infinity)
      .def_rw("batch_first", &LossOptions::batch_first)
      .def_rw("delta", &LossOptions::delta)
      .def_rw("quantiles", &LossOptions::quantiles)
      .def_rw("pos_weight", &LossOptions::pos_weight)
      .def_rw("variance", &LossOptions::variance)
      .def_rw("log_variance", &LossOptions::log_variance)
      .def_rw("eps", &LossOptions::eps)
      .def_rw("full", &LossOptions::full);
  nb::class_<OutputLoss>(module, "OutputLoss")
      .def(nb::init<std::string, LossOptions, double>())
      .def_ro("output", &OutputLoss::output)
      .def_ro("loss", &OutputLoss::loss);
  nb::class_<ProcessGroup>(module, "ProcessGroup")
      .def(nb::init<>())
      .def_static("over", &make_group, nb::arg("rank"), nb::arg("sum"));
  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def("__init__",
           [](TrainerOptions* self, const Options& options) { new (self) TrainerOptions{options}; })
      .def_rw("loss", &TrainerOptions::loss)
      .def_rw("optimizer", &TrainerOptions::optimizer)
      .def_rw("clip_norm", &TrainerOptions::clip_norm)
      .def_rw("output", &TrainerOptions::output)
      .def_rw("trainable", &TrainerOptions::trainable)
      .def_rw("frozen", &TrainerOptions::frozen)
      .def_rw("state", &TrainerOptions::state)
      .def_rw("carry_cell_state", &TrainerOptions::carry_cell_state)
      .def_rw("recompute", &TrainerOptions::recompute)
      .def_rw("outline", &TrainerOptions::outline)
      .def_rw("seed", &TrainerOptions::seed)
      .def_rw("group", &TrainerOptions::group)
      .def_rw("accumulate", &TrainerOptions::accumulate)
      .def_rw("losses", &TrainerOptions::losses)
      .def_rw("tied", &TrainerOptions::tied)
      .def_prop_ro("sums", &sums_terms)
      .def_prop_ro("judged", &judged_names);
}

std::tuple<Trainer, ArraysByName> resume(nb::handle path, const Options& options,
                                         const ProcessGroup& group) {
  Feeds attachments;
  Trainer trainer = released(
      [&, file = to_path(path)] { return Trainer::resume(file, options, group, &attachments); });
  return {std::move(trainer), to_arrays(attachments)};
}

}  // namespace

void bind_trainer(nb::module_& module) {
  bind_trainer_options(module);
  const nb::call_guard<EngineCall> without_gil;
  nb::class_<Trainer>(module, "Trainer")
      .def("__init__",
           [](Trainer* self, nb::handle model, const TrainerOptions& options) {
             load_model(model, [&](const auto& source) { new (self) Trainer(source, options); });
           })
      .def_static("resume", &resume, nb::arg("path").none(), nb::arg("options"), nb::arg("group"))
      .def("run", &run_batch, nb::arg("pieces"), nb::arg("trains"), nb::arg("shows"))
      .def("evaluate",
           [](Trainer& self, nb::handle feeds, const nb::tuple& target) {
             const Batch batch(feeds, target);
             return released([&] { return self.evaluate(batch.feeds, batch.target); }).loss;
           })
      .def("gradients",
           [](Trainer& self, nb::handle feeds, const nb::tuple& target,
              const std::vector<std::string>& inputs) {
             const Batch batch(feeds, target);
             return to_arrays(
                 released([&] { return self.gradients(batch.feeds, batch.target, inputs); }));
           })
      .def("weights",
           [](const Trainer& self) { return to_arrays(released([&] { return self.weights(); })); })
      .def("set_weights",
           [](Trainer& self, nb::handle arrays) {
             std::vector<nb::object> keep;
             const Feeds weights = borrow_named(arrays, "weights", keep);
             released([&] { self.set_weights(weights); });
           })
      .def(
          "save",
          [](const Trainer& self, nb::handle path, const std::vector<std::string>& outputs) {
            released([&, file = to_path(path)] { self.save(file, outputs); });
          },
          nb::arg("path").none(), nb::arg("outputs"))
      .def(
          "serialize",
          [](const Trainer& self, const std::vector<std::string>& outputs) {
            const std::string bytes = released([&] { return self.serialize(outputs); });
            return nb::bytes(bytes.data(), bytes.size());
          },
          nb::arg("outputs") = std::vector<std::string>())
      .def(
          "checkpoint",
          [](const Trainer& self, nb::handle path, nb::handle arrays) {
            std::vector<nb::object> keep;
            const Feeds attachments = borrow_named(arrays, "attachments", keep);
            released([&, file = to_path(path)] { self.checkpoint(file, attachments); });
          },
          nb::arg("path").none(), nb::arg("attachments"))
      .def("snapshot",
           [](const Trainer& self) { return to_arrays(released([&] { return self.snapshot(); })); })
      .def("restore",
           [](Trainer& self, nb::handle arrays) {
             std::vector<nb::object> keep;
             const Feeds snapshot = borrow_named(arrays, "weights", keep);
             released([&] { self.restore(snapshot); });
           })
      .def("flush", &Trainer::flush, without_gil)
      .def("pending_steps", &Trainer::pending_steps, without_gil)
      .def("reset_state", &Trainer::reset_state, without_gil)
      .def("set_optimizer", &Trainer::set_optimizer, without_gil)
      .def("options", &Trainer::options, without_gil)
      .def("steps", &Trainer::steps, without_gil)
      .def("skipped_steps", &Trainer::skipped_steps, without_gil)
      .def("arena_bytes", &Trainer::arena_bytes, without_gil)
      .def("is_running", &Trainer::is_running)
      .def_prop_ro("guesses", &Trainer::guesses)
      .def_prop_ro("inputs", &Trainer::inputs)
      .def_prop_ro("trainable", &Trainer::trainable);
}

}  // namespace recurra::python
