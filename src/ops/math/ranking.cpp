// Ops that find where the largest or smallest elements are.

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/interrupt.h"
#include "ops/math/elementwise.h"
#include "ops/math/lanes.h"
#include "ops/math/registry.h"

namespace recurra::math {
namespace {

template <class Body>
void dispatch_working(DType dtype, const Body& body) {
  dispatch<float, double, int64_t, std::uint64_t>(dtype, body);
}

template <class T>
[[gnu::always_inline]] inline int64_t find_extreme(const T* values, const Lanes lanes, T extreme,
                                                   bool last) {
  const int64_t step = last ? -1 : 1;
  const int64_t begin = last ? lanes.length - 1 : 0;
  const int64_t end = last ? 0 : lanes.length - 1;
  const auto differs = [&](int64_t i) {
    const T value = values[i * lanes.stride];
    return static_cast<int64_t>(value < extreme) | static_cast<int64_t>(value > extreme);
  };
  if (std::isnan(extreme)) {
    int64_t i = begin;
    while (i != end && !std::isnan(values[i * lanes.stride])) i += step;
    return i;
  }
  int64_t passed = 0;
  // A short lane is read to its end, which costs less than a mispredicted branch.
  if (lanes.length <= 16) {
    for (int64_t i = begin, searching = 1; i != end; i += step) passed += searching &= differs(i);
  } else {
    for (int64_t i = begin; i != end && values[i * lanes.stride] != extreme; i += step) ++passed;
  }
  return begin + passed * step;
}

/// Looks for the extreme that a vectorised reduction has found. If there is a NaN, that is NaN.
template <Reduction kReduction>
class ArgExtreme final : public Op {
 public:
  explicit ArgExtreme(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", 0)),
        keep_axis_(attributes.flag("keepdims", true)),
        last_(attributes.flag("select_last_index")) {}

  void plan(PlanContext& ctx) const override {
    const Operand x = working_input(ctx, ctx.view(0), Types::kNumbers);
    const int axis = normalize_axis(axis_, x.rank());
    const Lanes lanes(x.shape, axis);
    if (lanes.length == 0 && lanes.count > 0) {
      fail("axis ", axis, " of shape ", x.shape,
           " is empty, so it has no extreme. Feed at least one element.");
    }
    Formula formula(ctx);
    const Operand extremes =
        ctx.dense(formula.result(reduce(kReduction, formula.load(x), 1U << axis)));
    const Operand y = ctx.allocate(DType::kInt64, extremes.shape);
    dispatch_working(x.dtype, [&]<class T>() {
      plan_lane_runs(
          ctx, lanes, {x, extremes}, {y},
          [lanes, last = last_](const StepArgs& args, int64_t first, int64_t start, int64_t count) {
            const T* values = args.in<T>(0) + start;
            const T* wanted = args.in<T>(1) + first;
            int64_t* found = args.out<int64_t>(0) + first;
            for (int64_t i = 0; i < count; ++i) {
              found[i] = find_extreme(values + i * lanes.apart(), lanes, wanted[i], last);
            }
          });
    });
    ctx.set_output(0, keep_axis_ ? y : y.indexed(axis, 0));
  }

  int follow_axis(const AxisQuery& query) const override {
    const int along = query.first_input_axis(axis_);
    return keep_if(query.axis != along, query.axis < along ? query.axis : query.broadcast());
  }

 private:
  int64_t axis_;
  bool keep_axis_;
  bool last_;
};

/// An element of a lane. Those with larger keys rank first, and ties go by position.
struct Ranked {
  std::uint64_t key;
  int64_t index;
};

/// Keys are in the order of the numbers, with NaN largest.
template <class T>
std::uint64_t key_of(T value) {
  constexpr std::uint64_t kSign = std::uint64_t{1} << 63U;
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  } else {
    if (std::isnan(value)) return ~std::uint64_t{0};
    const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(value));
    return bits >= kSign ? -bits : bits + kSign;  // Both zeros give kSign.
  }
}

/// Keeps the best k of the elements that it is given in order of position, in room for 2 * k, or
/// for one more than there are.
class BestElements {
 public:
  BestElements(Ranked* room, int64_t k) : room_(room), k_(k) {}

  /// Gives the position of an element that later ones have to beat, or -1 if there is no new one.
  int64_t add(Ranked element) {
    if (k_ > kFew) {
      room_[count_++] = element;
      if (count_ < 2 * k_) return -1;
      keep_best();
    } else {
      int64_t at = count_;
      for (; at > 0 && room_[at - 1].key < element.key; --at) room_[at] = room_[at - 1];
      room_[at] = element;
      count_ = std::min(count_ + 1, k_);
      if (count_ < k_) return -1;
    }
    return room_[k_ - 1].index;
  }

  std::span<const Ranked> sorted() {
    if (k_ > kFew) {
      keep_best();
      std::sort(room_, room_ + k_, before());
    }
    return {room_, room_ + k_};
  }

 private:
  /// Up to this many are kept sorted.
  static constexpr int64_t kFew = 32;
  static constexpr int64_t kUninterrupted = 1 << 14;

  struct Before {
    InterruptMeter* meter;

    bool operator()(const Ranked& a, const Ranked& b) const {
      if (meter != nullptr) meter->count(4);
      // As one comparison of 128 bits, which has no branch.
      const auto joined = [](const Ranked& x) {
        return __uint128_t{~x.key} << 64U | static_cast<std::uint64_t>(x.index);
      };
      return joined(a) < joined(b);
    }
  };

  // Few elements are sorted long before an interrupt is due.
  Before before() { return {k_ > kUninterrupted ? &meter_ : nullptr}; }

