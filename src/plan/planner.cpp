#include "plan/planner.h"

#include <algorithm>
#include <map>

#include "base/interrupt.h"
#include "passes/tasks/fuse_sweeps.h"
#include "plan/added_axis.h"
#include "plan/node_context.h"
#include "plan/node_error.h"

namespace recurra {
namespace {

int32_t first_output_region(const Program& program) {
  return kFirstInputRegion + static_cast<int32_t>(program.graph().inputs.size());
}

int32_t first_arena_region(const Program& program) {
  return first_output_region(program) + static_cast<int32_t>(program.graph().outputs.size());
}

void check_input_count(const Program& program, std::size_t count) {
  if (count != program.graph().inputs.size()) {
    fail("the graph ", quote(program.graph().name), " takes ", program.graph().inputs.size(),
         " inputs but is given ", count, ". Export the model again.");
  }
}

// What planning would find at each node, for those that it does not reach.
void check_required_inputs(const Program& program) {
  const Graph& graph = program.graph();
  for (int position = 0; position < std::ssize(graph.nodes); ++position) {
    const Node& node = graph.nodes[position];
    try {
      for (int index = 0; !node.gradient_of && index < program.bound(position).def->min_inputs;
           ++index) {
        if (node.input(index) == kNoValue) fail_omitted_input(index);
      }
    } catch (const Error& error) {
      throw_at(graph, node, error);
    }
  }
}

}  // namespace

Planner::Planner(const Program& program, int32_t arena_region)
    : program_(&program), builder_(program, arena_region) {
  operands_.reserve(2 * program.graph().nodes.size());
}

std::unique_ptr<Plan> Planner::start(const Program& program, std::span<const TensorType> inputs) {
  Planner planner(program, first_arena_region(program));
  return planner.complete(planner.bind_inputs(inputs));
}

std::unique_ptr<Plan> Planner::resume(const Plan& suspended, std::span<const Tensor> found) {
  const Suspension& suspension = *suspended.suspension;
  const int32_t first_found_region = suspended.arena_region + 1;
  Planner planner(*suspension.frames[0].program, first_found_region + suspension.dynamic_outputs);
  planner.builder_.adopt(suspension);
  for (const Suspension::Frame& saved : suspension.frames) {
    Frame& frame = planner.frames_.emplace_back(
        Frame{saved.program, saved.position,
              std::vector<int32_t>(saved.program->graph().values.size(), -1)});
    for (const auto& [value, operand] : saved.live) planner.bind(frame, value, operand);
  }
  Frame& frame = planner.frames_.back();
  if (suspension.dynamic) {
    const Node& node = frame.program->graph().nodes[frame.position++];
    for (int index = 0; index < suspension.dynamic_outputs; ++index) {
      const TensorType type{found[index].dtype(), found[index].shape()};
      planner.bind(frame, node.outputs[index],
                   planner.builder_.region(first_found_region + index, type));
    }
  } else {
    planner.bind(frame, suspension.needed, planner.builder_.constant(found[0]));
  }
  return planner.complete({});
}

std::vector<TensorType> Planner::infer_types(const Program& program,
                                             std::span<const TensorType> inputs) {
  Planner planner(program, first_arena_region(program));
  planner.inspecting_ = true;
  try {
    planner.plan_graph(program, planner.bind_inputs(inputs));
  } catch (const Suspend&) {
    // The values that were reached keep their types. Callers look up those of any node's inputs.
    check_required_inputs(program);
  }
  std::vector<TensorType> types;
  for (ValueId value = 0; value < std::ssize(program.graph().values); ++value) {
    const Operand operand = planner.lookup(planner.frames_[0], value);
    types.push_back({operand.dtype, operand.shape});
  }
  return types;
}

bool Planner::trace(const Program& program,
                    FunctionRef<std::vector<Operand>(PlanBuilder&)> make_inputs,
                    FunctionRef<void(PlanBuilder&, Operands)> take, AddedAxis* axis) {
  Planner planner(program, first_arena_region(program));
  planner.builder_.start_recording();
  planner.axis_ = axis;
  try {
    const std::vector<Operand> inputs = make_inputs(planner.builder_);
    if (axis != nullptr) axis->accept(planner.builder_);
    const std::vector<Operand> outputs = planner.plan_graph(program, inputs);
    if (axis != nullptr) axis->finish(planner.builder_);
    take(planner.builder_, outputs);
  } catch (const Suspend&) {
    return false;
  }
  return true;
}

std::vector<Operand> Planner::bind_inputs(std::span<const TensorType> types) {
  check_input_count(*program_, types.size());
  std::vector<Operand> inputs(types.size());
  for (int index = 0; index < std::ssize(types); ++index) {
    inputs[index] = builder_.region(kFirstInputRegion + index, types[index]);
  }
  return inputs;
}

std::unique_ptr<Plan> Planner::complete(Operands inputs) {
  // A graph with gradients cannot be fused node by node, so its tasks are.
  const auto is_gradient = [](const Node& node) { return node.gradient_of.has_value(); };
  if (!program_->settings().literal && std::ranges::any_of(program_->graph().nodes, is_gradient)) {
    builder_.start_recording();
  }
  std::vector<Operand> results;
  try {
    results = plan_graph(*program_, inputs);
  } catch (const Suspend&) {
    return finish_suspended();
  }
  builder_.origin = {};
  std::vector<TensorType> types;
  int32_t region = first_output_region(*program_);
  for (Operand& result : results) {
    const Operand output =
        builder_.region(region++, types.emplace_back(TensorType{result.dtype, result.shape}));
    if (result) builder_.place(result, output);
    result = output;
  }
  std::unique_ptr<Plan> plan = finish(results);
  plan->outputs = std::move(types);
  return plan;
}

std::unique_ptr<Plan> Planner::finish(Operands results) {
  if (std::vector<Task> tasks = builder_.take_tasks(); !tasks.empty()) {
    std::vector<bool> kept(builder_.buffer_count());
    for (const Operand& result : results) {
      if (result) kept[result.buffer] = true;
    }
    for (Task& task : fuse_sweeps(std::move(tasks), kept)) builder_.replay(std::move(task));
  }
  return builder_.finish(results);
}

// On resuming, the ops that had inlined a graph are planned again, and so come back here to find
// their frames as they left them.
std::vector<Operand> Planner::plan_graph(const Program& program, Operands inputs) {
  const Graph& graph = program.graph();
  if (depth_ == frames_.size()) {
    check_input_count(program, inputs.size());
    Frame& fresh =
        frames_.emplace_back(Frame{&program, 0, std::vector<int32_t>(graph.values.size(), -1)});
    for (std::size_t index = 0; index < inputs.size(); ++index)
      bind(fresh, graph.inputs[index], inputs[index]);
  }
  Frame& frame = frames_[depth_++];
  const Origin caller = builder_.origin;
  for (; frame.position < std::ssize(graph.nodes); ++frame.position) {
    if (frame.position % 256 == 255) check_interrupt();
    plan_node(frame);
  }
  builder_.origin = caller;
  std::vector<Operand> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId value : graph.outputs) outputs.push_back(lookup(frame, value));
  if (--depth_ > 0 || !inspecting_) frames_.pop_back();
  return outputs;
}

