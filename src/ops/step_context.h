#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "ops/operand.h"
#include "ops/step.h"
#include "recurra/options.h"

namespace recurra {

class MemoryAccount;
struct Task;

/// Options as ops see them: `threads` is at least 1.
struct Settings : Options {
  /// Round exp, tanh and sigmoid as libm does, where the default is within a few ulp.
  bool accurate_activations = false;
  /// Interpret every loop, and run each op's steps as it states them: the reference for tests.
  bool literal = false;
  /// Where all that the model holds is counted.
  std::shared_ptr<MemoryAccount> memory = {};
};

/// Operands lent to a call, written `{x, y}` or passed as a vector.
class Operands : public std::span<const Operand> {
 public:
  Operands() = default;
  Operands(std::initializer_list<Operand> list) : span(list.begin(), list.size()) {}
  Operands(const std::vector<Operand>& list) : span(list) {}
  Operands(std::span<const Operand> list) : span(list) {}
};

/// The buffers and steps of a plan, with no node in sight. Ops use it as a part of PlanContext.
class StepContext {
 public:
  virtual ~StepContext() = default;

  virtual const Settings& settings() const = 0;
  /// Whether the elements are known while planning, or the operand is absent. Never copies.
  virtual bool is_known(const Operand& operand) const = 0;

  /// A dense, uninitialised buffer that lives from the first step that names it to the last. For
  /// scratch memory, name one among a step's writes.
  virtual Operand allocate(DType dtype, const Shape& shape) = 0;
  /// Adds a step. An operand that is updated in place goes in `writes`. Capture by value. The step
  /// is dropped if all that it writes is empty.
  virtual void step(Operands reads, Operands writes, StepFunction function) = 0;
  /// Adds work of a kind that the planner can fuse, or do for many trips of a loop at once.
  virtual void add(Task task) = 0;
  /// Copies between views of one shape and type. A broadcast source fills the target.
  virtual void copy(const Operand& from, const Operand& to) = 0;
  /// As `copy`, with the promise that nothing else writes those elements of `to`. The planner may
  /// then have the producer of `from` write straight there.
  virtual void place(const Operand& from, const Operand& to) = 0;
  /// A dense copy to update in place. It costs nothing if this is the last use of `from`.
  virtual Operand mutable_copy(const Operand& from) = 0;
  /// The operand itself if it is dense or absent, otherwise a dense copy.
  virtual Operand dense(const Operand& operand) = 0;
  /// The operand itself if it has this type or is absent, otherwise a converted copy.
  virtual Operand cast(const Operand& operand, DType dtype) = 0;
  /// A view where the strides allow one. Throws if the sizes differ.
  Operand reshape(const Operand& operand, const Shape& shape);

  /// Plans `build`, which must read only `sources`, such as the packing of weights. If those are
  /// constants of the model it runs once, and all plans and threads share the result under `key`,
  /// which must spell out whatever else the result depends on.
  virtual Operand derive(std::string_view key, Operands sources, FunctionRef<Operand()> build) = 0;
};

}  // namespace recurra
