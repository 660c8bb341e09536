// Ops that make tensors out of shapes and a few numbers.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

/// Makes its output of a shape or of a few numbers, so no axis passes through.
struct Generating : Op {
  int follow_axis(const AxisQuery& /*query*/) const final { return kMixedAxis; }
};

class ShapeOf final : public Generating {
 public:
  explicit ShapeOf(AttributeReader& attributes) {
    if (attributes.opset() < 15) return;
    start_ = attributes.get("start", start_);
    end_ = attributes.get("end", end_);
  }

  void plan(PlanContext& ctx) const override {
    const Shape shape = ctx.view(0).shape;
    const auto position = [&](int64_t axis) {
      return shape.begin() +
             std::clamp<int64_t>(axis < 0 ? axis + shape.rank() : axis, 0, shape.rank());
    };
    const std::vector<int64_t> sizes(position(start_), std::max(position(start_), position(end_)));
    ctx.set_output(0, ctx.constant(ints_tensor(sizes)));
  }

 private:
  int64_t start_ = 0;
  int64_t end_ = Shape::kMaxRank;
};

struct Size final : Generating {
  void plan(PlanContext& ctx) const override {
    ctx.set_output(0, ctx.constant(ints_tensor({ctx.view(0).elements()}).reshaped({})));
  }
};

class Constant final : public Generating {
 public:
  explicit Constant(AttributeReader& attributes) {
    if (const auto tensor = attributes.find<Tensor>("value")) {
      value_ = *tensor;
    } else if (const auto integer = attributes.find<int64_t>("value_int")) {
      value_ = ints_tensor({*integer}).reshaped({});
    } else if (const auto integers = attributes.find<std::vector<int64_t>>("value_ints")) {
      value_ = ints_tensor(*integers);
    } else if (const auto number = attributes.find<double>("value_float")) {
      value_ = scalar_tensor(*number, DType::kFloat32);
    } else if (const auto numbers = attributes.find<std::vector<double>>("value_floats")) {
      value_ = convert(Tensor::borrow({std::ssize(*numbers)}, numbers->data()), DType::kFloat32);
    }
    if (!value_.defined()) fail("the node has no numeric value. Give it the attribute value.");
  }

  void plan(PlanContext& ctx) const override { ctx.set_output(0, ctx.constant(value_)); }

 private:
  Tensor value_;
};

class ConstantOfShape final : public Generating {
 public:
  explicit ConstantOfShape(AttributeReader& attributes)
      : value_(attributes.get("value", scalar_tensor(0, DType::kFloat32))) {
    if (!value_.defined() || value_.elements() != 1) {
      fail("the attribute value has shape ", value_.shape(), ". Give a single element.");
    }
    value_ = value_.reshaped({});
  }

  void plan(PlanContext& ctx) const override {
    const Shape shape = shape_input(ctx, 0);
    ctx.set_output(0, ctx.constant(value_).broadcast_to(shape));
  }

 private:
  Tensor value_;
};

class Range final : public Generating {
 public:
  explicit Range(AttributeReader& attributes) {
    if (attributes.opset() >= 27) attributes.ignore("stash_type");
  }

  void plan(PlanContext& ctx) const override {
    Tensor bounds[3];
    for (int index = 0; index < 3; ++index) {
      require_same_dtype(ctx, index, 0);
      scalar_view(ctx, index);
      bounds[index] = ctx.value(index);
    }
    if (to_doubles(bounds[2])[0] == 0) fail("delta is 0, so the range never ends. Give a step.");
    const DType dtype = bounds[0].dtype();
    const Operand range =
        is_float(dtype)
            ? floats(ctx, to_doubles(bounds[0])[0], to_doubles(bounds[1])[0],
                     to_doubles(bounds[2])[0])
            : integers(ctx, to_ints(bounds[0])[0], to_ints(bounds[1])[0], to_ints(bounds[2])[0]);
    ctx.set_output(0, ctx.cast(range, dtype));
  }

 private:
  static constexpr int64_t kLongest = int64_t{1} << 56;

  template <class T>
  static Operand fill(PlanContext& ctx, DType dtype, int64_t count, T start, T delta) {
    const Operand result = ctx.allocate(dtype, {count});
    ctx.step({}, {result}, [=](const StepArgs& args) {
      T* to = args.out<T>(0);
      for (int64_t i = 0; i < count; ++i) to[i] = start + static_cast<T>(i) * delta;
    });
    return result;
  }

  static Operand floats(PlanContext& ctx, double start, double limit, double delta) {
    const double count = std::ceil((limit - start) / delta);
    if (std::isnan(count) || count > static_cast<double>(kLongest)) {
      fail("the range from ", start, " to ", limit, " in steps of ", delta,
           " has no end in reach. Check the values that made it.");
    }
    return fill(ctx, DType::kFloat64, static_cast<int64_t>(std::max(count, 0.0)), start, delta);
  }

