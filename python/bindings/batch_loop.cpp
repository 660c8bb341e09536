// The step loop that the `popart` and `poptorch` packages drive.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>
#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "files.h"
#include "optimizer.h"
#include "training/graphcore/batch_loop.h"
#include "training/graphcore/inlined_call.h"
#include "training/graphcore/listing.h"

namespace recurra::python {
namespace {

using nb::literals::operator""_a;

/// NumPy's name for the element type, and the shape.
using PlainType = std::pair<std::string_view, std::vector<int64_t>>;

PlainType plain(const TensorType& type) {
  return {name_of(type.dtype), {type.shape.begin(), type.shape.end()}};
}

std::optional<PlainType> find_type(const TypesByName& types, std::string_view name) {
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(plain(found->second));
}

/// A BatchLoop, and the weights whose memory it uses.
struct BoundBatchLoop {
  std::vector<nb::object> keep;
  std::unique_ptr<BatchLoop> engine;
};

nb::list list_values(const std::vector<ListedValue>& values) {
  nb::list entries;
  for (const ListedValue& value : values) {
    entries.append(nb::make_tuple(value.slot, value.name, plain(value.type)));
  }
  return entries;
}

nb::typed<nb::dict, nb::str, nb::any> list_program(const BatchLoop& loop) {
  nb::dict graphs;
  for (const ListedGraph& listed : list_graphs(loop.program(), loop.step().input_types)) {
    nb::list nodes;
    for (const ListedNode& node : listed.nodes) {
      nodes.append(nb::make_tuple(node.type, node.name, list_values(node.inputs),
                                  list_values(node.outputs), node.subgraphs));
    }
    graphs[nb::cast(listed.name)] = nodes;
  }
  return graphs;
}

void bind_spec(nb::module_& module) {
  nb::enum_<AnchorKind>(module, "AnchorKind")
      .value("All", AnchorKind::kAll)
      .value("Final", AnchorKind::kFinal)
      .value("EveryN", AnchorKind::kEveryN)
      .value("Sum", AnchorKind::kSum);
  nb::class_<AnchorSpec>(module, "AnchorSpec")
      .def(nb::init<std::string, bool, AnchorKind, int64_t>(), "tensor"_a, "gradient"_a, "kind"_a,
           "period"_a);
  nb::class_<StepLoops>(module, "StepLoops")
      .def(nb::init<int64_t, int64_t, int64_t>(), "batches"_a, "accumulation"_a, "replicas"_a);
  nb::class_<LossScaling>(module, "LossScaling")
      .def(nb::init<double, double, int64_t>(), "edge"_a, "share"_a, "period"_a);
  nb::class_<BatchLoopSpec>(module, "BatchLoopSpec")
      .def(nb::init<>())
      .def_rw("loops", &BatchLoopSpec::loops)
      .def_rw("anchors", &BatchLoopSpec::anchors)
      .def_rw("carried", &BatchLoopSpec::carried)
      .def_rw("outline", &BatchLoopSpec::outline)
      .def_rw("loss", &BatchLoopSpec::loss)
      .def_rw("trainable", &BatchLoopSpec::trainable)
      .def_rw("average_gradients", &BatchLoopSpec::average_gradients)
      .def_rw("processes", &BatchLoopSpec::processes)
      .def_rw("loss_scaling", &BatchLoopSpec::loss_scaling)
      .def_rw("auto_recompute", &BatchLoopSpec::auto_recompute)
      .def_rw("recomputed", &BatchLoopSpec::recomputed)
      .def_rw("checkpoints", &BatchLoopSpec::checkpoints);
}

void make_batch_loop(BoundBatchLoop* self, const nb::bytes& model, const ArraysByName& arrays,
                     const BatchLoopSpec& spec, const std::optional<ProcessGroup>& group) {
  BoundBatchLoop bound;
  const Feeds weights = borrow_named(arrays, "weights", bound.keep);
  const std::span bytes = to_span(model);
  {
    const EngineCall call;
    bound.engine =
        std::make_unique<BatchLoop>(bytes, weights, spec, group.value_or(ProcessGroup{}));
  }
  new (self) BoundBatchLoop(std::move(bound));
}

void run_batch_loop(BoundBatchLoop& self, const ArrayList& feeds, const ArrayList& anchors,
                    BoundOptimizer* optimizer, std::uint64_t random_key) {
  std::vector<nb::object> keep;
  const std::vector<Tensor> inputs = borrow_list(feeds, keep, self.engine->step().feeds);
  const std::vector<Tensor> outputs = borrow_list(anchors, keep);
  const EngineCall call;
  self.engine->run(inputs, outputs, optimizer == nullptr ? nullptr : optimizer->engine.get(),
                   random_key);
}

void bind_class(nb::module_& module) {
  nb::class_<BoundBatchLoop>(module, "BatchLoop")
      .def("__init__", &make_batch_loop, "model"_a, "weights"_a, "spec"_a, "group"_a = nb::none())
      .def("run", &run_batch_loop, "feeds"_a, "anchors"_a, "optimizer"_a.none(), "random_key"_a)
      .def("feeds", [](const BoundBatchLoop& self) { return self.engine->step().feeds; })
      .def("variables", [](const BoundBatchLoop& self) { return self.engine->step().variables; })
      .def("trained", [](const BoundBatchLoop& self) { return self.engine->step().trained; })
      .def("arena_bytes", [](const BoundBatchLoop& self) { return self.engine->arena_bytes(); })
      .def("loss_factor", [](const BoundBatchLoop& self) { return self.engine->loss_factor(); })
      .def("graphs", [](const BoundBatchLoop& self) { return list_program(*self.engine); })
      .def("anchor_types",
           [](const BoundBatchLoop& self) {
             std::vector<PlainType> types;
             for (const Anchor& anchor : self.engine->anchors()) {
               types.push_back(plain(anchor.array_type()));
             }
             return types;
           })
      .def(
          "tensor_type",
          [](const BoundBatchLoop& self, std::string_view name) {
            return find_type(self.engine->step().types, name);
          },
          "name"_a);
}

}  // namespace

void bind_batch_loop(nb::module_& module) {
  bind_spec(module);
  bind_class(module);
  module.def(
      "tensor_types",
      [](const nb::bytes& model) {
        std::vector<std::pair<std::string, PlainType>> types;
        for (const auto& [name, type] : named_types(to_span(model))) {
          types.emplace_back(name, plain(type));
        }
        return types;
      },
      "model"_a);
  module.def(
      "inline_call",
      [](const nb::bytes& model) {
        const std::string graph = inline_call({model.c_str(), model.size()});
        return nb::bytes(graph.data(), graph.size());
      },
      "model"_a);
}

}  // namespace recurra::python
