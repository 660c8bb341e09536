// Losses with a term for each row of class scores: (scores, target, class weights, mask). The
// target holds a class for each row or, for the engine's cross entropy, a probability for each
// score.

#include <algorithm>
#include <optional>

#include "base/parallel.h"
#include "ops/training/loss.h"
#include "ops/training/registry.h"

namespace recurra {
namespace {

/// What the forward pass finds for a row, and saves for the backward pass.
struct RowResult {
  SoftmaxTotals totals;
  double term;
  double divisor;
};
constexpr int64_t kRowResultWidth = sizeof(RowResult) / sizeof(double);

struct ClassOptions {
  /// Whether the scores are logits, rather than log-probabilities.
  bool softmax;
  LossReduction reduction;
  std::optional<int64_t> ignore_index;
  double smoothing;
  int64_t rows = 0;
  int64_t classes = 0;
  bool soft_target = false;
  int threads = 1;
};

/// One call's arrays. A row's term is the sum over classes of -share * log-probability.
template <class T>
class ClassRows {
 public:
  ClassRows(const ClassOptions& options, const StepArgs& args)
      : options_(options),
        scores_(args.in<T>(0)),
        target_(args.in(1)),
        class_weights_(args.in<T>(2)),
        mask_(args.in<T>(3)) {}

  RowResult evaluate(int64_t row) const {
    RowResult result = {};
    const double weight = row_weight(row);
    if (weight == 0) return result;
    const T* scores = scores_ + row * options_.classes;
    result.totals = options_.softmax ? softmax_totals(scores, options_.classes) : SoftmaxTotals{};
    const double log_sum = std::log1p(result.totals.rest);
    each_share(row, [&](int64_t c, double share) {
      result.term += weight * share * (log_sum - (scores[c] - result.totals.largest));
    });
    result.divisor = weight * (options_.soft_target ? 1 : class_weight(label(row)));
    return result;
  }

  void differentiate(int64_t row, SoftmaxTotals totals, double incoming, T* out) const {
    const double weight = row_weight(row);
    const double scale = weight * incoming;
    if (weight != 0 && options_.softmax) {
      double shares = 0;
      each_share(row, [&](int64_t, double share) { shares += share; });
      scaled_softmax(scores_ + row * options_.classes, options_.classes, totals, scale * shares,
                     out);
    } else {
      std::fill_n(out, options_.classes, T{0});
    }
    if (weight == 0) return;
    each_share(row, [&](int64_t c, double share) { out[c] -= static_cast<T>(scale * share); });
  }

 private:
  int64_t label(int64_t row) const { return static_cast<const int64_t*>(target_)[row]; }
  double class_weight(int64_t c) const { return class_weights_ == nullptr ? 1 : class_weights_[c]; }

  /// Zero for a row that does not count. Checks the label of one that does.
  double row_weight(int64_t row) const {
    const double weight = mask_ == nullptr ? 1 : mask_[row];
    if (weight != 1) check_mask_weight(weight);
    if (weight == 0 || options_.soft_target) return weight;
    if (label(row) == options_.ignore_index) return 0;
    if (label(row) < 0 || label(row) >= options_.classes) {
      fail("the target holds ", label(row), " at flat position ", row, ", but there are ",
           options_.classes, " classes. Give classes from 0 to ", options_.classes - 1,
           options_.ignore_index ? message(", or ", *options_.ignore_index, " to ignore") : "",
           ".");
    }
    return weight;
  }

  /// Calls visit(class, share) for each class that has a share in the row's term.
  template <class Visit>
  void each_share(int64_t row, const Visit& visit) const {
    if (!options_.soft_target && options_.smoothing == 0) {
      visit(label(row), class_weight(label(row)));
      return;
    }
    const double floor = options_.smoothing / static_cast<double>(options_.classes);
    for (int64_t c = 0; c < options_.classes; ++c) {
      const double wanted = options_.soft_target
                                ? static_cast<const T*>(target_)[row * options_.classes + c]
                                : T(c == label(row));
      const double share = class_weight(c) * ((1 - options_.smoothing) * wanted + floor);
      if (share != 0) visit(c, share);
    }
  }