void Planner::plan_node(Frame& frame) {
  const Graph& graph = frame.program->graph();
  const Node& node = graph.nodes[frame.position];
  const Program::BoundNode& bound = frame.program->bound(frame.position);
  builder_.origin = {&graph, &node};
  try {
    NodeContext ctx(*this, frame, node);
    if (axis_ == nullptr) {
      ctx.plan(*bound.def, *bound.op);
    } else {
      axis_->plan_node(builder_, ctx, *frame.program, frame.position);
    }
    for (int index = 0; index < ctx.output_count(); ++index) {
      if (ctx.wants_output(index)) bind(frame, node.outputs[index], ctx.result(index));
    }
  } catch (const Error& error) {
    throw_at(graph, node, error);
  }
}

Operand Planner::lookup(Frame& frame, ValueId value) {
  if (value == kNoValue) return {};
  if (frame.bindings[value] >= 0) return operands_[frame.bindings[value]];
  const Tensor* tensor = frame.program->graph().constant(value);
  if (tensor == nullptr) return {};
  // Borrowed, as the program outlives its plans.
  const Operand weight = builder_.constant(
      Tensor::borrow(tensor->dtype(), tensor->shape(), tensor->raw()), Buffer::Kind::kWeight);
  bind(frame, value, weight);
  return weight;
}

