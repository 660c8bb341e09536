#include "ops/control/loop_gradient.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "ops/add_elements.h"
#include "ops/shapes.h"
#include "ops/tensor/registry.h"
#include "ops/tensor/slice.h"

namespace recurra {
namespace {

/// Sums of float16 are kept in float32.
DType summing_type(DType dtype) { return dtype == DType::kFloat16 ? DType::kFloat32 : dtype; }

template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// Adds `count` elements of `part`, from `start` on, onto those of `total` from `offset` on.
void accumulate(const Tensor& part, int64_t start, int64_t count, void* total, int64_t offset) {
  dispatch<float, double, Half>(part.dtype(), [&]<class T>() {
    add_elements(part.data<T>() + start, static_cast<SumOf<T>*>(total) + offset, count);
  });
}

[[noreturn]] void fail_unrepeatable() {
  fail(
      "the loop took another course when it ran again for its gradient. Make its trips and "
      "shapes depend on its inputs alone.");
}

/// Adds the gradient of a Gather's result onto `total`, which has the shape gathered from.
void accumulate_gather(const Tensor& indices, const Tensor& part, const Shape& shape, int axis,
                       void* total) {
  const int64_t blocks = sub_shape(shape, 0, axis).elements();
  const int64_t size = shape[axis];
  const int64_t run = sub_shape(shape, axis + 1, shape.rank()).elements();
  const int64_t count = indices.elements();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = indices.data<int64_t>()[i];
    if (index < -size || index >= size) fail_unrepeatable();
    for (int64_t block = 0; block < blocks; ++block) {
      accumulate(part, (block * count + i) * run, run, total,
                 (block * size + (index < 0 ? index + size : index)) * run);
    }
  }
}

/// Adds dense elements onto the axes of `view` from `axis` on. Gives the first one not yet added.
template <class T>
const T* add_to_view(const T* from, SumOf<T>* sum, const Operand& view, int axis) {
  const int64_t size = view.shape[axis];
  const int64_t stride = view.strides[axis];
  if (axis + 1 < view.rank()) {
    for (int64_t i = 0; i < size; ++i) from = add_to_view(from, sum + i * stride, view, axis + 1);
    return from;
  }
  if (stride == 1) {
    add_elements(from, sum, size);
  } else {
    for (int64_t i = 0; i < size; ++i) sum[i * stride] += static_cast<SumOf<T>>(from[i]);
  }
  return from + size;
}

/// Adds the gradient of a Slice's result onto `total`, which has the shape sliced.
void accumulate_slice(const SliceBounds& bounds, const Tensor& part, const Shape& shape,
                      void* total) {
  const Operand view = slice({.shape = shape, .strides = dense_strides(shape)}, bounds);
  if (view.shape != part.shape()) fail_unrepeatable();
  if (view.is_dense()) return accumulate(part, 0, part.elements(), total, view.offset);
  dispatch<float, double, Half>(part.dtype(), [&]<class T>() {
    add_to_view(part.data<T>(), static_cast<SumOf<T>*>(total) + view.offset, view, 0);
  });
}

/// The lookup from the body's input `data` that this is the gradient node of, if there is one.
std::optional<LoopForm::Lookup> as_lookup(const Node& node, int value, ValueId data) {
  if (!node.gradient_of || node.input(0) != data) return std::nullopt;
  const int lists = node.gradient_of->inputs - 1;
  if (node.type == "Gather") {
    return LoopForm::Lookup{value, AttributeReader(node).get<int64_t>("axis", 0), lists};
  }
  // Without lists, a Slice has its bounds as attributes, and cannot move along a sequence.
  if (node.type == "Slice" && lists > 0) return LoopForm::Lookup{value, std::nullopt, lists};
  return std::nullopt;
}

/// The step. It reads what the Iteration does and then the outputs' gradients, and adds onto one
/// total per value; those that are not wanted are absent.
class Unwinding {
 public:
  Unwinding(PlanContext& ctx, const Gradients& gradients, const LoopForm& form)
      : forward_(ctx, form, true),
        gradient_(ctx.runnable(form.body.gradient)),
        reads_(forward_.reads()),
        first_gradient_(static_cast<int>(reads_.size())),
        inputs_(form.body.inputs() + form.body.outputs()),
        results_(form.body.gradient->outputs.size() - form.first_value()) {
    const int leading = form.batched ? 1 : 0;
    for (int output = 0; output < form.body.outputs() - form.first_result(); ++output) {
      Operand gradient = gradients.of_output(output);
      if (gradient && output >= form.carried) {
        const auto& [axis, reversed] = form.stacked[output - form.carried];
        gradient =
            move_axis(gradient, leading + normalize_axis(axis, gradient.rank() - leading), leading);
        const int64_t steps = gradient.shape[leading];
        if (reversed) gradient = gradient.sliced(leading, steps - 1, steps, -1);
      }
      reads_.push_back(ctx.dense(gradient));
    }
  }

