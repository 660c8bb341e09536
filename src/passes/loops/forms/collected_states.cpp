// The states in which a loop collects its results: buffers that it fills, and lists or tensors that
// it appends to. Carried, they would be copied on every trip.

#include <algorithm>
#include <map>

#include "passes/loops/forms/branches.h"
#include "passes/loops/forms/open_loop.h"

namespace recurra::forms {
namespace {

// The results of the body, but for one state's, and with `extra`.
Values other_results(const OpenLoop& loop, std::size_t state, ValueId extra) {
  Values roots = loop.roots();
  roots[state] = extra;
  return roots;
}

// Follows the values `held` through the nodes that `passes` accepts. False if they reach a root, or
// any other node but as the first input of one that `ends` accepts.
template <class Passes, class Ends>
bool is_read_only_by(const OpenLoop& loop, const Values& watched, const Values& roots,
                     const Passes& passes, const Ends& ends) {
  const Editor& editor = loop.editor();
  std::unordered_set<ValueId> held(watched.begin(), watched.end());
  const auto holds = [&](ValueId value) { return held.contains(original_of(editor, value)); };
  for (const int index : find_varying(editor, loop.parts, roots, watched).nodes) {
    const Node& node = editor.node(index);
    if (std::ranges::none_of(node.inputs, holds) || holds(node.output(0))) continue;
    if (std::any_of(node.inputs.begin() + 1, node.inputs.end(), holds)) return false;
    if (passes(node)) {
      held.insert(node.output(0));
    } else if (!ends(node)) {
      return false;
    }
  }
  return std::ranges::none_of(roots, holds);
}

// Lets the reads of the buffer that are near the write take their frames from elsewhere.
void bypass_buffer(OpenLoop& loop, const State& state, const FrameWrite& write) {
  Editor& editor = loop.editor();
  const int64_t step = write.position.factor_of(loop.trip);
  const Count start = write.position.without(loop.trip);
  // From a negative position, the writes would wrap around to frames that were read as unwritten.
  if (write.clamps || (step > 0 && (!start.factors.empty() || start.constant < 0))) return;
  State previous;
  for (const int index : loop.varying().nodes) {
    const Node& node = editor.node(index);
    const std::optional<FrameRead> read = match_frame_read(loop.counting, node);
    if (!read || read->data != state.current || read->axis != write.axis || read->clamps) continue;
    const std::optional<int64_t> lead = read->position.excess_over(write.position);
    if (lead == 0) {
      Node unwritten = node;
      unwritten.inputs[0] = state.initial;
      editor.add(std::move(unwritten));
    } else if (lead == -step && !write.keeps_axis) {
      if (previous.current == kNoValue) {
        const ValueId before = loop.counting.emit(read->position.without(loop.trip));
        previous.initial = editor.add("Gather", {state.initial, before}, {{"axis", write.axis}});
        previous.current = editor.graph().add_value(message(loop.name, ":previous"));
        const ValueId blank = editor.add("Unsqueeze", {previous.current, editor.add_ints({0})});
        const ValueId written = editor.add("Unsqueeze", {write.frame, editor.add_ints({0})});
        const ValueId fitted = add_fill(editor, {.buffer = blank, .writer = write.writer}, written,
                                        editor.add_number(0), 1);
        previous.next = editor.add("Squeeze", {fitted, editor.add_ints({0})});
      }
      editor.alias(node.outputs[0],
                   read->keeps_axis
                       ? editor.add("Unsqueeze", {previous.current, editor.add_ints({write.axis})})
                       : previous.current);
    }
  }
  if (previous.current != kNoValue) loop.parts.states.push_back(previous);
}

void stack_buffer(OpenLoop& loop, std::size_t index, const Node& writer) {
  Editor& editor = loop.editor();
  const State state = loop.parts.states[index];
  const Tensor* known = editor.constant(state.initial);
  const Shape shape = known != nullptr ? known->shape() : Shape{};
  std::optional<FrameWrite> write =
      match_frame_write(loop.counting, writer, known != nullptr ? &shape : nullptr);
  if (!write || write->buffer != state.current || !loop.moves_steadily(write->position)) return;
  const int64_t step = write->position.factor_of(loop.trip);
  const Count start = write->position.without(loop.trip);
  if (write->clamps && (step < 0 || !start.factors.empty() || start.constant < 0)) return;

  bypass_buffer(loop, state, *write);
  const auto picks = [](const Node& node) { return node.is("Gather") || node.is("Slice"); };
  const auto measures = [](const Node& node) { return node.is("Shape") || node.is("Size"); };
  const Values roots = other_results(loop, index, write->frame);
  if (!is_read_only_by(loop, {state.current, state.next}, roots, picks, measures)) return;
  editor.alias(state.current, state.initial);
  editor.alias(state.next, state.initial);
  write->buffer = state.initial;
  const ValueId stack = loop.stack(write->frame);
  loop.results.emplace_back(state.last,
                            add_fill(editor, *write, stack, loop.counting.emit(start), step));
  loop.parts.states.erase(loop.parts.states.begin() + static_cast<std::ptrdiff_t>(index));
}

bool is_empty_list(const Editor& editor, ValueId value) {
  const Tensor* known = editor.constant(value);
  return known != nullptr && known->shape() == Shape{0};
}

// Whether the value is made with no frames along the axis, as `zeros(batch, 0, width)` is.
bool has_no_frames(Counting& counting, ValueId value, int64_t axis) {
  const Node* fill = counting.editor().made_by(value, "ConstantOfShape");
  const std::vector<Count> sizes = fill ? counting.elements(fill->input(0)) : std::vector<Count>{};
  const Count size =
      axis >= 0 && axis < std::ssize(sizes) ? sizes[axis] : counting.size_of(value, axis);
  return size.excess_over({}) == 0;
}

/// A state to which each trip adds a piece, or each in which a condition holds.
struct Appending {
  const Node* join = nullptr;
  ValueId piece = kNoValue;
  int64_t axis = 0;
  bool prepends = false;
  ValueId condition = kNoValue;
  bool is_negated = false;
};

std::optional<Appending> match_appending(const Editor& editor, const State& state) {
  const auto is_state = [&](ValueId value) { return original_of(editor, value) == state.current; };
  Appending found{.join = editor.producer(state.next)};
  if (const auto choice = found.join != nullptr ? match_choice(*found.join) : std::nullopt) {
    found.condition = choice->condition;
    found.is_negated = is_state(choice->if_true);
    if (!found.is_negated && !is_state(choice->if_false)) return std::nullopt;
    found.join = editor.producer(found.is_negated ? choice->if_false : choice->if_true);
  }
  const Node* join = found.join;
  if (join == nullptr || !is_join(*join) || std::ranges::none_of(join->inputs, is_state))
    return std::nullopt;
  found.axis = int_attribute(*join, "axis", 0);
  found.prepends = !is_state(join->inputs[0]);
  if (join->inputs.size() == 2 && is_well_formed(*join))
    found.piece = join->inputs[found.prepends ? 0 : 1];
  return found;
}

class AppendedState {
 public:
  AppendedState(OpenLoop& loop, std::size_t index, const Appending& how)
      : loop_(&loop),
        editor_(&loop.editor()),
        index_(index),
        state_(loop.parts.states[index]),
        how_(how),
        joined_(how.join->output(0)) {}

