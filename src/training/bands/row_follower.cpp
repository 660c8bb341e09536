#include "training/bands/row_follower.h"

#include <algorithm>
#include <utility>

#include "ir/traversal.h"
#include "passes/axis_trail.h"
#include "passes/node_kind.h"
#include "plan/planner.h"

namespace recurra {
namespace {

bool only_arranges(InputRole role) {
  return role == InputRole::kSetting || role == InputRole::kNewShape || role == InputRole::kRepeats;
}

/// A band has one operand for each value, so a value that the node reads twice needs one place.
bool places_agree(const Node& node, const RowPassage& passage) {
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    const auto first = std::ranges::find(node.inputs, node.inputs[input]) - node.inputs.begin();
    if (passage.inputs[first] != passage.inputs[input]) return false;
  }
  return true;
}

}  // namespace

Shape band_shape(Shape whole, AxisPosition at, int64_t count, int64_t rows) {
  whole[at.axis] = whole[at.axis] / rows * count;
  return whole;
}

RowFollower::RowFollower(const Program& program, std::span<const TensorType> types, int64_t rows)
    : places(types.size()),
      program_(&program),
      types_(types),
      rows_(rows),
      is_read_(types.size()),
      is_tallied_(types.size()) {
  const auto mark = [&](std::span<const ValueId> values) {
    for (const ValueId value : values) {
      if (value != kNoValue) is_read_[value] = true;
    }
  };
  for (const Node& node : program.graph().nodes) {
    mark(std::span(node.inputs)
             .first(node.gradient_of ? node.gradient_of->inputs : node.inputs.size()));
  }
  mark(program.graph().outputs);
}

double RowFollower::multiply_adds(int position) const {
  constexpr double kPerElement = 8;
  const Node& node = program_->graph().nodes[position];
  const TypedNode typed(program_->graph(), types_, node);
  const OpKind kind = kind_of(node);
  if (is_free(node)) return 0;
  double work = kPerElement * static_cast<double>(typed.output(0).shape.elements());
  if ((kind != OpKind::kProduct && kind != OpKind::kRecurrence) ||
      typed.input(0).dtype == DType::kUndefined) {
    return work;
  }
  for (const ProductWork& product :
       program_->bound(position).op->products(typed).value_or(std::vector<ProductWork>{})) {
    work += product.multiply_adds;
  }
  return work;
}

// Random numbers are drawn for the whole batch, so that they do not depend on the threads. A cell
// with lengths deals out its rows by those, which is fairer than bands.
bool RowFollower::may_pass(const Node& node) const {
  bool has_rows = false;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (!reads_elements(node, input)) continue;
    const ValueId value = node.inputs[input];
    const InputRole role = roles_of(node)[input];
    const DType dtype = types_[value].dtype;
    if (dtype == DType::kUndefined || dtype == DType::kFloat16 || role == InputRole::kRowLengths ||
        (role == InputRole::kSetting && program_->graph().constant(value) == nullptr) ||
        (role == InputRole::kNewShape && kind_of(node) != OpKind::kReshape) ||
        (places[value] && (only_arranges(role) || types_[value].shape.elements() == 0))) {
      return false;
    }
    has_rows = has_rows || places[value];
  }
  return has_rows && is_repeatable(node);
}

std::optional<RowPassage> RowFollower::pass(int position) {
  const Node& node = program_->graph().nodes[position];
  if (!may_pass(node)) return std::nullopt;
  std::optional<RowPassage> passage = node.is("Scan") ? pass_scan(node) : pass_op(position);
  if (!passage || !places_agree(node, *passage)) return std::nullopt;
  for (std::size_t output = 0; output < node.outputs.size(); ++output) {
    if (passage->outputs[output]) places[node.outputs[output]] = passage->outputs[output];
  }
  tally_.multiply_adds += multiply_adds(position);
  double shared = 0;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (!reads_elements(node, input) || passage->inputs[input] ||
        roles_of(node)[input] == InputRole::kTable) {
      continue;
    }
    const auto elements = static_cast<double>(types_[node.inputs[input]].shape.elements());
    shared += elements;
    if (!is_tallied_[node.inputs[input]]) tally_.shared += elements;
    is_tallied_[node.inputs[input]] = true;
  }
  if (is_recurrence_or_control(node))
    tally_.shared_by_steps = std::max(tally_.shared_by_steps, shared);
  return passage;
}

