#include <algorithm>
#include <map>

#include "ir/traversal.h"
#include "ops/quantized/engine_ops.h"
#include "passes/node_kind.h"
#include "passes/quantization/quantization.h"
#include "passes/quantization/roundings.h"

namespace recurra {
namespace {

class Lifter {
 public:
  explicit Lifter(forms::Editor& editor) : editor_(&editor) {}

  // Cast(product), or Mul(Cast(product + integers), Mul(dynamic scale, weights' scale)).
  bool lift_product(const Node& node) const {
    if (!is_any_of(node, {"Cast", "Mul"}) || !forms::is_well_formed(node)) return false;
    if (const Node* product = integer_product(cast_input(&node))) {
      const ValueId one = editor_->graph().add_constant(scalar_tensor(1, DType::kFloat32));
      editor_->alias(node.output(0), add_product(*product, one, one));
      return true;
    }
    return node.is("Mul") && (lift_scaled(node, 0) || lift_scaled(node, 1));
  }

  // DequantizeLinear(DynamicQuantizeLinear(x))
  bool lift_rounding(const Node& node) {
    const Node* source = editor_->producer(node.input(0));
    if (!node.is("DequantizeLinear") || source == nullptr || !is_dynamic(*source) ||
        node.inputs != source->outputs || forms::int_attribute(node, "output_dtype", 1) != 1 ||
        !forms::is_well_formed(node)) {
      return false;
    }
    editor_->add({.type = kDynamicRoundOp,
                  .inputs = source->inputs,
                  .outputs = {rounded(*source), source->outputs[1], source->outputs[2]},
                  .name = source->name,
                  .domain = kEngineDomain,
                  .replaced_type = source->type});
    editor_->alias(node.output(0), rounded(*source));
    return true;
  }

 private:
  static bool is_dynamic(const Node& node) {
    return node.is("DynamicQuantizeLinear") && node.outputs.size() == 3 &&
           std::ranges::count(node.outputs, kNoValue) == 0 && forms::is_well_formed(node);
  }

  ValueId rounded(const Node& source) {
    const auto [entry, is_new] = rounded_.try_emplace(&source);
    if (is_new) entry->second = add_like(source.outputs[0]);
    return entry->second;
  }

  // A value that messages name as they do this one.
  ValueId add_like(ValueId value) const {
    return editor_->graph().add_value(editor_->graph().values[value].name);
  }

  const Node* checked(ValueId value, std::string_view type) const {
    const Node* node = editor_->made_by(value, type);
    return node != nullptr && forms::is_well_formed(*node) ? node : nullptr;
  }

  const Node* integer_product(ValueId value) const {
    const Node* product = checked(value, "MatMulInteger");
    return product != nullptr ? product : checked(value, "ConvInteger");
  }

  static ValueId cast_input(const Node* node) {
    const bool fits =
        node != nullptr && node->is("Cast") && forms::int_attribute(*node, "to", 0) == 1;
    return fits ? node->input(0) : kNoValue;
  }

  bool is_dynamic_scale(ValueId scale, ValueId integers) const {
    const Node* source = editor_->producer(integers);
    return source != nullptr && is_dynamic(*source) && source->outputs[0] == integers &&
           source->outputs[1] == scale;
  }

  // Whether scaling the product's second factor is the same as scaling its result.
  bool scales_weights(const Node& product, ValueId scale) const {
    const Tensor* numbers = editor_->constant(scale);
    const Tensor* weights = editor_->constant(product.input(1));
    if (numbers == nullptr) return is_dynamic_scale(scale, product.input(1));
    const Shape& shape = numbers->shape();
    if (numbers->dtype() != DType::kFloat32) return false;
    if (shape.rank() == 0) return true;
    if (weights == nullptr || weights->shape().rank() < 2) return false;
    return shape == Shape{1} ||
           (product.is("MatMulInteger") && shape == Shape{weights->shape().back()});
  }

  bool lift_scaled(const Node& node, int side) const {
    const ValueId sums = cast_input(checked(node.input(side), "Cast"));
    const Node* scales = checked(node.input(1 - side), "Mul");
    const Node* biased = checked(sums, "Add");
    const Node* product = integer_product(biased != nullptr ? biased->input(0) : sums);
    if (scales == nullptr || product == nullptr) return false;
    const int own = is_dynamic_scale(scales->input(0), product->input(0)) ? 0 : 1;
    if (!is_dynamic_scale(scales->input(own), product->input(0)) ||
        !scales_weights(*product, scales->input(1 - own))) {
      return false;
    }
    ValueId y = add_product(*product, scales->input(own), scales->input(1 - own));
    if (biased != nullptr) {
      const ValueId bias = editor_->add("Cast", {biased->input(1)}, {{"to", int64_t{1}}});
      y = editor_->add("Add", {y, editor_->add("Mul", {bias, scales->output(0)})});
    }
    editor_->alias(node.output(0), y);
    return true;
  }

  // Gives the float product of the integer one's factors under these scales.
  ValueId add_product(const Node& product, ValueId a_scale, ValueId b_scale) const {
    const bool convolves = product.is("ConvInteger");
    const auto add = [&](std::string type, forms::Values inputs, Attributes attributes) {
      const ValueId output = add_like(product.outputs[0]);
      editor_->add({.type = std::move(type),
                    .inputs = std::move(inputs),
                    .outputs = {output},
                    .attributes = std::move(attributes),
                    .name = product.name,
                    .replaced_type = forms::shown_type(product)});
      return output;
    };
    const auto factor = [&](int index, ValueId scale, int64_t axis) {
      return add("DequantizeLinear", {product.input(index), scale, product.input(index + 2)},
                 {{"axis", axis}});
    };
    return add(convolves ? "Conv" : "MatMul",
               {factor(0, a_scale, convolves ? 1 : -2), factor(1, b_scale, convolves ? 0 : -1)},
               product.attributes);
  }

  forms::Editor* editor_;
  /// The output of the DynamicRound that stands for each DynamicQuantizeLinear.
  std::map<const Node*, ValueId> rounded_;
};

}  // namespace

void hold_integer_weights(Graph& graph) {
  rewrite_subgraphs(graph, &hold_integer_weights);
  forms::Editor editor(graph);
  for (int index = 0, count = editor.size(); index < count; ++index) {
    const Node& node = editor.node(index);
    for (const int input : weight_inputs(node)) {
      const Node* weights = editor.made_by(node.input(input), "DequantizeLinear");
      if (weights == nullptr || find_rounding(editor, node.input(0)) == nullptr ||
          editor.made_by(weights->input(0), "DynamicQuantizeLinear") != nullptr) {
        continue;
      }
      Node held = *weights;
      held.replaced_type = forms::shown_type(held);
      held.type = kIntegerWeightsOp;
      held.domain = kEngineDomain;
      editor.add(std::move(held));
    }
  }
  editor.finish();
}

bool lift_integer_products(Graph& graph) {
  bool found = false;
  rewrite_subgraphs(graph, [&](Graph& body) { found = lift_integer_products(body) || found; });
  forms::Editor editor(graph);
  Lifter lifter(editor);
  // From the last, so that a Mul takes in its Cast before that is lifted alone.
  for (int index = editor.size() - 1; index >= 0; --index)
    found = lifter.lift_product(editor.node(index)) || found;
  for (int index = 0, count = editor.size(); index < count; ++index)
    found = lifter.lift_rounding(editor.node(index)) || found;
  editor.finish();
  return found;
}

}  // namespace recurra
