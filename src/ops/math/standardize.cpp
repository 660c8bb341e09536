// Ops that bring parts of a tensor to zero mean and unit variance, then scale and shift them.

#include <array>

#include "kernels/isa.h"
#include "kernels/normalize.h"
#include "ops/math/elementwise.h"
#include "ops/math/fused.h"
#include "ops/math/registry.h"
#include "ops/math/split_work.h"
#include "ops/task.h"

namespace recurra::math {
namespace {

constexpr double kStandardizeWork = 10;

/// The inputs, shaped so that `scale` and `bias`, which may be absent, broadcast against `x`.
struct Layout {
  Term x;
  Term scale;
  Term bias;
  AxisSet axes = 0;
};

struct Standardized {
  Term y;
  Term mean = {};
  Term inverse_deviation = {};
};

Term scale_and_shift(Term x, Term scale, Term bias) {
  if (scale.present()) x = x * scale;
  return bias.present() ? x + bias : x;
}

class Standardizer : public Op {
 public:
  explicit Standardizer(AttributeReader& attributes, bool centered = true)
      : epsilon_(attributes.get<double>("epsilon", 1e-5F)), centered_(centered) {}

  void plan(PlanContext& ctx) const final {
    Formula formula(ctx);
    const Term x = formula.input(0);
    const Term scale = formula.input(1);
    const Layout in = prepare({x, scale, formula.input(2)});
    const bool statistics = ctx.wants_output(1) || ctx.wants_output(2);
    const Standardized out = standardize(in, statistics);
    const Term y = in.x.shape() == x.shape() ? out.y : reshape(out.y, x.shape());
    ctx.set_output(0, formula.result(cast(y, (centered_ ? x : scale).dtype())));
    if (ctx.wants_output(1)) ctx.set_output(1, formula.result(cast(out.mean, stash_type_)));
    if (ctx.wants_output(2)) {
      ctx.set_output(2, formula.result(cast(out.inverse_deviation, stash_type_)));
    }
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const final {
    Formula formula(ctx);
    const auto input = [&](int index) { return formula.load(gradients.input(index)); };
    const Layout in = prepare({input(0), input(1), input(2)});
    const auto of_output = [&](int index) {
      const Term g = formula.load(gradients.of_output(index));
      return g.present() ? cast(g, in.x.dtype()) : g;
    };
    const auto set = [&](int index, Term like, Term gradient) {
      if (!like.present() || !gradients.wants(index)) return;
      const Shape shape = gradients.input(index).shape;
      set_gradient(gradients, index, reshape(sum_to(gradient, like.shape()), shape));
    };
    const Standardized unit = standardize({in.x, {}, {}, in.axes}, true);
    const Term factor = unit.inverse_deviation;
    Term g = of_output(0);
    g = g.present() ? reshape(g, in.x.shape())
                    : formula.load(ctx.full(0, in.x.dtype(), in.x.shape()));
    const auto count = static_cast<double>(reduced_count(in.x.shape(), in.axes));
    Term of_x = pull_back(in, unit, g);
    if (const Term more = of_output(2); more.present())
      of_x = of_x - unit.y * (more * square(factor) / count);
    if (const Term more = of_output(1); more.present()) of_x = of_x + more / count;
    set(0, in.x, of_x);
    set(1, in.scale, g * unit.y);
    set(2, in.bias, g);
  }

 protected:
  /// Checks the shapes, and finds the axes.
  virtual Layout arrange(const Layout& inputs) const = 0;

  void read_stash_type(AttributeReader& attributes) {
    stash_type_ = dtype_from_onnx(attributes.get<int64_t>("stash_type", 1));
    if (!is_float(stash_type_)) {
      fail("the attribute stash_type names ", stash_type_, ". Make it 1, for float32.");
    }
  }

 private:
  Layout prepare(Layout in) const {
    require(Types::kFloats, in.x);
    bool widen = stash_type_ == DType::kFloat64;
    if (centered_) {
      require_like(in.x, in.scale);
      require_like(in.x, in.bias);
    } else {
      widen = require(Types::kFloats, in.scale).dtype() != in.x.dtype() || widen;
    }
    for (Term* term : {&in.x, &in.scale, &in.bias}) {
      if (widen && term->present()) *term = cast(*term, DType::kFloat64);
    }
    return arrange(in);
  }

  static bool has_rows(const Layout& in) {
    return in.x.dtype() != DType::kFloat64 && reduces_rows(in.x.shape(), in.axes);
  }

  /// x moves the output directly, through the variance (along the output) and through the mean.
  Term pull_back(const Layout& in, const Standardized& unit, Term g) const {
    if (has_rows(in)) return pull_back_by_rows(in, unit, g);
    const Term of_unit = scale_and_shift(g, in.scale, {});
    const Term of_x = of_unit - unit.y * mean(of_unit * unit.y, in.axes);
    return (centered_ ? of_x - mean(of_unit, in.axes) : of_x) * unit.inverse_deviation;
  }

  Term pull_back_by_rows(const Layout& in, const Standardized& unit, Term g) const {
    Formula& formula = in.x.formula();
    PlanContext& ctx = formula.context();
    const bool scales = in.scale.present() && is_row(in.scale, in);
    const int64_t length = reduced_count(in.x.shape(), in.axes);
    const int64_t rows = in.x.shape().elements() / length;
    const auto dense = [&](Term term) { return ctx.dense(formula.working(term)); };
    const Operand out = ctx.allocate(DType::kFloat32, in.x.shape());
    const auto make = [=, centered = centered_](const StepContext& steps,
                                                int64_t count) -> StepFunction {
      const SplitWork work(steps, count, kStandardizeWork * static_cast<double>(length));
      return [=, kernel = kernels<NormalizeKernels>().standardize_gradient](const StepArgs& args) {
        work.run([&](int64_t begin, int64_t end) {
          const int64_t at = begin * length;
          kernel({args.in<float>(0) + at, args.out<float>(0) + at, end - begin, length},
                 {centered, args.in<float>(1) + at, args.in<float>(2) + begin, args.in<float>(3)});
        });
      };
    };
    ctx.add({Task::Rows{.make = make, .parameters = 1},
             {in_rows(dense(scales ? g : scale_and_shift(g, in.scale, {})), rows),
              in_rows(dense(unit.y), rows), in_rows(dense(unit.inverse_deviation), rows),
              scales ? dense(in.scale) : Operand{}},
             {in_rows(out, rows)}});
    return formula.load(out, in.x.dtype());
  }

  Standardized standardize(const Layout& in, bool statistics) const {
    if (has_rows(in)) return by_rows(in, statistics);
    const Term center = centered_ ? mean(in.x, in.axes) : Term{};
    const Term deviation = centered_ ? in.x - center : in.x;
    const Term factor = 1 / sqrt(mean(square(deviation), in.axes) + epsilon_);
    return {scale_and_shift(deviation * factor, in.scale, in.bias), center, factor};
  }

  /// Whether the term has one value per column, or is absent.
  static bool is_row(Term term, const Layout& in) {
    if (!term.present()) return true;
    const Shape row = reduced_shape(in.x.shape(), ~in.axes);
    return term.shape().elements() == row.elements() && broadcast_shapes(term.shape(), row) == row;
  }

  Standardized by_rows(const Layout& in, bool statistics) const {
    Formula& formula = in.x.formula();
    PlanContext& ctx = formula.context();
    const bool affine = is_row(in.scale, in) && is_row(in.bias, in);
    const auto dense = [&](Term term, bool used) {
      return used && term.present() ? ctx.dense(formula.working(term)) : Operand{};
    };
    const Operand x = dense(in.x, true);
    const auto per_row = [&] {
      return statistics ? ctx.allocate(x.dtype, reduced_shape(x.shape, in.axes)) : Operand{};
    };
    const std::array out = {ctx.allocate(x.dtype, x.shape), per_row(), per_row()};
    const int64_t length = reduced_count(x.shape, in.axes);
    const auto make = [=, epsilon = static_cast<float>(epsilon_), centered = centered_](
                          const StepContext& steps, int64_t rows) -> StepFunction {
      const SplitWork work(steps, rows, kStandardizeWork * static_cast<double>(length));
      return [=, kernel = kernels<NormalizeKernels>().standardize](const StepArgs& args) {
        work.run([&](int64_t begin, int64_t end) {
          const int64_t row = statistics ? begin : 0;
          kernel({args.in<float>(0) + begin * length, args.out<float>(0) + begin * length,
                  end - begin, length},
                 {epsilon, centered, args.in<float>(1), args.in<float>(2), args.out<float>(1) + row,
                  args.out<float>(2) + row});
        });
      };
    };
    const int64_t rows = x.elements() / length;
    ctx.add({Task::Rows{.make = make, .parameters = 2},
             {in_rows(x, rows), dense(in.scale, affine), dense(in.bias, affine)},
             {in_rows(out[0], rows), in_rows(out[1], rows), in_rows(out[2], rows)}});
    const auto load = [&](int index) { return formula.load(out[index], in.x.dtype()); };
    return {affine ? load(0) : scale_and_shift(load(0), in.scale, in.bias), load(1), load(2)};
  }

  double epsilon_;
  bool centered_;
  DType stash_type_ = DType::kFloat32;
};

/// LayerNormalization, or RMSNormalization if not centered.
template <bool kCentered>
class OverLastAxes final : public Standardizer {
 public:
  explicit OverLastAxes(AttributeReader& attributes)
      : Standardizer(attributes, kCentered), axis_(attributes.get<int64_t>("axis", -1)) {
    read_stash_type(attributes);
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.broadcast() < query.first_input_axis(axis_), query.broadcast());
  }