  bool stack() {
    if (how_.piece == kNoValue) return false;
    const bool has_last = !how_.prepends && (how_.condition == kNoValue || !starts_empty());
    const auto ends = [&](const Node& node) {
      if (node.is("Shape")) return node.attributes.empty();
      const int64_t frames = count_last_frames(*editor_, node, how_.axis);
      window_ = std::max(window_, frames);
      return has_last && frames > 0 && (frames == 1 || how_.condition == kNoValue);
    };
    Values roots = other_results(*loop_, index_, how_.piece);
    roots.push_back(how_.condition);
    const Values held{state_.current, state_.next, joined_};
    if (!is_read_only_by(*loop_, held, roots, [](const Node&) { return false; }, ends))
      return false;

    if (how_.condition != kNoValue) {
      is_added_ = editor_->add("Reshape", {how_.condition, editor_->add_ints({})});
      if (how_.is_negated) is_added_ = editor_->add("Not", {is_added_});
    }
    const std::vector<int> nodes = find_varying(*editor_, loop_->parts, roots, held).nodes;
    loop_->parts.states.erase(loop_->parts.states.begin() + static_cast<std::ptrdiff_t>(index_));
    loop_->results.emplace_back(state_.last, collect());
    for (const int index : nodes) replace_measure(editor_->node(index));
    carry_last_frames();
    return true;
  }

 private:
  bool starts_empty() const {
    return is_empty_list(*editor_, state_.initial) ||
           has_no_frames(loop_->counting, state_.initial, how_.axis);
  }

  ValueId collect() {
    const Node* widen = editor_->made_by(how_.piece, "Unsqueeze");
    const bool is_frame = widen != nullptr && editor_->has_axis(*widen, how_.axis);
    if (!is_frame) loop_->unsure_frames.push_back(how_.piece);
    const int64_t axis = is_frame ? how_.axis : 0;
    ValueId all = loop_->stack(is_frame ? widen->input(0) : how_.piece, axis, how_.prepends);
    if (is_added_ != kNoValue) {
      all = editor_->add("Compress", {all, loop_->stack(is_added_, 0, how_.prepends)},
                         {{"axis", axis}});
    }
    if (!is_frame) all = editor_->add("JoinFrames", {all}, {{"axis", how_.axis}});
    const ValueId first = state_.initial;
    if (starts_empty()) return all;
    return editor_->add(how_.join->type, how_.prepends ? Values{all, first} : Values{first, all},
                        how_.join->attributes);
  }

