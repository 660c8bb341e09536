#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "ops/op.h"
#include "ops/task.h"
#include "plan/executor.h"

namespace recurra {

/// Regions are numbered: absolute addresses, the inputs, the outputs, and then for each plan of a
/// chain its arena followed by the outputs of its dynamic step.
inline constexpr int32_t kAbsoluteRegion = 0;
inline constexpr int32_t kFirstInputRegion = 1;

struct Trip;

/// Memory that operands view.
struct Buffer {
  enum class Kind : std::uint8_t {
    kArena,     ///< placed when the plan is finished
    kFixed,     ///< an input, an output, or memory of an earlier plan of the chain
    kConstant,  ///< known while planning
    kWeight,    ///< the same, and at one address for as long as the model lives
  };
  Kind kind = Kind::kArena;
  int64_t bytes = 0;
  Location location;
  /// For constants, the index of the tensor that owns the memory.
  int32_t storage = -1;
  /// For the tape of a planned loop, the trip that says what it holds.
  std::shared_ptr<const Trip> trip = {};
};

struct Step {
  StepFunction function;
  /// Into Plan::locations.
  std::uint32_t reads = 0;
  std::uint32_t writes = 0;
  /// Big enough that checking for an interrupt before it costs nothing by comparison.
  bool is_long = false;
};

/// For errors and profiles; kept apart from Step, which every call sweeps.
struct StepLabel {
  Origin origin;
  bool is_copy = false;
  Shape output_shape;
};

/// Where planning stopped, for want of something that depends on data.
struct Suspension {
  struct Frame {
    const Program* program;
    int position;
    std::vector<std::pair<ValueId, Operand>> live;
  };
  /// The main graph, then each inlined subgraph down to the node that stopped.
  std::vector<Frame> frames;
  std::vector<Buffer> buffers;
  std::vector<Tensor> storage;
  Origin origin;

  /// Either the node needs this value, which the plan leaves dense at `operands[0]`...
  ValueId needed = kNoValue;
  TensorType needed_type;
  /// ...or this step, which reads `operands`, makes its outputs.
  DynamicStepFunction dynamic;
  int dynamic_outputs = 0;
  std::vector<Location> operands;
};

/// A graph specialised to concrete shapes: a flat list of steps over one arena. It ends with the
/// graph's outputs, or with a suspension, which a further plan takes up.
struct Plan {
  std::vector<Step> steps;
  std::vector<Location> locations;
  std::vector<StepLabel> labels;
  /// Empty unless the plan shares a batch's rows among threads. Each phase follows the last, and
  /// lists where its steps end: once, or for each of the bands that run side by side.
  std::vector<std::vector<std::uint32_t>> phases;
  /// The threads that each band has.
  int band_threads = 1;
  int32_t arena_region = 0;
  int64_t arena_bytes = 0;
  std::vector<TensorType> outputs;
  std::unique_ptr<Suspension> suspension;

  /// What the steps point into.
  std::vector<Tensor> storage;
  std::vector<std::shared_ptr<const void>> kept;
  /// The part of `storage` that this plan alone keeps alive.
  int64_t constant_bytes = 0;

  /// Runs the steps one after another.
  void run(const std::uintptr_t* regions, CallState& call) const { run(steps, regions, call); }
  void run(std::span<const Step> some, const std::uintptr_t* regions, CallState& call) const;
  void run_phases(const std::uintptr_t* regions, CallState& call) const;
  /// The same steps, with state of their own, for another thread to run at the same time. This plan
  /// must outlive it, and have no suspension.
  std::unique_ptr<Plan> twin() const;
  /// About the memory that the plan itself takes, with its constants but not its arena.
  int64_t own_bytes() const { return constant_bytes + (std::ssize(steps) + 2) * int64_t{1024}; }
};

}  // namespace recurra
