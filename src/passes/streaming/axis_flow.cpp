#include "passes/streaming/axis_flow.h"

#include <algorithm>
#include <string>

#include "ops/attribute_reader.h"
#include "ops/math/fused.h"
#include "ops/operand.h"

namespace recurra {
namespace {

constexpr int keep_if(bool separate, int axis) { return separate ? axis : kMixedAxis; }

// One letter for each axis. The axes of an ellipsis get small numbers, counted from its end.
std::string einsum_labels(std::string_view term, int rank) {
  const std::size_t dots = term.find("...");
  if (dots == std::string_view::npos) return std::string(term);
  std::string labels(term.substr(0, dots));
  for (auto left = rank - (std::ssize(term) - 3); left > 0; --left)
    labels += static_cast<char>(left);
  return labels.append(term.substr(dots + 3));
}

// One question about one node.
class Flow {
 public:
  Flow(const Graph& graph, std::span<const TensorType> types, const Node& node, int input, int axis,
       int output)
      : graph_(&graph),
        types_(types),
        node_(&node),
        attributes_(node),
        input_(input),
        axis_(axis),
        output_(output),
        from_(types[node.inputs[input]].shape),
        to_(types[node.outputs[output]].shape) {}

  int find() {
    if (math::is_elementwise(*node_) || is({"CastLike", "Dropout", "Identity"})) return broadcast();
    if (node_->is("Expand")) return keep_if(input_ == 0, broadcast());
    if (is({"Slice", "Pad", "Tile", "Split"})) return keep_if(keeps_size(), axis_);
    if (is({"Resize", "Upsample"})) return keep_if(keeps_size() && !resamples(), axis_);
    if (node_->is("Concat")) return keep_if(axis_ != axis_attribute(0), axis_);
    if (node_->is("Transpose")) return transpose();
    if (node_->is("MatMul")) return matmul();
    if (node_->is("Gemm")) return gemm();
    if (node_->is("Einsum")) return einsum();
    if (node_->is("Gather")) return gather();
    if (is({"GatherElements", "ScatterElements", "Scatter"}))
      return keep_if(axis_ != axis_attribute(0), axis_);
    if (node_->is("OneHot")) return one_hot();
    if (is_cell(*node_)) return cell();
    if (is_windowed(*node_) || is({"GroupNormalization", "DepthToSpace", "SpaceToDepth"})) {
      return keep_if(input_ == 0 && axis_ == 0, 0);
    }
    if (is({"ArgMax", "ArgMin"})) return reduction({axis_attribute(0)});
    if (node_->domain.empty() && node_->type.starts_with("Reduce")) return reduce();
    return along_one_axis();
  }

 private:
  bool is(std::initializer_list<std::string_view> types) const { return is_any_of(*node_, types); }
  int rank_of(int input) const { return types_[node_->inputs[input]].shape.rank(); }
  int axis_attribute(int64_t fallback) {
    return normalize_axis(attributes_.get<int64_t>("axis", fallback), rank_of(0));
  }
  int broadcast() const { return axis_ + to_.rank() - from_.rank(); }
  bool keeps_size() const { return input_ == 0 && from_[axis_] == to_[axis_]; }

  // Empty unless the input is a constant.
  std::vector<double> numbers(int input) const {
    const Tensor* given = graph_->constant(node_->input(input));
    return given != nullptr ? to_doubles(*given) : std::vector<double>{};
  }

  // A crop moves positions without changing the size, and so does a scale near 1 on a short axis.
  bool resamples() {
    const bool has_roi = node_->is("Resize") && node_->opset >= 11;
    const auto scales = attributes_.get("scales", numbers(has_roi ? 2 : 1));
    const bool crops =
        attributes_.get<std::string>("coordinate_transformation_mode", "") == "tf_crop_and_resize";
    const std::vector<double> roi = numbers(1);
    const auto axes = attributes_.get<std::vector<int64_t>>("axes", {});
    const int64_t count = axes.empty() ? from_.rank() : std::ssize(axes);
    const int index = find_axis(axes, count, axis_, from_.rank());
    if (index < 0) return false;
    if (index < std::ssize(scales) && scales[index] != 1) return true;
    return crops && (std::ssize(roi) != 2 * count || roi[index] != 0 || roi[count + index] != 1);
  }

