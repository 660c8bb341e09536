#include "ops/product/gemm_plan.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/isa.h"
#include "kernels/narrow_gemm.h"
#include "kernels/pack_on_threads.h"
#include "ops/shapes.h"
#include "ops/task.h"

namespace recurra {
namespace {

constexpr int64_t kUninterrupted = int64_t{1} << 30;  // multiply-adds
// One row times this many columns has too few sums to keep the processor busy.
constexpr int64_t kNarrowMatrix = 96;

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

// A product of few rows waits on its reads of b, and so takes as long as one of several.
double work_of(int64_t results, int64_t rows, int64_t depth) {
  return static_cast<double>(results) * static_cast<double>(depth) *
         (rows < 4 ? 4.0 / static_cast<double>(rows) : 1);
}

Shape batch_part(const Shape& shape) { return without_last(shape, 2); }

// b without the batch axes along which it repeats.
Operand distinct_matrices(Operand b) {
  for (int axis = 0; axis < b.rank() - 2; ++axis) {
    if (b.strides[axis] == 0) b.shape[axis] = 1;
  }
  return b;
}

// Gives [batch..., 1, packed elements], broadcast as b is.
template <class T>
Operand pack_matrices(StepContext& ctx, const GemmKernels<T>& gemm, const Operand& b) {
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
    ctx.step({source}, {result},
             [=, &gemm, like = matrix_of<T>(b), count = batches.shape.elements(),
              threads = ctx.is_known(b) ? 1 : ctx.settings().threads](const StepArgs& args) {
               for (int64_t index = 0; index < count; ++index) {
                 pack_on_threads(gemm,
                                 {args.in<T>(0) + batches.offset(kB, index), like.row_stride,
                                  like.column_stride},
                                 depth, columns, args.out<T>(0) + index * size, threads);
               }
             });
    return result;
  });
  Shape shape = batch_part(b.shape);
  shape.push_back(size);
  return packed.broadcast_to(shape).unsqueezed(shape.rank() - 1);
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
  /// Whether a ByteGrid is read after `start`.
  bool has_grid = false;

