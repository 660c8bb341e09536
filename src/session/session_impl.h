#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "ops/training/random.h"
#include "plan/executor.h"
#include "plan/program.h"
#include "recurra/session.h"
#include "session/executor_pool.h"
#include "session/stream_cache.h"

namespace recurra {

class Session::Impl {
 public:
  /// Takes the graph as it was imported. Without `optimize` no pass touches it. For
  /// `literal`, see Settings.
  Impl(Graph graph, const SessionOptions& options, bool optimize = true, bool literal = false);

  /// The graph after `simplify` but before the fusions, for passes that make other programs of it.
  const Graph& source() const { return source_; }
  const Program& program() const { return program_; }
  StreamCache& streams() { return streams_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  const Metadata& metadata() const { return metadata_; }
  void set_metadata(Metadata metadata) { metadata_ = std::move(metadata); }
  /// Marks the inputs and outputs of these names.
  void set_optionals(const std::set<std::string>& names);

  /// Lends an executor that no other thread is using.
  void with_executor(FunctionRef<void(Executor&)> use) { executors_.lend(use); }

  /// For a new call. Random ops draw other numbers in each, in an order that every session repeats.
  CallState begin_call() { return {.random_key = draws_ ? calls_++ : 0}; }

 private:
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  Metadata metadata_;
  Graph source_;
  Program program_;
  bool draws_ = has_random_source(source_);
  std::atomic<std::uint64_t> calls_ = 0;
  StreamCache streams_;
  ExecutorPool executors_{program_};
};

}  // namespace recurra
