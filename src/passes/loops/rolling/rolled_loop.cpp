#include "passes/loops/rolling/rolled_loop.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>
#include <unordered_set>

#include "ops/shapes.h"
#include "passes/loops/rolling/first_steps.h"

namespace recurra::forms {
namespace {

// Shorter runs gain nothing from a loop; without a state, neither do somewhat longer ones.
constexpr int64_t kFewestRecurrentSteps = 4;
constexpr int64_t kFewestStatelessSteps = 8;
// More irregular steps than these, or than a third of all, may well come round again.
constexpr int64_t kMostFirstSteps = 4;

class RolledLoop {
 public:
  RolledLoop(Editor& editor, Examples& examples, const Rolling& options, const StepSearch& search,
             const StepPattern& pattern)
      : editor_(&editor),
        examples_(&examples),
        options_(&options),
        search_(&search),
        pattern_(&pattern) {}

  bool run(int64_t model_step) {
    if (!match_steps(model_step)) return false;
    if (!(options_->for_stream ? take_first_steps() : leave_first_steps())) return false;
    if (!is_worth_it(trips()) || !build_body() || !find_feeders()) return false;
    for (std::size_t trace = 0; trace < search_->traces.size(); ++trace) replace_join(trace);
    replace_other_uses();
    if (options_->for_stream) slice_first_frames();
    const Trace& trace = search_->traces[0];
    add_scan(*editor_, parts_,
             {.type = "unrolled Loop", .name = trace.join != nullptr ? trace.join->name : ""});
    return true;
  }

 private:
  using Kind = Column::Kind;

  int64_t trips() const { return std::ssize(steps_); }
  bool has(Kind kind) const {
    return std::ranges::count(pattern_->columns, kind, &Column::kind) > 0;
  }

  bool is_worth_it(int64_t steps) const {
    const bool recurs = has(Kind::kCarried);
    if (!recurs && (has(Kind::kListed) || search_->traces[0].join == nullptr)) return false;
    if (const int64_t frames = options_->frames; frames > 0)
      return steps == frames || (recurs && (frames % steps == 0 || steps % frames == 0));
    return steps >= (recurs ? kFewestRecurrentSteps : kFewestStatelessSteps);
  }

  // Finds the regular steps around the model. A step must give what the next takes over, so this
  // goes backwards.
  bool match_steps(int64_t model_step) {
    for (int64_t step = search_->steps() - 1; step >= 0; --step) {
      std::optional<MatchedStep> matched = match_before(step);
      if (matched && !matched->irregular.empty() && step < model_step)
        explain_by_zeros(*editor_, *examples_, *pattern_, *matched, steps_.back());
      if (matched && matched->irregular.empty()) {
        steps_.push_back(std::move(*matched));
        first_ = step;
      } else if (step > model_step) {
        steps_.clear();
      } else {
        break;
      }
    }
    return !steps_.empty() && first_ <= model_step;
  }

  std::optional<MatchedStep> match_before(int64_t step) const {
    return match_step(*search_, *pattern_, step, steps_.empty() ? nullptr : &steps_.back());
  }

  // They stay before the loop, and so do those in which a state has yet to get its shape.
  bool leave_first_steps() {
    for (int64_t left = 0; !keeps_types(); ++left, ++first_) {
      steps_.pop_back();
      if (trips() < 2 || left == kMostFirstSteps) return false;
    }
    std::ranges::reverse(steps_);
    return true;
  }

  bool keeps_types() const {
    if (trips() < 2) return false;
    Values asked;
    for (std::size_t column = 0; column < pattern_->columns.size(); ++column) {
      if (pattern_->columns[column].kind != Kind::kCarried) continue;
      asked.push_back(steps_.back().values[column]);
      asked.push_back(steps_[trips() - 2].values[column]);
    }
    const std::vector<TensorType> types = examples_->find(*editor_, asked);
    for (std::size_t index = 0; index < types.size(); index += 2) {
      if (types[index] != types[index + 1]) return false;
    }
    return types.size() == asked.size();
  }