  const ClassOptions& options_;
  const T* scores_;
  const void* target_;
  const T* class_weights_;
  const T* mask_;
};

/// Reads the four inputs; writes the loss, its divisor and a RowResult per row.
template <class T>
void sum_rows(const ClassOptions& options, const StepArgs& args) {
  const ClassRows<T> rows(options, args);
  T* loss = args.out<T>(0);
  auto* results = args.out<RowResult>(2);
  parallel_ranges(options.threads, options.rows, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) results[row] = rows.evaluate(row);
  });
  LossSum total;
  for (int64_t row = 0; row < options.rows; ++row) {
    if (options.reduction == LossReduction::kNone) loss[row] = static_cast<T>(results[row].term);
    total.sum += results[row].term;
    total.divisor += results[row].divisor;
  }
  total.finish(options.reduction, loss, args.out<double>(1));
}

/// Reads the four inputs, the loss's gradient, its divisor and the RowResults.
template <class T>
void differentiate_rows(const ClassOptions& options, const StepArgs& args) {
  const ClassRows<T> rows(options, args);
  const TermGradients<T> incoming(options.reduction, args.in<T>(4), *args.in<double>(5));
  const auto* results = args.in<RowResult>(6);
  T* out = args.out<T>(0);
  parallel_ranges(options.threads, options.rows, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      rows.differentiate(row, results[row].totals, incoming[row], out + row * options.classes);
    }
  });
}

/// ONNX's forms have their classes on axis 1, and the engine's on the last.
template <bool kSoftmax>
class ClassLoss final : public Op {
 public:
  explicit ClassLoss(AttributeReader& attributes)
      : onnx_(attributes.node().domain != kEngineDomain),
        options_{.softmax = kSoftmax,
                 .reduction = read_reduction(attributes),
                 .ignore_index = attributes.find<int64_t>("ignore_index"),
                 .smoothing = !onnx_ && kSoftmax ? attributes.get("label_smoothing", 0.0) : 0} {
    if (!(options_.smoothing >= 0 && options_.smoothing <= 1)) {
      fail("label_smoothing is ", options_.smoothing, ". Give a number from 0 to 1.");
    }
  }

  void plan(PlanContext& ctx) const override {
    const Bound b = bind(ctx, ctx.view(2), ctx.view(3));
    const Operand loss = ctx.output(0, b.scores.dtype,
                                    options_.reduction == LossReduction::kNone ? b.terms : Shape{});
    const Operand divisor = ctx.allocate(DType::kFloat64, {});
    const Operand results = ctx.allocate(DType::kFloat64, {b.options.rows, kRowResultWidth});
    const auto loop = b.scores.dtype == DType::kFloat32 ? sum_rows<float> : sum_rows<double>;
    ctx.step({b.scores, b.target, b.class_weights, b.mask}, {loss, divisor, results},
             [loop, options = b.options](const StepArgs& args) { loop(options, args); });
    if (!onnx_) {
      ctx.set_output(1, divisor);
    } else if (kSoftmax && ctx.wants_output(1)) {
      ctx.set_output(1, ctx.apply("LogSoftmax", {ctx.view(0)}, {{"axis", int64_t{1}}}));
    }
    ctx.set_output(first_saved(), divisor);
    ctx.set_output(first_saved() + 1, results);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    Operand dx = gradients.of_output(0) ? plan_loss_gradient(ctx, gradients) : Operand{};
    if (const Operand dy = gradients.of_output(1); dy && onnx_ && kSoftmax) {
      const Operand softmax = ctx.apply("Softmax", {ctx.view(0)}, {{"axis", int64_t{1}}});
      const Operand total = ctx.apply("ReduceSum", {dy, ctx.constant(ints_tensor({1}))});
      const Operand part = ctx.apply("Sub", {dy, ctx.apply("Mul", {softmax, total})});
      dx = dx ? ctx.apply("Add", {dx, part}) : part;
    }
    gradients.set(0, dx);
  }

  int follow_axis(const AxisQuery& query) const override {
    const bool has_rows = query.input < 2 && query.axis == 0 && query.output == 0;
    return keep_if(has_rows && options_.reduction == LossReduction::kNone, 0);
  }

