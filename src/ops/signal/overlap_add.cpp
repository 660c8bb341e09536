#include "ops/signal/overlap_add.h"

#include <algorithm>
#include <numeric>

#include "base/interrupt.h"
#include "ops/add_elements.h"
#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/signal/registry.h"
#include "ops/window/window.h"

namespace recurra {
namespace {

/// `from` is dense. Gives its end.
template <class T>
const T* add_from_axis(const T* from, T* to, const Operand& view, int axis) {
  const int64_t size = view.shape[axis];
  const int64_t stride = view.strides[axis];
  if (axis + 1 < view.rank()) {
    check_interrupt();
    for (int64_t i = 0; i < size; ++i) from = add_from_axis(from, to + i * stride, view, axis + 1);
    return from;
  }
  if (stride == 1) {
    add_elements(from, to, size);
  } else {
    for (int64_t i = 0; i < size; ++i) to[i * stride] += from[i];
  }
  return from + size;
}

/// Sums blocks into the image that they were cut from, as an inverse STFT does with its frames.
class Col2Im final : public Op {
  enum Input : std::uint8_t { kBlocks, kImageShape, kBlockShape };

 public:
  explicit Col2Im(AttributeReader& attributes) : attributes_(attributes) {}

  void plan(PlanContext& ctx) const override {
    const Window window = describe(ctx);
    Operand image = ctx.zeros(ctx.view(kBlocks).dtype, padded_shape(ctx, window));
    const Operand blocks = blocks_of(image, window);
    add_overlapping(ctx, ctx.reshape(ctx.view(kBlocks), blocks.shape), blocks);
    ctx.set_output(0, cropped(image, window));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Window window = describe(ctx);
    const Operand image = ctx.zeros(gradients.of_output(0).dtype, padded_shape(ctx, window));
    ctx.copy(gradients.of_output(0), cropped(image, window));
    gradients.set(kBlocks, ctx.dense(blocks_of(image, window)));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == kBlocks && query.axis == 0, 0);
  }

 private:
  Window describe(PlanContext& ctx) const {
    require_rank(ctx, kBlocks, 3, 3);
    const Shape image = shape_input(ctx, kImageShape);
    const Shape block = shape_input(ctx, kBlockShape);
    const Shape given = ctx.view(kBlocks).shape;
    if (block.elements() == 0 || given[1] % block.elements() != 0) {
      fail(ctx.input_name(kBlocks), " has shape ", given, ". Give its axis 1 whole blocks of ",
           block, ".");
    }
    if (block.rank() != image.rank())
      fail("its image is ", image, " and a block ", block, ". Give them one rank.");
    Window window = attributes_.slide(join_shapes({1, 1}, image), block);
    if (const Shape places = output_shape(1, 1, window); places.elements() != given[2]) {
      fail(ctx.input_name(kBlocks), " has ", given[2], " blocks, and an image of ", image, " has ",
           places.elements(), ". Give one for each place.");
    }
    return window;
  }

  static Shape padded_shape(PlanContext& ctx, const Window& window) {
    Shape shape = without_last(ctx.view(kBlocks).shape, 1);
    for (const WindowAxis& axis : window) {
      shape[1] /= axis.kernel;
      shape.push_back(axis.pad + axis.input + axis.pad_end);
    }
    return shape;
  }

  static Operand cropped(Operand image, const Window& window) {
    for (int axis = 0; axis < std::ssize(window); ++axis)
      image = image.sliced(2 + axis, window[axis].pad, window[axis].input);
    return image;
  }

  /// [batch, channels, each axis's taps, each axis's places].
  static Operand blocks_of(const Operand& image, const Window& window) {
    Operand blocks = image;
    for (int axis = 0; axis < std::ssize(window); ++axis) {
      const WindowAxis& along = window[axis];
      blocks.shape[2 + axis] = along.kernel;
      blocks.strides[2 + axis] *= along.kernel > 1 ? along.dilation : 1;
      blocks.shape.push_back(along.output);
      blocks.strides.push_back(image.strides[2 + axis] * (along.output > 1 ? along.stride : 1));
    }
    return blocks;
  }

  WindowAttributes attributes_;
};

}  // namespace

void add_overlapping(PlanContext& ctx, const Operand& from, const Operand& to) {
  // The target's nearest neighbours go innermost, and axes of one position outermost.
  Shape order = to.shape;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int64_t axis) {
    return to.shape[axis] == 1 ? INT64_MAX : to.strides[axis];
  });
  const Operand view = to.transposed(order);
  dispatch_float(to.dtype, [&]<class T>() {
    ctx.step({ctx.dense(from.transposed(order))}, {view}, [view](const StepArgs& args) {
      add_from_axis(args.in<T>(0), args.out<T>(0), view, 0);
    });
  });
}

void add_col2im_op(OpTable& table) {
  table.push_back({.type = "Col2Im",
                   .make = make<Col2Im>,
                   .kind = OpKind::kOther,
                   .roles = {InputRole::kData, InputRole::kSetting},
                   .min_inputs = 3,
                   .max_inputs = 3,
                   .gradients = kFirstInput});
}

}  // namespace recurra
