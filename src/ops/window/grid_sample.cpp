// Reads an image at given points, as the rectifier before a text recogniser does.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/interrupt.h"
#include "ops/arguments.h"
#include "ops/math/split_work.h"
#include "ops/shapes.h"
#include "ops/window/registry.h"

namespace recurra {
namespace {

constexpr int kMostGridAxes = 3;

/// The pixels that one point reads.
template <class T>
struct GridTaps {
  struct Tap {
    int64_t offset;
    T weight;
    /// How the weight changes with each of the point's coordinates.
    std::array<T, kMostGridAxes> slopes;
  };

  std::span<const Tap> all() const { return std::span(taps).first(count); }

  /// Several channels at a time, which share the loop over the taps.
  void sample(const T* plane, int64_t channels, int64_t pixels, T* result, int64_t points) const {
    const auto some = [&]<int kCount>() {
      for (; channels >= kCount; channels -= kCount, plane += kCount * pixels) {
        std::array<T, kCount> sums{};
        for (const Tap& tap : all()) {
#pragma GCC unroll 8
          for (int i = 0; i < kCount; ++i) sums[i] += tap.weight * plane[i * pixels + tap.offset];
        }
#pragma GCC unroll 8
        for (int i = 0; i < kCount; ++i, result += points) *result = sums[i];
      }
    };
    if constexpr (sizeof(T) == 4) some.template operator()<8>();
    some.template operator()<1>();
  }

  // Four along each axis, for the cubic mode.
  std::array<Tap, std::size_t{1} << 2 * kMostGridAxes> taps;
  int count = 0;
};

/// How a point's coordinates, from -1 to 1 and the last axis first, pick pixels.
struct GridRule {
  enum class Outside : std::uint8_t { kZeros, kBorder, kReflection };

  /// The pixel that stands at this position of an axis, or -1 for a zero.
  int64_t pixel(int64_t position, int64_t size) const {
    if (position >= 0 && position < size) return position;
    if (outside == Outside::kZeros) return -1;
    if (outside == Outside::kBorder || size == 1) return position < 0 ? 0 : size - 1;
    const int64_t period = 2 * (aligns_corners ? size - 1 : size);
    const int64_t phase = (position % period + period) % period;
    return phase < size ? phase : period - phase - (aligns_corners ? 0 : 1);
  }

  /// The weight of a pixel that lies `distance` before the point, and its derivative by that.
  template <class T>
  std::array<T, 2> weigh(T distance, bool is_before) const {
    constexpr T kA = -0.75;
    const T d = std::abs(distance);
    const T sign = is_before ? 1 : -1;
    if (width == 1) return {1, 0};
    if (width == 2) return {1 - d, -sign};
    if (d <= 1)
      return {((kA + 2) * d - (kA + 3)) * d * d + 1, sign * (3 * (kA + 2) * d - 2 * (kA + 3)) * d};
    return {kA * (((d - 5) * d + 8) * d - 4), sign * kA * ((3 * d - 10) * d + 8)};
  }

  template <class T>
  T scale_of(int64_t size) const {
    return static_cast<T>(aligns_corners ? size - 1 : size) / 2;
  }

  template <class T>
  T place_of(T coordinate, int64_t size) const {
    return (coordinate + 1) * scale_of<T>(size) - static_cast<T>(aligns_corners ? 0 : 0.5);
  }

