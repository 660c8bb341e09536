#include <utility>

#include "onnx/model.h"
#include "passes/outline.h"
#include "plan/prepare.h"
#include "session/feeds.h"
#include "session/session_impl.h"

namespace recurra {
namespace {

Graph simplified(Graph graph, const SessionOptions& options, bool optimize) {
  if (optimize) prepare(graph, make_settings(options));
  return graph;
}

Program make_program(Graph graph, const SessionOptions& options, bool optimize) {
  const Settings settings = make_settings(options);
  if (optimize) optimize_for_inference(graph, settings, options.outline);
  if (options.outline) outline(graph);
  return {std::move(graph), settings};
}

}  // namespace

Session::Impl::Impl(Graph graph, const SessionOptions& options, bool optimize)
    : inputs_(describe_values(graph, graph.inputs)),
      outputs_(describe_values(graph, graph.outputs)),
      source_(simplified(std::move(graph), options, optimize)),
      program_(make_program(source_, options, optimize)) {}

void Session::Impl::with_executor(FunctionRef<void(Executor&)> use) {
  std::unique_ptr<Executor> executor;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    executor = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!executor) executor = std::make_unique<Executor>(program_);
  use(*executor);  // after an error the executor goes, and with it any outsized arena
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(executor));
}

std::vector<Tensor> Session::Impl::run(std::span<const Tensor> inputs) {
  std::vector<Tensor> outputs;
  with_executor([&](Executor& executor) { outputs = executor.run(inputs); });
  return outputs;
}

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : impl_(std::make_shared<Impl>(read_model(model, options.limits).graph, options)) {}

Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : impl_(std::make_shared<Impl>(read_model(model, options.limits).graph, options)) {}

const std::vector<TensorInfo>& Session::inputs() const noexcept { return impl_->inputs(); }
const std::vector<TensorInfo>& Session::outputs() const noexcept { return impl_->outputs(); }

std::vector<Tensor> Session::run(const Feeds& feeds) const {
  return impl_->run(order_feeds(impl_->inputs(), feeds));
}

}  // namespace recurra
