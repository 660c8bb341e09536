#include "ops/product/gemm_plan.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/narrow_gemm.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

// The operands of a step, in order.
enum Role : std::uint8_t { kA, kB, kStart, kC, kRoles };

// Where each matrix of a batch starts.
struct Batches {
  Shape shape;
  Shape strides[kRoles];

  int64_t offset(Role role, int64_t index) const {
    int64_t offset = 0;
    for (int axis = shape.rank() - 1; axis > 0; --axis) {
      offset += index % shape[axis] * strides[role][axis];
      index /= shape[axis];
    }
    return shape.rank() == 0 ? 0 : offset + index * strides[role][0];
  }
};

template <class T>
Matrix<T> matrix_of(const Operand& x, const T* data = nullptr) {
  return x ? Matrix<T>{data, x.strides[x.rank() - 2], x.strides.back()} : Matrix<T>{};
}

Shape batch_part(const Shape& shape) { return without_last(shape, 2); }

// b without the batch axes along which it repeats.
Operand distinct_matrices(Operand b) {
  for (int axis = 0; axis < b.rank() - 2; ++axis) {
    if (b.strides[axis] == 0) b.shape[axis] = 1;
  }
  return b;
}

// Gives [batch..., packed elements], broadcast as b is.
template <class T>
Operand pack_matrices(PlanContext& ctx, const GemmKernels<T>& gemm, const Operand& b) {
  const Operand source = distinct_matrices(b);
  const int64_t depth = b.shape[b.rank() - 2];
  const int64_t columns = b.shape.back();
  const int64_t size = gemm.packed_elements(depth, columns);
  const Operand packed = ctx.derive("gemm", {source}, [&] {
    Batches batches{batch_part(source.shape), {}};
    batches.strides[kB] = source.strides;
    Shape shape = batches.shape;
    shape.push_back(size);
    const Operand result = ctx.allocate(b.dtype, shape);
    ctx.step(
        {source}, {result},
        [=, &gemm, like = matrix_of<T>(b), count = batches.shape.elements()](const StepArgs& args) {
          for (int64_t index = 0; index < count; ++index) {
            gemm.pack(
                {args.in<T>(0) + batches.offset(kB, index), like.row_stride, like.column_stride},
                depth, columns, args.out<T>(0) + index * size);
          }
        });
    return result;
  });
  Shape shape = batch_part(b.shape);
  shape.push_back(size);
  return packed.broadcast_to(shape);
}

template <class T>
struct GemmStep {
  const GemmKernels<T>* gemm;
  Product<T> whole;
  /// The strides of b, unless it is packed.
  Matrix<T> b;
  bool packed;
  Batches batches;
  int64_t count;
  int threads;

  // Rows [top, bottom) and columns [left, right) of one product.
  void run(const StepArgs& args, int64_t index, int64_t top, int64_t bottom, int64_t left,
           int64_t right) const {
    Product<T> p = whole;
    p.rows = bottom - top;
    p.columns = right - left;
    p.a.data = args.in<T>(kA) + batches.offset(kA, index) + top * p.a.row_stride;
    p.c = args.out<T>(0) + batches.offset(kC, index) + top * p.c_row_stride + left;
    if (const T* start = args.in<T>(kStart)) {
      p.start.data = start + batches.offset(kStart, index) + top * p.start.row_stride +
                     left * p.start.column_stride;
    }
    const T* const matrix = args.in<T>(kB) + batches.offset(kB, index);
    if (packed) {
      p.b.data = matrix + (left == 0 ? 0 : left / gemm->lanes * p.b.group_stride);
      gemm->multiply(p);
    } else {
      gemm->multiply_unpacked(p, {matrix + left * b.column_stride, b.row_stride, b.column_stride});
    }
  }

  void run_rows(const StepArgs& args, int64_t top, int64_t bottom) const {
    constexpr int64_t kUninterrupted = int64_t{1} << 30;  // multiply-adds
    const int64_t rows = std::max<int64_t>(kUninterrupted / whole.columns / (whole.depth + 1), 192);
    for (int64_t index = 0; index < count; ++index) {
      for (int64_t row = top; row < bottom; row += rows) {
        if (row != top || index % 64 == 63) check_interrupt();
        run(args, index, row, std::min(row + rows, bottom), 0, whole.columns);
      }
    }
  }

  void operator()(const StepArgs& args) const {
    if (threads == 1) {
      run_rows(args, 0, whole.rows);
    } else if (count >= 4 * int64_t{threads} || count % threads == 0) {
      parallel_ranges(threads, count, 1, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index)
          run(args, index, 0, whole.rows, 0, whole.columns);
      });
    } else if (whole.rows >= std::min<int64_t>(whole.columns, 96 * int64_t{threads})) {
      parallel_ranges(threads, whole.rows, 6,
                      [&](int64_t top, int64_t bottom) { run_rows(args, top, bottom); });
    } else {
      parallel_ranges(threads, whole.columns, 4 * gemm->lanes, [&](int64_t left, int64_t right) {
        for (int64_t index = 0; index < count; ++index)
          run(args, index, 0, whole.rows, left, right);
      });
    }
  }
};

template <class T>
void plan_typed(PlanContext& ctx, const Operand& a, const Operand& b, const Operand& start,
                const Operand& c) {
  const int64_t rows = c.shape[c.rank() - 2];
  const int64_t columns = c.shape.back();
  const int64_t depth = a.shape.back();
  // Packing a b that changes pays only if many rows then read it.
  const bool packed =
      depth > 0 && columns > 2 && (ctx.is_known(b) || (rows >= 96 && depth > 32 && columns > 16));
  const GemmKernels<T>& gemm = gemm_for_weights<T>(
      packed && ctx.is_known(b) ? ctx.settings().precision : Precision::kFp32, depth);
  const Operand right = packed ? pack_matrices(ctx, gemm, b) : b;
  const Batches batches{batch_part(c.shape), {a.strides, right.strides, start.strides, c.strides}};
  Matrix<T> first = matrix_of<T>(start);
  if (columns == 1) first.column_stride = 0;
  // A product of few rows waits on its reads of b, and so takes as long as one of several.
  const double work = static_cast<double>(c.elements()) * static_cast<double>(depth) *
                      (rows < 4 ? 4.0 / static_cast<double>(rows) : 1);
  ctx.step({a, right, start}, {c},
           GemmStep<T>{.gemm = &gemm,
                       .whole = {.rows = rows,
                                 .columns = columns,
                                 .depth = depth,
                                 .a = matrix_of<T>(a),
                                 .b = gemm.panels(nullptr, depth),
                                 .c = nullptr,
                                 .c_row_stride = c.strides[c.rank() - 2],
                                 .start = first},
                       .b = matrix_of<T>(b),
                       .packed = packed,
                       .batches = batches,
                       .count = batches.shape.elements(),
                       .threads = useful_threads(ctx.settings().threads, work)});
}

}  // namespace

void plan_gemm(PlanContext& ctx, const Operand& a, const Operand& b, const Operand& start,
               const Operand& c) {
  if (c.elements() == 0) return;
  dispatch_float(c.dtype, [&]<class T>() { plan_typed<T>(ctx, a, b, start, c); });
}

}  // namespace recurra