  /// For the usual case, the linear mode in a plane. False for a point near an edge.
  template <class T>
  bool find_in_plane(const T* point, int64_t rows, int64_t columns, GridTaps<T>& found) const {
    const T x = place_of(point[0], columns);
    const T y = place_of(point[1], rows);
    // How far it lies within the outer pixels' centres.
    const T margin = std::min(std::min(x, static_cast<T>(columns - 1) - x),
                              std::min(y, static_cast<T>(rows - 1) - y));
    found.count = 0;
    if (std::isnan(x + y)) return false;
    if (margin <= 0) return margin < -1 && outside == Outside::kZeros;
    const auto left = static_cast<int64_t>(x);
    const auto top = static_cast<int64_t>(y);
    const T across = x - static_cast<T>(left);
    const T down = y - static_cast<T>(top);
    const auto add = [&](int64_t offset, T weight) {
      auto& tap = found.taps[found.count++];
      tap.offset = top * columns + left + offset;
      tap.weight = weight;
    };
    add(0, (1 - across) * (1 - down));
    add(1, across * (1 - down));
    add(columns, (1 - across) * down);
    add(columns + 1, across * down);
    return true;
  }

  template <bool kSlopes, class T>
  void find(const T* point, const Shape& image, GridTaps<T>& found) const {
    const int axes = image.rank();
    if (!kSlopes && width == 2 && axes == 2 && find_in_plane(point, image[0], image[1], found))
      return;
    constexpr T kFarthest = 1e15;
    found.taps[0] = {0, 1, {}};
    found.count = 1;
    int64_t stride = 1;
    for (int coordinate = 0; coordinate < axes; ++coordinate) {
      const int64_t size = image[axes - 1 - coordinate];
      const T scale = scale_of<T>(size);
      const T x = place_of(point[coordinate], size);
      const T whole = std::isnan(x) ? 0 : width == 1 ? std::nearbyint(x) : std::floor(x);
      const auto base = static_cast<int64_t>(std::clamp(whole, -kFarthest, kFarthest));
      const int earlier = found.count;
      std::array<std::array<T, 2>, 4> weights{};
      std::array<int64_t, 4> pixels{};
      int kept = 0;
      for (int step = -(width - 1) / 2; step <= width / 2; ++step) {
        pixels[kept] = pixel(base + step, size);
        weights[kept] = weigh(x - whole - static_cast<T>(step), step <= 0);
        kept += pixels[kept] >= 0 ? 1 : 0;
      }
      found.count = earlier * kept;
      // The taps so far are the first of those to come, and so are overwritten last.
      for (int step = kept - 1; step >= 0; --step) {
        const auto [weight, slope] = weights[step];
        for (int index = 0; index < earlier; ++index) {
          const auto& old = found.taps[index];
          auto& tap = found.taps[step * earlier + index];
          if constexpr (kSlopes) {
            for (int axis = 0; axis < coordinate; ++axis)
              tap.slopes[axis] = old.slopes[axis] * weight;
            tap.slopes[coordinate] = old.weight * slope * scale;
          }
          tap.weight = old.weight * weight;
          tap.offset = old.offset + pixels[step] * stride;
        }
      }
      stride *= size;
    }
  }

  /// Pixels along each axis.
  int width;
  Outside outside;
  bool aligns_corners;
};

class GridSample final : public Op {
  enum Input : std::uint8_t { kImage, kGrid };
  using Outside = GridRule::Outside;

 public:
  explicit GridSample(AttributeReader& attributes)
      : rule_{attributes.opset() < 20
                  ? read_choice<int>(attributes, "mode",
                                     {{"bilinear", 2}, {"nearest", 1}, {"bicubic", 4}})
                  : read_choice<int>(attributes, "mode",
                                     {{"linear", 2}, {"nearest", 1}, {"cubic", 4}}),
              read_choice<Outside>(attributes, "padding_mode",
                                   {{"zeros", Outside::kZeros},
                                    {"border", Outside::kBorder},
                                    {"reflection", Outside::kReflection}}),
              attributes.flag("align_corners")} {}

