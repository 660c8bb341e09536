#include <algorithm>

#include "ir/traversal.h"
#include "kernels/narrow_gemm.h"
#include "ops/attribute_reader.h"
#include "ops/cells/onnx_cells.h"
#include "ops/quantized/engine_ops.h"
#include "ops/stream_context.h"
#include "passes/quantization/quantization.h"
#include "passes/quantization/roundings.h"

namespace recurra {
namespace {

// With fewer output channels, rounding the input takes longer than the float product.
constexpr int64_t kLeastChannels = 8;

// A tensor, with the scale and the zero point of its grid.
struct Quantized {
  ValueId values = kNoValue;
  ValueId scale = kNoValue;
  ValueId zero = kNoValue;
};

class IntegerFuser {
 public:
  IntegerFuser(forms::Editor& editor, std::vector<int> uses)
      : editor_(&editor), uses_(std::move(uses)) {}

  void fuse_product(const Node& node) const {
    if (weight_inputs(node).empty()) return;
    const auto x = input_of(node);
    if (!x) return;
    if (is_cell(node)) {
      fuse_cell(node, *x);
    } else if (node.is("Conv")) {
      fuse_conv(node, *x);
    } else {
      fuse_matrix(node, *x);
    }
  }

  void fuse_addend(const Node& add) const {
    for (int side = 0; add.is("Add") && side < 2; ++side) {
      const Node* product = editor_->producer(add.input(side));
      if (product == nullptr || uses_[add.input(side)] != 1 ||
          product->input(kIntegerAddend) != kNoValue ||
          !(forms::is_engine_op(*product, "IntegerMatMul") ||
            forms::is_engine_op(*product, "IntegerConv"))) {
        continue;
      }
      Node fused = *product;
      fused.inputs[kIntegerAddend] = add.input(1 - side);
      fused.outputs = add.outputs;
      return editor_->add(std::move(fused));
    }
  }

  // DequantizeLinear(QuantizeLinear(x)), without the integers between.
  void expand_rounding(const Node& node) const {
    const ValueId x = unrounded(node);
    if (x == kNoValue) return;
    if (const Node* earlier = find_rounding(*editor_, x);
        earlier != nullptr && has_fixed_grid(*earlier) && same_grid(*earlier, node)) {
      return editor_->alias(node.output(0), x);
    }
    const Tensor& zero = *editor_->constant(node.input(2));
    const auto [least, most] = range_of(zero.dtype());
    const double offset = to_doubles(zero)[0];
    const ValueId scale = number(to_doubles(*editor_->constant(node.input(1)))[0]);
    const ValueId real = editor_->add("Cast", {x}, {{"to", int64_t{1}}});
    const ValueId steps = editor_->add("Round", {editor_->add("Div", {real, scale})});
    const ValueId held =
        editor_->add("Clip", {steps, number(least - offset), number(most - offset)});
    editor_->alias(node.output(0), editor_->add("Mul", {held, scale}));
  }

 private:
  ValueId number(double value) const {
    return editor_->graph().add_constant(scalar_tensor(value, DType::kFloat32));
  }

  static bool gives_floats(const Node& node) {
    return forms::int_attribute(node, "output_dtype", 1) == 1;
  }

  // Whether a node dequantises to float32 by one constant scale and zero point.
  bool has_fixed_grid(const Node& node) const {
    const Tensor* scale = editor_->constant(node.input(1));
    const Tensor* zero = editor_->constant(node.input(2));
    return node.is("DequantizeLinear") && gives_floats(node) && scale != nullptr &&
           zero != nullptr && scale->elements() == 1 && zero->elements() == 1 &&
           scale->dtype() == DType::kFloat32 && is_integer(zero->dtype()) &&
           size_of(zero->dtype()) <= 2;
  }

  // `fixed` has a fixed grid.
  bool same_grid(const Node& fixed, const Node& other) const {
    return std::ranges::all_of(std::initializer_list<int>{1, 2}, [&](int input) {
      const Tensor* given = editor_->constant(other.input(input));
      return given != nullptr && same_tensor(*given, *editor_->constant(fixed.input(input)));
    });
  }

  // The x of DequantizeLinear(QuantizeLinear(x)), if both have one fixed grid.
  ValueId unrounded(const Node& node) const {
    const Node* rounding = editor_->made_by(node.input(0), "QuantizeLinear");
    const bool is_pair = rounding != nullptr && has_fixed_grid(node) &&
                         same_grid(node, *rounding) &&
                         forms::int_attribute(*rounding, "precision", 1) == 1;
    return is_pair ? rounding->input(0) : kNoValue;
  }

