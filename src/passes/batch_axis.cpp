#include "passes/batch_axis.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "ir/traversal.h"
#include "ops/table.h"

namespace recurra {
namespace {

// Bounds the work on many inputs whose axes all have one size.
constexpr std::size_t kMostJointChoices = 256;

std::vector<int> all_axes(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

BatchAnalysis::BatchAnalysis(const Graph& graph, std::vector<BatchInput> inputs)
    : graph_(&graph), inputs_(std::move(inputs)) {}

const DeclaredDim* BatchAnalysis::declared(int input, int axis) const {
  const auto& shape = graph_->values[graph_->inputs[input]].declared_shape;
  return shape && axis >= 0 && axis < std::ssize(*shape) ? &(*shape)[axis] : nullptr;
}

bool BatchAnalysis::is_open(int input, int axis) const {
  const DeclaredDim* dim = declared(input, axis);
  return dim != nullptr && dim->size < 0;
}

int BatchAnalysis::namesake(const BatchChoice& choice, int input,
                            std::span<const int> among) const {
  if (!is_open(choice.lead, choice.axes[choice.lead])) return -1;
  const std::string& name = declared(choice.lead, choice.axes[choice.lead])->name;
  const auto found = std::ranges::find_if(among, [&](int axis) {
    return !name.empty() && is_open(input, axis) && declared(input, axis)->name == name;
  });
  return found == among.end() ? -1 : *found;
}

std::vector<BatchChoice> BatchAnalysis::choices() const {
  const int count = static_cast<int>(inputs_.size());
  std::vector<BatchChoice> by_likelihood[3];
  for (int lead = 0; lead < count; ++lead) {
    for (const int axis : inputs_[lead].axes) {
      BatchChoice choice{inputs_[lead].type.shape[axis], std::vector<int>(count, -1), lead};
      choice.axes[lead] = axis;
      bool is_in_state = false;
      for (int input = 0; input < count; ++input) {
        if (inputs_[input].axes.empty()) {
          is_in_state = is_in_state || namesake(choice, input, all_axes(Shape::kMaxRank)) >= 0;
        } else if (input != lead) {
          choice.axes[input] = namesake(choice, input, inputs_[input].axes);
        }
      }
      const bool is_fixed = declared(lead, axis) != nullptr && !is_open(lead, axis);
      by_likelihood[is_in_state ? 0 : is_fixed ? 2 : 1].push_back(std::move(choice));
    }
  }
  std::vector<BatchChoice> all;
  for (const auto& part : by_likelihood) all.insert(all.end(), part.begin(), part.end());
  return all;
}

std::vector<BatchChoice> BatchAnalysis::joint_choices() const {
  const int count = static_cast<int>(inputs_.size());
  std::vector<BatchChoice> all;
  for (int input = 0; input < count; ++input) {
    const BatchInput& own = inputs_[input];
    if (own.axes.empty()) continue;
    const bool leads = all.empty();
    std::vector<BatchChoice> extended;
    for (const int axis : own.axes) {
      const int64_t rows = own.type.shape[axis];
      if (leads) all = {{rows, std::vector<int>(count, -1), input}};
      std::size_t added = 0;
      for (const BatchChoice& choice : all) {
        // Data that is empty along some axis holds no rows.
        const bool fits =
            choice.rows == rows && (!leads || rows == 0 || own.type.shape.elements() != 0);
        if (fits && ++added <= kMostJointChoices) extended.emplace_back(choice).axes[input] = axis;
      }
    }
    if (extended.empty()) return {};
    all = std::move(extended);
  }
  return all;
}

std::optional<int64_t> BatchAnalysis::fixed_rows(const BatchChoice& choice) const {
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    const DeclaredDim* dim = declared(input, choice.axes[input]);
    if (dim != nullptr && dim->size >= 0) return dim->size;
  }
  return std::nullopt;
}

bool BatchAnalysis::is_named_batch(const BatchChoice& choice) const {
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    if (!is_open(input, choice.axes[input])) continue;
    std::string name = declared(input, choice.axes[input])->name;
    for (char& letter : name)
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (name == "b" || name == "n" || name.find("batch") != std::string::npos) return true;
  }
  return false;
}

int64_t BatchAnalysis::telltale_rows() const {
  for (const int64_t prime : {11, 13, 17, 19, 23}) {
    const auto has_multiple = [&](const BatchInput& input) {
      return std::ranges::any_of(input.type.shape,
                                 [&](int64_t size) { return size > 0 && size % prime == 0; });
    };
    if (std::ranges::none_of(inputs_, has_multiple)) return prime;
  }
  return 29;
}

std::vector<TensorType> BatchAnalysis::with_rows(const BatchChoice& choice, int64_t rows) const {
  std::vector<TensorType> types;
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    Shape& shape = types.emplace_back(inputs_[input].type).shape;
    const int axis = inputs_[input].axes.empty() ? namesake(choice, input, all_axes(shape.rank()))
                                                 : choice.axes[input];
    if (axis >= 0) shape[axis] = rows;
  }
  return types;
}

std::optional<AxisPosition> BatchAnalysis::locate(const BatchChoice& choice, int input,
                                                  const Trail& trail,
                                                  const std::optional<Retype>& retype) const {
  if (trail.fate == Trail::Fate::kFound) return trail.at;
  if (trail.fate == Trail::Fate::kMixed) return std::nullopt;
  const Shape& shape = inputs_[input].type.shape;
  const auto axes_where = [&](FunctionRef<bool(int)> test) {
    std::vector<int> axes = all_axes(shape.rank());
    std::erase_if(axes, [&](int axis) { return shape[axis] != choice.rows || !test(axis); });
    return axes;
  };
  if (retype) {
    if (choice.rows == 1) return AxisPosition{0};
    try {
      const int64_t rows = telltale_rows();
      const Shape other = (*retype)(with_rows(choice, rows))[graph_->inputs[input]].shape;
      const auto axes =
          axes_where([&](int axis) { return axis < other.rank() && other[axis] == rows; });
      if (axes.size() == 1) return AxisPosition{axes[0]};
    } catch (const Error&) {
      // The model takes no other number of rows.
    }
  }
  const bool rows_are_open = is_open(choice.lead, choice.axes[choice.lead]);
  const auto axes = axes_where([&](int axis) {
    return declared(input, axis) == nullptr || is_open(input, axis) == rows_are_open;
  });
  if (axes.empty() || (axes.size() > 1 && choice.rows > 1)) return std::nullopt;
  return AxisPosition{axes[0]};
}

std::vector<int64_t> recurrence_rows(const Graph& graph, std::span<const TensorType> types) {
  std::vector<int64_t> rows;
  for (const Node& node : graph.nodes) {
    if (kind_of(node) != OpKind::kRecurrence) continue;
    const std::unique_ptr<Op> op = make_op(node);
    AxisQuery query{TypedNode(graph, types, node)};
    query.output = static_cast<int>(std::ranges::find(node.outputs, first_output(node)) -
                                    node.outputs.begin());
    while (query.axis < query.from().rank() && output_axis(*op, query) < 0) ++query.axis;
    if (query.axis < query.from().rank()) rows.push_back(query.from()[query.axis]);
  }
  return rows;
}

}  // namespace recurra
