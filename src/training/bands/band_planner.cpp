#include "training/bands/band_planner.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/interrupt.h"
#include "ops/shapes.h"
#include "passes/node_kind.h"
#include "plan/planner.h"
#include "training/bands/band_choice.h"
#include "training/bands/band_phases.h"

namespace recurra {

class BandPlanner {
 public:
  /// Thrown where bands turn out not to suit the graph, as the planner does where data decides.
  using GiveUp = Planner::Suspend;

  BandPlanner(const Program& program, std::span<const TensorType> inputs)
      : graph_(program.graph()),
        planner_(program,
                 kFirstInputRegion + static_cast<int32_t>(inputs.size() + graph_.outputs.size())),
        builder_(planner_.builder_),
        whole_(planner_.frames_.emplace_back(
            Planner::Frame{&program, 0, std::vector<int32_t>(graph_.values.size(), -1)})),
        parts_(graph_.values.size()) {
    planner_.depth_ = 1;
    builder_.start_recording();
    const std::vector<Operand> given = planner_.bind_inputs(inputs);
    for (std::size_t input = 0; input < given.size(); ++input)
      planner_.bind(whole_, graph_.inputs[input], given[input]);
  }

  /// Those of the forward values. A planner does either this or `plan`.
  std::vector<TensorType> find_types() {
    for (int position = 0; position < std::ssize(graph_.nodes); ++position) {
      if (!graph_.nodes[position].gradient_of) plan_node(whole_, position);
    }
    std::vector<TensorType> types;
    for (ValueId value = 0; value < std::ssize(graph_.values); ++value) {
      const Operand operand = planner_.lookup(whole_, value);
      types.push_back({operand.dtype, operand.shape});
    }
    return types;
  }

  std::unique_ptr<Plan> plan(BandChoice choice, std::span<const TensorType> types) {
    choice_ = std::move(choice);
    types_ = types;
    frames_.assign(choice_.bands, whole_);
    builder_.use_bands(choice_.bands);
    for (int position = 0; position < std::ssize(graph_.nodes); ++position) {
      const Node& node = graph_.nodes[position];
      builder_.origin = {&graph_, &node};
      if (const std::optional<RowPassage>& passage = choice_.passages[position]) {
        plan_bands(position, *passage);
      } else if (node.type != "GradientSum" || !sum_in_bands(position)) {
        for (const ValueId value : node.inputs) whole_of(value);
        in(PlanBuilder::kWhole, [&] { plan_node(whole_, position); });
      }
    }
    builder_.origin = {};
    std::vector<Operand> outputs;
    std::vector<TensorType> output_types;
    for (const ValueId value : graph_.outputs) {
      const Operand result = whole_of(value);
      const auto region =
          static_cast<int32_t>(kFirstInputRegion + graph_.inputs.size() + outputs.size());
      output_types.push_back({result.dtype, result.shape});
      outputs.push_back(builder_.region(region, output_types.back()));
      if (result) in(PlanBuilder::kWhole, [&] { builder_.place(result, outputs.back()); });
    }
    builder_.take_tasks();
    if (!add_in_phases(builder_, std::move(tasks_), outputs)) return nullptr;
    std::unique_ptr<Plan> made = builder_.finish(outputs);
    made->outputs = std::move(output_types);
    return made;
  }

 private:
  /// What the bands have of a value.
  struct Parts {
    enum class Form : std::uint8_t {
      kNone,
      kRows,
      kSummands,  ///< of the gradient of what all rows read
      kSaved,     ///< for the gradient of the node that makes it, in no known layout
    };
    Form form = Form::kNone;
    AxisPosition at = {};
    std::vector<Operand> of = {};
    /// The whole value is there too.
    bool is_joined = false;
  };
  using Form = Parts::Form;

  void plan_node(Planner::Frame& frame, int position) {
    if (position % 256 == 255) check_interrupt();
    frame.position = position;
    planner_.plan_node(frame);
  }

  /// Gives a band the tasks that `work` adds.
  void in(int band, FunctionRef<void()> work) {
    builder_.enter(0, band);
    work();
    for (Task& task : builder_.take_tasks()) {
      tasks_.tasks.push_back(std::move(task));
      tasks_.bands.push_back(band);
    }
    builder_.start_recording();
  }

