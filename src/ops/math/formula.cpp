#include "ops/math/formula.h"

#include <algorithm>
#include <utility>

#include "kernels/isa.h"
#include "ops/math/memory_order.h"
#include "ops/shapes.h"
#include "ops/task.h"

namespace recurra::math {
namespace {

std::uint32_t axis_bit(const Shape& shape, int axis) { return 1U << (shape.rank() - 1 - axis); }

std::uint32_t varying_axes(const Operand& operand) {
  std::uint32_t varies = 0;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const int64_t size = operand.shape[axis];
    if (size == 0 || (size > 1 && operand.strides[axis] != 0)) {
      varies |= axis_bit(operand.shape, axis);
    }
  }
  return varies;
}

/// The shape with a size of 1 along the axes that only repeat values.
Shape compact(Shape shape, std::uint32_t varies) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((varies & axis_bit(shape, axis)) == 0) shape[axis] = 1;
  }
  return shape;
}

/// The operand's strides within a broadcast to `shape`.
Shape strides_within(const Operand& operand, const Shape& shape) {
  Shape strides = shape;
  const int added = shape.rank() - operand.rank();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int own = axis - added;
    strides[axis] = own < 0 || operand.shape[own] == 1 ? 0 : operand.strides[own];
  }
  return strides;
}

bool is_comparison(Primitive primitive) {
  return primitive == Primitive::kEqual || primitive == Primitive::kLess ||
         primitive == Primitive::kLessOrEqual;
}

/// The order in memory of the tensors that are read in full, if they share one that moves the last
/// axis. Constants have no say: they are rearranged once.
std::optional<Shape> shared_order(const PlanContext& ctx, const std::vector<Operand>& reads,
                                  const Shape& shape, std::uint32_t varies) {
  int last = shape.rank() - 1;
  while (last > 0 && shape[last] == 1) --last;
  std::optional<Shape> shared;
  for (const Operand& read : reads) {
    if (ctx.is_known(read) || varying_axes(read) != varies) continue;
    if (read.is_dense()) return std::nullopt;
    const Shape order = memory_order(shape, strides_within(read, shape));
    if (order[last] == last || (shared && *shared != order)) return std::nullopt;
    shared = order;
  }
  return shared;
}

/// A read within a broadcast to `shape`, with its axes permuted.
Operand reordered(PlanContext& ctx, Operand read, const Shape& shape, const Shape& order) {
  const Shape own = compact(shape, varying_axes(read));
  read.strides = strides_within(read, shape);
  read.shape = own;
  read = read.transposed(order);
  return ctx.is_known(read) ? ctx.dense(read) : read;
}

Operand plan_loop(PlanContext& ctx, std::vector<Instruction> program, std::vector<Operand> reads,
                  DType dtype, const Shape& shape) {
  const Operand output = ctx.allocate(dtype, shape);
  for (Operand& read : reads) {
    read.strides = strides_within(read, shape);
    read.shape = shape;
  }
  const int last = static_cast<int>(program.size()) - 1;
  ctx.add({Task::Sweep{std::move(program), {last}}, std::move(reads), {output}});
  return output;
}

}  // namespace

DType Term::dtype() const { return formula_->entries_[id_].dtype; }
Shape Term::shape() const { return formula_->entries_[id_].operand.shape; }

DType working_type(DType dtype) {
  if (dtype == DType::kFloat64 || dtype == DType::kUint64) return dtype;
  return is_integer(dtype) ? DType::kInt64 : DType::kFloat32;
}

struct Formula::Program {
  int number;
  DType dtype;
  std::vector<Instruction> instructions = {};
  std::vector<Operand> reads = {};
};

Formula::Formula(PlanContext& ctx, std::size_t expected_terms) : ctx_(&ctx) {
  entries_.reserve(expected_terms);
}

Term Formula::load(const Operand& operand, DType dtype) {
  if (!operand) return {};
  entries_.push_back({.operand = operand, .dtype = dtype, .varies = varying_axes(operand)});
  return {this, static_cast<int>(entries_.size()) - 1};
}