  const std::vector<Operand>& reads() const { return reads_; }

  void run(const StepArgs& args) {
    const LoopForm& form = forward_.form();
    for (int64_t row = 0; row < forward_.rows(); ++row) {
      const int64_t trips = forward_.run(args, row);
      for (int value = 0; value < form.carried; ++value) seed(args, value, row, 0);
      for (int64_t trip = trips - 1; trip >= 0; --trip) step_back(args, row, trip);
      for (int value = 0; value < form.carried; ++value) {
        add_to_total(args, value, 0, output_gradient(value));
      }
    }
  }

 private:
  Tensor& output_gradient(int output) {
    const LoopForm& form = forward_.form();
    return inputs_[form.body.inputs() + form.first_result() + output];
  }

  /// Hands the body its share of the gradient of one of the node's outputs.
  void seed(const StepArgs& args, int output, int64_t row, int64_t trip) {
    const Operand& whole = reads_[first_gradient_ + output];
    output_gradient(output) = {};
    if (!whole) return;
    int leading = 0;
    int64_t offset = 0;
    if (forward_.form().batched) offset += row * whole.strides[leading++];
    if (output >= forward_.form().carried) {
      if (trip >= whole.shape[leading]) fail_unrepeatable();
      offset += trip * whole.strides[leading++];
    }
    output_gradient(output) = Tensor::borrow(
        whole.dtype, sub_shape(whole.shape, leading, whole.rank()),
        args.in<std::byte>(first_gradient_ + output) + offset * size_of(whole.dtype));
  }

  void step_back(const StepArgs& args, int64_t row, int64_t trip) {
    const LoopForm& form = forward_.form();
    for (int index = 0; index < std::ssize(form.stacked); ++index) {
      seed(args, form.carried + index, row, trip);
    }
    if (std::none_of(inputs_.begin() + form.body.inputs(), inputs_.end(),
                     [](const Tensor& gradient) { return gradient.defined(); })) {
      return;
    }
    std::ranges::copy(forward_.load_trip(args, trip), inputs_.begin());
    const auto result = [&](int value) -> ReusedTensor& {
      return results_[value][value < form.carried ? trip & 1 : 0];
    };
    const auto sink = [&](int input, const TensorType& type) {
      return (input < form.first_value() ? unused_ : result(input - form.first_value()))
          .reset(type);
    };
    Iteration::run_trip(*gradient_, inputs_, sink, args.call(), trip);
    for (int value = 0; value < form.values(); ++value) {
      if (value < form.carried) {
        output_gradient(value) = result(value).view();
      } else {
        add_to_total(args, value, trip, result(value).view());
      }
    }
    int first = form.values();
    for (const LoopForm::Lookup& lookup : form.lookups) {
      add_lookup(lookup, first, args.out(lookup.value));
      first += 1 + lookup.lists;
    }
  }

