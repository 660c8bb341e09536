#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ops/control/body.h"
#include "ops/control/tape.h"

namespace recurra {

/// Loop and both forms of Scan, in common terms. The body's inputs are Loop's trip number and
/// condition, then the "values": carried, scanned (one slice per trip) and captured ones. Its
/// outputs are Loop's condition, the carried values, then the stacked ones (one slice per trip).
struct LoopForm {
  /// Where time lies in a scanned or stacked tensor, not counting a batch axis.
  struct TimeAxis {
    int64_t axis = 0;
    bool reversed = false;
  };

  /// A Gather or a Slice in the body from a captured value, such as the sequence that a Loop reads.
  struct Lookup {
    int value;
    /// Nothing for a Slice.
    std::optional<int64_t> gather_axis;
    /// How many inputs the node has after its data: the indices, or the bounds.
    int lists;
  };

  int values() const { return body.inputs() - first_value(); }
  /// Among the body's inputs.
  int first_value() const { return counted ? 2 : 0; }
  /// Among the body's outputs.
  int first_result() const { return counted ? 1 : 0; }
  /// Among the node's inputs.
  int first_node_value() const { return batched ? 1 : first_value(); }
  bool is_scanned(int value) const { return value >= carried && value < first_capture(); }
  int first_capture() const { return carried + static_cast<int>(scanned.size()); }

  Body body;
  /// Loop: the node's first inputs are the most trips and the condition.
  bool counted = false;
  /// Opset 8's Scan: all but the captures have a leading batch axis, each row is a loop of its own,
  /// and the node's first input holds their lengths.
  bool batched = false;
  int carried = 0;
  std::vector<TimeAxis> scanned;
  std::vector<TimeAxis> stacked;
  /// Each adds outputs to `body.gradient`: the gradient of its result, then its lists as int64.
  std::vector<Lookup> lookups;
};

/// Runs a loop's body forwards, for a step. It allocates only when something outgrows what an
/// earlier call needed.
class Iteration {
 public:
  /// With `record`, the carried values of each trip are kept for `load_trip`.
  Iteration(PlanContext& ctx, const LoopForm& form, bool record);
  Iteration(const Iteration&) = delete;
  Iteration& operator=(const Iteration&) = delete;

  const LoopForm& form() const { return form_; }
  /// What the step must read first: the values, dense and with time in front; then the most trips
  /// or the lengths; then the condition.
  const std::vector<Operand>& reads() const { return reads_; }
  int64_t rows() const { return rows_; }
  /// The length of the scanned tensors.
  int64_t steps() const { return steps_; }
  /// The type of a value as the body first sees it.
  const TensorType& value_type(int value) const { return types_[value]; }
  /// Where, in elements, the part of a value that one trip of the last run reads begins.
  int64_t offset_of(int value, int64_t trip) const;

  /// Runs one row's loop to its end, and gives the number of trips.
  int64_t run(const StepArgs& args, int64_t row);
  const Tensor& carried(int index) const { return inputs_[form_.first_value() + index]; }
  const Tape& stacked(int index) const { return stacked_[index]; }
  /// The body's inputs, as they were on one trip of the last run.
  std::span<const Tensor> load_trip(const StepArgs& args, int64_t trip);
  /// Runs the body or its gradient, so that random ops differ from trip to trip but agree in both.
  static void run_trip(Runnable& graph, std::span<const Tensor> inputs, OutputSink sink,
                       CallState& call, int64_t trip);

  /// The type that the slices of a stacked output would have had, after a loop of no trips.
  const TensorType& unseen_type(const StepArgs& args, int index);

 private:
  Operand read_value(PlanContext& ctx, int value);
  void bind(const StepArgs& args, int value, int64_t trip);
  int64_t most_trips(const StepArgs& args) const;
  /// Throws once the call has made too many.
  void count_trip(CallState& call) const;
  /// Gives the body's condition.
  bool advance(CallState& call, int64_t trip);
  void probe_types(const StepArgs& args);

  LoopForm form_;
  Limits limits_;
  bool record_;
  std::shared_ptr<Runnable> body_;
  std::vector<Operand> reads_;
  std::vector<TensorType> types_;
  int64_t rows_ = -1;
  int64_t steps_ = -1;

  int64_t row_ = 0;
  int64_t length_ = 0;
  /// The body's first input points here, so an Iteration is never copied or moved.
  int64_t trip_ = 0;
  std::vector<Tensor> inputs_;
  /// Each trip reads one and writes the other.
  std::vector<std::array<ReusedTensor, 2>> carried_;
  std::vector<Tape> stacked_;
  std::vector<Tape> history_;
  std::vector<TensorType> unseen_types_;
};

}  // namespace recurra
