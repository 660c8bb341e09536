#include "ops/window/resampling.h"

#include <cmath>
#include <cstring>

#include "kernels/accumulate.h"
#include "kernels/isa.h"
#include "ops/shapes.h"
#include "ops/window/axis_pass.h"

namespace recurra {
namespace {

// The index of an output that takes the extrapolation value.
constexpr int64_t kOutside = -1;
constexpr int64_t kCachedBytes = 24 << 10;

// Which inputs each output mixes, and with what weights.
struct Filter {
  Sampling sampling;
  ResizeAxis axis;

  // Antialiasing widens the filter by the inverse of this.
  double sharpness() const { return sampling.antialias ? std::min(axis.scale, 1.0) : 1; }

  int64_t taps() const {
    if (sampling.mode == Sampling::kNearest) return 1;
    const double radius = sampling.mode == Sampling::kCubic ? 2 : 1;
    return 2 * static_cast<int64_t>(std::ceil(std::min(radius / sharpness(), 0x1p60)));
  }

  double source(int64_t position) const {
    const auto x = static_cast<double>(position);
    const auto input = static_cast<double>(axis.input);
    const auto output = static_cast<double>(axis.output);
    const double centred = (x + 0.5) / axis.scale - 0.5;
    switch (sampling.coordinates) {
      case Sampling::kHalfPixel:
        return centred;
      case Sampling::kHalfPixelSymmetric:
        return centred + (input - output / axis.scale) / 2;
      case Sampling::kPytorchHalfPixel:
        return output > 1 ? centred : 0;
      case Sampling::kAlignCorners:
        return output > 1 ? x * (input - 1) / (output - 1) : 0;
      case Sampling::kAsymmetric:
        return x / axis.scale;
      case Sampling::kTfHalfPixelForNn:
        return (x + 0.5) / axis.scale;
      case Sampling::kTfCropAndResize:
        break;
    }
    const double length = (axis.end - axis.start) * (input - 1);
    return axis.start * (input - 1) + (output > 1 ? x * length / (output - 1) : length / 2);
  }

  double rounded(double at) const {
    // Scales are float32: a position that only their rounding keeps off a boundary lies on it.
    if (at < 0x1p16) at = static_cast<float>(at + 1) - 1.0;
    switch (sampling.rounding) {
      case Sampling::kRoundPreferFloor:
        return std::ceil(at - 0.5);
      case Sampling::kRoundPreferCeil:
        return std::floor(at + 0.5);
      case Sampling::kFloor:
        return std::floor(at);
      case Sampling::kCeil:
        return std::ceil(at);
      case Sampling::kByScale:
        break;
    }
    return axis.scale < 1 ? std::ceil(at) : std::floor(at);
  }

