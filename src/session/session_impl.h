#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "base/locks.h"
#include "ops/training/random.h"
#include "plan/executor.h"
#include "plan/program.h"
#include "recurra/session.h"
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

  /// Lends an executor that no other thread is using.
  void with_executor(FunctionRef<void(Executor&)> use);

  /// For a new call. Random ops draw other numbers in each, in an order that every session repeats.
  CallState begin_call() { return {.random_key = draws_ ? calls_++ : 0}; }

 private:
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  Graph source_;
  Program program_;
  bool draws_ = has_random_source(source_);
  std::atomic<std::uint64_t> calls_ = 0;
  StreamCache streams_;
  Mutex mutex_;
  /// Executors that no call is using.
  std::vector<std::unique_ptr<Executor>> idle_;
};

}  // namespace recurra
