#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/copy.h"
#include "kernels/tile.h"

namespace recurra::math {

struct Argument {
  enum class Kind : std::uint8_t { kNone, kInput, kResult, kLiteral };
  Kind kind = Kind::kNone;
  /// Of the input, or of an earlier instruction.
  int index = 0;
  double literal = 0;
};

/// Along each axis of the output, at least one of the arguments must vary.
struct Instruction {
  Primitive primitive;
  Argument arguments[kMaxArity];
};

/// Runs a list of instructions in one pass over memory: tile by tile, with all results but the last
/// in the first-level cache. Axes are merged and kernels chosen once, here.
class TileLoop {
 public:
  /// The most instructions, inputs and literals that a program may have in all.
  static constexpr int kMaxSize = 96;

  /// The output is dense and not empty. `strides` has one entry per input, of the output's rank.
  /// With `accurate`, float32 functions round as libm does.
  TileLoop(std::span<const Instruction> program, DType dtype, const Shape& shape,
           std::vector<Shape> strides, bool accurate);

  std::int64_t tiles() const { return tiles_; }
  /// The whole loop's cost, in multiply-adds of a matrix product.
  double work() const { return work_; }
  void run(const void* const* inputs, void* output, std::int64_t first_tile,
           std::int64_t end_tile) const;

 private:
  /// Where a kernel finds rows: in an input or the output, among the literals, or in the scratch.
  struct Place {
    int base = 0;
    std::int64_t offset_bytes = 0;
    std::int64_t row_stride = 0;
    bool repeated = false;
  };
  struct Call {
    TileKernel kernel = nullptr;
    Place in[kMaxArity];
    Place out;
    unsigned repeated = 0;
    /// The rows of a full-width tile follow each other in every place, and so make one row.
    bool flat = false;
  };
  /// Brings an input whose columns are not adjacent into the scratch.
  struct Gather {
    int input;
    std::int64_t offset_bytes;
    StridedCopy whole_tile;
  };

  void merge_axes(const Shape& shape);
  void choose_rows();
  void choose_tile(int scratch_tiles);
  void add_calls(std::span<const Instruction> program, const int* slots, DType dtype,
                 bool accurate);
  bool is_scattered(int input) const;
  StridedCopy gather(int input, std::int64_t rows, std::int64_t columns) const;
  void run_tile(char* const* bases, std::int64_t rows, std::int64_t columns) const;

  /// Merged axes, innermost first: the columns, the rows, then the rest.
  Shape sizes_;
  /// Along those axes, for each input and then the output.
  std::vector<Shape> strides_;
  int inputs_;
  std::int64_t element_bytes_;
  std::int64_t tile_rows_ = 1;
  std::int64_t tile_columns_ = 1;
  std::int64_t slot_bytes_ = 0;
  std::int64_t tiles_ = 1;
  double work_ = 0;
  std::vector<Call> calls_;
  std::vector<Gather> gathers_;
  std::vector<std::uint64_t> literals_;
};

}  // namespace recurra::math
