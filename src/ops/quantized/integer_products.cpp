// IntegerMatMul and IntegerConv; see engine_ops.h.

#include <array>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "ops/product/gemm_plan.h"
#include "ops/product/product.h"
#include "ops/quantized/engine_ops.h"
#include "ops/quantized/integer_operands.h"
#include "ops/quantized/registry.h"
#include "ops/shapes.h"
#include "ops/window/window.h"

namespace recurra {
namespace {

class IntegerProduct : public Op {
 public:
  explicit IntegerProduct(AttributeReader& attributes)
      : kernels_(&integer_gemm(attributes.flag("narrow"))) {}

  int follow_axis(const AxisQuery& query) const final {
    const bool is_row = query.input == kIntegerX && keeps_apart(query.axis, query.from().rank());
    return keep_if(is_row || query.input == kIntegerAddend, query.broadcast());
  }

 protected:
  /// Whether the positions along this axis of x stay apart.
  virtual bool keeps_apart(int axis, int rank) const = 0;

  const IntegerGemm& gemm() const { return *kernels_; }

  static Operand grid_of(PlanContext& ctx) {
    return plan_grid(ctx, ctx.view(kIntegerXScale), ctx.view(kIntegerXZero));
  }

  /// Sets the output to `product(bias)` plus the rest of the addend.
  static void add_addend(PlanContext& ctx, const Shape& shape, int channel_axis,
                         FunctionRef<Operand(const Operand&)> product) {
    const Operand addend = ctx.view(kIntegerAddend);
    const auto bias =
        addend.dtype == DType::kFloat32 ? along_axis(addend, shape, channel_axis) : std::nullopt;
    const Operand y = product(bias ? ctx.dense(*bias) : Operand{});
    ctx.set_output(0, addend && !bias ? ctx.apply("Add", {y, addend}) : y);
  }

 private:
  const IntegerGemm* kernels_;
};

class IntegerMatMul final : public IntegerProduct {
 public:
  explicit IntegerMatMul(AttributeReader& attributes)
      : IntegerProduct(attributes), channel_axis_(attributes.flag("transB") ? 0 : 1) {}

  void plan(PlanContext& ctx) const override {
    const Operand x = ctx.cast(ctx.view(kIntegerX), DType::kFloat32);
    const Operand w = ctx.view(kIntegerW);
    if (w.rank() != 2) fail("the weights have shape ", w.shape, ". Make them a matrix.");
    const IntegerWeights weights(w, ctx.view(kIntegerWScale), ctx.view(kIntegerWZero),
                                 channel_axis_);
    const Shape shape = product_shape(x, weights.bytes.swapped(0, 1));
    add_addend(ctx, shape, shape.rank() - 1, [&](const Operand& bias) {
      const Operand y = ctx.allocate(DType::kFloat32, shape);
      plan_int8_gemm(ctx, gemm().gemm, ctx.dense(as_rows(ctx, x)),
                     weights.pack(ctx, gemm(), 1, shape.back()), bias, grid_of(ctx),
                     as_rows(ctx, y));
      return y;
    });
  }

  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    return one_product(node, node.output(0).shape, static_cast<double>(node.input(0).shape.back()));
  }

 private:
  bool keeps_apart(int axis, int rank) const override { return axis != rank - 1; }

  int channel_axis_;
};

// A convolution as one product, with a row for each position. Reads the bytes of x with their
// channels last, the packed weights, the bias and the grid.
struct WindowsStep {
  const IntegerGemm* kernels;
  /// The batch and the output's positions, and how far a step along each moves a window.
  Shape positions;
  Shape strides;
  std::vector<int64_t> runs;
  int64_t run_length;
  int64_t outputs;
  int threads;

  void operator()(const StepArgs& args) const {
    parallel_ranges(threads, positions.elements(), 12,
                    [&](int64_t begin, int64_t end) { run(args, begin, end); });
  }

  void run(const StepArgs& args, int64_t begin, int64_t end) const {
    const int64_t depth = std::ssize(runs) * run_length;
    std::array<int64_t, 192> starts;
    for (int64_t top = begin, rows = 0; top < end; top += rows) {
      if (top != begin) check_interrupt();
      rows = std::min<int64_t>(end - top, std::ssize(starts));
      find_starts(top, std::span(starts).first(rows));
      kernels->multiply_windows({.rows = rows,
                                 .columns = outputs,
                                 .depth = depth,
                                 .a = {},
                                 .b = kernels->gemm.panels(args.in<float>(1), depth),
                                 .c = args.out<float>(0) + top * outputs,
                                 .c_row_stride = outputs,
                                 .start = {args.in<float>(2), 0, 1},
                                 .grid = args.in<ByteGrid>(3)},
                                {args.in<std::uint8_t>(0), starts.data(), runs.data(), run_length});
    }
  }

