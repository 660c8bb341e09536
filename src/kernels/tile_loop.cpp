#include "kernels/tile_loop.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "base/dtype.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "kernels/isa.h"

namespace recurra::math {
namespace {

using Kind = Argument::Kind;

constexpr int64_t kScratchBytes = int64_t{20} * 1024;
// Not a multiple of 4 KB, at which loads wait for unrelated stores.
constexpr int64_t kSlotBytes = 6400;
// A tile that needs no scratch only has to be small enough to share between threads.
constexpr int64_t kUnbufferedElements = 16384;
// A transposed input uses one cache line per column, and these must stay for the tile's next rows.
constexpr int64_t kTransposedColumns = 96;
constexpr int64_t kSmallPlane = 256;

/// Gives each result that is no output a slot of scratch, and returns how many slots there are.
/// Output i gets ~i. A slot is taken before the arguments' are released, as kernels do not work in
/// place.
int assign_slots(std::span<const Instruction> program, std::span<const int> results, int* slots) {
  const int count = static_cast<int>(program.size());
  int last_reader[TileLoop::kMaxSize];
  for (int i = 0; i < count; ++i) {
    slots[i] = 0;
    for (const Argument& argument : program[i].arguments) {
      if (argument.kind == Kind::kResult) last_reader[argument.index] = i;
    }
  }
  for (int output = 0; output < std::ssize(results); ++output) slots[results[output]] = ~output;
  std::bitset<TileLoop::kMaxSize> taken;
  int used = 0;
  for (int i = 0; i < count; ++i) {
    if (slots[i] >= 0) {
      while (taken[slots[i]]) ++slots[i];
      taken[slots[i]] = true;
      used = std::max(used, slots[i] + 1);
    }
    for (const Argument& argument : program[i].arguments) {
      if (argument.kind == Kind::kResult && last_reader[argument.index] == i &&
          slots[argument.index] >= 0) {
        taken[slots[argument.index]] = false;
      }
    }
  }
  return used;
}

struct Choice {
  TileKernel kernel;
  double work_per_element;
};

Choice choose_kernel(Primitive primitive, DType dtype, unsigned repeated, bool accurate) {
  const TileKernel scalar = find_scalar_kernel(primitive, dtype);
  const bool transcendental =
      (primitive >= Primitive::kExp && primitive < Primitive::kAdd) || primitive == Primitive::kPow;
  if (dtype == DType::kFloat32 && !(accurate && scalar != nullptr)) {
    if (const TileKernel vector = kernels<TileKernels>().find(primitive, repeated)) {
      return {vector, transcendental ? 24.0 : 4.0};
    }
  }
  if (!(accurate && transcendental)) {
    if (const TileKernel vector = kernels<WideTileKernels>().find(primitive, dtype)) {
      return {vector, transcendental ? 100.0 : 8.0};
    }
  }
  if (scalar == nullptr) fail("element type ", dtype, " is not supported here. Cast it.");
  return {scalar, transcendental || dtype == DType::kFloat32 ? 400.0 : 32.0};
}

}  // namespace

TileLoop::TileLoop(std::span<const Instruction> program, std::span<const int> results, DType dtype,
                   const Shape& shape, std::vector<Shape> strides, bool accurate)
    : strides_(std::move(strides)),
      operands_(static_cast<int>(strides_.size())),
      inputs_(operands_ - static_cast<int>(results.size())),
      element_bytes_(size_of(dtype)) {
  merge_axes(shape);
  find_scattered(program);
  choose_rows();
  int slots[kMaxSize];
  int used = assign_slots(program, results, slots);
  // Outputs that are read again must stay in the cache as scratch does.
  choose_tile(std::max(used + static_cast<int>(scattered_.count()), program.size() > 1 ? 1 : 0));
  for (int input = 0; input < inputs_; ++input) {
    if (!is_scattered(input)) continue;
    gathers_.push_back({input, used++ * slot_bytes_, gather(input, tile_rows_, tile_columns_)});
  }
  add_calls(program, slots, dtype, accurate);
  work_ *= static_cast<double>(shape.elements());
}

void TileLoop::merge_axes(const Shape& shape) {
  int kept[Shape::kMaxRank];
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    const int last = sizes_.rank() - 1;
    const auto continues = [&](const Shape& s) { return s[axis] == s[kept[last]] * sizes_[last]; };
    if (last >= 0 && std::ranges::all_of(strides_, continues)) {
      sizes_[last] *= shape[axis];
    } else {
      kept[last + 1] = axis;
      sizes_.push_back(shape[axis]);
    }
  }
  const int rank = sizes_.rank();
  while (sizes_.rank() < 3) sizes_.push_back(1);
  for (Shape& strides : strides_) {
    Shape merged = sizes_;
    for (int axis = 0; axis < rank; ++axis) merged[axis] = strides[kept[axis]];
    strides = merged;
  }
}

