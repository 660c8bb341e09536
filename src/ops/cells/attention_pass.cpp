#include "ops/cells/attention_pass.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/isa.h"
#include "kernels/linear_attention.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

/// The order of a step's reads, and of the gradients that it writes.
enum AttentionSlot : std::uint8_t { kQuery, kKey, kValue, kState, kDecay, kBeta, kSlots };

/// A track is one head of one batch row. Tracks share nothing, so threads take them.
class Tracks {
 public:
  Tracks(const PlanContext& ctx, const AttentionOperands& in, double scale, double passes)
      : steps_(in.query.shape[1]),
        heads_(in.query.shape[2]),
        queries_(in.query.shape[3]),
        keys_(in.query.shape[4]),
        values_(in.value.shape[3]),
        decays_(in.decay ? in.decay.shape[3] : 1),
        count_(in.query.shape[0] * heads_),
        scale_(scale) {
    const double work =
        passes * static_cast<double>(in.query.elements()) * static_cast<double>(values_);
    threads_ = static_cast<int>(
        std::clamp<int64_t>(count_, 1, useful_threads(ctx.settings().threads, work)));
  }

  int threads() const { return threads_; }
  int64_t steps() const { return steps_; }
  int64_t state_size() const { return keys_ * values_; }
  int64_t output_size() const { return queries_ * values_; }
  /// The position of a track's token in [batch, steps, heads].
  int64_t token_index(int64_t track, int64_t step) const {
    return (track / heads_ * steps_ + step) * heads_ + track % heads_;
  }

  /// Calls body(thread, track, meter).
  template <class Body>
  void for_each(const Body& body) const {
    parallel_run(threads_, [&](int thread) {
      InterruptMeter meter;
      const int64_t end = count_ * (thread + 1) / threads_;
      for (int64_t track = count_ * thread / threads_; track < end; ++track) {
        body(thread, track, meter);
      }
    });
  }

  template <class T>
  AttentionToken<T> token(const StepArgs& args, int64_t index) const {
    static constexpr T kNoDecay = 1;
    const T* decay = args.in<T>(kDecay);
    const T* beta = args.in<T>(kBeta);
    return {.keys = keys_,
            .values = values_,
            .queries = queries_,
            .query = args.in<T>(kQuery) + index * queries_ * keys_,
            .key = args.in<T>(kKey) + index * keys_,
            .value = args.in<T>(kValue) + index * values_,
            .decay = decay != nullptr ? decay + index * decays_ : &kNoDecay,
            .decay_stride = decays_ > 1 ? 1 : 0,
            .beta = beta != nullptr ? beta + index : nullptr,
            .scale = static_cast<T>(scale_)};
  }

  template <class T>
  AttentionTokenGradients<T> token_gradients(const StepArgs& args, const T* output,
                                             int64_t index) const {
    return {.output = output + index * output_size(),
            .query = args.out<T>(kQuery) + index * queries_ * keys_,
            .key = args.out<T>(kKey) + index * keys_,
            .value = args.out<T>(kValue) + index * values_,
            .log_decay = args.out<T>(kDecay) + index * decays_,
            .beta = args.out<T>(kBeta) + index};
  }

 private:
  int64_t steps_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  int64_t values_;
  int64_t decays_;
  int64_t count_;
  double scale_;
  int threads_ = 1;
};

// Writes the output, the last state and, unless they are absent, all states.
template <class T>
StepFunction attention_step(const Tracks& tracks) {
  return [tracks, step = kernels<LinearAttentionKernels<T>>().step](const StepArgs& args) {
    const int64_t size = tracks.state_size();
    tracks.for_each([&](int /*thread*/, int64_t track, InterruptMeter& meter) {
      const T* before = args.in<T>(kState) + track * size;
      T* state = args.out<T>(1) + track * size;
      for (int64_t t = 0; t < tracks.steps(); ++t) {
        const int64_t index = tracks.token_index(track, t);
        step(tracks.token<T>(args, index), before, state,
             args.out<T>(0) + index * tracks.output_size());
        if (T* all = args.out<T>(2)) std::copy_n(state, size, all + index * size);
        before = state;
        meter.count(size);
      }
    });
  };
}

/// A thread's scratch memory holds the state before each span of steps, the state before each step
/// of one span, and an output that nothing reads.
struct Spans {
  int64_t length;
  int64_t count;
  int64_t scratch_elements;
};

