#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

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

 private:
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  Graph source_;
  Program program_;
  StreamCache streams_;
  std::mutex mutex_;
  /// Executors that no call is using.
  std::vector<std::unique_ptr<Executor>> idle_;
};

}  // namespace recurra
