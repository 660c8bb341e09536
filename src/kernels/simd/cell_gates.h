#pragma once

// The two ways in which the cell kernels treat a gate. Each has, for the activation in slot kSlot:
//   apply   the value            keep     what backward needs, given input and value
//   value   the value again      chain    a gradient, from the value's back to the input's
//   begin   the value but for what two can share when they are multiplied; `value()` ends it

#include "kernels/cell.h"
#include "kernels/simd/double_math.h"
#include "kernels/simd/math.h"
#include "kernels/simd/rounded_math.h"

namespace recurra::RECURRA_ISA {

/// ONNX's three activations. An RNN's only one is its kF.
enum Slot : std::uint8_t { kF, kG, kH };

[[gnu::always_inline]] inline Floats sigmoid_as(bool accurate, Floats x) {
  return accurate ? 1.0F / (1.0F + rounded_exp(-x)) : sigmoid(x);
}
[[gnu::always_inline]] inline Floats tanh_as(bool accurate, Floats x) {
  return accurate ? rounded_tanh(x) : tanh(x);
}

/// Stands in for a Quotient where the value is whole.
template <class T>
struct WholeValue {
  Vec<T> whole;

  Vec<T> value() const { return whole; }
  WholeValue operator*(const WholeValue& other) const { return {whole * other.whole}; }
};

/// For CellRule::plain.
template <CellKind kKind, bool kAccurate>
struct PlainGates {
  static constexpr bool kPlain = true;
  static constexpr bool is_sigmoid(Slot slot) { return slot == kF && kKind != CellKind::kRnn; }

  template <Slot kSlot>
  [[gnu::always_inline]] auto begin(Floats x) const {
    if constexpr (kAccurate) {
      return WholeValue<float>{is_sigmoid(kSlot) ? sigmoid_as(true, x) : tanh_as(true, x)};
    } else {
      return is_sigmoid(kSlot) ? sigmoid_quotient(x) : tanh_quotient(x);
    }
  }
  template <Slot kSlot>
  [[gnu::always_inline]] Floats apply(Floats x) const {
    return begin<kSlot>(x).value();
  }
  Floats keep(Floats /*x*/, Floats y) const { return y; }
  template <Slot kSlot>
  Floats value(Floats kept) const {
    return kept;
  }
  template <Slot kSlot>
  Floats chain(Floats /*kept*/, Floats y, Floats gradient) const {
    return is_sigmoid(kSlot) ? gradient * (1.0F - y) * y : gradient * (1.0F - y * y);
  }
};

/// Applies a libm function in double to each lane, and rounds once.
template <class T>
[[gnu::noinline]] Vec<T> each_lane(double (*function)(double), Vec<T> x) {
  for (int lane = 0; lane < kLanesOf<T>; ++lane) x[lane] = static_cast<T>(function(x[lane]));
  return x;
}

/// For any rule. It keeps a gate's input, from which every activation's slope follows.
template <class T>
struct GeneralGates {
  static constexpr bool kPlain = false;
  using Kind = CellActivation::Kind;
  using V = Vec<T>;

  const CellRule* rule;

  template <Slot kSlot>
  V apply(V x) const {
    return activate(rule->activations[kSlot], clips(kSlot) ? clipped(x) : x);
  }
  template <Slot kSlot>
  WholeValue<T> begin(V x) const {
    return {apply<kSlot>(x)};
  }
  V keep(V x, V /*y*/) const { return x; }
  template <Slot kSlot>
  V value(V kept) const {
    return apply<kSlot>(kept);
  }
  template <Slot kSlot>
  V chain(V x, V y, V gradient) const {
    const V inner = differentiate(rule->activations[kSlot], x, y, gradient);
    return clips(kSlot) ? (clipped(x) == x ? inner : inner * T{0}) : inner;
  }

 private:
  // As in ONNX Runtime, the cell state is not clipped on its way to the output.
  bool clips(Slot slot) const { return slot != kH && rule->clip != 0; }
  V clipped(V x) const {
    const auto bound = static_cast<T>(rule->clip);
    return clamped(x, -bound, bound);
  }

  V logistic(V x) const {
    if constexpr (sizeof(T) == 4) {
      return sigmoid_as(rule->accurate, x);
    } else {
      return double_sigmoid(x);
    }
  }
  V hyperbolic(V x) const {
    if constexpr (sizeof(T) == 4) {
      return tanh_as(rule->accurate, x);
    } else {
      return double_tanh(x);
    }
  }

