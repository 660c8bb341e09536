#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/locks.h"
#include "ir/graph.h"
#include "ops/op.h"
#include "plan/derived_cache.h"

namespace recurra {

/// Checks the options, and fills in the number of threads and the account of memory: this thread's
/// if it has one, or else a new one.
Settings make_settings(const Options& options);

/// A graph with its ops made and checked, ready to be planned. Threads share it, and with it one
/// copy of the weights. It runs the graph as given: passes come first.
class Program {
 public:
  /// Throws, listing them all, if the engine lacks any of the ops.
  Program(Graph graph, const Settings& settings);

  const Graph& graph() const { return *graph_; }
  const Settings& settings() const { return settings_; }

  struct BoundNode {
    const OpDef* def;
    std::unique_ptr<Op> op;
  };
  const BoundNode& bound(int node) const { return nodes_[node]; }
  /// The last node that reads a value; past all nodes for an output, and -1 if nothing does.
  int last_reader(ValueId value) const { return last_readers_[value]; }
  /// The program of a node's subgraph, or of one that an op made. Built on first use.
  const Program& nested(const Subgraph& graph) const;
  DerivedCache& derived() const { return shared_->derived; }

 private:
  struct Shared {
    DerivedCache derived;
    Mutex mutex;
    std::map<Subgraph, std::unique_ptr<Program>> programs;
  };
  Program(Subgraph graph, const Settings& settings, Shared* shared);
  void bind();

  Subgraph graph_;
  Settings settings_;
  std::unique_ptr<Shared> owned_;
  Shared* shared_;
  std::vector<BoundNode> nodes_;
  std::vector<int> last_readers_;
};

/// The ops of the graph and its subgraphs that the engine lacks, sorted, each once.
std::vector<std::string> missing_ops(const Graph& graph);
/// Throws, listing them all, if there are any.
void require_ops(const Graph& graph);

}  // namespace recurra
