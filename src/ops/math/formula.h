#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/tile_loop.h"
#include "ops/plan_context.h"

namespace recurra::math {

class Formula;

/// A tensor within a Formula, or a plain number, which takes the type of what it is combined with.
/// The default one is absent.
class Term {
 public:
  Term() = default;
  Term(double number) : id_(kNumber), number_(number) {}

  bool present() const { return id_ != kAbsent; }
  // These are for tensors only.
  Formula& formula() const { return *formula_; }
  DType dtype() const;
  Shape shape() const;

 private:
  friend class Formula;
  static constexpr int kAbsent = -1;
  static constexpr int kNumber = -2;

  Term(Formula* formula, int id) : formula_(formula), id_(id) {}
  bool is_tensor() const { return id_ >= 0; }

  Formula* formula_ = nullptr;
  int id_ = kAbsent;
  double number_ = 0;
};

/// The type that arithmetic on `dtype` is done in: float32, float64, int64 or uint64.
DType working_type(DType dtype);

/// Elementwise arithmetic on operands, with broadcasting, written as expressions of Terms. Nothing
/// is planned until a value is asked for, and then all that leads to it becomes one step. A part
/// that is broadcast gets a step of its own, so that it is computed once and not once per element.
class Formula {
 public:
  explicit Formula(PlanContext& ctx, std::size_t expected_terms = 4);
  Formula(const Formula&) = delete;
  Formula& operator=(const Formula&) = delete;

  PlanContext& context() const { return *ctx_; }

  /// An absent operand gives an absent term.
  Term load(const Operand& operand) { return load(operand, operand.dtype); }
  /// For an operand that holds values of `dtype` in their working type.
  Term load(const Operand& operand, DType dtype);
  Term input(int index) { return load(ctx_->view(index)); }

  /// At least one argument is a tensor, and all tensors have one type, but for kSelect's first.
  static Term apply(Primitive primitive, Term a, Term b = {}, Term c = {});
  Term cast(Term term, DType dtype);
  Term reshape(Term term, const Shape& shape);
  /// Terms keep the range and precision of their working type. This rounds one to its own.
  Term narrowed(Term term);
  /// The value of a number, or of a tensor of one element that is known while planning.
  std::optional<double> known_number(Term term);

  /// The term's elements, perhaps strided, in its working type.
  Operand working(Term term);
  /// The same in its own type.
  Operand result(Term term);

 private:
  friend class Term;

  struct Entry {
    /// Until the entry is stored, this has only the shape and the working type.
    Operand operand;
    DType dtype = DType::kUndefined;
    /// Bit i: the values vary along axis i, counted from the last.
    std::uint32_t varies = 0;
    /// An upper bound on the size of the program that computes it.
    int size = 1;
    int readers = 0;
    Primitive primitive = {};
    Term arguments[kMaxArity];
    /// What stands for it in the program of step number `program`.
    int program = -1;
    Argument argument;
  };
  struct Program;

  Term add(Primitive primitive, const Term (&arguments)[kMaxArity]);
  const Entry* pending(Term term, Primitive primitive) const;
  Term as_leaky_relu(Term condition, Term positive, Term negative);
  bool needs_no_widening(const Entry& entry) const;
  Operand converted(const Operand& operand, DType dtype);
  Argument compile(Term term, Program& program);
  Operand compute(Term term, const Shape& shape);
  void store(Term term);

  PlanContext* ctx_;
  std::vector<Entry> entries_;
  int programs_ = 0;
};

}  // namespace recurra::math