void Planner::bind(Frame& frame, ValueId value, const Operand& operand) {
  if (value == kNoValue) return;
  frame.bindings[value] = static_cast<int32_t>(operands_.size());
  operands_.push_back(operand);
}

std::vector<Operand> Planner::call_graph(const Program& program, Operands inputs) {
  if (axis_ != nullptr) return plan_graph(program, inputs);
  std::vector<TensorType> types;
  for (const Operand& input : inputs) types.push_back({input.dtype, input.shape});
  auto function = std::ranges::find_if(
      functions_, [&](const Function& f) { return f.program == &program && f.inputs == types; });
  if (function == functions_.end()) {
    function = functions_.insert(function, {&program, types, start(program, types)});
  }
  const std::shared_ptr<const Plan> plan = function->plan;
  // One step cannot stop half way to look at data.
  if (plan->suspension) return plan_graph(program, inputs);

  std::vector<Operand> reads;
  for (const Operand& input : inputs) reads.push_back(builder_.dense(input));
  std::vector<Operand> writes;
  for (const TensorType& type : plan->outputs) {
    writes.push_back(type.dtype == DType::kUndefined ? Operand{}
                                                     : builder_.allocate(type.dtype, type.shape));
  }
  writes.push_back(builder_.allocate(DType::kUint8, {plan->arena_bytes}));
  builder_.step(
      reads, writes,
      [plan, count = reads.size(), regions = std::vector<std::uintptr_t>(plan->arena_region + 1)](
          const StepArgs& args) mutable {
        for (std::size_t index = 0; index + kFirstInputRegion < regions.size(); ++index) {
          const void* data = index < count ? args.in(index) : args.out(index - count);
          regions[kFirstInputRegion + index] = reinterpret_cast<std::uintptr_t>(data);
        }
        plan->run(regions.data(), args.call());
      });
  writes.pop_back();
  return writes;
}

void Planner::suspend_for_value(ValueId value, const Operand& operand) {
  suspension_ = std::make_unique<Suspension>();
  suspension_->needed = value;
  suspension_->needed_type = {operand.dtype, operand.shape};
  suspension_reads_ = {builder_.dense(operand)};
  throw Suspend{};
}

void Planner::suspend_for_step(Operands reads, DynamicStepFunction function, int outputs) {
  suspension_ = std::make_unique<Suspension>();
  suspension_->dynamic = std::move(function);
  suspension_->dynamic_outputs = outputs;
  suspension_reads_.assign(reads.begin(), reads.end());
  throw Suspend{};
}

std::unique_ptr<Plan> Planner::finish_suspended() {
  Suspension& suspension = *suspension_;
  suspension.origin = builder_.origin;
  std::vector<Operand> results = suspension_reads_;
  for (const Frame& frame : frames_) {
    Suspension::Frame& saved =
        suspension.frames.emplace_back(Suspension::Frame{frame.program, frame.position, {}});
    for (ValueId value = 0; value < std::ssize(frame.bindings); ++value) {
      if (frame.bindings[value] < 0 || frame.program->last_reader(value) < frame.position) continue;
      saved.live.emplace_back(value, results.emplace_back(operands_[frame.bindings[value]]));
    }
  }
  std::unique_ptr<Plan> plan = finish(results);

  for (const Operand& read : suspension_reads_)
    suspension.operands.push_back(builder_.locate(read));
  std::map<int32_t, int32_t> renumbered;
  for (Suspension::Frame& saved : suspension.frames) {
    for (auto& [value, operand] : saved.live) {
      if (!operand) continue;
      const auto [entry, is_new] =
          renumbered.try_emplace(operand.buffer, suspension.buffers.size());
      if (is_new)
        suspension.buffers.push_back(builder_.export_buffer(operand.buffer, suspension.storage));
      operand.buffer = entry->second;
    }
  }
  plan->suspension = std::move(suspension_);
  return plan;
}

}  // namespace recurra
