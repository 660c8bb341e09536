// Connectionist temporal classification: (scores, labels, input lengths, label lengths).
//   scores  [steps, batch, classes], or batch first. They go through log-softmax, which leaves
//           log-probabilities as they are, and gives the gradient that PyTorch reports for them.
//   labels  [batch, longest]. Without label lengths, a row ends at its first negative entry.
// A row of n labels has 2n + 1 states: the labels, with a blank before, between and after them.

#include <algorithm>
#include <limits>
#include <utility>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "ops/training/loss.h"
#include "ops/training/registry.h"

namespace recurra {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

/// log(e^a + e^b). Totals are float64, as they grow with the length; only differences need T.
template <class T>
double log_add(double a, double b) {
  if (a < b) std::swap(a, b);
  return b == kNever ? a : a + std::log(1 + std::exp(static_cast<T>(b - a)));
}

struct CtcOptions {
  LossReduction reduction;
  int64_t blank;
  bool zero_infinity;
  bool batch_first;
  int64_t steps = 0, batch = 0, classes = 0, longest = 0;
  int threads = 1;

  int64_t most_states() const { return 2 * longest + 1; }
};

/// One row of the batch, with its lengths and labels checked.
template <class T>
class CtcRow {
 public:
  CtcRow(const CtcOptions& options, const StepArgs& args, int64_t row)
      : options_(options),
        row_(row),
        scores_(args.in<T>(0)),
        labels_(args.in<int64_t>(1) + row * options.longest),
        steps_(length(args.in<int64_t>(2), options.steps, "input")),
        count_(length(args.in<int64_t>(3), options.longest, "target")) {
    if (args.in<int64_t>(3) == nullptr) {
      count_ = std::find_if(labels_, labels_ + count_, [](int64_t c) { return c < 0; }) - labels_;
    }
    for (int64_t i = 0; i < count_; ++i) {
      if (labels_[i] < 0 || labels_[i] >= options.classes || labels_[i] == options.blank) {
        fail("row ", row, " of the target holds ", labels_[i], ". Give classes from 0 to ",
             options.classes - 1, " other than the blank, ", options.blank,
             "; pad with -100, or give the targets' lengths.");
      }
    }
  }

  /// As in PyTorch, a mean first divides each row's loss by its number of labels.
  double weight() const {
    if (options_.reduction != LossReduction::kMean) return 1;
    return 1 / static_cast<double>(std::max<int64_t>(count_, 1));
  }

  /// Gives the log-likelihood. alpha[t, s] becomes the log-probability of all the paths that are in
  /// state s after step t.
  double forward(double* alpha, SoftmaxTotals* totals) const {
    if (steps_ == 0) return count_ == 0 ? 0 : kNever;
    for (int64_t t = 0; t < steps_; ++t) {
      if (t % kStepsPerPoll == kStepsPerPoll - 1) check_interrupt();
      const T* scores = scores_ + offset(t);
      totals[t] = softmax_totals(scores, options_.classes);
      const double shift = totals[t].largest + std::log1p(totals[t].rest);
      double* now = alpha + t * states();
      for (int64_t s = 0; s < states(); ++s) {
        const double start = s < 2 ? 0 : kNever;
        now[s] = (t == 0 ? start : arrive(now - states(), s)) + (scores[class_of(s)] - shift);
      }
    }
    const double* end = alpha + steps_ * states();
    return count_ == 0 ? end[-1] : log_add<T>(end[-1], end[-2]);
  }

  /// Writes scale * (softmax - occupancy). beta[s] is scratch: the log-probability of the later
  /// steps, given state s.
  void backward(const double* alpha, const SoftmaxTotals* totals, double log_likelihood,
                double scale, double* beta, T* gradient) const {
    const int64_t steps = log_likelihood == kNever && options_.zero_infinity ? 0 : steps_;
    for (int64_t t = steps; t < options_.steps; ++t) {
      std::fill_n(gradient + offset(t), options_.classes, T{0});
    }
    for (int64_t s = 0; s < states(); ++s) beta[s] = s + 2 >= states() ? 0 : kNever;
    for (int64_t t = steps - 1; t >= 0; --t) {
      if (t % kStepsPerPoll == kStepsPerPoll - 1) check_interrupt();
      const T* scores = scores_ + offset(t);
      T* out = gradient + offset(t);
      scaled_softmax(scores, options_.classes, totals[t], scale, out);
      const double shift = totals[t].largest + std::log1p(totals[t].rest);
      for (int64_t s = 0; s < states(); ++s) {
        const double occupancy = alpha[t * states() + s] + beta[s] - log_likelihood;
        out[class_of(s)] -= static_cast<T>(scale) * std::exp(static_cast<T>(occupancy));
        beta[s] += scores[class_of(s)] - shift;
      }
      for (int64_t s = 0; s + 1 < states(); ++s) {
        beta[s] = log_add<T>(beta[s], beta[s + 1]);
        if (s + 2 < states() && skips_to(s + 2)) beta[s] = log_add<T>(beta[s], beta[s + 2]);
      }
    }
  }

