#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "bindings.h"
#include "files.h"
#include "onnx/model.h"
#include "passes/autodiff.h"
#include "session/feeds.h"
#include "session/session_impl.h"
#include "text.h"

namespace recurra::python {
namespace {

using namespace nb::literals;

std::vector<int> find_all(std::span<const TensorInfo> declared, nb::handle names,
                          std::string_view role) {
  if (nb::isinstance<nb::str>(names) || !nb::isinstance<nb::iterable>(names)) {
    fail("The ", role, " names are a ", Py_TYPE(names.ptr())->tp_name,
         ". Give a list of names, or None for all.");
  }
  std::vector<int> positions;
  for (const nb::handle name : names)
    positions.push_back(find_declared(declared, nb::str(name).c_str(), role));
  return positions;
}

nb::list run(const Session& session, nb::handle names, nb::handle feeds) {
  const std::vector<int> chosen =
      names.is_none() ? std::vector<int>{} : find_all(session.outputs(), names, "output");
  std::vector<nb::object> keep;
  const std::vector<Tensor> inputs = borrow_feeds(feeds, session.inputs(), keep);
  std::vector<Tensor> outputs;
  {
    const EngineCall call;
    outputs = session.impl()->run(inputs);
  }
  nb::list arrays;
  // As in ONNX Runtime, an empty list of names means all.
  if (chosen.empty()) {
    for (Tensor& output : outputs) arrays.append(to_array(std::move(output)));
  }
  for (const int index : chosen) arrays.append(to_array(outputs[index]));
  return arrays;
}

nb::list profile(const Session& session, nb::handle feeds) {
  std::vector<nb::object> keep;
  const std::vector<Tensor> inputs = borrow_feeds(feeds, session.inputs(), keep);
  std::vector<StepTime> times;
  {
    const EngineCall call;
    session.impl()->with_executor([&](Executor& executor) { times = executor.profile(inputs); });
  }
  nb::list rows;
  for (const StepTime& time : times) {
    nb::list shape;
    for (const int64_t dim : time.output_shape) shape.append(dim);
    rows.append(
        nb::make_tuple(time.op_type, to_text(time.node_name), time.is_copy, shape, time.seconds));
  }
  return rows;
}

int64_t arena_bytes(const Session& session, nb::handle feeds) {
  std::vector<nb::object> keep;
  const std::vector<Tensor> inputs = borrow_feeds(feeds, session.inputs(), keep);
  const EngineCall call;
  Executor executor(session.impl()->program());
  executor.run(inputs);
  return executor.arena_bytes();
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

// A session from the model's inputs and its float outputs' gradients, named "d:" and the output, to
// the gradients of the inputs in `wanted`.
Session gradient_session(Graph graph, const SessionOptions& options,
                         const std::vector<std::string>& wanted) {
  const std::vector<TensorInfo> inputs = describe_values(graph, graph.inputs);
  std::vector<ValueId> values;
  values.reserve(wanted.size());
  for (const std::string& name : wanted)
    values.push_back(graph.inputs[find_declared(inputs, name, "input")]);
  std::vector<Seed> seeds;
  for (const ValueId output : graph.outputs) {
    if (!is_float(graph.values[output].declared_dtype)) continue;
    const ValueId gradient =
        graph.inputs.emplace_back(graph.add_value("d:" + graph.values[output].name));
    graph.values[gradient].declared_dtype = graph.values[output].declared_dtype;
    seeds.push_back({output, gradient});
  }
  graph.outputs = append_gradients(graph, seeds, values);
  return Session(std::make_shared<Session::Impl>(std::move(graph), options, false));
}

Graph read_graph(nb::handle model, const Options& options) {
  return load_model(model,
                    [&](const auto& source) { return read_model(source, options.limits).graph; });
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
}

}  // namespace

void bind_session(nb::module_& module) {
  bind_options(module);
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_prop_ro("name", [](const TensorInfo& info) { return to_text(info.name); })
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.dtype); })
      .def_prop_ro("shape", &declared_shape, nb::sig("def shape(self) -> list[int | str | None]"));

  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* self, nb::handle model, const Options& options, bool outline, bool optimize) {
            Graph graph = read_graph(model, options);
            const EngineCall call;
            new (self) Session(std::make_shared<Session::Impl>(
                std::move(graph), SessionOptions{options, outline}, optimize));
          },
          "model"_a, "options"_a, "outline"_a = false, "optimize"_a = true)
      .def_static(
          "of_gradients",
          [](nb::handle model, const Options& options, const nb::list& wanted) {
            std::vector<std::string> names;
            for (const nb::handle name : wanted) names.emplace_back(nb::str(name).c_str());
            return gradient_session(read_graph(model, options), {options}, names);
          },
          "model"_a, "options"_a, "wanted"_a)
      .def("run", &run, "names"_a.none(), "feeds"_a.none(),
           nb::sig("def run(self, names: object, feeds: object) -> list[typing.Any]"))
      .def("arena_bytes", &arena_bytes, "feeds"_a)
      .def("profile", &profile, "feeds"_a,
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