// After the slots, reads the gradients of the output and of all states, and writes the scratch.
template <class T>
StepFunction attention_gradient_step(const Tracks& tracks, Spans spans) {
  return [tracks, spans, kernel = kernels<LinearAttentionKernels<T>>()](const StepArgs& args) {
    const int64_t size = tracks.state_size();
    tracks.for_each([&](int thread, int64_t track, InterruptMeter& meter) {
      T* starts = args.out<T>(kSlots) + thread * spans.scratch_elements;
      T* states = starts + spans.count * size;
      T* unread = states + spans.length * size;
      const auto advance = [&](int64_t t, const T* before, T* after) {
        kernel.step(tracks.token<T>(args, tracks.token_index(track, t)), before, after, unread);
        meter.count(size);
      };
      std::copy_n(args.in<T>(kState) + track * size, size, starts);
      for (int64_t t = 0; t < (spans.count - 1) * spans.length; ++t) {
        T* next = starts + (t / spans.length + 1) * size;
        advance(t, t % spans.length == 0 ? next - size : next, next);
      }
      T* d_state = args.out<T>(kState) + track * size;
      for (int64_t span = spans.count - 1; span >= 0; --span) {
        const int64_t first = span * spans.length;
        const int64_t length = std::min(spans.length, tracks.steps() - first);
        std::copy_n(starts + span * size, size, states);
        for (int64_t t = 1; t < length; ++t) {
          advance(first + t - 1, states + (t - 1) * size, states + t * size);
        }
        for (int64_t t = length - 1; t >= 0; --t) {
          const int64_t index = tracks.token_index(track, first + t);
          if (const T* d_all = args.in<T>(kSlots + 1)) {
            std::transform(d_state, d_state + size, d_all + index * size, d_state, std::plus<T>());
          }
          kernel.step_back(tracks.token<T>(args, index), states + t * size, d_state,
                           tracks.token_gradients(args, args.in<T>(kSlots), index));
          meter.count(size);
        }
      }
    });
  };
}

Operand decay_factors(PlanContext& ctx, const AttentionOperands& in) {
  return in.decay ? ctx.dense(ctx.apply("Exp", {in.decay})) : Operand{};
}

Shape attention_output_shape(const AttentionOperands& in) {
  Shape shape = in.query.shape;
  shape[4] = in.value.shape[3];
  return shape;
}

}  // namespace

AttentionResults plan_attention(PlanContext& ctx, const AttentionOperands& in, double scale,
                                bool with_all_states) {
  const DType dtype = in.query.dtype;
  const Shape& key = in.key.shape;
  AttentionResults out{.output = ctx.allocate(dtype, attention_output_shape(in)),
                       .state = in.state,
                       .all_states = {}};
  if (with_all_states) {
    out.all_states = ctx.allocate(dtype, {key[0], key[1], key[2], key[3], in.value.shape[3]});
  }
  if (key[1] == 0) return out;
  out.state = ctx.allocate(dtype, in.state.shape);
  const Tracks tracks(ctx, in, scale, 8);
  ctx.step(
      {in.query, in.key, in.value, in.state, decay_factors(ctx, in), in.beta},
      {out.output, out.state, out.all_states},
      dtype == DType::kFloat32 ? attention_step<float>(tracks) : attention_step<double>(tracks));
  return out;
}

AttentionOperands plan_attention_gradient(PlanContext& ctx, const AttentionOperands& in,
                                          double scale, const AttentionResults& gradients) {
  const DType dtype = in.query.dtype;
  const Shape tokens = sub_shape(in.key.shape, 0, 3);
  const AttentionOperands d{.query = ctx.zeros(dtype, in.query.shape),
                            .key = ctx.zeros(dtype, in.key.shape),
                            .value = ctx.zeros(dtype, in.value.shape),
                            .state = gradients.state ? ctx.mutable_copy(gradients.state)
                                                     : ctx.zeros(dtype, in.state.shape),
                            .decay = ctx.zeros(dtype, in.decay ? in.decay.shape : tokens),
                            .beta = ctx.zeros(dtype, tokens)};
  if (tokens.elements() == 0) return d;

  const Tracks tracks(ctx, in, scale, 40);
  const auto length = static_cast<int64_t>(std::ceil(std::sqrt(tracks.steps())));
  const int64_t count = ceil_div(tracks.steps(), length);
  constexpr int64_t kLine = 16;
  const int64_t elements =
      Shape{count + length, tracks.state_size()}.elements() + tracks.output_size();
  const Spans spans{length, count, ceil_div(elements, kLine) * kLine};
  const Operand d_output =
      gradients.output ? ctx.dense(gradients.output) : ctx.zeros(dtype, attention_output_shape(in));
  ctx.step({in.query, in.key, in.value, in.state, decay_factors(ctx, in), in.beta, d_output,
            ctx.dense(gradients.all_states)},
           {d.query, d.key, d.value, d.state, d.decay, d.beta,
            ctx.allocate(dtype, {tracks.threads(), spans.scratch_elements})},
           dtype == DType::kFloat32 ? attention_gradient_step<float>(tracks, spans)
                                    : attention_gradient_step<double>(tracks, spans));
  return d;
}

}  // namespace recurra
