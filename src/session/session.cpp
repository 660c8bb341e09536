#include <utility>

#include "onnx/model.h"
#include "ops/tensor/optional.h"
#include "passes/outline.h"
#include "plan/prepare.h"
#include "session/feeds.h"
#include "session/loading.h"
#include "session/output_places.h"
#include "session/session_impl.h"

namespace recurra {
namespace {

Graph simplified(Graph graph, const SessionOptions& options, bool optimize) {
  if (optimize) simplify(graph, make_settings(options));
  return graph;
}

Program make_program(Graph graph, const SessionOptions& options, bool optimize, bool literal) {
  Settings settings = make_settings(options);
  settings.literal = literal;
  if (optimize) {
    prepare(graph, settings);
    optimize_for_inference(graph, settings, options.outline);
  }
  if (options.outline) outline(graph);
  return {std::move(graph), settings};
}

template <class Source>
std::shared_ptr<Session::Impl> load_session(const Source& source, const SessionOptions& options) {
  const Loading loading(options.limits);
  Model model = read_model(source, options.limits);
  std::shared_ptr<Session::Impl> impl;
  loading.compile(model,
                  [&] { impl = std::make_shared<Session::Impl>(std::move(model.graph), options); });
  model.about.custom = std::move(model.metadata);
  impl->set_metadata(std::move(model.about));
  impl->set_optionals(model.optionals);
  return impl;
}

}  // namespace

Session::Impl::Impl(Graph graph, const SessionOptions& options, bool optimize, bool literal)
    : inputs_(describe_values(graph, graph.inputs)),
      outputs_(describe_values(graph, graph.outputs)),
      source_(simplified(std::move(graph), options, optimize)),
      program_(make_program(source_, options, optimize, literal)) {}

void Session::Impl::set_optionals(const std::set<std::string>& names) {
  for (std::vector<TensorInfo>* infos : {&inputs_, &outputs_}) {
    for (TensorInfo& info : *infos) info.is_optional = names.contains(info.name);
  }
}

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : impl_(load_session(model, options)) {}

Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : impl_(load_session(model, options)) {}

const std::vector<TensorInfo>& Session::inputs() const noexcept { return impl_->inputs(); }
const std::vector<TensorInfo>& Session::outputs() const noexcept { return impl_->outputs(); }
const Metadata& Session::metadata() const noexcept { return impl_->metadata(); }

int Session::input_index(std::string_view name) const {
  return find_declared(inputs(), name, "input");
}

int Session::output_index(std::string_view name) const {
  return find_declared(outputs(), name, "output");
}

std::vector<Tensor> Session::run(const Feeds& feeds) const {
  std::vector<Tensor> ordered(inputs().size());
  for (const auto& [name, tensor] : feeds) ordered[input_index(name)] = tensor;
  return run_positional(ordered);
}

std::vector<Tensor> Session::run_positional(std::span<const Tensor> inputs) const {
  std::vector<Tensor> results(outputs().size());
  run_into(inputs, results);
  return results;
}

void Session::run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  std::vector<Tensor> converted;
  inputs = conform_feeds(impl_->inputs(), inputs, converted);
  OutputPlaces places(impl_->outputs(), outputs, inputs);
  CallState call = impl_->begin_call();
  impl_->with_executor([&](Executor& executor) { executor.run(inputs, places, call); });
  places.keep();
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (impl_->outputs()[index].is_optional && is_no_element(outputs[index].shape()))
      outputs[index] = {};
  }
}

Profile Session::profile(std::span<const Tensor> inputs) const {
  std::vector<Tensor> converted;
  inputs = conform_feeds(impl_->inputs(), inputs, converted);
  Profile result;
  impl_->with_executor([&](Executor& executor) {
    result.steps = executor.profile(inputs);
    result.arena_bytes = executor.arena_bytes();
  });
  return result;
}

}  // namespace recurra
