// What the `popart` and `poptorch` packages drive.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "onnx/model.h"
#include "runtime/dataflow/dataflow.h"
#include "runtime/dataflow/listing.h"

namespace recurra::python {
namespace {

using nb::literals::operator""_a;

/// NumPy's name for the element type, and the shape.
using PlainType = std::pair<std::string_view, std::vector<int64_t>>;
using Arrays = nb::typed<nb::list, nb::any>;
using ArraysByName = nb::typed<nb::dict, nb::str, nb::any>;

PlainType plain(const TensorType& type) {
  return {name_of(type.dtype), {type.shape.begin(), type.shape.end()}};
}

std::optional<PlainType> find_type(const TypesByName& types, std::string_view name) {
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(plain(found->second));
}

Settings front_end_settings() {
  Settings settings = make_settings({});
  settings.accurate_activations = true;
  return settings;
}

Graph read_graph(const nb::bytes& model) {
  const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
  const EngineCall call;
  return read_model(bytes, {}).graph;
}

/// None gives an undefined tensor.
std::vector<Tensor> borrow_all(const nb::list& arrays, std::vector<nb::object>& keep,
                               const std::vector<std::string>& names = {}) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) {
    const std::string name = tensors.size() < names.size() ? names[tensors.size()] : "an array";
    tensors.push_back(array.is_none() ? Tensor() : borrow_array(array, name, keep));
  }
  return tensors;
}

/// An engine object, and the arrays whose memory it uses.
template <class T>
struct Bound {
  std::vector<nb::object> keep;
  std::unique_ptr<T> engine;
};
using BoundDataflow = Bound<Dataflow>;
using BoundUpdater = Bound<WeightUpdater>;

nb::list list_values(const ListedGraph& listed, const std::vector<ValueId>& values) {
  nb::list entries;
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (values[index] == kNoValue) continue;
    const std::string& name = listed.graph->values[values[index]].name;
    entries.append(nb::make_tuple(index, name, plain(listed.types[values[index]])));
  }
  return entries;
}

nb::typed<nb::dict, nb::str, nb::any> list_program(const Dataflow& dataflow) {
  const std::vector<ListedGraph> listing =
      list_graphs(dataflow.program(), dataflow.step().input_types);
  nb::dict graphs;
  for (const ListedGraph& listed : listing) {
    nb::list nodes;
    for (const Node& node : listed.graph->nodes) {
      nb::dict subgraphs;
      for (const auto& [key, attribute] : node.attributes) {
        if (const auto* body = std::get_if<Subgraph>(&attribute)) {
          subgraphs[nb::cast(key)] =
              std::ranges::find(listing, body->get(), &ListedGraph::graph)->name;
        }
      }
      nodes.append(nb::make_tuple(node.display_type(), node.name, list_values(listed, node.inputs),
                                  list_values(listed, node.outputs), subgraphs));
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
  nb::class_<DataflowSpec>(module, "DataflowSpec")
      .def(nb::init<>())
      .def_rw("loops", &DataflowSpec::loops)
      .def_rw("anchors", &DataflowSpec::anchors)
      .def_rw("carried", &DataflowSpec::carried)
      .def_rw("outline", &DataflowSpec::outline)
      .def_rw("loss", &DataflowSpec::loss)
      .def_rw("trainable", &DataflowSpec::trainable)
      .def_rw("detached", &DataflowSpec::detached)
      .def_rw("average_gradients", &DataflowSpec::average_gradients)
      .def_rw("auto_recompute", &DataflowSpec::auto_recompute)
      .def_rw("recomputed", &DataflowSpec::recomputed)
      .def_rw("checkpoints", &DataflowSpec::checkpoints);
}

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

void bind_updater(nb::module_& module) {
  nb::class_<BoundUpdater>(module, "WeightUpdater")
      .def(
          "__init__",
          [](BoundUpdater* self, const Arrays& weights, const std::vector<int>& groups,
             ExtraUpdate extra) {
            BoundUpdater bound;
            bound.engine = std::make_unique<WeightUpdater>(borrow_all(weights, bound.keep), groups,
                                                           extra, front_end_settings().threads);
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
            Arrays moments;
            for (const Tensor& moment : state.moments) {
              if (moment.defined()) moments.append(to_array(moment.clone()));
            }
            return std::pair(state.steps, moments);
          },
          "index"_a)
      .def(
          "set_state",
          [](BoundUpdater& self, int index, int64_t steps, const Arrays& moments) {
            std::vector<nb::object> keep;
            self.engine->set_state(index, steps, borrow_all(moments, keep));
          },
          "index"_a, "steps"_a, "moments"_a)
      .def("weights_changed", [](BoundUpdater& self) { self.engine->weights_changed(); });
}

void make_dataflow(BoundDataflow* self, const nb::bytes& model, const ArraysByName& arrays,
                   const DataflowSpec& spec) {
  BoundDataflow bound;
  Feeds weights;
  for (const auto [key, array] : arrays) {
    const auto name = nb::cast<std::string>(key);
    weights[name] = borrow_array(array, name, bound.keep);
  }
  Graph graph = read_graph(model);
  {
    const EngineCall call;
    bound.engine =
        std::make_unique<Dataflow>(std::move(graph), weights, spec, front_end_settings());
  }
  new (self) BoundDataflow(std::move(bound));
}

void run_dataflow(BoundDataflow& self, const Arrays& feeds, const Arrays& anchors,
                  BoundUpdater* updater, std::uint64_t random_key) {
  std::vector<nb::object> keep;
  const std::vector<Tensor> inputs = borrow_all(feeds, keep, self.engine->step().feeds);
  const std::vector<Tensor> outputs = borrow_all(anchors, keep);
  const EngineCall call;
  self.engine->run(inputs, outputs, updater == nullptr ? nullptr : updater->engine.get(),
                   random_key);
}

void bind_dataflow(nb::module_& module) {
  nb::class_<BoundDataflow>(module, "Dataflow")
      .def("__init__", &make_dataflow, "model"_a, "weights"_a, "spec"_a)
      .def("run", &run_dataflow, "feeds"_a, "anchors"_a, "updater"_a.none(), "random_key"_a)
      .def("feeds", [](const BoundDataflow& self) { return self.engine->step().feeds; })
      .def("variables", [](const BoundDataflow& self) { return self.engine->step().variables; })
      .def("trained", [](const BoundDataflow& self) { return self.engine->step().trained; })
      .def("arena_bytes", [](const BoundDataflow& self) { return self.engine->arena_bytes(); })
      .def("graphs", [](const BoundDataflow& self) { return list_program(*self.engine); })
      .def("anchor_types",
           [](const BoundDataflow& self) {
             std::vector<PlainType> types;
             for (const Anchor& anchor : self.engine->anchors()) {
               types.push_back(plain(anchor.array_type()));
             }
             return types;
           })
      .def(
          "tensor_type",
          [](const BoundDataflow& self, std::string_view name) {
            return find_type(self.engine->step().types, name);
          },
          "name"_a);
}

}  // namespace

void bind_popart(nb::module_& module) {
  bind_spec(module);
  bind_rules(module);
  bind_updater(module);
  bind_dataflow(module);
  module.def(
      "tensor_types",
      [](const nb::bytes& model) {
        std::vector<std::pair<std::string, PlainType>> types;
        for (const auto& [name, type] : named_types(read_graph(model), front_end_settings())) {
          types.emplace_back(name, plain(type));
        }
        return types;
      },
      "model"_a);
}

}  // namespace recurra::python
