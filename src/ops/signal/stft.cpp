#include <algorithm>

#include "ops/arguments.h"
#include "ops/signal/fourier.h"
#include "ops/signal/overlap_add.h"
#include "ops/signal/registry.h"
#include "ops/window/window_stream.h"

namespace recurra {
namespace {

/// A view of [items, samples, parts] as [items, frames, length, parts].
Operand frames_of(const Operand& signal, const Shape& shape, int64_t step) {
  Operand frames = signal.unsqueezed(1);
  frames.shape = shape;
  frames.strides[1] = step * signal.strides[1];
  return frames;
}

class Stft final : public Op {
  enum Input : std::uint8_t { kSignal, kStep, kWindow, kLength };

 public:
  explicit Stft(AttributeReader& attributes)
      : is_onesided_(attributes.flag("onesided", true)),
        inputs_(forward_arity(attributes.node()).inputs) {}

  void plan(PlanContext& ctx) const override {
    const Call call = describe(ctx);
    ctx.set_output(0, plan_fourier(ctx, call.map, call.signal, call.window, call.framing));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const auto [signal, window, map, framing] = describe(ctx);
    const Shape shape{signal.shape[0], framing.frames, map.length, signal.shape[2]};
    const Operand dy = ctx.reshape(gradients.of_output(0), {shape[0] * shape[1], map.given, 2});
    Operand frames = ctx.reshape(plan_fourier(ctx, map.adjoint(map.length, shape[3]), dy), shape);
    if (gradients.wants(kWindow)) {
      const Operand cut = frames_of(signal, shape, framing.step);
      gradients.set(kWindow, ctx.apply("ReduceSum", {ctx.apply("Mul", {frames, cut}),
                                                     ctx.constant(ints_tensor({0, 1, 3}))}));
    }
    if (!gradients.wants(kSignal)) return;
    if (window) frames = ctx.apply("Mul", {frames, window.unsqueezed(1)});
    const Operand sum = ctx.zeros(signal.dtype, signal.shape);
    // A frame's real and imaginary parts lie in one run.
    const Shape runs{shape[0], shape[1], shape[2] * shape[3]};
    add_overlapping(ctx, ctx.reshape(frames, runs),
                    ctx.reshape(frames_of(sum, shape, framing.step), runs));
    gradients.set(kSignal, sum);
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == kSignal && query.axis == 0, 0);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (ctx.time_axis(node, kSignal) != 1) return false;
    ctx.require_fixed(node, kStep);
    if (node.input(kWindow) == kNoValue && node.input(kLength) == kNoValue)
      ctx.refuse_look_ahead(node, "its one frame is the whole sequence");
    const int64_t length = node.input(kWindow) != kNoValue ? ctx.type(node.inputs[kWindow]).shape[0]
                                                           : ctx.fixed_ints(node, kLength).at(0);
    set_window_frames(ctx, node, {.kernel = length, .stride = ctx.fixed_ints(node, kStep).at(0)});
    ctx.emit(node);
    return true;
  }

 private:
  struct Call {
    /// [batch, samples, 1 or 2].
    Operand signal;
    Operand window;
    Fourier map;
    Framing framing;
  };

  bool has(const PlanContext& ctx, Input input) const {
    return input < inputs_ && ctx.has_input(input);
  }

  Call describe(PlanContext& ctx) const {
    Operand signal = ctx.view(kSignal);
    // PyTorch exports real samples without their last axis, and ONNX Runtime takes that.
    if (signal.rank() == 2) {
      require_wide_float(signal.dtype);
      signal = signal.unsqueezed(2);
    } else {
      require_rank(ctx, kSignal, 3, 3);
      require_signal(ctx);
    }
    const int64_t samples = signal.shape[1];
    const Operand window = has(ctx, kWindow) ? ctx.view(kWindow) : Operand{};
    if (window) {
      require_same_dtype(ctx, kWindow, kSignal);
      require_rank(ctx, kWindow, 1, 1);
    }
    const int64_t step = size_input(ctx, kStep);
    const int64_t length = has(ctx, kLength) ? size_input(ctx, kLength)
                           : window          ? window.shape[0]
                                             : samples;
    if (window && window.shape[0] != length) {
      fail(ctx.input_name(kWindow), " has ", window.shape[0], " elements, and a frame ", length,
           ". Pad the window to the frame's length.");
    }
    if (length < 1) fail("its frames are empty. Give a window or a signal of some length.");
    if (samples < length) {
      fail(ctx.input_name(kSignal), " has ", samples, " samples (shape ", ctx.view(kSignal).shape,
           "), and one frame takes ", length, ". Feed at least that many.");
    }
    return {signal,
            window,
            {.length = length, .given = is_onesided_ ? length / 2 + 1 : length},
            {(samples - length) / step + 1, std::min(step, samples)}};
  }

  bool is_onesided_;
  int inputs_;
};

}  // namespace

void add_stft_op(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "STFT",
                   .make = make<Stft>,
                   .kind = OpKind::kOther,
                   .roles = {kData, kSetting, kData, kSetting},
                   .min_inputs = 2,
                   .max_inputs = 4,
                   .gradients = 0b101});
}

}  // namespace recurra