Term Formula::apply(Primitive primitive, Term a, Term b, Term c) {
  Formula& formula = *(a.is_tensor() ? a : b.is_tensor() ? b : c).formula_;
  if (primitive == Primitive::kSelect) {
    if (const Term leaky = formula.as_leaky_relu(a, b, c); leaky.present()) return leaky;
  }
  return formula.add(primitive, {a, b, c});
}

Term Formula::add(Primitive primitive, const Term (&arguments)[kMaxArity]) {
  Entry entry{.primitive = primitive, .arguments = {arguments[0], arguments[1], arguments[2]}};
  for (const Term& argument : arguments) {
    if (!argument.is_tensor()) {
      entry.size += argument.present() ? 1 : 0;
      continue;
    }
    Entry& read = entries_[argument.id_];
    entry.operand.shape = broadcast_shapes(entry.operand.shape, read.operand.shape);
    entry.dtype = read.dtype;
    entry.varies |= read.varies;
    entry.size += read.size;
    ++read.readers;
  }
  entry.operand.dtype = working_type(entry.dtype);
  if (is_comparison(primitive)) entry.dtype = DType::kBool;
  const bool too_large = entry.size > TileLoop::kMaxSize;
  for (const Term& argument : arguments) {
    if (!argument.is_tensor()) continue;
    const Entry& read = entries_[argument.id_];
    if (too_large || read.varies != entry.varies || read.operand.dtype != entry.operand.dtype) {
      store(argument);
    }
  }
  if (too_large) entry.size = 1 + kMaxArity;
  entries_.push_back(entry);
  return {this, static_cast<int>(entries_.size()) - 1};
}

const Formula::Entry* Formula::pending(Term term, Primitive primitive) const {
  if (!term.is_tensor()) return nullptr;
  const Entry& entry = entries_[term.id_];
  return !entry.operand && entry.primitive == primitive ? &entry : nullptr;
}

// Knows select(0 < x, x, slope * x), as which exporters write activations of their own.
Term Formula::as_leaky_relu(Term condition, Term positive, Term negative) {
  const Entry* less = pending(condition, Primitive::kLess);
  const Entry* product = pending(negative, Primitive::kMul);
  if (less == nullptr || product == nullptr || !positive.is_tensor()) return {};
  const int x = positive.id_;
  const int slope = product->arguments[0].id_ == x ? 1 : 0;
  if (less->arguments[1].id_ != x || product->arguments[1 - slope].id_ != x ||
      less->operand.shape != positive.shape() || known_number(less->arguments[0]) != 0.0) {
    return {};
  }
  return add(Primitive::kLeakyRelu, {positive, product->arguments[slope], {}});
}

Term Formula::cast(Term term, DType dtype) {
  if (term.dtype() == dtype) return term;
  if (term.dtype() == DType::kBool && !entries_[term.id_].operand &&
      entries_[term.id_].operand.dtype == dtype) {
    // A truth is already 1 or 0 of that type.
    Entry relabelled = entries_[term.id_];
    relabelled.dtype = dtype;
    entries_.push_back(relabelled);
    return {this, static_cast<int>(entries_.size()) - 1};
  }
  store(term);
  return load(converted(entries_[term.id_].operand, dtype));
}

Term Formula::reshape(Term term, const Shape& shape) {
  store(term);
  return load(ctx_->reshape(entries_[term.id_].operand, shape), term.dtype());
}

Term Formula::narrowed(Term term) {
  const DType dtype = term.dtype();
  return dtype == DType::kBool || dtype == working_type(dtype) ? term : load(result(term));
}

std::optional<double> Formula::known_number(Term term) {
  if (!term.is_tensor()) return term.number_;
  const Operand& operand = entries_[term.id_].operand;
  if (!operand || operand.elements() != 1) return std::nullopt;
  const Tensor value = ctx_->known(operand);
  if (!value.defined()) return std::nullopt;
  double number = 0;
  convert(value.raw(), value.dtype(), &number, DType::kFloat64, 1);
  return number;
}