  bool take_first_steps() {
    // What is joined before the step that reads the first frame, such as a first state, is no step.
    const auto read = std::ranges::find(pattern_->columns, Kind::kRead, &Column::kind);
    const int64_t start = read != pattern_->columns.end() && read->stride == 1
                              ? std::clamp<int64_t>(-read->read.position, 0, first_)
                              : 0;
    const int64_t all = search_->steps() - start;
    regular_ = first_ - start;
    if (regular_ + trips() != all || regular_ > std::min(kMostFirstSteps, all / 3)) return false;
    for (; first_ > start; --first_) {
      std::optional<MatchedStep> matched = match_before(first_ - 1);
      if (!matched) return false;
      steps_.push_back(std::move(*matched));
    }
    std::ranges::reverse(steps_);
    // A state that starts with fewer elements has them all a step later.
    const int64_t count = std::min(regular_ + 2, all);
    return first_steps_.emplace(*editor_, *pattern_, std::span(steps_).first(count))
        .fit(*examples_);
  }

  bool build_body() {
    Graph& graph = editor_->graph();
    const std::vector<Column>& all = pattern_->columns;
    parts_.first_node = editor_->size();
    const Trace& trace = search_->traces[0];
    name_ = graph.values[trace.join != nullptr ? trace.join->outputs[0] : trace.values.back()].name;
    columns_.assign(all.size(), kNoValue);
    for (int column = 0; column < std::ssize(all); ++column) {
      if (all[column].kind != Kind::kCarried) continue;
      const ValueId initial =
          first_steps_ ? first_steps_->initial(column) : steps_[0].values[column];
      if (initial == kNoValue) return false;
      carried_.push_back(column);
      parts_.states.push_back({initial, columns_[column] = graph.add_value()});
    }
    for (const int column : carried_) complete(column);
    for (int column = 0; column < std::ssize(all); ++column) {
      if (all[column].kind != Kind::kRead && all[column].kind != Kind::kListed) continue;
      if (!first_steps_ && steps_[0].values[column] == kNoValue) return false;
      columns_[column] = all[column].kind == Kind::kRead
                             ? frame_of(all[column].read, all[column].stride)
                             : listed_frame(column);
      if (columns_[column] == kNoValue) return false;
      complete(column);
    }
    for (const StepNode& node : pattern_->nodes) {
      add_step_node(*editor_, node, columns_);
      for (const int column : node.outputs) complete(column);
    }
    for (std::size_t state = 0; state < parts_.states.size(); ++state) {
      State& made = parts_.states[state];
      if (state < carried_.size()) made.next = columns_[all[carried_[state]].source];
      graph.values[made.current].name = message(name_, ":state", state);
      made.last = graph.add_value(message(name_, ":last", state));
    }
    if (parts_.inputs.empty())
      parts_.inputs.push_back(empty_frames(*editor_, editor_->add_number(trips())));
    return true;
  }

  void complete(int column) {
    if (!first_steps_ || column == kNoColumn) return;
    const auto frame_for = [&](ValueId value, int64_t step) {
      const FixedRead* read = search_->reads.find(value);
      if (read == nullptr || read->position != step ||
          std::max(read->parts, examples_->fixed_size(*editor_, read->data, read->axis)) !=
              trips()) {
        return kNoValue;
      }
      FixedRead from_start = *read;
      from_start.position = -first_;
      return frame_of(from_start, 1);
    };
    columns_[column] = first_steps_->complete(column, columns_[column], parts_, frame_for);
  }

  // `read` is as in step 0. kNoValue if a Scan might not read the same.
  ValueId frame_of(const FixedRead& read, int64_t stride) {
    const int64_t start = read.position + stride * first_;
    const auto [entry, is_new] = frames_.try_emplace({read.data, read.axis, start, stride});
    if (is_new) {
      const std::optional<Framed> input = take_frames(read, start, stride);
      if (!input) return entry->second = kNoValue;
      entry->second = parts_.inputs.emplace_back(*input).frame;
    }
    if (!read.keeps_axis || entry->second == kNoValue) return entry->second;
    return editor_->add("Unsqueeze", {entry->second, editor_->add_ints({read.axis})});
  }