  double weight(double distance) const {
    const double d = std::abs(distance) * sharpness();
    const double a = sampling.cubic_a;
    if (sampling.mode == Sampling::kLinear) return std::max(1 - d, 0.0);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  void fill(int64_t* indices, double* weights) const {
    const int64_t count = taps();
    const auto last = static_cast<double>(axis.input - 1);
    for (int64_t position = 0; position < axis.output; ++position) {
      int64_t* index = indices + position * count;
      double* share = weights + position * count;
      const double at = source(position);
      if (sampling.coordinates == Sampling::kTfCropAndResize && !(at >= 0 && at <= last)) {
        index[0] = kOutside;
      } else if (sampling.mode == Sampling::kNearest) {
        index[0] = static_cast<int64_t>(std::clamp(rounded(at), 0.0, last));
        share[0] = 1;
      } else {
        double total = 0;
        double from = std::floor(at) + 1 - static_cast<double>(count) / 2;
        for (int64_t tap = 0; tap < count; ++tap, ++from) {
          const double inside = std::clamp(from, 0.0, last);
          index[tap] = static_cast<int64_t>(inside);
          share[tap] = sampling.exclude_outside && inside != from ? 0 : weight(from - at);
          total += share[tap];
        }
        for (int64_t tap = 0; total != 0 && tap < count; ++tap) share[tap] /= total;
      }
    }
  }
};

// x is [count, inputs, inner] and y [count, outputs, inner].
struct Planes {
  const int64_t* indices;
  const double* weights;
  int64_t taps;
  int64_t count;
  int64_t inputs;
  int64_t outputs;
  int64_t inner;
};

using PlaneKernel = void (*)(const Planes& planes, const void* from, const void* outside, void* to);

template <int kBytes>
void pick(const Planes& given, const void* from, const void* outside, void* to) {
  const Planes p = given;
  const int64_t row_bytes = p.inner * kBytes;
  const auto* x = static_cast<const char*>(from);
  auto* y = static_cast<char*>(to);
  for (int64_t plane = 0; plane < p.count; ++plane, x += p.inputs * row_bytes) {
    for (int64_t o = 0; o < p.outputs; ++o, y += row_bytes) {
      const int64_t index = p.indices[o];
      if (index == kOutside) {
        for (int64_t i = 0; i < row_bytes; i += kBytes) std::memcpy(y + i, outside, kBytes);
      } else if (row_bytes == kBytes) {
        std::memcpy(y, x + index * kBytes, kBytes);
      } else {
        std::memcpy(y, x + index * row_bytes, row_bytes);
      }
    }
  }
}

// y = first * a + second * b, in pieces of a fixed length, which the compiler makes vectors of.
template <class T>
void blend(const T* __restrict a, T first, const T* __restrict b, T second, int64_t count,
           T* __restrict y) {
  constexpr int kPiece = 4;
  int64_t i = 0;
  for (; i + kPiece <= count; i += kPiece) {
    for (int lane = 0; lane < kPiece; ++lane)
      y[i + lane] = a[i + lane] * first + b[i + lane] * second;
  }
  for (; i < count; ++i) y[i] = a[i] * first + b[i] * second;
}

// An output at a time, in all the planes. There are at least two taps.
template <class T>
void mix(const Planes& given, const void* from, const void* outside, void* to) {
  const auto add_scaled = kernels<AccumulateKernels<T>>().add_scaled;
  const Planes p = given;
  for (int64_t o = 0; o < p.outputs; ++o) {
    const int64_t* index = p.indices + o * p.taps;
    const double* weight = p.weights + o * p.taps;
    const auto each_plane = [&](const auto& body) {
      const auto* x = static_cast<const T*>(from);
      auto* y = static_cast<T*>(to) + o * p.inner;
      for (int64_t i = 0; i < p.count; ++i, x += p.inputs * p.inner, y += p.outputs * p.inner)
        body(x, y);
    };
    if (index[0] == kOutside) {
      each_plane(
          [&](const T* /*x*/, T* y) { std::fill_n(y, p.inner, *static_cast<const T*>(outside)); });
      continue;
    }
    const int64_t a = index[0] * p.inner;
    const int64_t b = index[1] * p.inner;
    const auto first = static_cast<T>(weight[0]);
    const auto second = static_cast<T>(weight[1]);
    if (p.inner == 1) {
      each_plane([&](const T* x, T* y) { *y = x[a] * first + x[b] * second; });
    } else {
      each_plane([&](const T* x, T* y) { blend(x + a, first, x + b, second, p.inner, y); });
    }
    for (int64_t tap = 2; tap < p.taps; ++tap) {
      const int64_t at = index[tap] * p.inner;
      const auto share = static_cast<T>(weight[tap]);
      if (p.inner == 1) {
        each_plane([&](const T* x, T* y) { *y += x[at] * share; });
      } else {
        each_plane([&](const T* x, T* y) { add_scaled(x + at, share, p.inner, y); });
      }
    }
  }
}

// The transpose: from y, added to x.
template <class T>
void spread(const Planes& p, const void* from, const void* /*outside*/, void* to) {
  const auto add_scaled = kernels<AccumulateKernels<T>>().add_scaled;
  const auto* y = static_cast<const T*>(from);
  for (int64_t plane = 0; plane < p.count; ++plane) {
    for (int64_t o = 0; o < p.outputs; ++o, y += p.inner) {
      if (p.indices[o * p.taps] == kOutside) continue;
      for (int64_t tap = o * p.taps; tap < (o + 1) * p.taps; ++tap) {
        T* x = static_cast<T*>(to) + (plane * p.inputs + p.indices[tap]) * p.inner;
        const auto weight = static_cast<T>(p.weights[tap]);
        if (p.inner == 1) {
          *x += *y * weight;
        } else {
          add_scaled(y, weight, p.inner, x);
        }
      }
    }
  }
}

void plan_planes(PlanContext& ctx, const Filter& filter, PlaneKernel kernel, const Operand& from,
                 const Operand& to) {
  if (from.elements() == 0 || to.elements() == 0) return;
  const int at = filter.axis.axis;
  const Shape table{filter.axis.output, filter.taps()};
  const Operand indices = ctx.allocate(DType::kInt64, table);
  const Operand weights = ctx.allocate(DType::kFloat64, table);
  const AxisPass pass(ctx, from.shape, at, static_cast<double>(table.elements()));
  const int64_t from_bytes = from.shape[at] * pass.inner * size_of(from.dtype);
  const int64_t to_bytes = to.shape[at] * pass.inner * size_of(to.dtype);
  ctx.step(
      {ctx.dense(from), ctx.scalar(filter.sampling.extrapolation_value, from.dtype)},
      {to, indices, weights}, [=](const StepArgs& args) {
        filter.fill(args.out<int64_t>(1), args.out<double>(2));
        // So few planes at a time that they stay in the first-level cache.
        const int64_t most = std::clamp<int64_t>(kCachedBytes / (from_bytes + to_bytes), 1, 64);
        pass.for_each_block([&](int64_t first, int64_t count) {
          for (int64_t i = first; i < first + count; i += most) {
            kernel({args.out<int64_t>(1), args.out<double>(2), filter.taps(),
                    std::min(most, first + count - i), filter.axis.input, filter.axis.output,
                    pass.inner},
                   args.in<char>(0) + i * from_bytes, args.in(1), args.out<char>(0) + i * to_bytes);
          }
        });
      });
}

}  // namespace

Operand plan_resample(PlanContext& ctx, const Operand& x, const Sampling& sampling,
                      const ResizeAxis& axis) {
  const Operand y = ctx.allocate(x.dtype, resized(x.shape, axis.axis, axis.output));
  const int64_t bytes = size_of(x.dtype);
  PlaneKernel kernel = bytes == 1 ? pick<1> : bytes == 2 ? pick<2> : bytes == 4 ? pick<4> : pick<8>;
  if (sampling.mode != Sampling::kNearest) {
    dispatch_float(x.dtype, [&]<class T>() { kernel = mix<T>; });
  }
  plan_planes(ctx, {sampling, axis}, kernel, x, y);
  return y;
}

Operand plan_resample_gradient(PlanContext& ctx, const Operand& dy, const Sampling& sampling,
                               const ResizeAxis& axis) {
  const Operand dx = ctx.zeros(dy.dtype, resized(dy.shape, axis.axis, axis.input));
  dispatch_float(dy.dtype,
                 [&]<class T>() { plan_planes(ctx, {sampling, axis}, spread<T>, dy, dx); });
  return dx;
}

}  // namespace recurra