  void find_starts(int64_t first, std::span<int64_t> starts) const {
    for (int64_t done = 0; done < std::ssize(starts);) {
      int64_t start = 0;
      int64_t rest = first + done;
      for (int axis = positions.rank() - 1; axis >= 0; --axis) {
        start += rest % positions[axis] * strides[axis];
        rest /= positions[axis];
      }
      for (int64_t column = (first + done) % positions.back();
           column < positions.back() && done < std::ssize(starts); ++column) {
        starts[done++] = start;
        start += strides.back();
      }
    }
  }
};

class IntegerConv final : public IntegerProduct {
 public:
  explicit IntegerConv(AttributeReader& attributes)
      : IntegerProduct(attributes), window_(attributes) {}

  void plan(PlanContext& ctx) const override {
    const Operand x = ctx.cast(ctx.view(kIntegerX), DType::kFloat32);
    const Operand w = ctx.view(kIntegerW);
    require_spatial(x.shape);
    if (w.rank() != x.rank() || w.shape[1] != x.shape[1]) {
      fail("X has ", x.shape[1], " channels (shape ", x.shape, ") but W has shape ", w.shape,
           ". Give both one rank, and the same channels on axis 1.");
    }
    IntegerWeights weights(w, ctx.view(kIntegerWScale), ctx.view(kIntegerWZero), 0);
    weights.bytes = channels_last(weights.bytes);
    const Window window = window_.slide(x.shape, {w.shape.begin() + 2, w.shape.end()});
    const Shape shape = output_shape(x.shape[0], w.shape[0], window);
    const Operand grid = grid_of(ctx);
    if (!grid) fail("X has no scale. Give it one, and a zero point.");
    add_addend(ctx, shape, 1, [&](const Operand& bias) {
      const Operand y = allocate_channels_last(ctx, DType::kFloat32, shape);
      if (y.elements() == 0) return y;
      Window padded = window;
      const Operand zero = ctx.cast(grid.indexed(0, 1), DType::kUint8);
      // Floats are transposed faster than bytes.
      const Operand lying = move_axis(ctx.dense(channels_last(x)), x.rank() - 1, 1);
      const Operand bytes = ctx.dense(
          channels_last(store_padding(ctx, plan_bytes(ctx, lying, grid), padded, 0, true, zero)));
      const double work = static_cast<double>(y.elements()) / static_cast<double>(w.shape[0]) *
                          static_cast<double>(w.elements()) / kInt8SpeedUp;
      ctx.step({bytes, weights.pack(ctx, gemm(), 1, w.shape[0]), bias, grid}, {y},
               make_step(bytes, padded, w.shape[0], useful_threads(ctx.settings().threads, work)));
      return y;
    });
  }

  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    const Shape& w = node.input(kIntegerW).shape;
    return one_product(node, node.output(0).shape,
                       static_cast<double>(sub_shape(w, 1, w.rank()).elements()));
  }

 private:
  bool keeps_apart(int axis, int /*rank*/) const override { return axis == 0; }

  static Operand channels_last(const Operand& x) { return move_axis(x, 1, x.rank() - 1); }

  // `bytes` is dense, with its channels last, and holds the window's padding.
  WindowsStep make_step(const Operand& bytes, const Window& window, int64_t outputs,
                        int threads) const {
    WindowsStep step{&gemm(), {bytes.shape[0]}, {bytes.strides[0]}, {0}, bytes.shape.back(),
                     outputs, threads};
    for (int axis = 0; axis < std::ssize(window); ++axis) {
      const WindowAxis& along = window[axis];
      const int64_t stride = bytes.strides[axis + 1];
      step.positions.push_back(along.output);
      step.strides.push_back(along.output > 1 ? along.stride * stride : 0);
      if (axis + 1 == std::ssize(window) && along.dilation == 1) {
        step.run_length *= along.kernel;
        break;
      }
      std::vector<int64_t> runs;
      for (const int64_t run : step.runs) {
        for (int64_t tap = 0; tap < along.kernel; ++tap)
          runs.push_back(run + tap * along.dilation * stride);
      }
      step.runs = std::move(runs);
    }
    return step;
  }

  WindowAttributes window_;
};

}  // namespace

void add_integer_product_ops(OpTable& table) {
  using enum InputRole;
  OpDef row{.type = "IntegerMatMul",
            .make = make<IntegerMatMul>,
            .kind = OpKind::kProduct,
            .roles = {kFactor, kFactor, kShift, kData},
            .min_inputs = 2,
            .max_inputs = kIntegerInputs,
            .keeps_half = true,
            .internal = true};
  table.push_back(row);
  row.type = "IntegerConv";
  row.make = make<IntegerConv>;
  table.push_back(row);
}

}  // namespace recurra
