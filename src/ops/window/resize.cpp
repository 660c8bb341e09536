#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/stream_context.h"
#include "ops/window/registry.h"
#include "ops/window/resampling.h"

namespace recurra {
namespace {

// Empty if the input is omitted.
std::vector<double> numbers(PlanContext& ctx, int index, int input_count) {
  if (index >= input_count || !ctx.has_input(index) || ctx.view(index).elements() == 0) return {};
  if (ctx.view(index).elements() > int64_t{2} * Shape::kMaxRank) {
    fail(ctx.input_name(index), " has shape ", ctx.view(index).shape, ". Give values per axis.");
  }
  return to_doubles(ctx.value(index));
}

int64_t checked_size(double size) {
  if (!(size >= 0 && size < 0x1p53)) {
    fail("an axis would be resized to ", size, " positions. Check the scales or sizes.");
  }
  return static_cast<int64_t>(size);
}

// Resize, and Upsample, which is Resize as it was before opset 11.
class Resize final : public Op {
 public:
  explicit Resize(AttributeReader& attributes)
      : modern_(attributes.node().type == "Resize" && attributes.opset() >= 11) {
    sampling_.mode = read_choice<Sampling::Mode>(attributes, "mode",
                                                 {{"nearest", Sampling::kNearest},
                                                  {"linear", Sampling::kLinear},
                                                  {"cubic", Sampling::kCubic}});
    if (attributes.opset() < 9) scales_ = attributes.require<std::vector<double>>("scales");
    if (!modern_) return;
    sampling_.coordinates =
        read_choice<Sampling::Coordinates>(attributes, "coordinate_transformation_mode",
                                           {{"half_pixel", Sampling::kHalfPixel},
                                            {"half_pixel_symmetric", Sampling::kHalfPixelSymmetric},
                                            {"pytorch_half_pixel", Sampling::kPytorchHalfPixel},
                                            {"align_corners", Sampling::kAlignCorners},
                                            {"asymmetric", Sampling::kAsymmetric},
                                            {"tf_half_pixel_for_nn", Sampling::kTfHalfPixelForNn},
                                            {"tf_crop_and_resize", Sampling::kTfCropAndResize}});
    sampling_.rounding =
        read_choice<Sampling::Rounding>(attributes, "nearest_mode",
                                        {{"round_prefer_floor", Sampling::kRoundPreferFloor},
                                         {"round_prefer_ceil", Sampling::kRoundPreferCeil},
                                         {"floor", Sampling::kFloor},
                                         {"ceil", Sampling::kCeil}});
    sampling_.cubic_a = attributes.get<double>("cubic_coeff_a", -0.75);
    sampling_.antialias = attributes.flag("antialias");
    sampling_.exclude_outside = attributes.flag("exclude_outside");
    sampling_.extrapolation_value = attributes.get<double>("extrapolation_value", 0);
    axes_ = attributes.get<std::vector<int64_t>>("axes", {});
    policy_ = read_choice<Policy>(
        attributes, "keep_aspect_ratio_policy",
        {{"stretch", kStretch}, {"not_larger", kNotLarger}, {"not_smaller", kNotSmaller}});
  }

  void plan(PlanContext& ctx) const override {
    const std::vector<ResizeAxis> axes = changed_axes(ctx, ctx.input_count());
    const DType dtype = ctx.view(0).dtype;
    const bool rounds = sampling_.mode != Sampling::kNearest && is_integer(dtype);
    Operand y = rounds ? ctx.cast(ctx.view(0), DType::kFloat64) : ctx.view(0);
    for (const ResizeAxis& axis : axes) y = plan_resample(ctx, y, sampling_, axis);
    ctx.set_output(0, rounds ? ctx.cast(ctx.apply("Round", {y}), dtype) : y);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const std::vector<ResizeAxis> axes = changed_axes(ctx, gradients.input_count());
    Operand dx = gradients.of_output(0);
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      dx = plan_resample_gradient(ctx, dx, sampling_, *axis);
    }
    gradients.set(0, dx);
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.keeps_size() && !resamples(query), query.axis);
  }

