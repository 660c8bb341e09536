#pragma once

#include <algorithm>
#include <cstdint>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "ops/step_context.h"

namespace recurra::math {

/// Shares independent items among threads, in pieces short enough to be interrupted.
class SplitWork {
 public:
  /// `item_work` is an item's cost in multiply-adds of a matrix product.
  SplitWork(const StepContext& ctx, int64_t items, double item_work)
      : items_(items),
        piece_(static_cast<int64_t>(kPieceWork / std::max(item_work, 1.0)) + 1),
        threads_(useful_threads(ctx.settings().threads, static_cast<double>(items) * item_work)) {}

  /// Calls body(begin, end) on ranges that cover the items.
  template <class Body>
  void run(const Body& body) const {
    if (threads_ == 1 && items_ <= piece_) {
      body(int64_t{0}, items_);
    } else {
      run_pieces(body);
    }
  }

 private:
  static constexpr double kPieceWork = 1e8;

  void run_pieces(FunctionRef<void(int64_t, int64_t)> body) const {
    parallel_ranges(threads_, items_, 1, [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += piece_) {
        body(begin, std::min(end, begin + piece_));
        check_interrupt();
      }
    });
  }

  int64_t items_;
  int64_t piece_;
  int threads_;
};

}  // namespace recurra::math