  void plan(PlanContext& ctx) const override {
    const Sizes n = measure(ctx);
    const Operand x = ctx.input(kImage);
    const Operand grid = ctx.dense(ctx.cast(ctx.view(kGrid), x.dtype));
    const Operand y = ctx.output(0, x.dtype, join_shapes({n.batch, n.channels}, n.places));
    constexpr double kTapWork = 16;
    const math::SplitWork work(
        ctx, n.batch * n.points,
        kTapWork * std::pow(rule_.width, n.image.rank()) * static_cast<double>(n.channels));
    dispatch_float(x.dtype, [&]<class T>() {
      ctx.step({x, grid}, {y}, [=, rule = rule_](const StepArgs& args) {
        work.run([&](int64_t begin, int64_t end) {
          GridTaps<T> taps;
          for (int64_t item = begin; item < end; ++item) {
            rule.find<false>(args.in<T>(1) + item * n.image.rank(), n.image, taps);
            const int64_t first = item / n.points * n.channels;
            taps.sample(args.in<T>(0) + first * n.pixels, n.channels, n.pixels,
                        args.out<T>(0) + first * n.points + item % n.points, n.points);
          }
        });
      });
    });
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Sizes n = measure(ctx);
    const Operand x = ctx.input(kImage);
    const Operand grid = ctx.dense(ctx.cast(ctx.view(kGrid), x.dtype));
    const Operand dy = ctx.dense(gradients.of_output(0));
    const Operand dx = ctx.zeros(x.dtype, x.shape);
    const Operand d_grid = ctx.zeros(x.dtype, grid.shape);
    dispatch_float(x.dtype, [&]<class T>() {
      ctx.step({x, grid, dy}, {dx, d_grid}, [=, rule = rule_](const StepArgs& args) {
        GridTaps<T> taps;
        const int axes = n.image.rank();
        for (int64_t item = 0; item < n.batch * n.points; ++item) {
          check_interrupt();
          rule.find<true>(args.in<T>(1) + item * axes, n.image, taps);
          for (int64_t channel = 0; channel < n.channels; ++channel) {
            const int64_t plane = item / n.points * n.channels + channel;
            const T given = args.in<T>(2)[plane * n.points + item % n.points];
            for (const auto& tap : taps.all()) {
              const int64_t at = plane * n.pixels + tap.offset;
              args.out<T>(0)[at] += given * tap.weight;
              for (int axis = 0; axis < axes; ++axis)
                args.out<T>(1)[item * axes + axis] += given * args.in<T>(0)[at] * tap.slopes[axis];
            }
          }
        }
      });
    });
    gradients.set(kImage, dx);
    gradients.set(kGrid, ctx.cast(d_grid, ctx.view(kGrid).dtype));
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.axis == 0) return 0;
    if (query.input == kImage) return keep_if(query.axis == 1, 1);
    return keep_if(query.axis + 1 < query.from().rank(), query.axis + 1);
  }

 private:
  struct Sizes {
    int64_t batch;
    int64_t channels;
    Shape image;
    Shape places;
    int64_t pixels = image.elements();
    int64_t points = places.elements();
  };

  static Sizes measure(const PlanContext& ctx) {
    const Shape x = ctx.view(kImage).shape;
    const Shape grid = ctx.view(kGrid).shape;
    if (x.rank() < 3 || x.rank() > 2 + kMostGridAxes || grid.rank() != x.rank() ||
        grid[0] != x[0] || grid.back() != x.rank() - 2 ||
        sub_shape(x, 2, x.rank()).elements() == 0) {
      fail("the image has shape ", x, " and the grid ", grid, ". Give pixels along 1 to ",
           kMostGridAxes,
           " axes, and for each row of the batch points with a coordinate for each axis.");
    }
    require_wide_float(ctx.view(kGrid).dtype);
    return {x[0], x[1], sub_shape(x, 2, x.rank()), sub_shape(grid, 1, grid.rank() - 1)};
  }

  GridRule rule_;
};

}  // namespace

void add_grid_sample_op(OpTable& table) {
  table.push_back({.type = "GridSample",
                   .make = make<GridSample>,
                   .kind = OpKind::kOther,
                   .roles = {InputRole::kData},
                   .min_inputs = 2,
                   .max_inputs = 2,
                   .gradients = kAllInputs});
}

}  // namespace recurra