  // Enlarging by a whole factor treats all frames alike, unless the corners are aligned.
  bool stream(StreamContext& ctx, const Node& node) const override {
    const int axis = ctx.time_axis(node, 0);
    if (!ctx.delays() || axis < 0) return false;
    const auto lengths = [axis, x = node.inputs[0], y = node.outputs[0]](const Probe& probe) {
      return std::pair(probe.types[x].shape[axis], probe.types[y].shape[axis]);
    };
    const auto [from, to] = lengths(ctx.probes()[0]);
    // Sizes, such as those of a skip, make a whole factor only for some lengths.
    const bool has_sizes = modern_ && policy_ == kStretch && ctx.follows_length(node, 3);
    const double scale =
        has_sizes ? static_cast<double>(to) / static_cast<double>(from)
                  : scale_along({TypedNode(ctx.graph(), ctx.probes()[0].types, node), 0, axis});
    const auto coordinates = sampling_.coordinates;
    if (!(scale > 1 && scale < kLongestCap) || scale != std::floor(scale) ||
        coordinates == Sampling::kAlignCorners || coordinates == Sampling::kTfCropAndResize) {
      return false;
    }
    if (!has_sizes) ctx.require_fixed(node, 1);
    const auto up = static_cast<int64_t>(scale);
    const bool is_centred =
        coordinates != Sampling::kAsymmetric && coordinates != Sampling::kTfHalfPixelForNn;
    const bool floors =
        sampling_.rounding == Sampling::kFloor || sampling_.rounding == Sampling::kByScale;
    const bool rounds = !floors && sampling_.rounding != Sampling::kCeil;
    const bool repeats = sampling_.mode == Sampling::kNearest && (floors || (is_centred && rounds));
    const int64_t wider = sampling_.mode == Sampling::kCubic ? up : 0;
    ctx.set_reach(node, 0,
                  {.up = up,
                   .back = 2 * up + wider,
                   .ahead = repeats ? 0 : wider + (is_centred ? (up + 1) / 2 : up),
                   .fewest_last = 1,
                   .holds_for = [=](const Probe& probe) {
                     return lengths(probe).second == up * lengths(probe).first;
                   }});
    ctx.emit(node);
    return true;
  }

 private:
  enum Policy : std::uint8_t { kStretch, kNotLarger, kNotSmaller };

  static std::vector<double> constant_list(const AxisQuery& query, int input) {
    const Tensor* given = query.node.constant(input);
    return given != nullptr ? to_doubles(*given) : std::vector<double>{};
  }

  /// 1 unless the node has constant scales.
  double scale_along(const AxisQuery& query) const {
    const int rank = query.from().rank();
    const int index = find_axis(axes_, axes_.empty() ? rank : std::ssize(axes_), query.axis, rank);
    const std::vector<double> scales =
        scales_.empty() ? constant_list(query, modern_ ? 2 : 1) : scales_;
    return index >= 0 && index < std::ssize(scales) ? scales[index] : 1;
  }

  // A crop moves positions without changing the size, and so does a scale near 1 on a short axis.
  bool resamples(const AxisQuery& query) const {
    const int rank = query.from().rank();
    const int64_t count = axes_.empty() ? rank : std::ssize(axes_);
    const int index = find_axis(axes_, count, query.axis, rank);
    if (index < 0) return false;
    if (scale_along(query) != 1) return true;
    if (sampling_.coordinates != Sampling::kTfCropAndResize) return false;
    const std::vector<double> roi = constant_list(query, 1);
    return std::ssize(roi) != 2 * count || roi[index] != 0 || roi[count + index] != 1;
  }

  std::vector<ResizeAxis> listed_axes(const Shape& x) const {
    std::vector<ResizeAxis> axes;
    for (int64_t i = 0; i < (axes_.empty() ? x.rank() : std::ssize(axes_)); ++i) {
      const int axis = normalize_axis(axes_.empty() ? i : axes_[i], x.rank());
      if (std::ranges::count(axes, axis, &ResizeAxis::axis) > 0) {
        fail("axes is ", axes_, ". Name each axis once.");
      }
      axes.push_back({.axis = axis, .input = x[axis]});
    }
    return axes;
  }

