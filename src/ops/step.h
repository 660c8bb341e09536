#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/memory.h"
#include "ir/graph.h"

namespace recurra {

class StepTimer;

/// What all the steps of one call share, nested graphs included.
struct CallState {
  /// Differs from one training step to the next; random ops mix their own seed into it.
  std::uint64_t random_key = 0;
  /// Iterations of Loop and Scan so far, to hold against Limits::max_loop_trips.
  int64_t loop_trips = 0;
  /// On every other trip of a loop, products sweep their weights from the end, which the trip
  /// before left in the cache. No result depends on it.
  bool is_odd_trip = false;
  /// Null unless the call is profiled.
  StepTimer* timer = nullptr;
};

/// Where a buffer lies: regions (the arena, each input, each output) move from call to call.
struct Location {
  int32_t region = 0;
  std::uintptr_t offset_bytes = 0;
};

/// The addresses of a step's operands, in the order in which the step declared them. Each points
/// at its view's first element; an absent operand's is null. None need be aligned beyond its type.
class StepArgs {
 public:
  StepArgs(const std::uintptr_t* regions, const Location* reads, const Location* writes,
           CallState& call)
      : regions_(regions), reads_(reads), writes_(writes), call_(&call) {}

  template <class T = void>
  const T* in(std::size_t index) const {
    return resolve<T>(reads_[index]);
  }
  template <class T = void>
  T* out(std::size_t index) const {
    return resolve<T>(writes_[index]);
  }
  CallState& call() const { return *call_; }

 private:
  template <class T>
  T* resolve(const Location& at) const {
    return reinterpret_cast<T*>(regions_[at.region] + at.offset_bytes);
  }

  const std::uintptr_t* regions_;
  const Location* reads_;
  const Location* writes_;
  CallState* call_;
};

/// One unit of a plan's work. It must not allocate once warm. It may throw on bad data, such as an
/// index out of range. A plan serves one thread at a time, so a step may keep mutable state.
using StepFunction = std::function<void(const StepArgs&)>;

/// Asked for the memory of each output of a graph, once its type is known. The memory must not
/// overlap any input. An absent output has the undefined element type, and needs none.
using OutputSink = FunctionRef<void*(int index, const TensorType& type)>;

/// A tensor whose memory is kept from call to call.
class ReusedTensor {
 public:
  /// Takes this type, with unspecified contents.
  void* reset(const TensorType& type) {
    void* data = block_.reserve(type.shape.elements() * size_of(type.dtype));
    view_ = Tensor::borrow(type.dtype, type.shape, data);
    return data;
  }
  const Tensor& view() const { return view_; }

 private:
  Block block_;
  Tensor view_;
};

/// A step whose outputs' shapes are known only when it runs. It resets and fills each of `outputs`.
using DynamicStepFunction = std::function<void(const StepArgs&, std::span<ReusedTensor> outputs)>;

/// A subgraph that a step can run, with plans and memory of its own.
class Runnable {
 public:
  virtual ~Runnable() = default;
  /// An undefined input is absent.
  virtual void run(std::span<const Tensor> inputs, OutputSink sink, CallState& call) = 0;
};

}  // namespace recurra