  /// A view of a band's elements. Where they are not one range of their axis, it has two for that.
  Operand view_of_band(Operand whole, AxisPosition at, int band) {
    const int64_t run = choice_.rows * at.inner;
    if (const int64_t outer = whole.shape[at.axis] / run; outer > 1) {
      Shape shape = resized(whole.shape, at.axis, run);
      shape.insert(at.axis++, outer);
      whole = builder_.reshape(whole, shape);
    }
    return whole.sliced(at.axis, choice_.first_row(band) * at.inner,
                        choice_.rows_of(band) * at.inner);
  }

  Shape shape_of_band(const Shape& whole, AxisPosition at, int band) const {
    return band_shape(whole, at, choice_.rows_of(band), choice_.rows);
  }

  // The whole has its parts' order in memory, so that as a rule they can be made in place.
  Operand join_rows(const Parts& parts) {
    const Operand& first = parts.of[0];
    Shape order = first.shape;
    std::iota(order.begin(), order.end(), 0);
    if (!first.is_dense()) {
      Shape sorted = order;
      std::ranges::sort(sorted, {},
                        [&](int64_t axis) { return std::pair(-first.strides[axis], axis); });
      if (first.transposed(sorted).is_dense()) order = sorted;
    }
    const AxisPosition at{static_cast<int>(inverse(order)[parts.at.axis]), parts.at.inner};
    const Operand whole = builder_.allocate(
        first.dtype,
        band_shape(first.transposed(order).shape, at, choice_.rows, choice_.rows_of(0)));
    for (int band = 0; band < choice_.bands; ++band) {
      in(band, [&] {
        const Operand to = view_of_band(whole, at, band);
        builder_.place(builder_.reshape(parts.of[band].transposed(order), to.shape), to);
      });
    }
    return whole.transposed(inverse(order));
  }

  Operand add_up(const Parts& parts) {
    Operand sum = parts.of[0];
    if (sum.dtype == DType::kFloat16) throw GiveUp{};
    in(PlanBuilder::kWhole, [&] {
      for (const Operand& part : std::span(parts.of).subspan(1)) {
        const Operand next = builder_.allocate(sum.dtype, sum.shape);
        builder_.add(sweep_task(math::Primitive::kAdd, {sum, part}, next));
        sum = next;
      }
    });
    return sum;
  }

  // Often only the shape is read, and the tasks that join the value are then dropped.
  Operand whole_of(ValueId value) {
    if (value == kNoValue) return {};
    Parts& parts = parts_[value];
    if (parts.form == Form::kSaved) throw GiveUp{};
    if (parts.form != Form::kNone && !std::exchange(parts.is_joined, true))
      planner_.bind(whole_, value, parts.form == Form::kRows ? join_rows(parts) : add_up(parts));
    return planner_.lookup(whole_, value);
  }

  void lend(ValueId value, FunctionRef<Operand(int band)> make) {
    for (int band = 0; band < choice_.bands; ++band)
      in(band, [&] { planner_.bind(frames_[band], value, make(band)); });
  }

  /// Gives each band its rows of the value, or without a place, all of it.
  void lend_rows(ValueId value, const RowPlace& place) {
    if (value == kNoValue) return;
    if (const Parts& parts = parts_[value]; parts.form == Form::kRows && parts.at == place)
      return lend(value, [&](int band) { return parts.of[band]; });
    const Operand whole = whole_of(value);
    if (!whole || !place) return lend(value, [&](int /*band*/) { return whole; });
    lend(value, [&](int band) {
      return builder_.reshape(view_of_band(whole, *place, band),
                              shape_of_band(whole.shape, *place, band));
    });
  }

  void lend_parts(ValueId value) {
    if (value == kNoValue) return;
    const Parts& parts = parts_[value];
    if (parts.form == Form::kRows || (parts.form == Form::kNone && whole_of(value))) throw GiveUp{};
    lend(value, [&](int band) { return parts.form == Form::kNone ? Operand{} : parts.of[band]; });
  }

  void run_bands(int position) {
    for (int band = 0; band < choice_.bands; ++band)
      in(band, [&] { plan_node(frames_[band], position); });
  }