  int transpose() {
    const auto perm = attributes_.get<std::vector<int64_t>>("perm", {});
    if (perm.empty()) return from_.rank() - 1 - axis_;
    const auto is_axis = [&](int64_t axis) { return normalize_axis(axis, from_.rank()) == axis_; };
    return static_cast<int>(std::ranges::find_if(perm, is_axis) - perm.begin());
  }

  int matmul() const {
    const int last = from_.rank() - 1;
    if (axis_ == (input_ == 0 ? last : std::max(last - 1, 0))) return kMixedAxis;
    if (input_ == 1 && axis_ == last) return to_.rank() - 1;
    return rank_of(1 - input_) == 1 ? axis_ : broadcast();
  }

  int gemm() {
    if (input_ == 2) return broadcast();
    const bool transposed = attributes_.get<int64_t>(input_ == 0 ? "transA" : "transB", 0) != 0;
    return keep_if((axis_ == input_) != transposed, input_);
  }

  int einsum() {
    auto equation = attributes_.require<std::string>("equation");
    std::erase(equation, ' ');
    const std::size_t arrow = equation.find("->");
    const std::string terms = equation.substr(0, arrow);
    std::string result = "...";
    if (arrow != std::string::npos) {
      result = equation.substr(arrow + 2);
    } else {
      for (char letter = 'A'; letter <= 'z'; ++letter) {
        if (std::ranges::count(terms, letter) == 1) result += letter;
      }
    }
    std::string_view term = terms;
    for (int i = 0; i < input_; ++i) term.remove_prefix(term.find(',') + 1);
    const std::string labels = einsum_labels(term.substr(0, term.find(',')), from_.rank());
    const std::size_t found = einsum_labels(result, to_.rank()).find(labels.at(axis_));
    return keep_if(found != std::string::npos && std::ranges::count(labels, labels[axis_]) == 1,
                   static_cast<int>(found));
  }

  int gather() {
    const int along = axis_attribute(0);
    if (input_ == 1) return along + axis_;
    return keep_if(axis_ != along, axis_ < along ? axis_ : broadcast());
  }

  int one_hot() {
    const int along = normalize_axis(attributes_.get<int64_t>("axis", -1), to_.rank());
    return keep_if(input_ == 0, axis_ < along ? axis_ : axis_ + 1);
  }

  // Only the batch axis passes through a cell.
  int cell() const {
    const int batch = 1 - sequence_axis(*node_);
    const bool has_batch = input_ == kCellX || input_ == kCellInitialH || input_ == kCellInitialC;
    return keep_if(input_ == kCellLengths || (has_batch && axis_ == batch),
                   output_ == 0 ? 2 * batch : batch);
  }

  int reduction(const std::vector<int64_t>& axes) const {
    int before = 0;
    for (int axis = 0; axis <= axis_; ++axis) {
      const auto is_axis = [&](int64_t a) { return normalize_axis(a, from_.rank()) == axis; };
      if (std::ranges::none_of(axes, is_axis)) continue;
      if (axis == axis_) return kMixedAxis;
      ++before;
    }
    return to_.rank() == from_.rank() ? axis_ : axis_ - before;
  }

  int reduce() {
    if (input_ != 0) return kMixedAxis;
    auto axes = attributes_.get<std::vector<int64_t>>("axes", {});
    if (node_->input(1) != kNoValue) {
      const Tensor* given = graph_->constant(node_->input(1));
      if (given == nullptr) return kUntracedAxis;
      axes = to_ints(*given);
    }
    if (axes.empty()) return keep_if(attributes_.flag("noop_with_empty_axes"), axis_);
    return reduction(axes);
  }

