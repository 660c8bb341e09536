#include "ops/control/loop_gradient.h"

#include <algorithm>
#include <cstring>

#include "ops/tensor/arguments.h"

namespace recurra {
namespace {

/// Sums of float16 are kept in float32.
DType summing_type(DType dtype) { return dtype == DType::kFloat16 ? DType::kFloat32 : dtype; }

template <class From, class Sum>
void add_elements(const From* __restrict from, Sum* __restrict sum, int64_t count) {
  constexpr int kPiece = 8;  // A fixed length, which the compiler makes vectors of.
  int64_t i = 0;
  for (; i + kPiece <= count; i += kPiece) {
    for (int lane = 0; lane < kPiece; ++lane) sum[i + lane] += static_cast<Sum>(from[i + lane]);
  }
  for (; i < count; ++i) sum[i] += static_cast<Sum>(from[i]);
}

/// Adds onto the elements of `total` from `offset` on.
void accumulate(const Tensor& part, void* total, int64_t offset) {
  dispatch<float, double, Half>(part.dtype(), [&]<class T>() {
    using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;
    add_elements(part.data<T>(), static_cast<Sum*>(total) + offset, part.elements());
  });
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
        results_(form.values()) {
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
  }

  void add_to_total(const StepArgs& args, int value, int64_t trip, const Tensor& part) const {
    if (!part.defined() || args.out(value) == nullptr) return;
    if (TensorType{part.dtype(), part.shape()} != forward_.value_type(value)) fail_unrepeatable();
    accumulate(part, args.out(value), forward_.offset_of(value, trip));
  }

  [[noreturn]] static void fail_unrepeatable() {
    fail(
        "the loop took another course when it ran again for its gradient. Make its trips and "
        "shapes depend on its inputs alone.");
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

void plan_loop_gradient(PlanContext& ctx, const Gradients& gradients, const LoopForm& form) {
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
