// Quantised ops, as the float op between DequantizeLinear and QuantizeLinear. From that one form,
// passes/quantization finds what the int8 kernels can do.

#include <algorithm>
#include <functional>
#include <numeric>

#include "onnx/foreign/expansion.h"

namespace recurra::onnx {
namespace {

constexpr auto kFloatCode = static_cast<int64_t>(DType::kFloat32);

ValueId float_scale(Expansion& e, std::size_t index) {
  return e.add("Cast", {e.input(index)}, {{"to", kFloatCode}});
}

// An omitted zero point is 0, in the type of the input `like`.
ValueId zero_point(Expansion& e, std::size_t index, std::size_t like) {
  return e.input(index) != kNoValue ? e.input(index) : e.number(0, e.input(like));
}

// Input `index`, which its scale and its zero point follow.
ValueId real_input(Expansion& e, std::size_t index, int64_t axis = 1) {
  return e.add("DequantizeLinear", {e.input(index), float_scale(e, index + 1), e.input(index + 2)},
               {{"axis", axis}});
}

// Rounds the result to the scale at input `scale`, and the zero point after it.
void set_quantized(Expansion& e, ValueId y, std::size_t scale, std::size_t like = 0) {
  e.set_output(0,
               e.add("QuantizeLinear", {y, float_scale(e, scale), zero_point(e, scale + 1, like)}));
}

// The op that a QLinear op is named for.
std::string plain_type(const Expansion& e) {
  return e.node().type.substr(std::string_view("QLinear").size());
}

// Applies an op to x, which may have its channels last, and then has `axes` axes before them.
ValueId in_layout(Expansion& e, bool channels_last, int64_t axes, ValueId x,
                  const std::function<ValueId(ValueId)>& apply) {
  if (!channels_last) return apply(x);
  if (axes < 2 || axes >= Shape::kMaxRank) {
    fail("its channels are last, and it has no fitting kernel_shape. Give it that attribute.");
  }
  std::vector<int64_t> first(axes + 1);
  std::iota(first.begin(), first.end(), 0);
  std::vector<int64_t> last = first;
  std::rotate(first.begin() + 1, first.end() - 1, first.end());
  std::rotate(last.begin() + 1, last.begin() + 2, last.end());
  return e.add("Transpose", {apply(e.add("Transpose", {x}, {{"perm", first}}))}, {{"perm", last}});
}

// The axes of a window op's input, but for the channels.
int64_t count_axes(Expansion& e) {
  return std::ssize(e.attributes().get<std::vector<int64_t>>("kernel_shape", {})) + 1;
}

// The bias of a product, which is counted in steps of the product of its factors' scales.
ValueId real_bias(Expansion& e, std::size_t index, double factor = 1) {
  if (e.input(index) == kNoValue) return kNoValue;
  const ValueId scale = e.times(e.add("Mul", {float_scale(e, 1), float_scale(e, 4)}), factor);
  return e.add("Mul", {e.add("Cast", {e.input(index)}, {{"to", kFloatCode}}), scale});
}

void expand_unary(Expansion& e) {
  set_quantized(e, e.add(plain_type(e), {real_input(e, 0)}, e.attributes_but({})), 3);
}

void expand_binary(Expansion& e) {
  set_quantized(e, e.add(plain_type(e), {real_input(e, 0), real_input(e, 3)}), 6);
}

void expand_matmul(Expansion& e) {
  set_quantized(e, e.add("MatMul", {real_input(e, 0, -2), real_input(e, 3, -1)}), 6);
}

void expand_gemm(Expansion& e) {
  const auto alpha = e.attributes().get<double>("alpha", 1);
  const bool transposed = e.attributes().get<int64_t>("transB", 0) != 0;
  const ValueId y = e.add(
      "Gemm", {real_input(e, 0), real_input(e, 3, transposed ? 0 : 1), real_bias(e, 6, alpha)},
      e.attributes_but({}));
  e.input(7) == kNoValue ? e.set_output(0, y) : set_quantized(e, y, 7);
}

void expand_conv(Expansion& e) {
  const bool channels_last = !e.node().domain.empty() && e.attributes().flag("channels_last");
  const int64_t axes = e.constant(3).defined() ? e.constant(3).shape().rank() - 1 : count_axes(e);
  const Attributes attributes =
      e.node().domain.empty() ? e.attributes_but({}) : e.attributes_but({"channels_last"});
  const auto convolve = [&](ValueId x) {
    return e.add("Conv", {x, real_input(e, 3, 0), real_bias(e, 8)}, attributes);
  };
  set_quantized(e, in_layout(e, channels_last, axes, real_input(e, 0), convolve), 6);
}

void expand_average_pool(Expansion& e) {
  const auto pool = [&](ValueId x) {
    return e.add("AveragePool", {x}, e.attributes_but({"channels_last"}));
  };
  const bool channels_last = e.attributes().flag("channels_last");
  set_quantized(e, in_layout(e, channels_last, count_axes(e), real_input(e, 0), pool), 3);
}

void expand_max_pool(Expansion& e) {
  const auto pool = [&](ValueId x) { return e.add("MaxPool", {x}, e.attributes_but({})); };
  e.set_output(0, in_layout(e, true, count_axes(e), e.input(0), pool));
}

void expand_global_pool(Expansion& e) {
  const bool channels_last = e.attributes().flag("channels_last");
  // Einsum transposes a tensor of any rank.
  const auto moved = [&](ValueId x, const std::string& equation) {
    return channels_last ? e.add("Einsum", {x}, {{"equation", equation}}) : x;
  };
  const ValueId y = e.add("GlobalAveragePool", {moved(real_input(e, 0), "n...c->nc...")});
  set_quantized(e, moved(y, "nc...->n...c"), 3);
}

void expand_softmax(Expansion& e) {
  const bool flattens = e.attributes().require<int64_t>("opset") < 13;
  const auto axis = e.attributes().get<int64_t>("axis", flattens ? 1 : -1);
  const ValueId y = e.add("Softmax", {real_input(e, 0)}, {{"axis", axis}});
  if (flattens) e.set_last_opset(12);
  set_quantized(e, y, 3);
}

void expand_concat(Expansion& e) {
  const std::size_t count = e.node().inputs.size();
  if (count % 3 != 2) fail("it has ", count, " inputs. Give each part a scale and a zero point.");
  std::vector<ValueId> parts;
  for (std::size_t index = 2; index < count; index += 3) parts.push_back(real_input(e, index));
  set_quantized(e, e.add("Concat", parts, e.attributes_but({})), 0, 2);
}

void expand_where(Expansion& e) {
  set_quantized(e, e.add("Where", {e.input(0), real_input(e, 1), real_input(e, 4)}), 7, 1);
}

// The nodes that ONNX Runtime fused: the inputs of MatMulInteger, two scales and a bias.
void set_scaled_product(Expansion& e, std::vector<ValueId> factors, std::vector<ValueId> scales,
                        ValueId bias) {
  const ValueId sums =
      e.add("Cast", {e.add("MatMulInteger", std::move(factors))}, {{"to", kFloatCode}});
  e.set_output(0, e.plus(e.add("Mul", {sums, e.add("Mul", std::move(scales))}), bias));
}

void expand_integer_to_float(Expansion& e) {
  set_scaled_product(e, {e.input(0), e.input(1), e.input(4), e.input(5)}, {e.input(2), e.input(3)},
                     e.input(6));
}

void expand_dynamic_matmul(Expansion& e) {
  const std::vector<ValueId> a = e.add_all("DynamicQuantizeLinear", {e.input(0)}, {}, 3);
  set_scaled_product(e, {a[0], e.input(1), a[2], e.input(3)}, {a[1], e.input(2)}, e.input(4));
}

// W and R are transposed, and have a scale for each direction, or for each of its channels.
void expand_dynamic_lstm(Expansion& e) {
  const auto weights = [&](std::size_t index, std::size_t scale) {
    if (e.input(scale) == kNoValue || e.input(scale + 1) == kNoValue)
      fail("its weights lack a scale or a zero point. Quantise the model again.");
    const ValueId shape = e.ints({0, -1, 1});
    return e.add(
        "DequantizeLinear",
        {e.add("Transpose", {e.input(index)}, {{"perm", std::vector<int64_t>{0, 2, 1}}}),
         e.add("Reshape", {e.input(scale), shape}), e.add("Reshape", {e.input(scale + 1), shape})});
  };
  const ValueId x =
      e.add("DequantizeLinear", e.add_all("DynamicQuantizeLinear", {e.input(0)}, {}, 3));
  const std::vector<ValueId> outputs = e.add_all("LSTM",
                                                 {x, weights(1, 8), weights(2, 10), e.input(3),
                                                  e.input(4), e.input(5), e.input(6), e.input(7)},
                                                 e.attributes_but({}), 3);
  for (std::size_t index = 0; index < outputs.size(); ++index) e.set_output(index, outputs[index]);
}

// Fields of `bits` bits in bytes, lowest first, as [rows, count] with a byte for each.
ValueId unpacked(Expansion& e, ValueId bytes, int64_t bits, int64_t rows, int64_t count) {
  std::vector<int64_t> places;
  for (int64_t bit = 0; bit < 8; bit += bits) places.push_back(int64_t{1} << bit);
  const ValueId wide = e.add("Cast", {e.add("Reshape", {bytes, e.ints({rows, -1, 1})})},
                             {{"to", static_cast<int64_t>(DType::kInt64)}});
  const ValueId fields =
      e.add("Mod", {e.add("Div", {wide, e.ints(places)}), e.ints({int64_t{1} << bits})});
  const ValueId all = e.add("Reshape", {fields, e.ints({rows, -1})});
  return e.add("CastLike",
               {e.add("Slice", {all, e.ints({0}), e.ints({count}), e.ints({1})}), bytes});
}

// The weights are transposed and packed, with a scale for each block of a row. They are restored at
// load, and the input is not rounded, which any accuracy_level allows.
void expand_packed_matmul(Expansion& e) {
  AttributeReader& attributes = e.attributes();
  const auto bits = attributes.get<int64_t>("bits", 4);
  const auto block = attributes.require<int64_t>("block_size");
  const auto depth = attributes.require<int64_t>("K");
  const auto columns = attributes.require<int64_t>("N");
  attributes.ignore("accuracy_level");
  if ((bits != 2 && bits != 4 && bits != 8) || std::min({block, depth, columns}) < 1 ||
      attributes.flag("weight_prepacked") || e.input(4) != kNoValue) {
    fail(
        "its weights are in a layout that the engine lacks. Give them 2, 4 or 8 bits in blocks, "
        "without g_idx or weight_prepacked.");
  }
  const ValueId zero = e.input(3) != kNoValue
                           ? unpacked(e, e.input(3), bits, columns, (depth - 1) / block + 1)
                           : e.add_constant(scalar_tensor(1 << (bits - 1), DType::kUint8));
  const ValueId rows = e.add("DequantizeLinear",
                             {unpacked(e, e.input(1), bits, columns, depth),
                              e.add("Reshape", {e.input(2), e.ints({columns, -1})}), zero},
                             {{"block_size", block}});
  e.set_output(0, e.plus(e.add("MatMul", {e.input(0), e.add("Transpose", {rows})}), e.input(5)));
}

void expand_as_standard(Expansion& e) { e.become(e.node().type); }

}  // namespace

void add_quantized_ops(std::vector<ForeignOp>& ops) {
  constexpr std::string_view kOwn = kMicrosoftDomain;
  constexpr std::size_t kAny = 1 << 30;
  ops.insert(ops.end(), {{"", "QLinearConv", 8, 9, 1, expand_conv},
                         {"", "QLinearMatMul", 8, 8, 1, expand_matmul},
                         {kOwn, "DequantizeLinear", 2, 3, 1, expand_as_standard},
                         {kOwn, "DynamicQuantizeLSTM", 3, 12, 3, expand_dynamic_lstm},
                         {kOwn, "DynamicQuantizeMatMul", 3, 5, 1, expand_dynamic_matmul},
                         {kOwn, "MatMulIntegerToFloat", 4, 7, 1, expand_integer_to_float},
                         {kOwn, "MatMulNBits", 3, 6, 1, expand_packed_matmul},
                         {kOwn, "NhwcMaxPool", 1, 1, 1, expand_max_pool},
                         {kOwn, "QGemm", 6, 9, 1, expand_gemm},
                         {kOwn, "QLinearAdd", 2, 8, 1, expand_binary},
                         {kOwn, "QLinearAveragePool", 2, 5, 1, expand_average_pool},
                         {kOwn, "QLinearConcat", 5, kAny, 1, expand_concat},
                         {kOwn, "QLinearConv", 8, 9, 1, expand_conv},
                         {kOwn, "QLinearGlobalAveragePool", 5, 5, 1, expand_global_pool},
                         {kOwn, "QLinearLeakyRelu", 2, 5, 1, expand_unary},
                         {kOwn, "QLinearMul", 2, 8, 1, expand_binary},
                         {kOwn, "QLinearSigmoid", 2, 5, 1, expand_unary},
                         {kOwn, "QLinearSoftmax", 2, 5, 1, expand_softmax},
                         {kOwn, "QLinearWhere", 9, 9, 1, expand_where},
                         {kOwn, "QuantizeLinear", 2, 3, 1, expand_as_standard}});
}

}  // namespace recurra::onnx