  bool is_held(ValueId value) const {
    value = original_of(*editor_, value);
    return value == state_.current || value == state_.next || value == joined_;
  }

  ValueId size_along(ValueId tensor) {
    return editor_->add("Gather",
                        {editor_->add("Shape", {tensor}), editor_->add_ints({how_.axis})});
  }

  // The length is carried as a number. The other sizes are the first value's.
  void replace_measure(const Node& node) {
    if (node.is("Shape") && is_held(node.input(0))) {
      if (sizes_.empty()) carry_size();
      const ValueId size = sizes_.at(original_of(*editor_, node.input(0)));
      shapes_.insert(node.output(0));
      editor_->alias(node.output(0),
                     editor_->add("ScatterElements", {editor_->add("Shape", {state_.initial}),
                                                      editor_->add_ints({how_.axis}), size}));
    } else if (node.is("Gather") && shapes_.contains(node.input(0)) && how_.axis >= 0) {
      const Ints axes = editor_->ints(node.input(1)).value_or(Ints{});
      if (axes.size() != 1 || axes[0] < 0 || axes[0] == how_.axis) return;
      Node fixed = node;
      fixed.inputs[0] = editor_->add("Shape", {state_.initial});
      editor_->add(std::move(fixed));
    }
  }

  void carry_size() {
    const ValueId before = sizes_[state_.current] =
        loop_->add_state(size_along(state_.initial), "length");
    const ValueId after = sizes_[joined_] = editor_->add("Add", {before, size_along(how_.piece)});
    loop_->parts.states.back().next = sizes_[state_.next] = if_added(after, before);
  }

  ValueId if_added(ValueId with, ValueId without) {
    return is_added_ == kNoValue ? with : editor_->add("Where", {is_added_, with, without});
  }

  // What is left of the body's reads is the last frames, which are carried alone.
  void carry_last_frames() {
    const auto last_of = [&](ValueId value) {
      return editor_->add("Slice",
                          {value, editor_->add_ints({-window_}), editor_->add_ints({INT64_MAX}),
                           editor_->add_ints({how_.axis})});
    };
    const ValueId last = last_of(
        window_ == 1 ? how_.piece
                     : editor_->add(how_.join->type, how_.join->inputs, how_.join->attributes));
    editor_->alias(joined_, last);
    editor_->alias(state_.next, if_added(last, state_.current));
    const auto reads_state = [&](int node) {
      return std::ranges::count(editor_->node(node).inputs, state_.current) != 0;
    };
    const Varying varying =
        find_varying(*editor_, loop_->parts, loop_->roots(), {loop_->trip, state_.current});
    if (std::ranges::any_of(varying.nodes, reads_state))
      loop_->parts.states.push_back({last_of(state_.initial), state_.current, state_.next});
  }

  OpenLoop* loop_;
  Editor* editor_;
  std::size_t index_;
  State state_;
  Appending how_;
  ValueId joined_;
  /// How many of the last frames the body reads.
  int64_t window_ = 1;
  /// In the body: whether this trip adds its piece. Omitted if all do.
  ValueId is_added_ = kNoValue;
  std::map<ValueId, ValueId> sizes_;
  std::unordered_set<ValueId> shapes_;
};

// A `break` puts the rest of the body, and the loop's condition, into a branch.
void lift_growing_values(OpenLoop& loop) {
  Editor& editor = loop.editor();
  const auto is_state = [&](ValueId value) {
    value = original_of(editor, value);
    return std::ranges::count(loop.parts.states, value, &State::current) != 0;
  };
  const auto may_grow = [&](ValueId value) {
    const Node* node = editor.producer(original_of(editor, value));
    return node != nullptr ? is_join(*node) && std::ranges::any_of(node->inputs, is_state)
                           : is_state(value);
  };
  const auto is_bookkeeping = [](const Node& node) {
    return node.is("Shape") || node.is("Unsqueeze") || is_join(node);
  };
  for (const int index : loop.varying().nodes) {
    const Node& node = editor.node(index);
    if (node.is("If") && std::ranges::any_of(node.inputs, may_grow))
      lift_from_branches(editor, node, is_bookkeeping);
  }
}

}  // namespace

bool stack_collected_states(OpenLoop& loop) {
  // Each walks the whole body.
  constexpr int kMostCollected = 64;
  const Editor& editor = loop.editor();
  lift_growing_values(loop);
  int tried = 0;
  bool is_steady = true;
  for (std::size_t index = loop.parts.states.size(); index-- > 0;) {
    const State state = loop.parts.states[index];
    const Node* node = editor.producer(state.next);
    if (const std::optional<Appending> how = match_appending(editor, state)) {
      if (++tried > kMostCollected || !AppendedState(loop, index, *how).stack()) is_steady = false;
    } else if (node != nullptr && node->type.starts_with("Scatter") && ++tried <= kMostCollected) {
      stack_buffer(loop, index, *node);
    }
    loop.counting.forget();
  }
  return is_steady;
}

}  // namespace recurra::forms
