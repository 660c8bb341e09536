#include "ops/window/window.h"

namespace recurra {
namespace {

// Sums of a few products of two such sizes fit in 64 bits.
constexpr int64_t kMaxSize = int64_t{1} << 30;

void require_count(const std::vector<int64_t>& values, std::string_view name, std::size_t count,
                   const Shape& x) {
  if (!values.empty() && values.size() != count) {
    fail("the attribute ", name, " has ", values.size(), " values, but an input of shape ", x,
         " needs ", count, ". Check the rank of the input.");
  }
}

int64_t value_or(const std::vector<int64_t>& values, std::size_t index, int64_t fallback) {
  return values.empty() ? fallback : values[index];
}

}  // namespace

Shape output_shape(int64_t batch, int64_t channels, const Window& window) {
  Shape shape{batch, channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

std::vector<int64_t> read_sizes(AttributeReader& attributes, std::string_view name, int64_t least) {
  auto values = attributes.get<std::vector<int64_t>>(name, {});
  for (const int64_t value : values) {
    if (value < least || value > kMaxSize) {
      fail("the attribute ", name, " holds ", value, ". Keep its values between ", least, " and ",
           kMaxSize, ".");
    }
  }
  return values;
}

void require_spatial(const Shape& x) {
  if (x.rank() < 3) {
    fail("the input has shape ", x,
         ". Give it a batch axis, a channel axis and at least one more.");
  }
}

WindowAttributes::WindowAttributes(AttributeReader& attributes)
    : kernel_shape_(read_sizes(attributes, "kernel_shape", 1)),
      strides_(read_sizes(attributes, "strides", 1)),
      dilations_(read_sizes(attributes, "dilations", 1)),
      pads_(read_sizes(attributes, "pads", 0)) {
  const auto mode = attributes.get<std::string>("auto_pad", "");
  if (mode.empty() || mode == "NOTSET") return;
  if (mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    fail("auto_pad is ", quote(mode), ". Make it NOTSET, VALID, SAME_UPPER or SAME_LOWER.");
  }
  auto_pad_ = mode == "SAME_UPPER" ? AutoPad::kSameUpper : AutoPad::kSameLower;
  if (mode == "VALID") auto_pad_ = AutoPad::kValid;
  if (std::ranges::any_of(pads_, [](int64_t pad) { return pad != 0; })) {
    fail("both auto_pad and pads are set. Remove one of them.");
  }
}

Window WindowAttributes::axes(const Shape& x, std::span<const int64_t> kernel) const {
  require_spatial(x);
  const std::size_t count = x.rank() - 2;
  require_count(kernel_shape_, "kernel_shape", count, x);
  require_count(strides_, "strides", count, x);
  require_count(dilations_, "dilations", count, x);
  require_count(pads_, "pads", 2 * count, x);
  if (!kernel_shape_.empty() && !std::ranges::equal(kernel_shape_, kernel)) {
    fail("kernel_shape is ", kernel_shape_, ", but the weights' kernel is ", Shape(kernel),
         ". Remove the attribute, or export the model again.");
  }
  Window window(count);
  for (std::size_t i = 0; i < count; ++i) {
    window[i] = {.input = x.begin()[i + 2],
                 .kernel = kernel[i],
                 .stride = value_or(strides_, i, 1),
                 .dilation = value_or(dilations_, i, 1),
                 .pad = value_or(pads_, i, 0),
                 .pad_end = value_or(pads_, count + i, 0)};
    if (kernel[i] < 1 || kernel[i] > kMaxSize || window[i].input > kMaxSize) {
      fail("the input has shape ", x, " and the kernel ", Shape(kernel),
           ". Give the kernel at least one tap, and keep each axis within ", kMaxSize, ".");
    }
  }
  return window;
}

void WindowAttributes::split_padding(WindowAxis& axis, int64_t total) const {
  // Outputs past the last window come at the end.
  const int64_t shared = std::max<int64_t>(total, 0);
  axis.pad = auto_pad_ == AutoPad::kSameUpper ? shared / 2 : shared - shared / 2;
  axis.pad_end = total - axis.pad;
}

Window WindowAttributes::slide(const Shape& x, std::span<const int64_t> kernel,
                               bool ceil_mode) const {
  Window window = axes(x, kernel);
  for (WindowAxis& axis : window) {
    if (keeps_size()) {
      axis.output = ceil_div(axis.input, axis.stride);
      split_padding(axis, std::max<int64_t>(axis.span(axis.output) - axis.input, 0));
      continue;
    }
    const int64_t padded = axis.input + axis.pad + axis.pad_end;
    const int64_t room = padded - axis.extent() + (ceil_mode ? axis.stride - 1 : 0);
    if (room < 0 && axis.input > 0) {
      fail("the window spans ", axis.extent(), " positions, but axis ", &axis - window.data() + 2,
           " of the input (shape ", x, ") has ", padded, " with its padding. Feed a longer input.");
    }
    axis.output = room < 0 ? 0 : room / axis.stride + 1;
    if (ceil_mode && axis.output > 0 && axis.first_input(axis.output - 1) >= axis.input) {
      --axis.output;
    }
  }
  return window;
}

Window WindowAttributes::slide_back(const Shape& x, std::span<const int64_t> kernel,
                                    const std::vector<int64_t>& output_padding,
                                    const std::vector<int64_t>& sizes) const {
  Window window = axes(x, kernel);
  require_count(output_padding, "output_padding", window.size(), x);
  // Some writers put the batch and the channels in front.
  const std::size_t skipped = std::ssize(sizes) == x.rank() ? 2 : 0;
  require_count(sizes, "output_shape", window.size() + skipped, x);
  for (std::size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    axis.output = axis.input;
    const int64_t whole = axis.span(axis.output) + value_or(output_padding, i, 0);
    if (!sizes.empty() || keeps_size()) {
      axis.input = value_or(sizes, i + skipped, axis.output * axis.stride);
      split_padding(axis, whole - axis.input);
    } else {
      axis.input = whole - axis.pad - axis.pad_end;
    }
    if (axis.input < 0 || axis.input > kMaxSize) {
      fail("axis ", i + 2, " of the output would have ", axis.input,
           " positions for an input of shape ", x, ". Check the input's size and the attributes.");
    }
  }
  return window;
}

Operand allocate_channels_last(PlanContext& ctx, DType dtype, const Shape& shape) {
  Shape stored = shape;
  stored.erase(1);
  stored.push_back(shape[1]);
  Operand result = ctx.allocate(dtype, stored);
  result.shape = shape;
  result.strides.erase(shape.rank() - 1);
  result.strides.insert(1, 1);
  return result;
}

Operand store_padding(PlanContext& ctx, Operand x, Window& window, int first_axis,
                      bool channels_last, const Operand& zero) {
  Shape shape = x.shape;
  Shape starts = x.shape;
  for (int i = first_axis; i < std::ssize(window); ++i) {
    WindowAxis& axis = window[i];
    const int64_t needed = axis.span(axis.output);
    const int64_t begin = std::clamp<int64_t>(-axis.pad, 0, axis.input);
    const int64_t end = std::clamp<int64_t>(needed - axis.pad, begin, axis.input);
    x = x.sliced(i + 2, begin, end - begin);
    starts[i + 2] = begin + axis.pad;
    shape[i + 2] = axis.input = needed;
    axis.pad = axis.pad_end = 0;
  }
  if (shape == x.shape) return x;
  const Operand padded =
      channels_last ? allocate_channels_last(ctx, x.dtype, shape) : ctx.allocate(x.dtype, shape);
  ctx.copy(zero ? zero : ctx.full(0, x.dtype, shape), padded);
  Operand inside = padded;
  for (int axis = first_axis + 2; axis < std::ssize(window) + 2; ++axis) {
    inside = inside.sliced(axis, starts[axis], x.shape[axis]);
  }
  ctx.copy(x, inside);
  return padded;
}

}  // namespace recurra