  /// The lookup's results begin at `first`.
  void add_lookup(const LoopForm::Lookup& lookup, int first, void* total) const {
    const Tensor& part = results_[first][0].view();
    if (!part.defined() || part.elements() == 0 || total == nullptr) return;
    const auto list = [&](int index) -> const Tensor& {
      return results_[first + 1 + index][0].view();
    };
    const Shape& shape = forward_.value_type(lookup.value).shape;
    if (lookup.gather_axis) {
      return accumulate_gather(list(0), part, shape,
                               normalize_axis(*lookup.gather_axis, shape.rank()), total);
    }
    SliceBounds bounds;
    for (int index = 0; index < lookup.lists; ++index) {
      if (!list(index).defined()) continue;
      bounds[index] = Shape(std::span(list(index).data<int64_t>(), list(index).elements()));
    }
    accumulate_slice(bounds, part, shape, total);
  }

  void add_to_total(const StepArgs& args, int value, int64_t trip, const Tensor& part) const {
    if (!part.defined() || args.out(value) == nullptr) return;
    if (TensorType{part.dtype(), part.shape()} != forward_.value_type(value)) fail_unrepeatable();
    accumulate(part, 0, part.elements(), args.out(value), forward_.offset_of(value, trip));
  }

  Iteration forward_;
  std::shared_ptr<Runnable> gradient_;
  std::vector<Operand> reads_;
  int first_gradient_;
  std::vector<Tensor> inputs_;
  /// For a carried value, each trip reads one and writes the other.
  std::vector<std::array<ReusedTensor, 2>> results_;
  ReusedTensor unused_;
};

}  // namespace

void separate_lookups(LoopForm& form) {
  Graph graph = *form.body.gradient;
  const std::vector<int> producers = find_producers(graph);
  const std::vector<int> uses = count_uses(graph);
  const ValueId absent = graph.add_value();
  const auto as_int64 = [&](ValueId list) {
    if (list == kNoValue) return absent;
    return graph.add_node("Cast", {list}, {{"to", static_cast<int64_t>(DType::kInt64)}});
  };
  std::vector<int> replaced;
  for (int value = form.first_capture(); value < form.values(); ++value) {
    const int input = form.first_value() + value;
    for (ValueId sum = graph.outputs[input]; sum != absent && producers[sum] >= 0;) {
      const Node node = graph.nodes[producers[sum]];
      const auto lookup = as_lookup(node, value, graph.inputs[input]);
      if (!lookup || uses[sum] != 1) break;
      form.lookups.push_back(*lookup);
      replaced.push_back(producers[sum]);
      const int first_gradient = node.gradient_of->inputs + node.gradient_of->outputs;
      graph.outputs.push_back(node.inputs[first_gradient]);
      for (int list = 1; list <= lookup->lists; ++list) {
        graph.outputs.push_back(as_int64(node.inputs[list]));
      }
      const ValueId earlier = node.input(first_gradient + kEarlierGradients);
      graph.outputs[input] = sum = earlier == kNoValue ? absent : earlier;
    }
  }
  if (replaced.empty()) return;
  // Even unread, a Slice's gradient would be planned again for each position.
  std::ranges::sort(replaced, std::greater{});
  for (const int index : replaced) graph.nodes.erase(graph.nodes.begin() + index);
  form.body.gradient = std::make_shared<const Graph>(std::move(graph));
}

void plan_loop_gradient(PlanContext& ctx, const Gradients& gradients, const LoopForm& form) {
  require_training_build();
  const auto unwinding = std::make_shared<Unwinding>(ctx, gradients, form);
  std::vector<Operand> totals(form.values());
  for (int value = 0; value < form.values(); ++value) {
    if (!gradients.wants(form.first_node_value() + value)) continue;
    const Operand& read = unwinding->reads()[value];
    totals[value] = ctx.zeros(summing_type(read.dtype), read.shape);
  }
  ctx.step(unwinding->reads(), totals, [unwinding](const StepArgs& args) { unwinding->run(args); });
  for (int value = 0; value < form.values(); ++value) {
    if (!totals[value]) continue;
    Operand total = ctx.cast(totals[value], unwinding->reads()[value].dtype);
    if (form.is_scanned(value) && !form.batched) {
      total = move_axis(total, 0,
                        normalize_axis(form.scanned[value - form.carried].axis, total.rank()));
    }
    gradients.set(form.first_node_value() + value, total);
  }
}

}  // namespace recurra
