#pragma once

#include <algorithm>
#include <vector>

#include "ops/attribute_reader.h"
#include "ops/plan_context.h"

namespace recurra {

struct TapRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const TapRange&) const = default;
  int64_t size() const { return end - begin; }
};

/// A window sliding along one axis. Tap k of output o reads input o * stride + k * dilation - pad.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// Either may be negative, which crops.
  int64_t pad = 0;
  int64_t pad_end = 0;

  /// The inputs that one window spans.
  int64_t extent() const { return (kernel - 1) * dilation + 1; }
  /// The inputs that this many neighbouring windows span.
  int64_t span(int64_t outputs) const { return (outputs - 1) * stride + extent(); }
  int64_t first_input(int64_t position) const { return position * stride - pad; }
  bool meets_padding() const { return pad > 0 || span(output) - pad > input; }
  /// Whether each output reads just the input at its own position.
  bool is_pointwise() const {
    return kernel == 1 && pad == 0 && input == output && (stride == 1 || output == 1);
  }
  /// The taps of an output that meet the input.
  TapRange taps(int64_t position) const {
    const auto before = [&](int64_t limit) {
      const int64_t distance = std::max<int64_t>(limit - first_input(position), 0);
      return std::min(dilation == 1 ? distance : ceil_div(distance, dilation), kernel);
    };
    return {before(0), before(input)};
  }
};

/// One per spatial axis, which are those after the batch and the channels.
using Window = std::vector<WindowAxis>;

/// [batch, channels, each axis's output].
Shape output_shape(int64_t batch, int64_t channels, const Window& window);

/// The attributes that convolutions and pools share.
class WindowAttributes {
 public:
  explicit WindowAttributes(AttributeReader& attributes);

  /// Empty if the node has none.
  const std::vector<int64_t>& kernel_shape() const { return kernel_shape_; }
  /// Whether the pads follow from the input's size, as auto_pad's SAME has them.
  bool keeps_size() const { return auto_pad_ >= AutoPad::kSameUpper; }
  /// The window of a convolution or a pool over `x`. Throws if it does not fit.
  Window slide(const Shape& x, std::span<const int64_t> kernel, bool ceil_mode = false) const;
  /// The window of the convolution whose transpose takes `x`: its outputs are x's positions.
  /// The last two are ConvTranspose's attributes, and may be empty.
  Window slide_back(const Shape& x, std::span<const int64_t> kernel,
                    const std::vector<int64_t>& output_padding,
                    const std::vector<int64_t>& sizes) const;

 private:
  enum class AutoPad : std::uint8_t { kNotSet, kValid, kSameUpper, kSameLower };

  Window axes(const Shape& x, std::span<const int64_t> kernel) const;
  void split_padding(WindowAxis& axis, int64_t total) const;

  AutoPad auto_pad_ = AutoPad::kNotSet;
  std::vector<int64_t> kernel_shape_;
  std::vector<int64_t> strides_;
  std::vector<int64_t> dilations_;
  std::vector<int64_t> pads_;
};

/// A list of sizes of at least `least`, small enough for window arithmetic not to overflow.
std::vector<int64_t> read_sizes(AttributeReader& attributes, std::string_view name, int64_t least);

/// Throws unless the shape is [batch, channels] and at least one more axis.
void require_spatial(const Shape& x);

/// Whether neighbouring channels are neighbours in memory.
inline bool is_channels_last(const Operand& x) { return x.strides[1] == 1 && x.shape[1] > 1; }
Operand allocate_channels_last(PlanContext& ctx, DType dtype, const Shape& shape);

/// Stores the zeros that the axes from `first_axis` on meet, and updates those axes, which then
/// have no padding. Gives a view if they meet none, and the layout asked for otherwise.
/// `zero`, of rank 0, is what stands for zero in quantised data.
Operand store_padding(PlanContext& ctx, Operand x, Window& window, int first_axis,
                      bool channels_last, const Operand& zero = {});

}  // namespace recurra