std::optional<RowPassage> RowFollower::pass_op(int position) const {
  const Node& node = program_->graph().nodes[position];
  const Op& op = *program_->bound(position).op;
  const TypedNode typed(program_->graph(), types_, node);
  int lead = 0;
  while (!reads_elements(node, lead) || !places[node.inputs[lead]]) ++lead;
  const AxisPosition at = places[node.inputs[lead]].value_or(AxisPosition{});
  const int64_t size = typed.input(lead).shape[at.axis];

  RowPassage passage{std::vector<RowPlace>(node.inputs.size()),
                     std::vector<RowPlace>(node.outputs.size())};
  int shown = -1;
  int shown_axis = -1;
  for (int output = 0; output < std::ssize(node.outputs); ++output) {
    if (output != 0 && !is_read(node.outputs[output])) continue;
    const Shape& to = typed.output(output).shape;
    RowPlace& place = passage.outputs[output];
    if (kind_of(node) == OpKind::kReshape) {
      place = reshaped_position(typed.input(0).shape, to, at, rows_);
    } else if (const int axis = output_axis(op, {typed, lead, at.axis, output});
               axis >= 0 && to[axis] == size) {
      place = {axis, at.inner};
    }
    if (!place && is_read(node.outputs[output])) return std::nullopt;
    if (!place || shown >= 0) continue;
    shown = output;
    shown_axis = place->axis;
  }
  if (shown < 0) return std::nullopt;

  passage.inputs[lead] = at;
  const bool broadcasts = !roles_of(node).has(InputRole::kAlignedIndices);
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (input == lead || !reads_elements(node, input)) continue;
    if (const InputRole role = roles_of(node)[input]; only_arranges(role)) {
      if (role != InputRole::kSetting && is_free(node)) passage.shape_input = input;
      continue;
    }
    const Shape& shape = typed.input(input).shape;
    RowPlace& place = passage.inputs[input];
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int to = output_axis(op, {typed, input, axis, shown});
      if (to == kUntracedAxis) return std::nullopt;
      if (to != shown_axis || (shape[axis] == 1 && broadcasts)) continue;
      if (shape[axis] != size || place) return std::nullopt;
      place = {axis, at.inner};
    }
    if (has_place(node.inputs[input]) && places[node.inputs[input]] != place) return std::nullopt;
  }
  return passage;
}

// A body is planned for a band as it stands. So all that a node takes a band of must come from the
// body's inputs, and no node may look at the number of rows.
std::optional<bool> RowFollower::pass_body(std::vector<RowPlace>& inputs, int64_t states) {
  const Graph& body = program_->graph();
  for (std::size_t input = 0; input < inputs.size(); ++input)
    places[body.inputs[input]] = inputs[input];
  const std::vector<RowPlace> given = inputs;
  bool is_closed = true;
  for (int position = 0; position < std::ssize(body.nodes); ++position) {
    const Node& node = body.nodes[position];
    if (std::ranges::none_of(node.inputs, [&](ValueId value) { return has_place(value); }))
      continue;
    const std::optional<RowPassage> passage = pass(position);
    if (!passage) return std::nullopt;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (!passage->inputs[slot] || places[node.inputs[slot]]) continue;
      is_closed = false;
      const auto input = std::ranges::find(body.inputs, node.inputs[slot]) - body.inputs.begin();
      if (input < std::ssize(inputs)) inputs[input] = passage->inputs[slot];
    }
  }
  for (int64_t state = 0; state < states; ++state) {
    const RowPlace& next = places[body.outputs[state]];
    if (types_[body.outputs[state]] != types_[body.inputs[state]]) return std::nullopt;
    is_closed = is_closed && next == given[state];
    if (!inputs[state]) inputs[state] = next;
  }
  if (!is_closed && inputs == given) return std::nullopt;
  return is_closed;
}