  static void set_scales(std::vector<ResizeAxis>& axes, const std::vector<double>& scales) {
    for (std::size_t i = 0; i < axes.size(); ++i) {
      if (!(scales[i] > 0)) fail("a scale is ", scales[i], ". Make it more than 0.");
      axes[i].scale = scales[i];
      // Rounded as the scale was, so that 10 * 0.7 makes 7.
      const double size = scales[i] * static_cast<double>(axes[i].input);
      axes[i].output = checked_size(size < 0x1p22 ? static_cast<float>(size) : size);
    }
  }

  void set_sizes(std::vector<ResizeAxis>& axes, const std::vector<double>& sizes) const {
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i].output = checked_size(sizes[i]);
      if (axes[i].input > 0) axes[i].scale = sizes[i] / static_cast<double>(axes[i].input);
    }
    if (policy_ == kStretch) return;
    const auto [least, most] = std::ranges::minmax(axes, {}, &ResizeAxis::scale);
    for (ResizeAxis& axis : axes) {
      axis.scale = policy_ == kNotLarger ? least.scale : most.scale;
      axis.output = checked_size(axis.scale * static_cast<double>(axis.input) + 0.5);
    }
  }

  std::vector<ResizeAxis> changed_axes(PlanContext& ctx, int input_count) const {
    if (!modern_ && input_count > 2) fail("this form takes X and scales. Remove the other inputs.");
    std::vector<ResizeAxis> axes = listed_axes(ctx.view(0).shape);
    const auto scales = scales_.empty() ? numbers(ctx, modern_ ? 2 : 1, input_count) : scales_;
    const auto sizes = numbers(ctx, 3, input_count);
    if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size()) {
      fail("there are ", scales.size(), " scales and ", sizes.size(), " sizes for ", axes.size(),
           " axes. Give one or the other, with a value for each axis.");
    }
    if (sizes.empty()) {
      set_scales(axes, scales);
    } else {
      set_sizes(axes, sizes);
    }
    if (sampling_.coordinates == Sampling::kTfCropAndResize) {
      const auto roi = numbers(ctx, 1, input_count);
      if (roi.size() != 2 * axes.size()) {
        fail("roi has ", roi.size(), " values. Give a start and an end for each of ", axes.size(),
             " axes.");
      }
      for (std::size_t i = 0; i < axes.size(); ++i) {
        axes[i].start = roi[i];
        axes[i].end = roi[axes.size() + i];
      }
    }
    std::erase_if(axes, [](const ResizeAxis& axis) {
      if (axis.input == 0 && axis.output > 0) {
        fail("axis ", axis.axis, " is empty, so it cannot grow. Feed at least one position.");
      }
      return axis.scale == 1 && axis.start == 0 && axis.end == 1;
    });
    // Along a late axis the work is element by element, so that goes while the tensor is small.
    std::ranges::sort(axes, {}, [](const ResizeAxis& axis) {
      return axis.scale < 1 ? axis.axis : 2 * Shape::kMaxRank - axis.axis;
    });
    return axes;
  }

  bool modern_;
  Sampling sampling_;
  std::vector<double> scales_;
  std::vector<int64_t> axes_;
  Policy policy_ = kStretch;
};

}  // namespace

void add_resize_ops(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "Resize",
                   .make = make<Resize>,
                   .kind = OpKind::kOther,
                   .roles = {kData, kSetting, kSetting, kNewShape},
                   .max_inputs = 4,
                   .gradients = kFirstInput});
  table.push_back({.type = "Upsample",
                   .make = make<Resize>,
                   .kind = OpKind::kOther,
                   .roles = {kData, kSetting},
                   .max_inputs = 2,
                   .gradients = kFirstInput});
}

}  // namespace recurra
