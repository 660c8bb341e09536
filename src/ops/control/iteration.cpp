#include "ops/control/iteration.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/interrupt.h"
#include "ops/arguments.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

constexpr bool kTrue = true;
constexpr int64_t kTripsPerInterruptCheck = 16;

/// Loop's trip number and condition are scalars, unless the body declares one axis for them.
Shape counter_shape(const Graph& body, int input) {
  const auto& declared = body.values[body.inputs[input]].declared_shape;
  return declared && declared->size() == 1 ? Shape{1} : Shape{};
}

/// With 0 for the sizes that are open.
TensorType declared_type(const Value& value) {
  TensorType type{
      value.declared_dtype == DType::kUndefined ? DType::kFloat32 : value.declared_dtype, {}};
  if (value.declared_shape) {
    for (const DeclaredDim& dim : *value.declared_shape)
      type.shape.push_back(std::max<int64_t>(dim.size, 0));
  }
  return type;
}

/// Takes the size that the first input has; throws if a later one differs.
void agree(int64_t& common, int64_t size, std::string_view what, const std::string& name) {
  if (common >= 0 && size != common) {
    fail(name, " has ", size, " ", what, " where an earlier input has ", common,
         ". Make them equal.");
  }
  common = size;
}

}  // namespace

Iteration::Iteration(PlanContext& ctx, const LoopForm& form, bool record)
    : form_(form),
      limits_(ctx.settings().limits),
      record_(record),
      body_(ctx.runnable(form.body.graph)),
      inputs_(form.body.inputs()),
      carried_(form.carried),
      stacked_(form.stacked.size(), Tape(limits_.max_tensor_bytes)),
      history_(record ? form.carried : 0, Tape(limits_.max_tensor_bytes)) {
  for (int value = 0; value < form.values(); ++value) reads_.push_back(read_value(ctx, value));
  if (!form.batched) rows_ = 1;
  const bool bounded = form.first_node_value() > 0 && ctx.has_input(0);
  if (bounded && form.counted) scalar_view(ctx, 0);
  if (bounded && form.batched) agree(rows_, ctx.view(0).elements(), "rows", ctx.input_name(0));
  reads_.push_back(bounded ? index_input(ctx, 0) : Operand{});
  reads_.push_back(form.counted && ctx.has_input(1) ? condition_view(ctx, 1) : Operand{});
  if (form.counted) {
    inputs_[0] = Tensor::borrow(counter_shape(*form.body.graph, 0), &trip_);
    inputs_[1] = Tensor::borrow(counter_shape(*form.body.graph, 1), &kTrue);
  }
}

Operand Iteration::read_value(PlanContext& ctx, int value) {
  const int index = form_.first_node_value() + value;
  Operand operand = ctx.view(index);
  if (!operand && value < form_.first_capture())
    fail("input ", index, " is missing. Export the model again.");
  int leading = 0;
  if (form_.batched && value < form_.first_capture()) {
    require_rank(ctx, index, 1);
    agree(rows_, operand.shape[leading++], "rows", ctx.input_name(index));
  }
  if (form_.is_scanned(value)) {
    const int axis =
        normalize_axis(form_.scanned[value - form_.carried].axis, operand.rank() - leading);
    operand = move_axis(operand, leading + axis, leading);
    agree(steps_, operand.shape[leading++], "steps", ctx.input_name(index));
  }
  types_.push_back({operand.dtype, sub_shape(operand.shape, leading, operand.rank())});
  return ctx.dense(operand);
}

int64_t Iteration::offset_of(int value, int64_t trip) const {
  if (value >= form_.first_capture()) return 0;
  const int64_t size = types_[value].shape.elements();
  if (value < form_.carried) return row_ * size;
  const bool reversed = form_.scanned[value - form_.carried].reversed;
  return (row_ * steps_ + (reversed ? length_ - 1 - trip : trip)) * size;
}

void Iteration::bind(const StepArgs& args, int value, int64_t trip) {
  const auto& [dtype, shape] = types_[value];
  inputs_[form_.first_value() + value] = Tensor::borrow(
      dtype, shape, args.in<std::byte>(value) + offset_of(value, trip) * size_of(dtype));
}

int64_t Iteration::most_trips(const StepArgs& args) const {
  const int values = form_.values();
  if (reads_[values + 1] && *args.in<std::uint8_t>(values + 1) == 0) return 0;
  if (!reads_[values]) return form_.counted ? std::numeric_limits<int64_t>::max() : steps_;
  const int64_t bound = args.in<int64_t>(values)[row_];
  if (form_.batched && (bound < 0 || bound > steps_)) {
    fail("row ", row_, " has length ", bound, ". Keep lengths from 0 to ", steps_, ".");
  }
  return bound;
}

void Iteration::count_trip(CallState& call) const {
  if (++call.loop_trips > limits_.max_loop_trips) {
    fail("loops have made more than ", limits_.max_loop_trips,
         " trips in this call. Check that the loop can end, or raise Limits.max_loop_trips.");
  }
}