  void collect(ValueId value, const RowPlace& place, Form otherwise) {
    if (value == kNoValue) return;
    Parts parts{place ? Form::kRows : otherwise, place.value_or(AxisPosition{})};
    for (Planner::Frame& frame : frames_) parts.of.push_back(planner_.lookup(frame, value));
    const auto is_present = [](const Operand& x) { return static_cast<bool>(x); };
    if (std::ranges::none_of(parts.of, is_present)) return;
    if (!std::ranges::all_of(parts.of, is_present)) throw GiveUp{};
    const bool is_checked = place && types_[value].dtype != DType::kUndefined;
    for (int band = 0; is_checked && band < choice_.bands; ++band) {
      if (parts.of[band].shape != shape_of_band(types_[value].shape, parts.at, band))
        throw GiveUp{};
    }
    parts_[value] = std::move(parts);
  }

  void plan_bands(int position, const RowPassage& passage) {
    const Node& node = graph_.nodes[position];
    for (int input = 0; input < std::ssize(passage.inputs); ++input) {
      if (input == passage.shape_input && !node.gradient_of) {
        lend(node.inputs[input], [&](int band) {
          const Shape shape = shape_of_band(types_[node.outputs[0]].shape,
                                            passage.outputs[0].value_or(AxisPosition{}), band);
          return builder_.constant(ints_tensor(std::vector(shape.begin(), shape.end())));
        });
      } else {
        lend_rows(node.inputs[input], passage.inputs[input]);
      }
    }
    if (node.gradient_of) lend_outputs(node, *node.gradient_of, passage);
    run_bands(position);
    for (std::size_t output = 0; output < node.outputs.size(); ++output) {
      if (node.gradient_of) {
        collect(node.outputs[output], passage.inputs[output], Form::kSummands);
      } else {
        collect(node.outputs[output], passage.outputs[output], Form::kSaved);
      }
    }
  }

  /// The forward outputs that a gradient node reads, and their gradients.
  void lend_outputs(const Node& node, GradientOf counts, const RowPassage& passage) {
    for (int output = 0; output < counts.outputs; ++output) {
      const ValueId value = node.inputs[counts.inputs + output];
      const ValueId gradient = node.inputs[counts.inputs + counts.outputs + output];
      // A chained node has the first input's gradient so far for one more.
      const RowPlace& place =
          output < std::ssize(passage.outputs) ? passage.outputs[output] : passage.inputs[0];
      if (!place && whole_of(gradient)) throw GiveUp{};
      place ? lend_rows(value, place) : lend_parts(value);
      lend_rows(gradient, place);
    }
  }

  /// False unless the bands can add up these gradients by themselves.
  bool sum_in_bands(int position) {
    const Node& node = graph_.nodes[position];
    RowPlace place;
    bool has_summands = false;
    bool has_whole = false;
    for (const ValueId value : node.inputs) {
      if (value == kNoValue) continue;
      const Parts& parts = parts_[value];
      if (parts.form == Form::kRows) place = parts.at;
      has_summands = has_summands || parts.form == Form::kSummands;
      has_whole = has_whole || (parts.form == Form::kNone && whole_of(value));
    }
    if (!place && (has_whole || !has_summands)) return false;
    for (const ValueId value : node.inputs) place ? lend_rows(value, place) : lend_parts(value);
    run_bands(position);
    collect(node.outputs[0], place, Form::kSummands);
    return true;
  }

  const Graph& graph_;
  Planner planner_;
  PlanBuilder& builder_;
  /// The values that are there whole.
  Planner::Frame& whole_;
  std::vector<Parts> parts_;
  /// For each band, the inputs and outputs of the node in hand.
  std::vector<Planner::Frame> frames_;
  BandChoice choice_;
  std::span<const TensorType> types_;
  BandTasks tasks_;
};

std::unique_ptr<Plan> plan_in_bands(const Program& program, std::span<const TensorType> inputs,
                                    const std::vector<bool>& is_data) {
  const auto is_enough = [](int64_t size) { return size >= 2 * kLeastBandRows; };
  bool has_rows = false;
  for (std::size_t input = 0; input < std::min(inputs.size(), is_data.size()); ++input)
    has_rows = has_rows || (is_data[input] && std::ranges::any_of(inputs[input].shape, is_enough));
  if (!has_rows || program.settings().threads == 1 || program.settings().literal ||
      backward_begin(program.graph()) == std::ssize(program.graph().nodes)) {
    return nullptr;
  }
  try {
    const std::vector<TensorType> types = BandPlanner(program, inputs).find_types();
    std::optional<BandChoice> choice = choose_bands(program, types, is_data);
    return choice ? BandPlanner(program, inputs).plan(std::move(*choice), types) : nullptr;
  } catch (const BandPlanner::GiveUp&) {
    return nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace recurra