 private:
  struct Bound {
    ClassOptions options;
    Shape terms;
    Operand scores, target, class_weights, mask;
  };

  int first_saved() const { return onnx_ && !kSoftmax ? 1 : 2; }

  Bound bind(PlanContext& ctx, const Operand& class_weights, const Operand& mask) const {
    Operand scores = loss_scores(ctx);
    const Shape given = scores.shape;
    if (scores.rank() < (onnx_ ? 2 : 1) || given[onnx_ ? 1 : given.rank() - 1] == 0) {
      fail(ctx.input_name(0), " has shape ", given, ", with no classes. Put them on ",
           onnx_ ? "axis 1." : "the last axis.");
    }
    for (int axis = 1; onnx_ && axis + 1 < scores.rank(); ++axis) {
      scores = scores.swapped(axis, axis + 1);
    }
    Bound b = {.options = options_, .terms = scores.shape, .scores = ctx.dense(scores)};
    b.terms.erase(b.terms.rank() - 1);
    b.options.rows = b.terms.elements();
    b.options.classes = scores.shape.back();
    b.options.threads =
        useful_threads(ctx.settings().threads, 32 * static_cast<double>(scores.elements()));

    const Operand target = ctx.view(1);
    b.options.soft_target = kSoftmax && !onnx_ && is_float(target.dtype);
    if (b.options.soft_target ? target.shape != given
                              : is_float(target.dtype) || !same_squeezed(target.shape, b.terms)) {
      fail("the target is ", target.dtype, " of shape ", target.shape, ", but ", ctx.input_name(0),
           " has shape ", given, ". Give integer classes of shape ", b.terms,
           kSoftmax && !onnx_ ? ", or float probabilities in the shape of the scores." : ".");
    }
    b.target = ctx.dense(ctx.cast(target, b.options.soft_target ? scores.dtype : DType::kInt64));
    if (class_weights && class_weights.shape != Shape{b.options.classes}) {
      fail("the class weights have shape ", class_weights.shape, ". Give one for each of the ",
           b.options.classes, " classes.");
    }
    b.class_weights = ctx.dense(ctx.cast(class_weights, scores.dtype));
    b.mask = expand_mask(ctx, mask, b.terms, scores.dtype);
    return b;
  }

  Operand plan_loss_gradient(PlanContext& ctx, const Gradients& gradients) const {
    const Bound b = bind(ctx, gradients.input(2), gradients.input(3));
    const DType dtype = b.scores.dtype;
    const Operand of_loss = ctx.dense(ctx.cast(gradients.of_output(0), dtype));
    Operand dx = ctx.allocate(dtype, b.scores.shape);
    const auto loop =
        dtype == DType::kFloat32 ? differentiate_rows<float> : differentiate_rows<double>;
    ctx.step({b.scores, b.target, b.class_weights, b.mask, of_loss, gradients.output(first_saved()),
              gradients.output(first_saved() + 1)},
             {dx}, [loop, options = b.options](const StepArgs& args) { loop(options, args); });
    for (int axis = dx.rank() - 1; onnx_ && axis > 1; --axis) dx = dx.swapped(axis - 1, axis);
    return dx;
  }

  bool onnx_;
  ClassOptions options_;
};

template <bool kSoftmax>
OpDef class_loss_row(std::string_view type, bool internal) {
  using enum InputRole;
  return {.type = type,
          .make = make<ClassLoss<kSoftmax>>,
          .kind = OpKind::kOther,
          .roles = {kData, kIndices, kData},
          .min_inputs = 2,
          .max_inputs = internal ? 4 : 3,
          .max_outputs = internal || kSoftmax ? 2 : 1,
          .gradients = kFirstInput,
          .saved_outputs = 2,
          .internal = internal};
}

}  // namespace

void add_class_loss_ops(OpTable& table) {
  table.push_back(class_loss_row<true>("CrossEntropyLoss", true));
  table.push_back(class_loss_row<false>("NllLoss", true));
  table.push_back(class_loss_row<true>("SoftmaxCrossEntropyLoss", false));
  table.push_back(class_loss_row<false>("NegativeLogLikelihoodLoss", false));
}

}  // namespace recurra