  std::optional<Framed> take_frames(const FixedRead& read, int64_t start, int64_t stride) {
    const int64_t size = examples_->fixed_size(*editor_, read.data, read.axis);
    const int64_t end = start + stride * (trips() - 1);
    const bool is_inside = std::min(start, end) >= 0 && std::max(start, end) < size;
    if (read.needs_size && (!is_inside || (read.parts != 0 && read.parts != size)))
      return std::nullopt;
    Graph& graph = editor_->graph();
    const std::string name = graph.values[read.data].name;
    Framed framed{read.data, graph.add_value(name), read.axis};
    const bool takes_all = std::min(start, end) == 0 && std::abs(stride) == 1;
    const bool splits_all = takes_all && read.parts == trips();
    if ((takes_all && size == trips()) || (splits_all && options_->for_stream)) {
      framed.reversed = stride < 0;
      return framed;
    }
    framed.sequence = graph.add_value(name);
    editor_->add({.type = "Frames",
                  .inputs = {read.data, editor_->add_number(trips()), editor_->add_number(start)},
                  .outputs = {framed.sequence},
                  .attributes = {{"axis", read.axis}, {"step", stride}, {"size", read.parts}},
                  .domain = kEngineDomain,
                  .replaced_type = "unrolled Loop"});
    return framed;
  }

  ValueId listed_frame(int column) {
    const Tensor like = *editor_->constant(pattern_->columns[column].value);
    if (like.shape().rank() == Shape::kMaxRank) return kNoValue;
    Tensor list = Tensor::zeros(like.dtype(), join_shapes({trips()}, like.shape()));
    auto* to = static_cast<std::byte*>(list.raw());
    for (const MatchedStep& step : steps_) {
      const Tensor* one = editor_->constant(step.values[column]);
      if (one != nullptr && one->bytes() == like.bytes() && like.bytes() != 0)
        std::memcpy(to, one->raw(), like.bytes());
      to += like.bytes();
    }
    Graph& graph = editor_->graph();
    const ValueId sequence = graph.add_constant(list, "a constant for each step");
    return parts_.inputs.emplace_back(Framed{sequence, graph.add_value("constant")}).frame;
  }

  // The nodes that the loop needs stay. False if one of them is to be replaced.
  bool find_feeders() {
    Values needed = columns_;
    for (const State& state : parts_.states)
      needed.insert(needed.end(), {state.initial, state.next});
    for (const Framed& input : parts_.inputs) needed.push_back(input.sequence);
    for (const int index : editor_->ancestors(needed, [](ValueId) { return false; }))
      feeders_.insert(&editor_->node(index));
    return std::ranges::none_of(search_->traces,
                                [&](const Trace& trace) { return feeders_.contains(trace.join); });
  }

  ValueId stack(ValueId frame, int64_t axis, bool reversed) {
    const auto [entry, is_new] = stacks_.try_emplace({frame, axis, reversed});
    if (is_new) {
      entry->second = editor_->graph().add_value(message(name_, ":stacked"));
      parts_.outputs.push_back({entry->second, frame, axis, reversed});
    }
    return entry->second;
  }

  void replace_join(std::size_t index) {
    const Trace& trace = search_->traces[index];
    if (trace.join == nullptr) return;
    const int64_t axis = int_attribute(*trace.join, "axis", 0);
    const ValueId part = columns_[pattern_->roots[index]];
    const Node* widen = editor_->made_by(part, "Unsqueeze");
    Values parts(trace.values.begin(), trace.values.begin() + first_);
    parts.push_back(
        widen != nullptr && editor_->has_axis(*widen, axis)
            ? stack(widen->input(0), axis, trace.is_reversed)
            : editor_->add("JoinFrames", {stack(part, 0, trace.is_reversed)}, {{"axis", axis}}));
    parts.insert(parts.end(), trace.values.begin() + first_ + trips(), trace.values.end());
    if (trace.is_reversed) std::ranges::reverse(parts);
    if (parts.size() == 1) return editor_->alias(trace.join->outputs[0], parts[0]);
    Node join = *trace.join;
    join.inputs = std::move(parts);
    editor_->add(std::move(join));
  }

