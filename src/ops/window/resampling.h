#pragma once

#include "ops/plan_context.h"

namespace recurra {

/// How Resize samples; the names are ONNX's.
struct Sampling {
  enum Mode : std::uint8_t { kNearest, kLinear, kCubic };
  enum Coordinates : std::uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kTfHalfPixelForNn,
    kTfCropAndResize,
  };
  /// kByScale is the rule before opset 11: down when enlarging, up when shrinking.
  enum Rounding : std::uint8_t { kRoundPreferFloor, kRoundPreferCeil, kFloor, kCeil, kByScale };

  Mode mode = kNearest;
  Coordinates coordinates = kAsymmetric;
  Rounding rounding = kByScale;
  double cubic_a = -0.75;
  bool antialias = false;
  bool exclude_outside = false;
  double extrapolation_value = 0;
};

struct ResizeAxis {
  int axis = 0;
  int64_t input = 0;
  int64_t output = 0;
  double scale = 1;
  /// The region of interest, as shares of the axis.
  double start = 0;
  double end = 1;
};

/// Resizes one axis. Only kNearest takes other types than float32 and float64.
Operand plan_resample(PlanContext& ctx, const Operand& x, const Sampling& sampling,
                      const ResizeAxis& axis);
Operand plan_resample_gradient(PlanContext& ctx, const Operand& dy, const Sampling& sampling,
                               const ResizeAxis& axis);

}  // namespace recurra