int64_t Iteration::run(const StepArgs& args, int64_t row) {
  row_ = row;
  length_ = most_trips(args);
  for (Tape& tape : stacked_) tape.clear();
  for (Tape& tape : history_) tape.clear();
  for (int value = 0; value < form_.values(); ++value) {
    if (!form_.is_scanned(value)) bind(args, value, 0);
  }
  int64_t trip = 0;
  for (bool going = true; going && trip < length_; ++trip) {
    count_trip(args.call());
    for (int value = form_.carried; value < form_.first_capture(); ++value) bind(args, value, trip);
    going = advance(args.call(), trip);
  }
  // An empty tensor can have any number of rows, so those without steps count too.
  if (form_.batched && trip == 0) {
    count_trip(args.call());
    check_interrupt();
  }
  return trip;
}

bool Iteration::advance(CallState& call, int64_t trip) {
  for (int index = 0; record_ && index < form_.carried; ++index) {
    const Tensor& value = carried(index);
    void* kept = history_[index].append({value.dtype(), value.shape()});
    if (value.bytes() != 0) std::memcpy(kept, value.raw(), value.bytes());
  }
  std::uint8_t going = 1;
  const auto sink = [&](int output, const TensorType& type) -> void* {
    const int index = output - form_.first_result();
    if (index < 0) {
      if (type.dtype != DType::kBool || type.shape.elements() != 1) {
        fail("the body's condition holds ", type.dtype, " with shape ", type.shape,
             ". Make it one bool.");
      }
      return &going;
    }
    if (type.dtype == DType::kUndefined)
      fail("the body's output ", output, " is missing. Export the model again.");
    if (index < form_.carried) return carried_[index][trip & 1].reset(type);
    Tape& tape = stacked_[index - form_.carried];
    if (record_) tape.clear();
    void* slice = tape.append(type);
    if (!tape.is_uniform()) {
      fail("the body's output ", output, " had shape ", tape.at(0).shape(),
           " on the first trip and ", type.shape, " on trip ", trip,
           ". Give it one shape and element type, so that it stacks.");
    }
    return slice;
  };
  trip_ = trip;
  run_trip(*body_, inputs_, sink, call, trip);
  for (int index = 0; index < form_.carried; ++index) {
    inputs_[form_.first_value() + index] = carried_[index][trip & 1].view();
  }
  return going != 0;
}

std::span<const Tensor> Iteration::load_trip(const StepArgs& args, int64_t trip) {
  trip_ = trip;
  for (int index = 0; index < form_.carried; ++index) {
    inputs_[form_.first_value() + index] = history_[index].at(trip);
  }
  for (int value = form_.carried; value < form_.first_capture(); ++value) bind(args, value, trip);
  return inputs_;
}

void Iteration::run_trip(Runnable& graph, std::span<const Tensor> inputs, OutputSink sink,
                         CallState& call, int64_t trip) {
  if (trip % kTripsPerInterruptCheck == 0) check_interrupt();
  const std::uint64_t key = call.random_key;
  call.random_key = (key + static_cast<std::uint64_t>(trip) + 1) * 0x9e3779b97f4a7c15;
  graph.run(inputs, sink, call);
  call.random_key = key;
}

const TensorType& Iteration::unseen_type(const StepArgs& args, int index) {
  if (unseen_types_.empty()) probe_types(args);
  return unseen_types_[index];
}

// Starts one trip, and leaves it as soon as the types of its outputs are known, which for most
// bodies is before any step runs. What the body declares stands in if that trip fails.
void Iteration::probe_types(const StepArgs& args) {
  const Graph& graph = *form_.body.graph;
  const int first = form_.first_result() + form_.carried;
  std::vector<TensorType> types;
  for (int output = first; output < form_.body.outputs(); ++output) {
    types.push_back(declared_type(graph.values[graph.outputs[output]]));
  }
  struct AllSeen : std::exception {};
  std::vector<ReusedTensor> discarded(graph.outputs.size());
  std::size_t seen = 0;
  const auto sink = [&](int output, const TensorType& type) {
    if (output >= first && type.dtype != DType::kUndefined) types[output - first] = type;
    if (output >= first && ++seen == types.size()) throw AllSeen();
    return discarded[output].reset(type);
  };
  try {
    std::vector<Tensor> inputs = inputs_;
    for (int value = 0; value < form_.values(); ++value) {
      const auto& [dtype, shape] = types_[value];
      require_within_limit(types_[value], limits_.max_tensor_bytes);
      inputs[form_.first_value() + value] = reads_[value].elements() == 0
                                                ? Tensor::zeros(dtype, shape)
                                                : Tensor::borrow(dtype, shape, args.in(value));
    }
    trip_ = 0;
    CallState call = args.call();
    body_->run(inputs, sink, call);
  } catch (const AllSeen&) {  // NOLINT(bugprone-empty-catch): the sink has done the work.
  } catch (const Error&) {    // NOLINT(bugprone-empty-catch): the model never asked for this trip.
  }
  unseen_types_ = std::move(types);
}

}  // namespace recurra