 private:
  static constexpr int64_t kStepsPerPoll = 256;

  int64_t length(const int64_t* lengths, int64_t most, const char* role) const {
    if (lengths == nullptr) return most;
    if (lengths[row_] < 0 || lengths[row_] > most) {
      fail("the ", role, " length of row ", row_, " is ", lengths[row_], ". Give one from 0 to ",
           most, ".");
    }
    return lengths[row_];
  }
  int64_t offset(int64_t t) const {
    const int64_t at = options_.batch_first ? row_ * options_.steps + t : t * options_.batch + row_;
    return at * options_.classes;
  }
  int64_t states() const { return 2 * count_ + 1; }
  int64_t class_of(int64_t s) const { return s % 2 == 0 ? options_.blank : labels_[s / 2]; }
  /// A path may jump the blank between two labels that differ.
  bool skips_to(int64_t s) const {
    return s % 2 == 1 && s > 1 && labels_[s / 2] != labels_[s / 2 - 1];
  }
  double arrive(const double* before, int64_t s) const {
    const double sum = s == 0 ? before[0] : log_add<T>(before[s], before[s - 1]);
    return skips_to(s) ? log_add<T>(sum, before[s - 2]) : sum;
  }

  const CtcOptions& options_;
  int64_t row_;
  const T* scores_;
  const int64_t* labels_;
  int64_t steps_;
  int64_t count_;
};

/// Reads the four inputs; writes the loss, its divisor, the log-likelihoods, alpha and the totals.
template <class T>
void ctc_forward(const CtcOptions& options, const StepArgs& args) {
  T* loss = args.out<T>(0);
  auto* likelihoods = args.out<double>(2);
  parallel_ranges(options.threads, options.batch, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      likelihoods[row] =
          CtcRow<T>(options, args, row)
              .forward(args.out<double>(3) + row * options.steps * options.most_states(),
                       args.out<SoftmaxTotals>(4) + row * options.steps);
    }
  });
  LossSum total = {.divisor = static_cast<double>(options.batch)};
  for (int64_t row = 0; row < options.batch; ++row) {
    const bool zeroed = options.zero_infinity && likelihoods[row] == kNever;
    const double term = zeroed ? 0 : -likelihoods[row] * CtcRow<T>(options, args, row).weight();
    if (options.reduction == LossReduction::kNone) loss[row] = static_cast<T>(term);
    total.sum += term;
  }
  total.finish(options.reduction, loss, args.out<double>(1));
}

/// Reads the four inputs, the loss's gradient, the log-likelihoods, alpha and the totals; writes
/// the scores' gradient, and beta as scratch.
template <class T>
void ctc_backward(const CtcOptions& options, const StepArgs& args) {
  const TermGradients<T> incoming(options.reduction, args.in<T>(4),
                                  static_cast<double>(options.batch));
  parallel_ranges(options.threads, options.batch, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const CtcRow<T> one(options, args, row);
      one.backward(args.in<double>(6) + row * options.steps * options.most_states(),
                   args.in<SoftmaxTotals>(7) + row * options.steps, args.in<double>(5)[row],
                   incoming[row] * one.weight(), args.out<double>(1) + row * options.most_states(),
                   args.out<T>(0));
    }
  });
}

class CtcLoss final : public Op {
 public:
  explicit CtcLoss(AttributeReader& attributes)
      : options_{.reduction = read_reduction(attributes),
                 .blank = attributes.get<int64_t>("blank", 0),
                 .zero_infinity = attributes.flag("zero_infinity"),
                 .batch_first = attributes.flag("batch_first")} {}

