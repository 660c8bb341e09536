#include "plan/program.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/memory_account.h"
#include "base/parallel.h"
#include "ir/traversal.h"
#include "kernels/isa.h"
#include "ops/table.h"
#include "plan/node_error.h"

namespace recurra {
namespace {

void collect_missing(const Graph& graph, std::set<std::string>& missing) {
  for (const Node& node : graph.nodes) {
    if (find_op(node) == nullptr) {
      missing.insert(node.domain.empty() ? node.type : message(node.domain, ".", node.type));
    }
    for_each_subgraph(node, [&](const Subgraph& body) { collect_missing(*body, missing); });
  }
}

}  // namespace

Settings make_settings(const Options& options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail("threads is ", options.threads, ". Give 1 to ", kMostThreads,
         ", or 0 for all available cores.");
  }
  for (const auto& [name, seconds] :
       {std::pair("max_load_seconds", options.limits.max_load_seconds),
        std::pair("max_call_seconds", options.limits.max_call_seconds)}) {
    if (!(seconds >= 0)) fail(name, " is ", seconds, ". Give a time, or 0 for the default.");
  }
  active_isa();  // reports a bad RECURRA_ISA now, not from inside some node
  Settings settings{options};
  if (settings.threads == 0) settings.threads = available_cores();
  settings.memory = MemoryScope::current_or(kNoAccount);
  if (!settings.memory) {
    settings.memory = std::make_shared<MemoryAccount>(options.limits.max_memory_bytes);
  }
  return settings;
}

std::vector<std::string> missing_ops(const Graph& graph) {
  std::set<std::string> missing;
  collect_missing(graph, missing);
  return {missing.begin(), missing.end()};
}

void require_ops(const Graph& graph) {
  std::vector<std::string> missing = missing_ops(graph);
  if (missing.empty()) return;
  const bool is_optimised = std::ranges::all_of(
      missing, [](const std::string& type) { return type.starts_with("com.microsoft."); });
  for (std::string& type : missing) type = quote(type);
  fail("The model uses ops that the engine lacks: ", missing,
       is_optimised ? ". They are ONNX Runtime's own. Load the file that it optimised, or have it "
                      "save that at the level ORT_ENABLE_BASIC"
                    : ". Export it without them",
       "; docs/operators.md lists the ops there are.");
}

Program::Program(Graph graph, const Settings& settings)
    : graph_(std::make_shared<const Graph>(std::move(graph))),
      settings_(settings),
      owned_(std::make_unique<Shared>()),
      shared_(owned_.get()) {
  require_ops(*graph_);
  bind();
}

Program::Program(Subgraph graph, const Settings& settings, Shared* shared)
    : graph_(std::move(graph)), settings_(settings), shared_(shared) {
  bind();
}

void Program::bind() {
  last_readers_ = find_last_readers(*graph_);
  for (const Node& node : graph_->nodes) {
    try {
      nodes_.push_back({find_op(node), make_op(node)});
    } catch (const Error& error) {
      throw_at(*graph_, node, error);
    }
    for_each_subgraph(node, [&](const Subgraph& body) { nested(body); });
  }
}

const Program& Program::nested(const Subgraph& graph) const {
  std::unique_lock lock(shared_->mutex);
  if (const auto found = shared_->programs.find(graph); found != shared_->programs.end()) {
    return *found->second;
  }
  lock.unlock();  // binding comes back here for the subgraph's own subgraphs
  std::unique_ptr<Program> program(new Program(graph, settings_, shared_));
  lock.lock();
  return *shared_->programs.try_emplace(graph, std::move(program)).first->second;
}

}  // namespace recurra