 private:
  Layout arrange(const Layout& in) const override {
    const Shape shape = in.x.shape();
    for (const Term& term : {in.scale, in.bias}) {
      if (term.present() && broadcast_shapes(term.shape(), shape) != shape) {
        fail("the scale or bias has shape ", term.shape(), ", which does not broadcast to X's ",
             shape, ". Give it the shape of the axes that are normalised.");
      }
    }
    return {in.x, in.scale, in.bias, axes_from(normalize_axis(axis_, shape.rank()), shape.rank())};
  }

  int64_t axis_;
};

/// GroupNormalization, or InstanceNormalization, in which each channel is a group.
template <bool kGrouped>
class OverChannels final : public Standardizer {
 public:
  explicit OverChannels(AttributeReader& attributes)
      : Standardizer(attributes), scale_per_group_(attributes.opset() < 21) {
    if (!kGrouped) return;
    read_stash_type(attributes);
    groups_ = attributes.require<int64_t>("num_groups");
    if (groups_ < 1) fail("the attribute num_groups is ", groups_, ". Make it 1 or more.");
  }

  int follow_axis(const AxisQuery& query) const override {
    if (kGrouped) return keep_if(query.input == 0 && query.axis == 0, 0);
    return query.input != 0 ? 1 : keep_if(query.axis < 2, query.axis);
  }