  [[gnu::noinline]] V activate(const CellActivation& activation, V x) const {
    const auto alpha = static_cast<T>(activation.alpha);
    const auto beta = static_cast<T>(activation.beta);
    const V zero = {};
    switch (activation.kind) {
      case Kind::kSigmoid:
        return logistic(x);
      case Kind::kTanh:
        return hyperbolic(x);
      case Kind::kRelu:
        return at_least(x, zero);
      case Kind::kAffine:
        return alpha * x + beta;
      case Kind::kLeakyRelu:
        return x < zero ? alpha * x : x;
      case Kind::kThresholdedRelu:
        return x <= alpha ? zero : x;
      case Kind::kScaledTanh:
        return alpha * hyperbolic(beta * x);
      case Kind::kHardSigmoid:
        return clamped<T>(alpha * x + beta, 0, 1);
      case Kind::kElu:
        return x < zero ? alpha * each_lane<T>([](double v) { return __builtin_expm1(v); }, x) : x;
      case Kind::kSoftsign: {
        const V bounded = clamped(x, T{-1e30F}, T{1e30F});
        return bounded / (T{1} + at_least(bounded, -bounded));
      }
      case Kind::kSoftplus:
        return at_least(x, zero) +
               each_lane<T>(
                   [](double v) { return __builtin_log1p(__builtin_exp(-__builtin_fabs(v))); }, x);
    }
    return x;
  }

  [[gnu::noinline]] V differentiate(const CellActivation& activation, V x, V y, V gradient) const {
    const auto alpha = static_cast<T>(activation.alpha);
    const auto beta = static_cast<T>(activation.beta);
    const V zero = {};
    switch (activation.kind) {
      case Kind::kSigmoid:
        return gradient * (T{1} - y) * y;
      case Kind::kTanh:
        return gradient * (T{1} - y * y);
      case Kind::kRelu:
        return x <= zero ? zero : gradient;
      case Kind::kAffine:
        return gradient * alpha;
      case Kind::kLeakyRelu:
        return x <= zero ? gradient * alpha : gradient;
      case Kind::kThresholdedRelu:
        return x <= alpha ? zero : gradient;
      case Kind::kScaledTanh: {
        const V inner = hyperbolic(beta * x);
        return gradient * (alpha * beta) * (T{1} - inner * inner);
      }
      case Kind::kHardSigmoid:
        return ((y <= zero) | (y >= T{1})) ? zero : gradient * alpha;
      case Kind::kElu:
        return x <= zero ? gradient * (y + alpha) : gradient;
      case Kind::kSoftsign: {
        const V slope_root = T{1} / (T{1} + at_least(x, -x));
        return gradient * slope_root * slope_root;
      }
      case Kind::kSoftplus:
        return gradient * logistic(x);
    }
    return gradient;
  }
};

/// Calls Kernel<kind>::run(step, gates) with the rule's kind, and the gates that suit it.
template <template <CellKind> class Kernel, template <class> class Step, class T>
void run_by_rule(const Step<T>& step) {
  const auto run = [&]<CellKind kKind>() {
    if constexpr (sizeof(T) == 4) {
      if (step.rule->plain) {
        if (step.rule->accurate) {
          Kernel<kKind>::run(step, PlainGates<kKind, true>{});
        } else {
          Kernel<kKind>::run(step, PlainGates<kKind, false>{});
        }
        return;
      }
    }
    Kernel<kKind>::run(step, GeneralGates<T>{step.rule});
  };
  switch (step.rule->kind) {
    case CellKind::kRnn:
      return run.template operator()<CellKind::kRnn>();
    case CellKind::kGru:
      return run.template operator()<CellKind::kGru>();
    case CellKind::kLstm:
      return run.template operator()<CellKind::kLstm>();
  }
}

/// Where each of a rule's gates starts in a row.
struct GateOffsets {
  int64_t at[4];

  GateOffsets(const CellRule& rule, int64_t padded)
      : at{rule.gate_at[0] * padded, rule.gate_at[1] * padded, rule.gate_at[2] * padded,
           rule.gate_at[3] * padded} {}
};

}  // namespace recurra::RECURRA_ISA