  // The product rounds its input itself, so that it may as well read what is not rounded yet.
  std::optional<Quantized> input_of(const Node& product) const {
    const ValueId x = product.input(0);
    const Node* rounding = find_rounding(*editor_, x);
    if (rounding == nullptr) return {};
    const bool is_direct = rounding->output(0) == x;
    if (forms::is_engine_op(*rounding, kDynamicRoundOp)) {
      const ValueId source = is_direct ? rounding->input(0) : x;
      if (forms::int_attribute(*rounding, "per_row", 0) != 0) return Quantized{source};
      return Quantized{source, rounding->output(1), rounding->output(2)};
    }
    if (!has_fixed_grid(*rounding) || !is_byte(editor_->constant(rounding->input(2))->dtype()))
      return {};
    const ValueId source = is_direct ? unrounded(*rounding) : kNoValue;
    return Quantized{source != kNoValue ? source : x, rounding->input(1), rounding->input(2)};
  }

  // Constant bytes, whose grid varies only along the axes from `first_channel` to `last_channel`.
  // The scale and the zero point take the weights' rank.
  std::optional<Quantized> weights_of(ValueId value, int first_channel, int last_channel) const {
    const Node* node = editor_->producer(value);
    if (node == nullptr || !forms::is_engine_op(*node, kIntegerWeightsOp) || !gives_floats(*node) ||
        forms::int_attribute(*node, "block_size", 0) != 0) {
      return {};
    }
    const Tensor* bytes = editor_->constant(node->input(0));
    if (bytes == nullptr || !is_byte(bytes->dtype()) || bytes->elements() == 0) return {};
    const Shape shape = bytes->shape();
    const DType dtype = bytes->dtype();
    const auto aligned = [&](int input, DType wanted) {
      const Tensor* given = editor_->constant(node->input(input));
      if (given == nullptr || given->dtype() != wanted) return kNoValue;
      const int64_t along = forms::int_attribute(*node, "axis", 1);
      Shape sizes = shape;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        const bool is_listed =
            given->shape().rank() == 1 && (axis == along || axis - shape.rank() == along);
        sizes[axis] = given->shape().rank() == shape.rank() ? given->shape()[axis]
                      : is_listed                           ? given->elements()
                                                            : 1;
        const bool is_channel = axis >= first_channel && axis <= last_channel;
        if (sizes[axis] != 1 && (!is_channel || sizes[axis] != shape[axis])) return kNoValue;
      }
      if (sizes.elements() != given->elements()) return kNoValue;
      return editor_->graph().add_constant(given->reshaped(sizes));
    };
    const Quantized weights{node->input(0), aligned(1, DType::kFloat32), aligned(2, dtype)};
    if (weights.scale == kNoValue || (weights.zero == kNoValue && node->input(2) != kNoValue))
      return {};
    return weights;
  }

  Shape shape_of(const Quantized& weights) const {
    return editor_->constant(weights.values)->shape();
  }

  bool stays_narrow(const Quantized& weights) const {
    const Tensor& bytes = *editor_->constant(weights.values);
    return rarely_saturate(static_cast<const std::uint8_t*>(bytes.raw()), bytes.elements(),
                           bytes.dtype() == DType::kInt8);
  }

  static bool pays(const Shape& weights, int channel_axis) {
    return weights[channel_axis] >= kLeastChannels &&
           weights.elements() / weights[channel_axis] >= kLeastNarrowDepth;
  }

  void replace(Node node, std::string_view type, forms::Values inputs, bool narrow) const {
    node.replaced_type = forms::shown_type(node);
    node.type = message("Integer", type);
    node.domain = kEngineDomain;
    node.inputs = std::move(inputs);
    node.attributes["narrow"] = int64_t{narrow ? 1 : 0};
    editor_->add(std::move(node));
  }

  void replace_product(Node node, std::string_view type, const Quantized& x, const Quantized& w,
                       ValueId addend) const {
    replace(std::move(node), type, {x.values, w.values, addend, x.scale, x.zero, w.scale, w.zero},
            stays_narrow(w));
  }

  void fuse_matrix(Node node, const Quantized& x) const {
    AttributeReader attributes(node);
    const bool transposed = attributes.get<int64_t>("transB", 0) != 0;
    const int channel_axis = transposed ? 0 : 1;
    const auto w = weights_of(node.input(1), channel_axis, channel_axis);
    if (!w || shape_of(*w).rank() != 2 || !pays(shape_of(*w), channel_axis) ||
        attributes.get<int64_t>("transA", 0) != 0 || attributes.get<double>("alpha", 1) != 1 ||
        attributes.get<double>("beta", 1) != 1) {
      return;
    }
    node.attributes = {{"transB", int64_t{transposed ? 1 : 0}}};
    replace_product(node, "MatMul", x, *w, node.input(2));
  }

