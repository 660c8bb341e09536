#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <optional>

#include "arrays.h"
#include "base/error.h"
#include "bindings.h"
#include "files.h"
#include "session/known_shapes.h"
#include "text.h"
#include "training/reference_sessions.h"

namespace recurra::python {
namespace {

using namespace nb::literals;

std::vector<int> find_outputs(const Session& session, nb::handle names) {
  if (nb::isinstance<nb::str>(names) || !nb::isinstance<nb::iterable>(names)) {
    fail("The output names are a ", Py_TYPE(names.ptr())->tp_name,
         ". Give a list of names, or None for all.");
  }
  std::vector<int> positions;
  for (const nb::handle name : names)
    positions.push_back(session.output_index(nb::str(name).c_str()));
  return positions;
}

struct CancelFlag {
  std::atomic<bool> is_set = false;
};

nb::list run(const Session& session, nb::handle names, nb::handle feeds, const CancelFlag* flag) {
  const std::vector<int> chosen =
      names.is_none() ? std::vector<int>{} : find_outputs(session, names);
  std::vector<nb::object> keep;
  const std::vector<Tensor> inputs = borrow_feeds(feeds, session, keep);
  std::vector<Tensor> outputs;
  {
    std::optional<CancelScope> scope;
    if (flag != nullptr) scope.emplace(flag->is_set);
    const EngineCall call;
    outputs = session.run_positional(inputs);
  }
  nb::list arrays;
  // As in ONNX Runtime, an empty list of names means all.
  if (chosen.empty()) {
    for (Tensor& output : outputs) arrays.append(to_array(std::move(output)));
  }
  for (const int index : chosen) arrays.append(to_array(outputs[index]));
  return arrays;
}

Profile profile(const Session& session, nb::handle feeds) {
  std::vector<nb::object> keep;
  const std::vector<Tensor> inputs = borrow_feeds(feeds, session, keep);
  const EngineCall call;
  return session.profile(inputs);
}

nb::list step_times(const Session& session, nb::handle feeds) {
  const Profile found = profile(session, feeds);
  nb::list rows;
  for (const StepTime& time : found.steps) {
    nb::list shape;
    for (const int64_t dim : time.output_shape) shape.append(dim);
    rows.append(
        nb::make_tuple(time.op_type, to_text(time.node_name), time.is_copy, shape, time.seconds));
  }
  return rows;
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  nb::list list;
  for (const TensorInfo& info : infos) list.append(nb::cast(info, nb::rv_policy::copy));
  return list;
}

nb::list declared_shape(const TensorInfo& info) {
  nb::list dims;
  for (const Dimension& dim : info.shape) {
    dims.append(dim.size >= 0      ? nb::cast(dim.size)
                : dim.name.empty() ? nb::none()
                                   : nb::object(to_text(dim.name)));
  }
  return dims;
}

nb::dict describe_metadata(const Session& session) {
  const Metadata& metadata = session.metadata();
  nb::dict custom;
  for (const auto& [key, value] : metadata.custom) custom[to_text(key)] = to_text(value);
  nb::dict fields;
  fields["producer_name"] = to_text(metadata.producer_name);
  fields["domain"] = to_text(metadata.domain);
  fields["version"] = metadata.version;
  fields["description"] = to_text(metadata.description);
  fields["graph_name"] = to_text(metadata.graph_name);
  fields["graph_description"] = to_text(metadata.graph_description);
  fields["custom_metadata_map"] = custom;
  return fields;
}

nb::list default_inputs(const Session& session) {
  nb::list names;
  for (const std::string& name : session.metadata().default_inputs) names.append(to_text(name));
  return names;
}

nb::dict fixed_shapes(const Session& session) {
  const auto find = [&] {
    const EngineCall call;
    return fixed_output_shapes(session);
  };
  nb::dict shapes;
  for (const auto& [name, shape] : find())
    shapes[to_text(name)] = std::vector<int64_t>(shape.begin(), shape.end());
  return shapes;
}

Session load_with_warning(nb::handle model, const SessionOptions& options) {
  std::optional<Session> session;
  load_model(model, [&](const auto& source) { session.emplace(source, options); });
  const std::string& guess = session.value().metadata().guess;
  if (!guess.empty() && PyErr_WarnEx(PyExc_UserWarning, guess.c_str(), 2) < 0)
    throw nb::python_error();
  return std::move(session.value());
}

void bind_options(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("FP32", Precision::kFp32)
      .value("BF16", Precision::kBf16)
      .value("INT8", Precision::kInt8);
  nb::class_<Options> options(module, "Options");
  options.def(nb::init<>())
      .def_rw("threads", &Options::threads)
      .def_rw("precision", &Options::precision);
  const auto limit = [&]<class T>(const char* name, T Limits::* field) {
    options.def_prop_rw(
        name, [field](const Options& self) { return self.limits.*field; },
        [field](Options& self, T value) { self.limits.*field = value; });
  };
  limit("max_nesting", &Limits::max_nesting);
  limit("max_tensor_bytes", &Limits::max_tensor_bytes);
  limit("max_loop_trips", &Limits::max_loop_trips);
  limit("max_memory_bytes", &Limits::max_memory_bytes);
  limit("max_load_seconds", &Limits::max_load_seconds);
  limit("max_call_seconds", &Limits::max_call_seconds);
}

}  // namespace

void bind_session(nb::module_& module) {
  bind_options(module);
  const nb::exception<Cancelled> cancelled(module, "Cancelled");
  nb::class_<CancelFlag>(module, "CancelFlag",
                         "Once set, calls that were given it raise Cancelled.")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const CancelFlag& self) { return self.is_set.load(); },
          [](CancelFlag& self, bool value) { self.is_set = value; });
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_prop_ro("name", [](const TensorInfo& info) { return to_text(info.name); })
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.dtype); })
      .def_prop_ro("is_scalar",
                   [](const TensorInfo& info) { return info.has_shape && info.shape.empty(); })
      .def_ro("is_optional", &TensorInfo::is_optional)
      .def_prop_ro("shape", &declared_shape, nb::sig("def shape(self) -> list[int | str | None]"));

  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* self, nb::handle model, const Options& options, bool outline, bool optimize) {
            const SessionOptions all = {options, outline};
            if (optimize) {
              new (self) Session(load_with_warning(model, all));
            } else {
              new (self) Session(unoptimized_session(to_span(nb::cast<nb::bytes>(model)), all));
            }
          },
          "model"_a, "options"_a, "outline"_a = false, "optimize"_a = true,
          "Without `optimize` the model must be serialized.")
      .def_static(
          "of_gradients",
          [](const nb::bytes& model, const Options& options, const std::vector<std::string>& wanted,
             bool optimize) {
            const std::span bytes = to_span(model);
            const EngineCall call;
            return gradient_session(bytes, options, wanted, optimize);
          },
          "model"_a, "options"_a, "wanted"_a, "optimize"_a = false)
      .def("run", &run, "names"_a.none(), "feeds"_a.none(), "flag"_a = nb::none(),
           nb::sig("def run(self, names: object, feeds: object, flag: CancelFlag | None = None) "
                   "-> list[typing.Any]"))
      .def("fixed_output_shapes", &fixed_shapes,
           nb::sig("def fixed_output_shapes(self) -> dict[str, list[int]]"))
      .def("short_constants", [](const Session& self) { return to_arrays(short_constants(self)); })
      .def_prop_ro("metadata", &describe_metadata,
                   nb::sig("def metadata(self) -> dict[str, typing.Any]"))
      .def_prop_ro("default_inputs", &default_inputs,
                   nb::sig("def default_inputs(self) -> list[str]"))
      .def(
          "arena_bytes",
          [](const Session& self, nb::handle feeds) { return profile(self, feeds).arena_bytes; },
          "feeds"_a)
      .def("profile", &step_times, "feeds"_a,
           "Each step's op type, node name, whether it is a copy, output shape and seconds.",
           nb::sig(
               "def profile(self, feeds: object) -> list[tuple[str, str, bool, list[int], float]]"))
      .def_prop_ro(
          "inputs", [](const Session& self) { return describe(self.inputs()); },
          nb::sig("def inputs(self) -> list[TensorInfo]"))
      .def_prop_ro(
          "outputs", [](const Session& self) { return describe(self.outputs()); },
          nb::sig("def outputs(self) -> list[TensorInfo]"));
}

}  // namespace recurra::python
