// CtcBeamSearch: the likeliest labellings of CTC's outputs, by a search over their prefixes.
//
// Inputs      log-probabilities [steps, batch, classes]; lengths [batch]
// Outputs     log-probabilities [batch, paths], lengths [batch, paths] and labels
//             [batch, paths, steps], the best first. Labels are padded with 0, and a path that
//             does not exist has the log-probability -inf.
// Attributes  blank, beam_width, top_paths

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "base/interrupt.h"
#include "ops/arguments.h"
#include "ops/training/registry.h"

namespace recurra {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

double log_of_sum(double a, double b) {
  if (a < b) std::swap(a, b);
  return b == kImpossible ? a : a + std::log1p(std::exp(b - a));
}

/// A labelling, as another one and one more label. The empty one is {-1, -1}.
using Prefix = std::pair<int64_t, int64_t>;

struct Beam {
  Prefix prefix;
  /// Of the paths that spell it, those that end in a blank and those that end in its last label.
  double in_blank, in_label;
  double total = kImpossible;
  /// Its number among the prefixes, once it has survived a step.
  int64_t id = -1;
};

class BeamSearch {
 public:
  BeamSearch(int64_t classes, int64_t blank, int64_t width)
      : classes_(classes), blank_(blank), width_(width) {}

  void advance(const double* scores) {
    // Beam b followed by class c is entry b * classes + c; with the blank, it is b itself.
    next_.clear();
    places_.clear();
    for (const Beam& beam : beams_) {
      places_[beam.id] = std::ssize(next_);
      for (int64_t c = 0; c < classes_; ++c) {
        const bool repeats = c == beam.prefix.second;
        next_.push_back(
            {{beam.id, c}, kImpossible, (repeats ? beam.in_blank : beam.total) + scores[c]});
      }
      const int64_t last = beam.prefix.second;
      next_[next_.size() - classes_ + blank_] = {
          beam.prefix, beam.total + scores[blank_],
          last < 0 ? kImpossible : beam.in_label + scores[last]};
    }
    for (const Beam& beam : beams_) {
      const auto parent = places_.find(beam.prefix.first);
      if (parent == places_.end()) continue;
      double& twin = next_[parent->second + beam.prefix.second].in_label;
      double& own = next_[places_[beam.id] + blank_].in_label;
      own = log_of_sum(own, std::exchange(twin, kImpossible));
    }
    keep_best();
  }

  const std::vector<Beam>& beams() const { return beams_; }

  /// Writes the labels, and gives their number.
  int64_t spell(Prefix prefix, int64_t* labels) const {
    int64_t count = 0;
    for (; prefix.first >= 0; prefix = prefixes_[prefix.first]) labels[count++] = prefix.second;
    std::reverse(labels, labels + count);
    return count;
  }

 private:
  void keep_best() {
    for (Beam& beam : next_) beam.total = log_of_sum(beam.in_blank, beam.in_label);
    std::erase_if(next_, [](const Beam& beam) { return !(beam.total > kImpossible); });
    const auto end = next_.begin() + std::min<int64_t>(width_, std::ssize(next_));
    std::partial_sort(next_.begin(), end, next_.end(),
                      [](const Beam& a, const Beam& b) { return a.total > b.total; });
    beams_.assign(next_.begin(), end);
    for (Beam& beam : beams_) {
      const auto [entry, is_new] = ids_.try_emplace(beam.prefix, std::ssize(prefixes_));
      if (is_new) prefixes_.push_back(beam.prefix);
      beam.id = entry->second;
    }
  }

  int64_t classes_, blank_, width_;
  std::vector<Prefix> prefixes_ = {{-1, -1}};
  std::map<Prefix, int64_t> ids_ = {{{-1, -1}, 0}};
  std::vector<Beam> beams_ = {{{-1, -1}, 0, kImpossible, 0, 0}};
  std::vector<Beam> next_;
  std::map<int64_t, int64_t> places_;
};

class CtcBeamSearch final : public Op {
 public:
  explicit CtcBeamSearch(AttributeReader& attributes)
      : blank_(attributes.get<int64_t>("blank", 0)),
        width_(attributes.get<int64_t>("beam_width", 100)),
        paths_(attributes.get<int64_t>("top_paths", 1)) {
    if (paths_ < 1 || paths_ > width_) {
      fail("top_paths is ", paths_, ". Make it from 1 to the beam_width, ", width_, ".");
    }
  }

  void plan(PlanContext& ctx) const override {
    require_rank(ctx, 0, 3, 3);
    require_wide_float(ctx.view(0).dtype);
    const Shape shape = ctx.view(0).shape;
    const Operand lengths = index_input(ctx, 1);
    if (lengths.shape != Shape{shape[1]} || blank_ < 0 || blank_ >= shape[2]) {
      fail("the scores have shape ", shape, ", the lengths ", lengths.shape, ", and the blank is ",
           blank_, ". Give a length for each row, and one of the classes as the blank.");
    }
    require_within_limit({DType::kFloat64, {width_, shape[2], sizeof(Beam) / sizeof(double)}},
                         ctx.settings().limits.max_tensor_bytes);
    const Operand totals = ctx.allocate(DType::kFloat64, {shape[1], paths_});
    const Operand counts = ctx.output(1, DType::kInt64, totals.shape);
    const Operand labels = ctx.output(2, DType::kInt64, {shape[1], paths_, shape[0]});
    ctx.step({ctx.dense(ctx.cast(ctx.view(0), DType::kFloat64)), lengths}, {totals, counts, labels},
             [this, shape](const StepArgs& args) {
               for (int64_t row = 0; row < shape[1]; ++row) decode(args, shape, row);
             });
    ctx.set_output(0, ctx.cast(totals, ctx.view(0).dtype));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis == 1 - query.input, 0);
  }

 private:
  void decode(const StepArgs& args, const Shape& shape, int64_t row) const {
    const int64_t length = args.in<int64_t>(1)[row];
    if (length < 0 || length > shape[0]) {
      fail("row ", row, " has the length ", length, ". Give one from 0 to ", shape[0], ".");
    }
    BeamSearch search(shape[2], blank_, width_);
    for (int64_t t = 0; t < length; ++t) {
      check_interrupt();
      search.advance(args.in<double>(0) + (t * shape[1] + row) * shape[2]);
    }
    for (int64_t path = 0; path < paths_; ++path) {
      const int64_t at = row * paths_ + path;
      const Beam beam =
          path < std::ssize(search.beams()) ? search.beams()[path] : Beam{{-1, -1}, 0, 0};
      int64_t* labels = args.out<int64_t>(2) + at * shape[0];
      std::fill_n(labels, shape[0], 0);
      args.out<double>(0)[at] = beam.total;
      args.out<int64_t>(1)[at] = search.spell(beam.prefix, labels);
    }
  }

  int64_t blank_, width_, paths_;
};

}  // namespace

void add_ctc_beam_search_ops(OpTable& table) {
  table.push_back({.type = "CtcBeamSearch",
                   .make = make<CtcBeamSearch>,
                   .kind = OpKind::kOther,
                   .roles = {InputRole::kData, InputRole::kIndices},
                   .min_inputs = 2,
                   .max_inputs = 2,
                   .max_outputs = 3,
                   .internal = true});
}

}  // namespace recurra