void TileLoop::find_scattered(std::span<const Instruction> program) {
  if (sizes_[0] == 1) return;
  for (int input = 0; input < inputs_; ++input) {
    scattered_[input] = strides_[input][0] != 0 && strides_[input][0] != 1;
  }
  // A kernel needs one argument that runs along the row.
  const auto runs = [&](const Argument& x) {
    return x.kind == Kind::kResult || (x.kind == Kind::kInput && strides_[x.index][0] != 0);
  };
  for (const Instruction& instruction : program) {
    if (std::ranges::any_of(instruction.arguments, runs)) continue;
    scattered_[std::ranges::find(instruction.arguments, Kind::kInput, &Argument::kind)->index] =
        true;
  }
}

void TileLoop::choose_rows() {
  int64_t rows = 1;
  if (sizes_[0] * sizes_[1] < kSmallPlane) {
    rows = std::max_element(sizes_.begin() + 1, sizes_.end()) - sizes_.begin();
  }
  for (int input = 0; input < inputs_; ++input) {
    for (int axis = 1; axis < sizes_.rank() && is_scattered(input); ++axis) {
      if (strides_[input][axis] == 1 && sizes_[axis] >= 8) rows = axis;
    }
  }
  std::swap(sizes_[1], sizes_[rows]);
  for (Shape& strides : strides_) std::swap(strides[1], strides[rows]);
}

void TileLoop::choose_tile(int scratch_tiles) {
  int64_t elements = kUnbufferedElements;
  if (scratch_tiles > 0) {
    const int64_t share = kScratchBytes / scratch_tiles / kCacheLineBytes * kCacheLineBytes;
    slot_bytes_ = std::min(kSlotBytes, share);
    elements = slot_bytes_ / element_bytes_;
  }
  tile_columns_ = std::min(sizes_[0], elements);
  for (int input = 0; input < inputs_; ++input) {
    if (is_scattered(input) && strides_[input][1] == 1 && sizes_[1] >= 8) {
      tile_columns_ = std::min(tile_columns_, kTransposedColumns);
    }
  }
  tile_rows_ = std::min(sizes_[1], elements / tile_columns_);
  if (tile_rows_ < sizes_[1] && tile_rows_ > 8) tile_rows_ -= tile_rows_ % 8;
  if (scattered_.none() && tile_columns_ == sizes_[0] && tile_rows_ == sizes_[1]) {
    tile_planes_ = std::min(sizes_[2], elements / tile_columns_ / tile_rows_);
  }
  tiles_ = ceil_div(sizes_[0], tile_columns_) * ceil_div(sizes_[1], tile_rows_) *
           ceil_div(sizes_[2], tile_planes_);
  for (int axis = 3; axis < sizes_.rank(); ++axis) tiles_ *= sizes_[axis];
}

void TileLoop::add_calls(std::span<const Instruction> program, const int* slots, DType dtype,
                         bool accurate) {
  const auto in_scratch = [&](int64_t offset_bytes) {
    return Place{operands_, offset_bytes, tile_columns_, tile_rows_ * tile_columns_};
  };
  const auto result = [&](int slot) {
    if (slot >= 0) return in_scratch(slot * slot_bytes_);
    const Shape& strides = strides_[inputs_ + ~slot];
    return Place{inputs_ + ~slot, 0, strides[1], strides[2]};
  };
  const auto locate = [&](const Argument& argument) {
    if (argument.kind == Kind::kNone) return Place{.repeated = true};
    if (argument.kind == Kind::kResult) return result(slots[argument.index]);
    if (argument.kind == Kind::kLiteral) {
      convert(&argument.literal, DType::kFloat64, &literals_.emplace_back(), dtype, 1);
      return Place{operands_ + 1, (std::ssize(literals_) - 1) * 8, 0, 0, true};
    }
    for (const Gather& gathered : gathers_) {
      if (gathered.input == argument.index) return in_scratch(gathered.offset_bytes);
    }
    const Shape& strides = strides_[argument.index];
    return Place{argument.index, 0, strides[1], strides[2], strides[0] == 0};
  };
  calls_.reserve(program.size());
  for (std::size_t i = 0; i < program.size(); ++i) {
    Call& call = calls_.emplace_back();
    for (int k = 0; k < kMaxArity; ++k) call.places[k] = locate(program[i].arguments[k]);
    call.places[ElementTile::kResult] = result(slots[i]);
    call.whole_tile = shape_tile(call, tile_planes_, tile_rows_, tile_columns_);
    const unsigned repeated = sizes_[0] > 1 ? call.whole_tile.repeated : 0;
    const Choice choice = choose_kernel(program[i].primitive, dtype, repeated, accurate);
    call.kernel = choice.kernel;
    work_ += choice.work_per_element;
  }
}