 private:
  Layout arrange(const Layout& in) const override {
    const Shape shape = in.x.shape();
    if (shape.rank() < 2) fail("X has shape ", shape, ". Give it as [batch, channels, ...].");
    const int64_t groups = kGrouped ? groups_ : shape[1];
    if (kGrouped && shape[1] % groups != 0) {
      fail("X has ", shape[1], " channels (shape ", shape, "), which do not split into ", groups,
           " groups. Make num_groups a divisor.");
    }
    const int64_t members = kGrouped ? shape[1] / groups : 1;
    const Shape per_channel = {groups, scale_per_group_ ? 1 : members, 1};
    for (const Term& term : {in.scale, in.bias}) {
      if (term.shape() != Shape{per_channel.elements()}) {
        fail("the scale or bias has shape ", term.shape(), " for an X of shape ", shape,
             ". Give it the shape [", per_channel.elements(), "].");
      }
    }
    const int64_t positions = reduced_count(shape, axes_from(2, shape.rank()));
    return {reshape(in.x, {shape[0], groups, members, positions}), reshape(in.scale, per_channel),
            reshape(in.bias, per_channel), axes_from(2, 4)};
  }

  bool scale_per_group_;
  int64_t groups_ = 0;
};

class OverListedAxes final : public Standardizer {
 public:
  explicit OverListedAxes(AttributeReader& attributes)
      : Standardizer(attributes), axes_(attributes.require<std::vector<int64_t>>("axes")) {}

  int follow_axis(const AxisQuery& query) const override {
    const AxisSet axes = to_axis_set(axes_, query.node.input(0).shape.rank());
    return keep_if(!has_axis(axes, query.broadcast()), query.broadcast());
  }

 private:
  Layout arrange(const Layout& in) const override {
    return {in.x, in.scale, in.bias, to_axis_set(axes_, in.x.shape().rank())};
  }

  std::vector<int64_t> axes_;
};

}  // namespace

void add_standardize_ops(OpTable& table) {
  using enum InputRole;
  table.push_back(formula_row("LayerNormalization", make<OverLastAxes<true>>,
                              OpKind::kNormalization, {kData, kParameter}, 2, 3, kAllInputs));
  table.back().max_outputs = 3;
  table.push_back(formula_row("RMSNormalization", make<OverLastAxes<false>>, OpKind::kNormalization,
                              {kData, kParameter}, 2, 2, kAllInputs));
  table.push_back(formula_row("GroupNormalization", make<OverChannels<true>>,
                              OpKind::kNormalization, {kData, kParameter}, 3, 3, kAllInputs));
  table.push_back(formula_row("InstanceNormalization", make<OverChannels<false>>,
                              OpKind::kNormalization, {kData, kParameter}, 3, 3, kAllInputs));
  table.push_back(formula_row(kStandardizeOp, make<OverListedAxes>, OpKind::kNormalization,
                              {kData, kParameter}, 1, 3, kNoInputs));
  table.back().internal = true;
}

}  // namespace recurra::math
