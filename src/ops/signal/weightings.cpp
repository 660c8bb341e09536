// Windows and the mel filter bank, which follow from a few numbers.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "ops/arguments.h"
#include "ops/signal/fourier.h"
#include "ops/signal/registry.h"

namespace recurra {
namespace {

class Weighting : public Op {
 public:
  explicit Weighting(AttributeReader& attributes)
      : dtype_(dtype_from_onnx(attributes.get<int64_t>("output_datatype", 1))) {}

  int follow_axis(const AxisQuery& /*query*/) const final { return kMixedAxis; }

 protected:
  /// `fill` gets zeros of this shape.
  template <class Fill>
  void give(PlanContext& ctx, const Shape& shape, const Fill& fill) const {
    const Operand weights = ctx.zeros(DType::kFloat64, shape);
    ctx.step({}, {weights}, [=](const StepArgs& args) { fill(args.out<double>(0)); });
    ctx.set_output(0, ctx.cast(weights, dtype_));
  }

 private:
  DType dtype_;
};

/// a[0] - a[1] cos(x) + a[2] cos(2x), over one turn of x.
class CosineWindow : public Weighting {
 public:
  CosineWindow(AttributeReader& attributes, const std::array<double, 3>& terms)
      : Weighting(attributes), terms_(terms), is_periodic_(attributes.flag("periodic", true)) {}

  void plan(PlanContext& ctx) const final {
    const int64_t size = size_input(ctx, 0, 0);
    const auto period = static_cast<double>(is_periodic_ ? size : size - 1);
    give(ctx, {size}, [=, a = terms_](double* window) {
      for (int64_t index = 0; index < size; ++index) {
        // A symmetric window of one element is its peak.
        const double x =
            std::numbers::pi * (period == 0 ? 1 : 2 * static_cast<double>(index) / period);
        window[index] = a[0] - a[1] * std::cos(x) + a[2] * std::cos(2 * x);
      }
    });
  }

 private:
  std::array<double, 3> terms_;
  bool is_periodic_;
};

struct HannWindow final : CosineWindow {
  explicit HannWindow(AttributeReader& attributes) : CosineWindow(attributes, {0.5, 0.5, 0}) {}
};

struct BlackmanWindow final : CosineWindow {
  explicit BlackmanWindow(AttributeReader& attributes)
      : CosineWindow(attributes, {0.42, 0.5, 0.08}) {}
};

struct HammingWindow final : CosineWindow {
  explicit HammingWindow(AttributeReader& attributes)
      : CosineWindow(attributes, attributes.opset() < 29
                                     ? std::array<double, 3>{25.0 / 46, 21.0 / 46, 0}
                                     : std::array<double, 3>{attributes.get("alpha", 0.54),
                                                             attributes.get("beta", 0.46), 0}) {}
};

/// ONNX's triangles, whose corners are rounded down to bins.
class MelWeightMatrix final : public Weighting {
  enum Input : std::uint8_t { kBands, kLength, kRate, kLowest, kHighest };

 public:
  using Weighting::Weighting;

  void plan(PlanContext& ctx) const override {
    const int64_t bands = size_input(ctx, kBands, 0);
    const int64_t length = size_input(ctx, kLength);
    const int64_t rate = size_input(ctx, kRate);
    const int64_t bins = length / 2 + 1;
    const auto bin_of = [=](double hertz) {
      return std::floor(static_cast<double>(length + 1) * hertz / static_cast<double>(rate));
    };
    const auto edge = [&](Input input) {
      scalar_view(ctx, input);
      return to_doubles(ctx.value(input))[0];
    };
    const double lowest = edge(kLowest);
    const double highest = edge(kHighest);
    const double first = std::log1p(lowest / kKneeHertz);
    const double step = (std::log1p(highest / kKneeHertz) - first) / static_cast<double>(bands + 2);
    const auto corner = [=](int64_t index) {
      return bin_of(kKneeHertz * std::expm1(first + step * static_cast<double>(index)));
    };
    if (!(lowest >= 0 && lowest <= highest && corner(bands + 1) <= static_cast<double>(bins) &&
          corner(bands) < static_cast<double>(bins))) {
      fail("its edges are ", lowest, " and ", highest, " Hz, at a sample rate of ", rate,
           ". Give rising ones, from 0 to half that rate.");
    }
    give(ctx, {bins, bands}, [=](double* weights) {
      for (int64_t band = 0; band < bands; ++band) {
        const double left = corner(band);
        const double peak = corner(band + 1);
        const double right = corner(band + 2);
        for (auto bin = static_cast<int64_t>(left); bin < static_cast<int64_t>(right); ++bin) {
          const auto at = static_cast<double>(bin);
          weights[bin * bands + band] =
              at < peak ? (at - left) / (peak - left) : (right - at) / (right - peak);
        }
        weights[static_cast<int64_t>(peak) * bands + band] = 1;
      }
    });
  }

 private:
  static constexpr double kKneeHertz = 700;
};

template <class T>
OpDef weighting_row(std::string_view type, int inputs) {
  return {.type = type,
          .make = make<T>,
          .kind = OpKind::kOther,
          .roles = {InputRole::kSetting},
          .min_inputs = inputs,
          .max_inputs = inputs,
          .keeps_half = true};
}

}  // namespace

void add_weighting_ops(OpTable& table) {
  table.push_back(weighting_row<BlackmanWindow>("BlackmanWindow", 1));
  table.push_back(weighting_row<HammingWindow>("HammingWindow", 1));
  table.push_back(weighting_row<HannWindow>("HannWindow", 1));
  table.push_back(weighting_row<MelWeightMatrix>("MelWeightMatrix", 5));
}

}  // namespace recurra