  // Rows [top, bottom) and columns [left, right) of one product.
  void run(const StepArgs& args, int64_t index, int64_t top, int64_t bottom, int64_t left,
           int64_t right) const {
    Product<T> p = whole;
    p.rows = bottom - top;
    p.columns = right - left;
    p.backwards = args.call().is_odd_trip;
    if (has_grid) p.grid = args.in<ByteGrid>(kStart + 1);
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

// One product that is neither shared nor interrupted. It may take only a few nanoseconds.
template <class T>
struct ShortGemmStep {
  const GemmKernels<T>* gemm;
  Product<T> product;
  Matrix<T> b;
  bool packed;

  void operator()(const StepArgs& args) {
    product.a.data = args.in<T>(kA);
    product.start.data = args.in<T>(kStart);
    product.c = args.out<T>(0);
    product.backwards = args.call().is_odd_trip;
    // Weights stay where they are. A copy of `b` just after a store into it would wait for all
    // earlier work to end.
    if (const T* data = args.in<T>(kB); data != b.data) product.b.data = b.data = data;
    packed ? gemm->multiply(product) : gemm->multiply_unpacked(product, b);
  }
};

template <class T>
void pack_task(StepContext& ctx, Task& task) {
  Operand& b = task.reads[kB];
  const GemmKernels<T>& gemm = gemm_for_weights<T>(
      ctx.is_known(b) ? ctx.settings().precision : Precision::kFp32, b.shape[b.rank() - 2]);
  b = pack_matrices(ctx, gemm, b);
  task.work = Task::Product{&gemm};
}

bool can_pack(const Task& task) {
  return task.as<Task::Product>()->packed_by == nullptr && task.reads[kA].shape.back() > 0 &&
         task.writes[0].shape.back() > 2;
}

// Makes the last batch axis a part of the rows, if b repeats along it and c's strides allow.
bool merge_rows(StepContext& ctx, Task& task) {
  const int axis = task.writes[0].rank() - 3;
  if (axis < 0 || (task.reads[kB].strides[axis] != 0 && task.reads[kB].shape[axis] != 1)) {
    return false;
  }
  const auto merged = [&](const Operand& x) {
    Shape shape = resized(x.shape, axis + 1, x.shape[axis] * x.shape[axis + 1]);
    shape.erase(axis);
    return shape;
  };
  Operand& a = task.reads[kA];
  Operand& start = task.reads[kStart];
  const auto c = task.writes[0].try_reshape(merged(task.writes[0]));
  // A copy of a is cheap beside a product with many columns.
  if (!c || (c->shape.back() < 32 && !a.try_reshape(merged(a)))) return false;
  if (start) {
    const auto view = start.try_reshape(c->shape);
    if (!view) return false;
    start = *view;
  }
  a = ctx.reshape(a, merged(a));
  task.reads[kB] = task.reads[kB].indexed(axis, 0);
  task.writes[0] = *c;
  return true;
}

// Joins the last two batch axes, if the strides allow. An a of single rows is worth a copy.
bool merge_batches(StepContext& ctx, Task& task) {
  const int axis = task.writes[0].rank() - 4;
  if (axis < 0) return false;
  const auto merged = [&](const Operand& x) {
    Shape shape = resized(x.shape, axis + 1, x.shape[axis] * x.shape[axis + 1]);
    shape.erase(axis);
    return shape;
  };
  const auto merges = [&](const Operand& x) { return !x || x.try_reshape(merged(x)); };
  const Operand& a = task.reads[kA];
  if (!merges(task.writes[0]) || !merges(task.reads[kB]) || !merges(task.reads[kStart]) ||
      (a.shape[axis + 2] > 1 && !merges(a))) {
    return false;
  }
  for (Operand& x : task.reads) x = x ? ctx.reshape(x, merged(x)) : x;
  task.writes[0] = ctx.reshape(task.writes[0], merged(task.writes[0]));
  return true;
}

// For a batch of rows that each have a small matrix of their own, as the heads of a cell do.
template <class T>
void plan_row_products(StepContext& ctx, const Task& task, int threads) {
  const Operand& b = task.reads[kB];
  const Operand& c = task.writes[0];
  const auto rows_of = [](const Operand& x) { return matrix_of<T>(x ? x.indexed(1, 0) : x); };
  RowProducts<T> all{.count = c.shape[0],
                     .columns = c.shape[2],
                     .depth = b.shape[1],
                     .a = rows_of(task.reads[kA]),
                     .b = matrix_of<T>(b),
                     .b_stride = b.strides[0],
                     .c = nullptr,
                     .c_row_stride = c.strides[0],
                     .start = rows_of(task.reads[kStart])};
  ctx.step(task.reads, {c},
           [all, threads, kernel = kernels<GemmKernels<T>>().multiply_rows](const StepArgs& args) {
             const auto run = [&](int64_t begin, int64_t end) {
               RowProducts<T> p = all;
               p.count = end - begin;
               p.a.data = args.in<T>(kA) + begin * p.a.row_stride;
               p.b.data = args.in<T>(kB) + begin * p.b_stride;
               p.c = args.out<T>(0) + begin * p.c_row_stride;
               if (const T* start = args.in<T>(kStart)) {
                 p.start.data = start + begin * p.start.row_stride;
               }
               kernel(p);
             };
             threads == 1 ? run(0, all.count) : parallel_ranges(threads, all.count, 4, run);
           });
}

template <class T>
void plan_typed(StepContext& ctx, Task& task) {
  const Operand& a = task.reads[kA];
  const Operand& right = task.reads[kB];
  const Operand& start = task.reads[kStart];
  const Operand& c = task.writes[0];
  const int64_t rows = c.shape[c.rank() - 2];
  const int64_t columns = c.shape.back();
  const int64_t depth = a.shape.back();
  // Packing a b that changes pays only if many rows then read it.
  if (can_pack(task) && (ctx.is_known(right) || (rows >= 96 && depth > 32 && columns > 16))) {
    pack_task<T>(ctx, task);
  }
  const auto* packer = static_cast<const GemmKernels<T>*>(task.as<Task::Product>()->packed_by);
  const bool packed = packer != nullptr;
  const GemmKernels<T>& gemm = packed ? *packer : gemm_for_weights<T>(Precision::kFp32, depth);
  const Batches batches{batch_part(c.shape), {a.strides, right.strides, start.strides, c.strides}};
  Matrix<T> first = matrix_of<T>(start);
  if (columns == 1) first.column_stride = 0;
  const double work = work_of(c.elements(), rows, depth);
  const int threads = useful_threads(ctx.settings().threads, work);
  const bool has_rows = right.strides.back() == 1 && columns <= kNarrowMatrix;
  const bool has_columns =
      right.strides[right.rank() - 2] == 1 && a.strides.back() == 1 && depth >= 8;
  if (!packed && c.rank() == 3 && c.shape[0] > 1 && rows == 1 && columns > 2 &&
      (has_rows || has_columns) && work < kUninterrupted) {
    return plan_row_products<T>(ctx, task, threads);
  }
  const Product<T> whole{.rows = rows,
                         .columns = columns,
                         .depth = depth,
                         .a = matrix_of<T>(a),
                         .b = gemm.panels(nullptr, depth),
                         .c = nullptr,
                         .c_row_stride = c.strides[c.rank() - 2],
                         .start = first};
  if (threads == 1 && batches.shape.elements() == 1 && work < kUninterrupted) {
    ctx.step({a, right, start}, {c}, ShortGemmStep<T>{&gemm, whole, matrix_of<T>(right), packed});
    return;
  }
  ctx.step({a, right, start}, {c},
           GemmStep<T>{.gemm = &gemm,
                       .whole = whole,
                       .b = matrix_of<T>(right),
                       .packed = packed,
                       .batches = batches,
                       .count = batches.shape.elements(),
                       .threads = threads});
}

}  // namespace

void plan_gemm(StepContext& ctx, const Operand& a, const Operand& b, const Operand& start,
               const Operand& c) {
  if (c.elements() == 0) return;
  ctx.add({Task::Product{}, {a, b, start}, {c}});
}

void plan_int8_gemm(StepContext& ctx, const GemmKernels<float>& gemm, const Operand& a,
                    const Operand& packed, const Operand& bias, const Operand& grid,
                    const Operand& c) {
  const auto make = [&gemm, depth = a.shape[1], columns = c.shape[1]](
                        const StepContext& context, int64_t rows) -> StepFunction {
    const double work = work_of(rows * columns, rows, depth) / kInt8SpeedUp;
    return GemmStep<float>{.gemm = &gemm,
                           .whole = {.rows = rows,
                                     .columns = columns,
                                     .depth = depth,
                                     .a = {nullptr, depth, 1},
                                     .b = gemm.panels(nullptr, depth),
                                     .c = nullptr,
                                     .c_row_stride = columns,
                                     .start = {nullptr, 0, 1}},
                           .b = {},
                           .packed = true,
                           .batches = {},
                           .count = 1,
                           .threads = useful_threads(context.settings().threads, work),
                           .has_grid = true};
  };
  ctx.add({Task::Rows{.make = make, .parameters = 3}, {a, packed, bias, grid}, {c}});
}

void merge_product_axes(StepContext& ctx, Task& task) {
  while (merge_rows(ctx, task) || merge_batches(ctx, task)) continue;
}

void plan_product_task(StepContext& ctx, Task& task) {
  merge_product_axes(ctx, task);
  dispatch_float(task.writes[0].dtype, [&]<class T>() { plan_typed<T>(ctx, task); });
}

void pack_ahead(StepContext& ctx, Task& task) {
  if (!can_pack(task)) return;
  dispatch_float(task.writes[0].dtype, [&]<class T>() { pack_task<T>(ctx, task); });
}

}  // namespace recurra