  void plan(PlanContext& ctx) const override {
    std::vector<Operand> reads;
    const CtcOptions options = bind(ctx, ctx.view(2), ctx.view(3), reads);
    const DType dtype = reads[0].dtype;
    const int64_t batch = options.batch;
    const std::vector writes = {
        ctx.output(0, dtype, options.reduction == LossReduction::kNone ? Shape{batch} : Shape{}),
        ctx.allocate(DType::kFloat64, {}),
        // Saved: each row's log-likelihood, alpha, and each step's softmax totals.
        ctx.allocate(DType::kFloat64, {batch}),
        ctx.allocate(DType::kFloat64, {batch, options.steps, options.most_states()}),
        ctx.allocate(DType::kFloat64, {batch, options.steps, 2})};
    const auto loop = dtype == DType::kFloat32 ? ctc_forward<float> : ctc_forward<double>;
    ctx.step(reads, writes, [loop, options](const StepArgs& args) { loop(options, args); });
    for (int index = 1; index < std::ssize(writes); ++index) ctx.set_output(index, writes[index]);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.of_output(0)) return;
    std::vector<Operand> reads;
    const CtcOptions options = bind(ctx, gradients.input(2), gradients.input(3), reads);
    const DType dtype = reads[0].dtype;
    reads.push_back(ctx.dense(ctx.cast(gradients.of_output(0), dtype)));
    for (const int saved : {2, 3, 4}) reads.push_back(gradients.output(saved));
    const Operand dx = ctx.allocate(dtype, reads[0].shape);
    const Operand beta = ctx.allocate(DType::kFloat64, {options.batch, options.most_states()});
    const auto loop = dtype == DType::kFloat32 ? ctc_backward<float> : ctc_backward<double>;
    ctx.step(reads, {dx, beta}, [loop, options](const StepArgs& args) { loop(options, args); });
    gradients.set(0, dx);
  }

  int follow_axis(const AxisQuery& /*query*/) const override {
    return options_.reduction == LossReduction::kNone ? kUntracedAxis : kMixedAxis;
  }

 private:
  /// Checks the four inputs, and appends them to `reads`.
  CtcOptions bind(PlanContext& ctx, const Operand& input_lengths, const Operand& label_lengths,
                  std::vector<Operand>& reads) const {
    const Operand scores = loss_scores(ctx);
    const Operand labels = ctx.view(1);
    CtcOptions options = options_;
    if (scores.rank() != 3 || labels.rank() != 2 || !is_integer(labels.dtype) ||
        labels.shape[0] != scores.shape[options.batch_first ? 0 : 1]) {
      fail(ctx.input_name(0), " has shape ", scores.shape, " and the target is ", labels.dtype,
           " of shape ", labels.shape, ". Give ctc scores of [steps, batch, classes], or [batch, ",
           "steps, classes] with batch_first, and integer labels of [batch, longest].");
    }
    options.steps = scores.shape[options.batch_first ? 1 : 0];
    options.batch = labels.shape[0];
    options.classes = scores.shape[2];
    options.longest = labels.shape[1];
    if (options.blank < 0 || options.blank >= options.classes) {
      fail("the blank is ", options.blank, ". Give a class from 0 to ", options.classes - 1, ".");
    }
    const int64_t cells = Shape{options.batch, options.steps, options.most_states()}.elements();
    options.threads = useful_threads(ctx.settings().threads,
                                     32 * static_cast<double>(scores.elements() + 16 * cells));
    reads = {ctx.dense(scores), ctx.dense(ctx.cast(labels, DType::kInt64))};
    for (const Operand& lengths : {input_lengths, label_lengths}) {
      if (lengths && (!is_integer(lengths.dtype) || lengths.shape != Shape{options.batch})) {
        fail("lengths are ", lengths.dtype, " of shape ", lengths.shape,
             ". Give one integer for each of the ", options.batch, " rows.");
      }
      reads.push_back(ctx.dense(ctx.cast(lengths, DType::kInt64)));
    }
    return options;
  }

  CtcOptions options_;
};

}  // namespace

void add_ctc_loss_ops(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "CtcLoss",
                   .make = make<CtcLoss>,
                   .kind = OpKind::kOther,
                   .roles = {kData, kIndices, kRowLengths},
                   .min_inputs = 2,
                   .max_inputs = 4,
                   .max_outputs = 2,
                   .gradients = kFirstInput,
                   .saved_outputs = 3,
                   .internal = true});
}

}  // namespace recurra