  /// In unsigned arithmetic, where the distance between any two bounds fits.
  static Operand integers(PlanContext& ctx, int64_t start, int64_t limit, int64_t delta) {
    const auto first = static_cast<std::uint64_t>(start);
    const auto end = static_cast<std::uint64_t>(limit);
    const auto step = static_cast<std::uint64_t>(delta);
    std::uint64_t count = 0;
    if (delta > 0 && limit > start) count = (end - first - 1) / step + 1;
    if (delta < 0 && limit < start) count = (first - end - 1) / -step + 1;
    return fill(ctx, DType::kInt64, static_cast<int64_t>(std::min<std::uint64_t>(count, kLongest)),
                first, step);
  }
};

class EyeLike final : public Generating {
 public:
  explicit EyeLike(AttributeReader& attributes) : diagonal_(attributes.get<int64_t>("k", 0)) {
    if (const auto code = attributes.find<int64_t>("dtype")) dtype_ = dtype_from_onnx(*code);
  }

  void plan(PlanContext& ctx) const override {
    require_rank(ctx, 0, 2, 2);
    const Shape shape = ctx.view(0).shape;
    const Operand result = ctx.zeros(dtype_.value_or(ctx.view(0).dtype), shape);
    ctx.set_output(0, result);
    if (diagonal_ <= -shape[0] || diagonal_ >= shape[1]) return;
    const int64_t row = std::max<int64_t>(-diagonal_, 0);
    const int64_t column = std::max<int64_t>(diagonal_, 0);
    const int64_t count = std::min(shape[0] - row, shape[1] - column);
    ctx.copy(ctx.full(1, result.dtype, {count}),
             ctx.reshape(result, {result.elements()})
                 .sliced(0, row * shape[1] + column, count, shape[1] + 1));
  }

 private:
  int64_t diagonal_;
  std::optional<DType> dtype_;
};

class OneHot final : public Op {
 public:
  explicit OneHot(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), counts_from_end_(attributes.opset() >= 11) {}

  void plan(PlanContext& ctx) const override {
    scalar_view(ctx, 1);
    const int64_t depth = ctx.ints(1)[0];
    if (ctx.view(2).shape != Shape{2}) {
      fail(ctx.input_name(2), " has shape ", ctx.view(2).shape, ". Give [off_value, on_value].");
    }
    const Operand values = ctx.view(2);
    const Operand indices = ctx.dense(ctx.cast(ctx.view(0), DType::kInt64));
    const int axis = normalize_axis(axis_, indices.rank() + 1);
    Shape shape = indices.shape;
    shape.insert(axis, depth);
    const Operand result = ctx.output(0, values.dtype, shape);
    ctx.copy(values.indexed(0, 0).broadcast_to(shape), result);
    ctx.step({indices, values.indexed(0, 1)}, {result},
             [depth, count = indices.elements(), bytes = size_of(values.dtype),
              inner = sub_shape(indices.shape, axis, indices.rank()).elements(),
              lowest = counts_from_end_ ? -depth : 0](const StepArgs& args) {
               for (int64_t i = 0; i < count; ++i) {
                 const int64_t index = args.in<int64_t>(0)[i];
                 if (index < lowest || index >= depth) continue;
                 const int64_t row = i / inner * depth + (index < 0 ? index + depth : index);
                 std::memcpy(args.out<char>(0) + (row * inner + i % inner) * bytes, args.in(1),
                             bytes);
               }
             });
  }

  int follow_axis(const AxisQuery& query) const override {
    const int along = normalize_axis(axis_, query.to().rank());
    return keep_if(query.input == 0, query.axis < along ? query.axis : query.axis + 1);
  }

 private:
  int64_t axis_;
  bool counts_from_end_;
};

}  // namespace

void add_generator_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  table.push_back(moving_op<ShapeOf>("Shape", kMeasure, {kTypeOnly}, 1, 1, kNoInputs));
  table.push_back(moving_op<Size>("Size", kMeasure, {kTypeOnly}, 1, 1, kNoInputs));
  table.push_back(moving_op<Constant>("Constant", kOther, {}, 0, 0, kNoInputs));
  table.push_back(
      moving_op<ConstantOfShape>("ConstantOfShape", kOther, {kRepeats}, 1, 1, kNoInputs));
  table.push_back(moving_op<Range>("Range", kOther, {kSetting}, 3, 3, kNoInputs));
  table.push_back(moving_op<EyeLike>("EyeLike", kOther, {kTypeOnly}, 1, 1, kNoInputs));
  table.push_back(
      moving_op<OneHot>("OneHot", kOther, {kIndices, kSetting, kData}, 3, 3, kNoInputs));
}

}  // namespace recurra