  // Ops that keep every axis in its place, and work along some.
  int along_one_axis() {
    if (is({"BatchNormalization", "InstanceNormalization"})) {
      if (input_ != 0) return 1;
      if (node_->is("InstanceNormalization")) return keep_if(axis_ < 2, axis_);
      return keep_if(output_ == 0 && !attributes_.flag("training_mode"), axis_);
    }
    if (is({"LayerNormalization", "RMSNormalization"})) {
      return keep_if(broadcast() < axis_attribute(-1), broadcast());
    }
    if (is({"Softmax", "LogSoftmax", "Hardmax"})) {
      // Before opset 13 these flatten all the axes from `axis` on.
      return keep_if(node_->opset < 13 ? axis_ < axis_attribute(1) : axis_ != axis_attribute(-1),
                     axis_);
    }
    if (is({"TopK", "LpNormalization"}))
      return keep_if(input_ == 0 && axis_ != axis_attribute(-1), axis_);
    if (is({"GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"}))
      return keep_if(axis_ < 2, axis_);
    if (node_->is("LRN")) return keep_if(axis_ != 1, axis_);
    if (node_->is("Trilu")) return keep_if(input_ == 0 && axis_ < from_.rank() - 2, axis_);
    if (node_->is("ReverseSequence")) {
      if (input_ == 1) return static_cast<int>(attributes_.get<int64_t>("batch_axis", 1));
      return keep_if(axis_ != attributes_.get<int64_t>("time_axis", 0), axis_);
    }
    if (node_->is("CumSum") && graph_->constant(node_->input(1)) != nullptr) {
      const int64_t along = to_ints(*graph_->constant(node_->input(1))).at(0);
      return keep_if(axis_ != normalize_axis(along, from_.rank()), axis_);
    }
    return kUntracedAxis;
  }

  const Graph* graph_;
  std::span<const TensorType> types_;
  const Node* node_;
  AttributeReader attributes_;
  int input_;
  int axis_;
  int output_;
  Shape from_;
  Shape to_;
};

}  // namespace

int output_axis(const Graph& graph, std::span<const TensorType> types, const Node& node, int input,
                int axis, int output) {
  const auto is_typed = [&](ValueId value) { return types[value].dtype != DType::kUndefined; };
  if (!is_typed(node.inputs[input]) || !is_typed(node.outputs[output])) return kUntracedAxis;
  const int found = Flow(graph, types, node, input, axis, output).find();
  return found < types[node.outputs[output]].shape.rank() && found >= kUntracedAxis ? found
                                                                                    : kMixedAxis;
}

int find_axis(const std::vector<int64_t>& axes, int64_t count, int axis, int rank) {
  if (axes.empty()) return axis < count ? axis : -1;
  const auto found =
      std::ranges::find_if(axes, [&](int64_t a) { return normalize_axis(a, rank) == axis; });
  return found == axes.end() ? -1 : static_cast<int>(found - axes.begin());
}

bool is_reshape(const Node& node) {
  return is_any_of(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze"});
}

std::optional<AxisPosition> reshaped_position(const Shape& from, const Shape& to, AxisPosition at,
                                              int64_t extent) {
  if (to.elements() == 0) return std::nullopt;
  // A reshape keeps the distance, in elements, from one position of the index to the next.
  const int64_t stride = dense_strides(from)[at.axis] * at.inner;
  const Shape strides = dense_strides(to);
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (stride % strides[axis] != 0) continue;
    const int64_t inner = stride / strides[axis];
    if (to[axis] % (inner * extent) == 0) return AxisPosition{axis, inner};
  }
  return std::nullopt;
}

bool reads_elements(const Node& node, int input) {
  return node.inputs[input] != kNoValue && !is_any_of(node, {"Shape", "Size"}) &&
         !(node.is("CastLike") && input == 1);
}

bool is_windowed(const Node& node) {
  return is_any_of(node, {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"});
}

}  // namespace recurra