Operand Formula::working(Term term) {
  store(term);
  return converted(entries_[term.id_].operand, working_type(term.dtype()));
}

// One primitive on int32 tensors has the same low bits in either width.
bool Formula::needs_no_widening(const Entry& entry) const {
  const auto is_narrow = [&](Term term) {
    if (!term.is_tensor()) return !term.present();
    const Operand& operand = entries_[term.id_].operand;
    return operand && operand.dtype == DType::kInt32;
  };
  return !entry.operand && entry.dtype == DType::kInt32 &&
         std::ranges::all_of(entry.arguments, is_narrow) &&
         kernels<WideTileKernels>().find(entry.primitive, entry.dtype) != nullptr;
}

Operand Formula::result(Term term) {
  if (Entry narrow = entries_[term.id_]; needs_no_widening(narrow)) {
    narrow.operand.dtype = narrow.dtype;
    entries_.push_back(narrow);
    term = {this, static_cast<int>(entries_.size()) - 1};
  }
  store(term);
  return converted(entries_[term.id_].operand, term.dtype());
}

Operand Formula::converted(const Operand& operand, DType dtype) {
  if (operand.dtype == dtype) return operand;
  Operand from = operand;
  from.shape = compact(operand.shape, varying_axes(operand));
  const Operand to = ctx_->cast(from, dtype);
  return to.shape == operand.shape ? to : to.broadcast_to(operand.shape);
}

Argument Formula::compile(Term term, Program& program) {
  using Kind = Argument::Kind;
  if (!term.is_tensor()) return {term.present() ? Kind::kLiteral : Kind::kNone, 0, term.number_};
  Entry& entry = entries_[term.id_];
  if (entry.program == program.number) return entry.argument;
  entry.program = program.number;
  if (entry.operand) {
    program.reads.push_back(converted(entry.operand, program.dtype));
    return entry.argument = {Kind::kInput, static_cast<int>(program.reads.size()) - 1};
  }
  Instruction instruction{entry.primitive};
  Term arguments[kMaxArity] = {entry.arguments[0], entry.arguments[1], entry.arguments[2]};
  for (int side = 0; side < 2 && instruction.primitive == Primitive::kAdd; ++side) {
    const Entry* product = pending(entry.arguments[side], Primitive::kMul);
    if (product == nullptr || product->readers != 1) continue;
    instruction.primitive = Primitive::kMulAdd;
    arguments[0] = product->arguments[0];
    arguments[1] = product->arguments[1];
    arguments[2] = entry.arguments[1 - side];
  }
  for (int i = 0; i < kMaxArity; ++i) instruction.arguments[i] = compile(arguments[i], program);
  program.instructions.push_back(instruction);
  return entry.argument = {Kind::kResult, static_cast<int>(program.instructions.size()) - 1};
}

Operand Formula::compute(Term term, const Shape& shape) {
  const Entry& entry = entries_[term.id_];
  Program program{programs_++, entry.operand.dtype};
  program.reads.reserve(kMaxArity);
  compile(term, program);
  const std::optional<Shape> order = shared_order(*ctx_, program.reads, shape, entry.varies);
  if (!order) {
    return plan_loop(*ctx_, std::move(program.instructions), std::move(program.reads),
                     program.dtype, shape);
  }
  // Transposed inputs give an output that is transposed alike, so nothing is gathered.
  for (Operand& read : program.reads) read = reordered(*ctx_, read, shape, *order);
  Shape lying = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) lying[axis] = shape[(*order)[axis]];
  return plan_loop(*ctx_, std::move(program.instructions), std::move(program.reads), program.dtype,
                   lying)
      .transposed(inverse(*order));
}

void Formula::store(Term term) {
  Entry& entry = entries_[term.id_];
  if (entry.operand) return;
  const Shape shape = compact(entry.operand.shape, entry.varies);
  const Operand output =
      shape.elements() > 0 ? compute(term, shape) : ctx_->allocate(entry.operand.dtype, shape);
  entry.operand = shape == entry.operand.shape ? output : output.broadcast_to(entry.operand.shape);
  entry.size = 1;
}

}  // namespace recurra::math
