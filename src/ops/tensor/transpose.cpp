// Ops that reorder axes.

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

class Transpose final : public Op {
 public:
  explicit Transpose(AttributeReader& attributes)
      : perm_(attributes.get<std::vector<int64_t>>("perm", {})) {}

  void plan(PlanContext& ctx) const override {
    ctx.set_output(0, ctx.view(0).transposed(permutation(ctx)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    gradients.set(0, gradients.of_output(0).transposed(inverse(permutation(ctx))));
  }

  int follow_axis(const AxisQuery& query) const override {
    const int rank = query.from().rank();
    if (perm_.empty()) return rank - 1 - query.axis;
    return find_axis(perm_, rank, query.axis, rank);
  }

 private:
  Shape permutation(const PlanContext& ctx) const {
    const Shape shape = ctx.view(0).shape;
    if (perm_.empty()) {
      Shape reversed;
      for (int axis = shape.rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
      return reversed;
    }
    if (std::ssize(perm_) != shape.rank()) {
      fail("perm is ", perm_, " but ", ctx.input_name(0), " has shape ", shape,
           ". Feed a tensor of rank ", perm_.size(), ".");
    }
    return normalize_axes(perm_, shape.rank());
  }

  std::vector<int64_t> perm_;
};

/// Moves the axis `from` to the place `to`, whatever the rank. A vector stays as it is.
class MoveAxis final : public Op {
 public:
  explicit MoveAxis(AttributeReader& attributes)
      : from_(attributes.require<int64_t>("from")), to_(attributes.require<int64_t>("to")) {}

  void plan(PlanContext& ctx) const override { ctx.set_output(0, moved(ctx.view(0), from_, to_)); }

  void plan_gradient(PlanContext& /*ctx*/, const Gradients& gradients) const override {
    gradients.set(0, moved(gradients.of_output(0), to_, from_));
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.from().rank() < 2) return query.axis;
    const int from = query.first_input_axis(from_);
    const int to = query.first_input_axis(to_);
    const int without = query.axis - (query.axis > from ? 1 : 0);
    return query.axis == from ? to : without + (without >= to ? 1 : 0);
  }

 private:
  static Operand moved(const Operand& x, int64_t from, int64_t to) {
    if (x.rank() < 2) return x;
    return move_axis(x, normalize_axis(from, x.rank()), normalize_axis(to, x.rank()));
  }

  int64_t from_;
  int64_t to_;
};

/// DepthToSpace and SpaceToDepth: each is the other's inverse, and so its gradient.
class BlockMove : public Op {
 public:
  BlockMove(AttributeReader& attributes, bool to_space, int mode_since)
      : block_(attributes.require<int64_t>("blocksize")), to_space_(to_space) {
    if (block_ < 1 || block_ > kLargestBlock) {
      fail("blocksize is ", block_, ". Give a size from 1 to ", kLargestBlock, ".");
    }
    depth_first_ = attributes.opset() < mode_since ||
                   read_choice<bool>(attributes, "mode", {{"DCR", true}, {"CRD", false}});
  }

  void plan(PlanContext& ctx) const final {
    require_rank(ctx, 0, 4, 4);
    ctx.set_output(0, move(ctx, ctx.view(0), to_space_));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const final {
    gradients.set(0, move(ctx, gradients.of_output(0), !to_space_));
  }

  int follow_axis(const AxisQuery& query) const final { return keep_if(query.axis == 0, 0); }

 private:
  static constexpr int64_t kLargestBlock = 1 << 24;

  Operand move(PlanContext& ctx, const Operand& data, bool to_space) const {
    const Shape& given = data.shape;
    const int64_t area = block_ * block_;
    if (to_space ? given[1] % area != 0 : given[2] % block_ != 0 || given[3] % block_ != 0) {
      fail("shape ", given, " does not divide into blocks of ", block_, " by ", block_,
           ". Check the shape fed, and blocksize.");
    }
    const int64_t batch = given[0];
    const int64_t depth = to_space ? given[1] / area : given[1];
    const int64_t rows = to_space ? given[2] : given[2] / block_;
    const int64_t columns = to_space ? given[3] : given[3] / block_;
    const Shape spatial{batch, depth, rows, block_, columns, block_};
    spatial.elements();
    const Shape order = depth_first_ ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
    if (!to_space) {
      return ctx.reshape(ctx.reshape(data, spatial).transposed(order),
                         {batch, depth * area, rows, columns});
    }
    Shape deep;
    for (const int64_t axis : order) deep.push_back(spatial[axis]);
    return ctx.reshape(ctx.reshape(data, deep).transposed(inverse(order)),
                       {batch, depth, rows * block_, columns * block_});
  }

  int64_t block_;
  bool to_space_;
  bool depth_first_;
};

struct DepthToSpace final : BlockMove {
  explicit DepthToSpace(AttributeReader& attributes) : BlockMove(attributes, true, 11) {}
};

struct SpaceToDepth final : BlockMove {
  explicit SpaceToDepth(AttributeReader& attributes) : BlockMove(attributes, false, 28) {}
};

}  // namespace

void add_transpose_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  table.push_back(moving_op<Transpose>("Transpose", kView, {kSource}, 1, 1));
  table.emplace_back(moving_op<MoveAxis>("MoveAxis", kView, {kSource}, 1, 1)).internal = true;
  table.push_back(moving_op<DepthToSpace>("DepthToSpace", kMove, {kSource}, 1, 1));
  table.push_back(moving_op<SpaceToDepth>("SpaceToDepth", kMove, {kSource}, 1, 1));
}

}  // namespace recurra