std::optional<RowPassage> RowFollower::pass_scan(const Node& node) {
  if (node.opset < 9 || std::ranges::count(node.inputs, kNoValue) != 0) return std::nullopt;
  const Program& program = program_->nested(AttributeReader(node).require<Subgraph>("body"));
  const Graph& body = program.graph();
  const auto [states, scanned, input_axes, output_axes] = read_scan_axes(node, body);

  std::vector<TensorType> given;
  std::vector<RowPlace> inputs;
  std::vector<int> time_axes(node.inputs.size(), Shape::kMaxRank);
  int64_t steps = 0;
  for (int64_t input = 0; input < std::ssize(node.inputs); ++input) {
    Shape& shape = given.emplace_back(types_[node.inputs[input]]).shape;
    RowPlace& place = inputs.emplace_back(places[node.inputs[input]]);
    if (input < states || input >= states + scanned) continue;
    const int along = time_axes[input] = normalize_axis(input_axes[input - states], shape.rank());
    steps = shape[along];
    shape.erase(along);
    if (place && place->axis == along) return std::nullopt;
    if (place && place->axis > along) --place->axis;
  }
  std::vector<TensorType> types = Planner::infer_types(program, given);
  RowFollower inner(program, types, rows_);
  // Each round gives a place to an input that had none.
  for (;; inner = RowFollower(program, types, rows_)) {
    const std::optional<bool> is_closed = inner.pass_body(inputs, states);
    if (!is_closed) return std::nullopt;
    if (*is_closed) break;
  }

  const auto with_time = [](RowPlace place, int along) {
    if (place && place->axis >= along) ++place->axis;
    return place;
  };
  RowPassage passage{{}, std::vector<RowPlace>(node.outputs.size())};
  for (std::size_t input = 0; input < inputs.size(); ++input)
    passage.inputs.push_back(with_time(inputs[input], time_axes[input]));
  for (int64_t output = 0; output < std::ssize(node.outputs); ++output) {
    if (!is_read(node.outputs[output])) continue;
    if (output >= std::ssize(body.outputs) || !inner.has_place(body.outputs[output]))
      return std::nullopt;
    const int rank = types_[node.outputs[output]].shape.rank();
    passage.outputs[output] =
        with_time(inner.places[body.outputs[output]],
                  output < states ? rank : normalize_axis(output_axes[output - states], rank));
  }
  tally_.multiply_adds += static_cast<double>(steps) * inner.tally_.multiply_adds;
  tally_.inner_nodes += std::ssize(body.nodes) + inner.tally_.inner_nodes;
  for (Body& deeper : inner.bodies_) bodies_.push_back(std::move(deeper));
  bodies_.push_back({&program, std::move(types), std::move(inner.places)});
  return passage;
}

bool RowFollower::bodies_take(int64_t count) const {
  return std::ranges::all_of(bodies_, [&](const Body& body) {
    std::vector<TensorType> wanted = body.types;
    for (std::size_t value = 0; value < wanted.size(); ++value) {
      if (const RowPlace& place = body.places[value])
        wanted[value].shape = band_shape(wanted[value].shape, *place, count, rows_);
    }
    std::vector<TensorType> given;
    for (const ValueId input : body.program->graph().inputs) given.push_back(wanted[input]);
    const std::vector<TensorType> found = Planner::infer_types(*body.program, given);
    for (std::size_t value = 0; value < wanted.size(); ++value) {
      if (body.places[value] && found[value] != wanted[value]) return false;
    }
    return true;
  });
}

}  // namespace recurra