  void keep_best() {
    meter_.count(count_);
    std::nth_element(room_, room_ + k_ - 1, room_ + count_, before());
    count_ = k_;
  }

  Ranked* room_;
  int64_t k_;
  int64_t count_ = 0;
  InterruptMeter meter_;
};

template <class T>
void find_best(const T* values, const Lanes lanes, bool largest, BestElements& best) {
  constexpr int64_t kBlock = 16;
  const T* bar = nullptr;
  // In a long lane, most blocks hold nothing that beats the bar.
  const auto is_beaten = [&](const T* block) {
    const T least = *bar;
    int beaten = 0;
    if (largest) {
      for (int64_t i = 0; i < kBlock; ++i) beaten += block[i] <= least ? 1 : 0;
    } else {
      for (int64_t i = 0; i < kBlock; ++i) beaten += block[i] >= least ? 1 : 0;
    }
    return beaten == kBlock;
  };
  for (int64_t first = 0; first < lanes.length; first += kBlock) {
    const int64_t end = std::min(first + kBlock, lanes.length);
    if (bar != nullptr && lanes.stride == 1 && end - first == kBlock && is_beaten(values + first))
      continue;
    for (int64_t i = first; i < end; ++i) {
      const T value = values[i * lanes.stride];
      if (bar != nullptr && (largest ? value <= *bar : value >= *bar)) continue;
      const int64_t worst = best.add({largest ? key_of(value) : ~key_of(value), i});
      if (worst >= 0) bar = values + worst * lanes.stride;
    }
  }
}

class TopK final : public Op {
 public:
  explicit TopK(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), largest_(attributes.flag("largest", true)) {
    // Sorted is one of the orders that sorted=0 allows.
    attributes.flag("sorted");
    if (attributes.opset() < 10) k_ = attributes.require<int64_t>("k");
  }

  void plan(PlanContext& ctx) const override {
    const int64_t k = k_ ? *k_ : single_int(ctx, 1, "K");
    const auto [values, indices] = choose(ctx, ctx.view(0), k);
    ctx.set_output(0, ctx.cast(values, ctx.view(0).dtype));
    if (ctx.wants_output(1)) ctx.set_output(1, indices);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.wants(0) || !gradients.of_output(0)) return;
    const Operand x = gradients.input(0);
    const Operand g = working_input(ctx, gradients.of_output(0), Types::kFloats);
    const int axis = normalize_axis(axis_, x.rank());
    const int64_t k = g.shape[axis];
    const Operand indices = gradients.output(1) ? gradients.output(1) : choose(ctx, x, k).second;
    const Operand of_x = ctx.zeros(g.dtype, x.shape);
    const Lanes lanes(x.shape, axis);
    dispatch_float(g.dtype, [&]<class T>() {
      plan_lanes(ctx, lanes, {g, ctx.dense(indices)}, {of_x},
                 [=](const StepArgs& args, int64_t lane) {
                   T* to = args.out<T>(0) + lanes.start(lane);
                   for (int64_t i = 0, at = lanes.start(lane, k); i < k; ++i, at += lanes.stride) {
                     to[args.in<int64_t>(1)[at] * lanes.stride] = args.in<T>(0)[at];
                   }
                 });
    });
    gradients.set(0, ctx.cast(of_x, x.dtype));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == 0 && query.axis != query.first_input_axis(axis_), query.axis);
  }

 private:
  std::pair<Operand, Operand> choose(PlanContext& ctx, const Operand& input, int64_t k) const {
    const Operand x = working_input(ctx, input, Types::kNumbers);
    const int axis = normalize_axis(axis_, x.rank());
    const Lanes lanes(x.shape, axis);
    if (k < 0 || k > lanes.length) {
      fail("K is ", k, ", but axis ", axis, " of shape ", x.shape, " has ", lanes.length,
           " elements. Make K between 0 and that.");
    }
    Shape shape = x.shape;
    shape[axis] = k;
    const Operand values = ctx.allocate(x.dtype, shape);
    const Operand indices = ctx.allocate(DType::kInt64, shape);
    const int64_t room = std::min(2 * k, lanes.length + 1);
    const Operand rooms = ctx.allocate(DType::kInt64, {k > 0 ? lanes.count : 0, room, 2});
    dispatch_working(x.dtype, [&]<class T>() {
      plan_lanes(ctx, lanes, {x}, {values, indices, rooms},
                 [=, largest = largest_](const StepArgs& args, int64_t lane) {
                   const T* from = args.in<T>(0) + lanes.start(lane);
                   BestElements best(args.out<Ranked>(2) + lane * room, k);
                   find_best(from, lanes, largest, best);
                   int64_t at = lanes.start(lane, k);
                   for (const auto [key, index] : best.sorted()) {
                     args.out<T>(0)[at] = from[index * lanes.stride];
                     args.out<int64_t>(1)[at] = index;
                     at += lanes.stride;
                   }
                 });
    });
    return {values, indices};
  }

  int64_t axis_;
  bool largest_;
  std::optional<int64_t> k_;
};

}  // namespace

void add_ranking_ops(OpTable& table) {
  using enum InputRole;
  table.push_back(formula_row("ArgMax", make<ArgExtreme<Reduction::kMax>>, OpKind::kOther, {kData},
                              1, 1, kNoInputs));
  table.push_back(formula_row("ArgMin", make<ArgExtreme<Reduction::kMin>>, OpKind::kOther, {kData},
                              1, 1, kNoInputs));
  table.push_back(
      formula_row("TopK", make<TopK>, OpKind::kOther, {kData, kSetting}, 1, 2, kFirstInput));
  table.back().max_outputs = 2;
}

}  // namespace recurra::math