  void fuse_conv(Node node, const Quantized& x) const {
    const auto w = weights_of(node.input(1), 0, 0);
    if (!w || x.scale == kNoValue || shape_of(*w).rank() < 3 || !pays(shape_of(*w), 0) ||
        forms::int_attribute(node, "group", 1) != 1) {
      return;
    }
    ValueId bias = node.input(2);
    if (bias != kNoValue) {
      forms::Ints sizes(shape_of(*w).rank() - 1, 1);
      sizes[0] = shape_of(*w)[0];
      bias = editor_->add("Reshape", {bias, editor_->add_ints(sizes)});
    }
    node.attributes.erase("group");
    replace_product(node, "Conv", x, *w, bias);
  }

  void fuse_cell(const Node& node, const Quantized& x) const {
    const auto w = weights_of(node.input(kCellW), 0, 1);
    const auto r = weights_of(node.input(kCellR), 0, 1);
    if (!w || !r || shape_of(*w).rank() != 3 || shape_of(*r).rank() != 3 ||
        shape_of(*r)[2] < kLeastNarrowDepth) {
      return;
    }
    forms::Values inputs = node.inputs;
    inputs.resize(kCellInputs, kNoValue);
    inputs[kCellX] = x.values;
    inputs[kCellW] = w->values;
    inputs[kCellR] = r->values;
    inputs.insert(inputs.end(), {x.scale, x.zero, w->scale, w->zero, r->scale, r->zero});
    replace(node, node.type, std::move(inputs), stays_narrow(*w) && stays_narrow(*r));
  }

  forms::Editor* editor_;
  std::vector<int> uses_;
};

// The passes over loops have moved out of their bodies all that is the same on each trip.
void move_weights_into_subgraphs(Graph& graph) {
  const std::vector<int> producers = find_producers(graph);
  const auto is_constant = [&](ValueId value) {
    return value == kNoValue || graph.constant(value) != nullptr;
  };
  for (Node& node : graph.nodes) {
    for (int64_t from_end = count_captures(node); from_end > 0; --from_end) {
      const int producer = producers[*(node.inputs.end() - from_end)];
      if (producer < 0 || !forms::is_engine_op(graph.nodes[producer], kIntegerWeightsOp) ||
          !std::ranges::all_of(graph.nodes[producer].inputs, is_constant)) {
        continue;
      }
      rewrite_subgraphs(node, [&](Graph& body) {
        Node weights = graph.nodes[producer];
        for (ValueId& input : weights.inputs) {
          if (input != kNoValue) input = body.add_constant(*graph.constant(input));
        }
        weights.outputs = {*(body.inputs.end() - from_end)};
        body.inputs.erase(body.inputs.end() - from_end);
        body.nodes.insert(body.nodes.begin(), std::move(weights));
      });
      node.inputs.erase(node.inputs.end() - from_end);
      --std::get<int64_t>(node.attributes["captures"]);
    }
  }
}

}  // namespace

void fuse_integer_products(Graph& graph) {
  move_weights_into_subgraphs(graph);
  rewrite_subgraphs(graph, &fuse_integer_products);
  std::vector<int> uses = count_uses(graph);
  for (Node& node : graph.nodes) {
    if (forms::is_engine_op(node, kDynamicRoundOp)) expose_outputs(graph, node, 1, 3);
  }
  uses.resize(graph.values.size());
  forms::Editor editor(graph);
  const IntegerFuser fuser(editor, std::move(uses));
  const int count = editor.size();
  for (int index = 0; index < count; ++index) {
    fuser.fuse_product(editor.node(index));
    fuser.fuse_addend(editor.node(index));
  }
  // From the last, so that each still finds the rounding before it.
  for (int index = count - 1; index >= 0; --index) {
    Node node = editor.node(index);
    if (forms::is_engine_op(node, kIntegerWeightsOp)) {
      node.type = "DequantizeLinear";
      node.domain.clear();
      editor.add(node);
    } else if (forms::is_engine_op(node, kDynamicRoundOp) &&
               forms::int_attribute(node, "per_row", 0) != 0) {
      editor.alias(node.output(0), node.input(0));
    }
    fuser.expand_rounding(node);
  }
  editor.finish();
}

}  // namespace recurra
