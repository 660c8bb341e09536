#pragma once

#include <cstddef>
#include <functional>
#include <variant>
#include <vector>

#include "kernels/chain.h"
#include "kernels/reduce.h"
#include "kernels/tile_loop.h"
#include "ops/step_context.h"

namespace recurra {

/// The node that a step works for.
struct Origin {
  const Graph* graph = nullptr;
  const Node* node = nullptr;
};

/// A step before its kernel is chosen: what it computes, and the views that it does so on. Every
/// kind but Opaque also takes operands that have all gained the same leading axes.
struct Task {
  /// Any step. It can only be run as it is.
  struct Opaque {
    StepFunction function;
    /// It does nothing but add onto its one write.
    bool adds = false;
  };
  /// The read and the write have one shape.
  struct Copy {
    /// When the two sides may be one piece of memory.
    enum class Sharing : std::uint8_t { kNever, kAlways, kIfLastUse };
    Sharing sharing = Sharing::kNever;
  };
  /// Elementwise arithmetic on operands of one shape and type.
  struct Sweep {
    std::vector<math::Instruction> program;
    /// For each write, the instruction that gives it. No two are the same.
    std::vector<int> results;
  };
  /// c = start + a * b. Reads a, b and start, and writes c, as `plan_gemm` has them.
  struct Product {
    /// The GemmKernels that have packed b, which is then [batch..., 1, packed elements].
    const void* packed_by = nullptr;
  };
  /// From [blocks, length, width] to [blocks, 1, width].
  struct Reduce {
    math::Reduction reduction;
    double divisor = 1;
  };
  /// A kernel that takes each row on its own. Its operands are [rows, any width], or absent.
  struct Rows {
    /// Gives the step for this many dense rows.
    std::function<StepFunction(const StepContext&, int64_t rows)> make;
    /// How many of the last reads are dense parameters, the same for all rows.
    std::size_t parameters = 0;
    /// It only changes the element type.
    bool converts = false;
  };
  /// Carries a state through the trips of a loop, and so runs only with an axis for those. It
  /// writes the state before each trip and after it, which are one piece of memory, a trip apart,
  /// and holds the first state already. Its operands are [rows, columns]. With no links, other
  /// tasks make the next states, and this one only keeps the old ones' readers behind them.
  struct Recurrence {
    std::vector<math::Link> links;
    bool backwards = false;
  };

  std::variant<Opaque, Copy, Sweep, Product, Reduce, Rows, Recurrence> work;
  std::vector<Operand> reads;
  std::vector<Operand> writes;
  Origin origin = {};
  /// Its first write is a sum over a loop's trips, which it adds to.
  bool accumulates = false;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&work);
  }
};

/// One instruction, whose arguments are the reads in order.
Task sweep_task(math::Primitive primitive, std::vector<Operand> reads, const Operand& write);
/// Converts between dense operands of one size.
Task cast_task(const Operand& from, const Operand& to);
/// A dense operand as [rows, width]; absent if it is.
Operand in_rows(const Operand& operand, int64_t rows);

/// Adds the steps of a sweep, a product, a reduction, a kernel of rows or a recurrence.
void plan_task(StepContext& ctx, Task task);

}  // namespace recurra