StridedCopy TileLoop::gather(int input, int64_t rows, int64_t columns) const {
  return {{rows, columns},
          {strides_[input][1], strides_[input][0]},
          {tile_columns_, 1},
          element_bytes_};
}

ElementTile TileLoop::shape_tile(const Call& call, int64_t planes, int64_t rows, int64_t columns) {
  ElementTile tile{planes, rows, columns, {}, {}, 0};
  for (unsigned k = 0; k <= kMaxArity; ++k) {
    tile.plane_stride[k] = call.places[k].plane_stride;
    tile.row_stride[k] = call.places[k].row_stride;
    if (call.places[k].repeated) tile.repeated |= 1U << k;
  }
  const auto is_flat = [&] {
    for (unsigned k = 0; k <= kMaxArity; ++k) {
      if (tile.row_stride[k] != (call.places[k].repeated ? 0 : tile.columns)) return false;
    }
    return true;
  };
  while (tile.planes * tile.rows > 1 && is_flat()) {
    tile.columns *= tile.rows;
    tile.rows = std::exchange(tile.planes, 1);
    std::ranges::copy(tile.plane_stride, tile.row_stride);
  }
  return tile;
}

void TileLoop::run_whole_tile(char* const* bases) const {
  for (const Gather& gathered : gathers_) {
    gathered.whole_tile(bases[gathered.input], bases[operands_] + gathered.offset_bytes);
  }
  for (const Call& call : calls_) call.run(call.whole_tile, bases);
}

void TileLoop::run_part_of_tile(char* const* bases, int64_t planes, int64_t rows,
                                int64_t columns) const {
  for (const Gather& gathered : gathers_) {
    gather(gathered.input, rows, columns)(bases[gathered.input],
                                          bases[operands_] + gathered.offset_bytes);
  }
  for (const Call& call : calls_) call.run(shape_tile(call, planes, rows, columns), bases);
}

void TileLoop::run(const void* const* operands, int64_t first_tile, int64_t end_tile) const {
  alignas(kCacheLineBytes) char scratch[kScratchBytes];
  const auto origin = [&](int index) {
    return static_cast<char*>(const_cast<void*>(operands[index]));
  };
  char* bases[kMaxOperands + 2];
  bases[operands_] = scratch;
  bases[operands_ + 1] = reinterpret_cast<char*>(const_cast<std::uint64_t*>(literals_.data()));
  if (tiles_ == 1) {
    for (int index = 0; index < operands_; ++index) bases[index] = origin(index);
    run_whole_tile(bases);
    return;
  }
  const int rank = sizes_.rank();
  int64_t steps[Shape::kMaxRank] = {tile_columns_, tile_rows_, tile_planes_};
  std::fill(steps + 3, steps + rank, 1);
  int64_t position[Shape::kMaxRank] = {};
  for (int64_t axis = 0, left = first_tile; axis < rank && left > 0; ++axis) {
    const int64_t count = ceil_div(sizes_[axis], steps[axis]);
    position[axis] = left % count * steps[axis];
    left /= count;
  }
  for (int64_t tile = first_tile; tile < end_tile; ++tile) {
    for (int index = 0; index < operands_; ++index) {
      int64_t offset = 0;
      for (int axis = 0; axis < rank; ++axis) offset += position[axis] * strides_[index][axis];
      bases[index] = origin(index) + offset * element_bytes_;
    }
    const auto extent = [&](int axis) {
      return std::min(steps[axis], sizes_[axis] - position[axis]);
    };
    if (extent(0) == steps[0] && extent(1) == steps[1] && extent(2) == steps[2]) {
      run_whole_tile(bases);
    } else {
      run_part_of_tile(bases, extent(2), extent(1), extent(0));
    }
    for (int axis = 0; axis < rank; ++axis) {
      position[axis] += steps[axis];
      if (position[axis] < sizes_[axis]) break;
      position[axis] = 0;
    }
    if (tile % 256 == 255) check_interrupt();
  }
}

}  // namespace recurra::math
