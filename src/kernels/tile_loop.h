#pragma once

#include <bitset>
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

struct Instruction {
  Primitive primitive;
  Argument arguments[kMaxArity];
};

/// Runs a list of instructions in one pass over memory: tile by tile, with all results but the
/// outputs in the first-level cache. Axes are merged and kernels chosen once, here.
class TileLoop {
 public:
  /// The most instructions, inputs and literals that a program may have in all.
  static constexpr int kMaxSize = 96;
  /// One that joins several may have as many instructions, and this many inputs and outputs.
  static constexpr int kMaxOperands = kMaxSize * (kMaxArity + 1);

  /// `results` names the instruction of each output. `strides` has one entry per input and then
  /// per output, of the rank of `shape`, which is not empty. An output has dense rows. With
  /// `accurate`, float32 functions round as libm does.
  TileLoop(std::span<const Instruction> program, std::span<const int> results, DType dtype,
           const Shape& shape, std::vector<Shape> strides, bool accurate);

  std::int64_t tiles() const { return tiles_; }
  /// The whole loop's cost, in multiply-adds of a matrix product.
  double work() const { return work_; }
  /// `operands` are the inputs and then the outputs.
  void run(const void* const* operands, std::int64_t first_tile, std::int64_t end_tile) const;

 private:
  /// Where a kernel finds rows: in an input or an output, among the literals, or in the scratch.
  struct Place {
    int base = 0;
    std::int64_t offset_bytes = 0;
    std::int64_t row_stride = 0;
    std::int64_t plane_stride = 0;
    bool repeated = false;
  };
  struct Call {
    TileKernel kernel = nullptr;
    /// The arguments, then the result. An unused one is a repeated element.
    Place places[kMaxArity + 1];
    ElementTile whole_tile = {};

    void run(const ElementTile& tile, char* const* bases) const {
      const auto at = [&](int k) { return bases[places[k].base] + places[k].offset_bytes; };
      kernel(tile, at(0), at(1), at(2), at(ElementTile::kResult));
    }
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
  void find_scattered(std::span<const Instruction> program);
  bool is_scattered(int input) const { return scattered_[input]; }
  StridedCopy gather(int input, std::int64_t rows, std::int64_t columns) const;
  /// Makes one row of rows that follow each other in every place, and likewise for planes.
  static ElementTile shape_tile(const Call& call, std::int64_t planes, std::int64_t rows,
                                std::int64_t columns);
  void run_whole_tile(char* const* bases) const;
  void run_part_of_tile(char* const* bases, std::int64_t planes, std::int64_t rows,
                        std::int64_t columns) const;

  /// Merged axes, innermost first: the columns, the rows, the planes, then the rest.
  Shape sizes_;
  /// Along those axes, for each input and then each output.
  std::vector<Shape> strides_;
  int operands_;
  int inputs_;
  /// The inputs that are gathered.
  std::bitset<kMaxOperands> scattered_;
  std::int64_t element_bytes_;
  std::int64_t tile_planes_ = 1;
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