  // A first state may take its shape from the first frame. A stream can keep that, but not Split.
  void slice_first_frames() {
    for (const Column& column : pattern_->columns) {
      if (column.kind != Kind::kRead || column.read.parts == 0) continue;
      for (const MatchedStep& step : steps_) {
        const ValueId value = step.values[&column - pattern_->columns.data()];
        const FixedRead* read = search_->reads.find(value);
        if (read == nullptr || read->position != 0 || !editor_->made_by(value, "Split")) continue;
        editor_->alias(value, editor_->add("Slice", {read->data, editor_->add_ints({0}),
                                                     editor_->add_ints({1}),
                                                     editor_->add_ints({read->axis})}));
      }
    }
  }

  // What the rest of the graph reads of the steps is a last state, or a frame of a stacked column.
  void replace_other_uses() {
    struct Place {
      int column;
      int64_t trip;
    };
    std::unordered_map<ValueId, Place> places;
    for (int64_t trip = regular_; trip < trips(); ++trip) {
      for (int column = 0; column < std::ssize(columns_); ++column) {
        const Kind kind = pattern_->columns[column].kind;
        const ValueId value = steps_[trip].values[column];
        const Node* node = editor_->producer(value);
        if ((kind == Kind::kComputed || (kind == Kind::kRead && options_->for_stream)) &&
            node != nullptr && !feeders_.contains(node)) {
          places[value] = {column, trip};
        }
      }
    }
    std::map<ValueId, Place> used;
    editor_->ancestors(editor_->graph().outputs, [&](ValueId value) {
      const auto found = places.find(value);
      if (found != places.end()) used.insert(*found);
      return found != places.end();
    });
    std::map<int, int> uses;
    for (const auto& [value, place] : used) ++uses[place.column];
    for (const auto& [value, place] : used) {
      const ValueId frame = columns_[place.column];
      const auto state = std::ranges::find(parts_.states, frame, &State::next);
      const bool is_last = place.trip == trips() - 1 && uses[place.column] == 1;
      if (is_last && state != parts_.states.end()) {
        editor_->alias(value, state->last);
      } else {
        const ValueId position = editor_->add_number(is_last ? -1 : place.trip);
        editor_->add(
            {.type = "Gather", .inputs = {stack(frame, 0, false), position}, .outputs = {value}});
      }
    }
  }

  Editor* editor_;
  Examples* examples_;
  const Rolling* options_;
  const StepSearch* search_;
  const StepPattern* pattern_;
  /// The steps that become trips, from `first_` on. While they are being found, the last is first.
  std::vector<MatchedStep> steps_;
  int64_t first_ = 0;
  /// The first trip that follows the pattern.
  int64_t regular_ = 0;
  std::optional<FirstSteps> first_steps_;

  std::string name_;
  ScanParts parts_;
  /// The columns of the first states.
  std::vector<int> carried_;
  /// Each column in the body.
  Values columns_;
  std::map<std::tuple<ValueId, int64_t, int64_t, int64_t>, ValueId> frames_;
  std::map<std::tuple<ValueId, int64_t, bool>, ValueId> stacks_;
  std::unordered_set<const Node*> feeders_;
};

}  // namespace

bool roll_pattern(Editor& editor, Examples& examples, const Rolling& options,
                  const StepSearch& search, const StepPattern& pattern, int64_t model_step) {
  return RolledLoop(editor, examples, options, search, pattern).run(model_step);
}

}  // namespace recurra::forms
