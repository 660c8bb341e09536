// The float ops that ONNX Runtime's optimizer makes of several, and those that it keeps from
// ONNX's early versions.

#include <algorithm>
#include <utility>

#include "onnx/foreign/expansion.h"

namespace recurra::onnx {
namespace {

/// The attributes that start with `prefix` are the activation's.
ValueId activate(Expansion& e, const std::string& name, ValueId x, std::string_view prefix) {
  Attributes parameters;
  for (const char* parameter : {"alpha", "beta", "gamma"}) {
    if (const auto value = e.attributes().find<double>(message(prefix, parameter)))
      parameters[parameter] = *value;
  }
  if (name != "ScaledTanh" && name != "ParametricSoftplus") {
    constexpr std::string_view kActivations[] = {
        "Celu", "Elu",     "HardSigmoid", "HardSwish", "LeakyRelu", "Relu",
        "Selu", "Sigmoid", "Softplus",    "Softsign",  "Tanh",      "ThresholdedRelu"};
    if (std::ranges::count(kActivations, name) == 0) {
      fail("its activation ", quote(name),
           " is not supported. Load the file that it was optimised from.");
    }
    return e.add(name, {x}, std::move(parameters));
  }
  const auto scale = [&](ValueId value, const char* parameter) {
    return e.times(value, e.attributes().require<double>(message(prefix, parameter)));
  };
  return scale(e.add(name == "ScaledTanh" ? "Tanh" : "Softplus", {scale(x, "beta")}), "alpha");
}

void fused_gemm(Expansion& e) {
  const auto name = e.attributes().get<std::string>("activation", "");
  const ValueId y = e.add(
      "Gemm", e.node().inputs,
      e.attributes_but({"activation", "activation_alpha", "activation_beta", "activation_gamma"}));
  e.set_output(0, name.empty() ? y : activate(e, name, y, "activation_"));
}

void fused_matmul(Expansion& e) {
  const auto factor = [&](int input, std::string_view letter) {
    ValueId x = e.input(input);
    const auto move = [&](std::string_view flag, int64_t from, int64_t to) {
      if (e.attributes().get<int64_t>(message(flag, letter), 0) != 0)
        x = e.add("MoveAxis", {x}, {{"from", from}, {"to", to}});
    };
    move("transBatch", 0, -2);
    move("trans", -2, -1);
    return x;
  };
  const ValueId product = e.add("MatMul", {factor(0, "A"), factor(1, "B")});
  e.set_output(0, e.times(product, e.attributes().get<double>("alpha", 1)));
}

template <bool kApproximates>
void biased_gelu(Expansion& e) {
  e.set_output(0, e.add("Gelu", {e.plus(e.input(0), e.input(1))},
                        {{"approximate", std::string(kApproximates ? "tanh" : "none")}}));
}

void quick_gelu(Expansion& e) {
  e.set_output(0, e.add("Swish", {e.input(0)}, {{"alpha", e.attributes().get("alpha", 1.702)}}));
}

template <bool kCentres>
void skip_normalization(Expansion& e) {
  const ValueId sum = e.plus(e.plus(e.input(0), e.input(1)), e.input(kCentres ? 4 : 3));
  const Attributes attributes{{"epsilon", e.attributes().get("epsilon", 1e-12)}};
  e.set_output(0, kCentres ? e.add("LayerNormalization", {sum, e.input(2), e.input(3)}, attributes)
                           : e.add("RMSNormalization", {sum, e.input(2)}, attributes));
  e.set_output(3, sum);
}

void simplified_normalization(Expansion& e) {
  e.set_output(0, e.add("RMSNormalization", e.node().inputs, e.attributes_but({})));
}

void affine(Expansion& e) {
  const ValueId scaled = e.times(e.input(0), e.attributes().get<double>("alpha", 1));
  e.set_output(0, e.plus(scaled, e.number(e.attributes().get<double>("beta", 0), scaled)));
}

void scaled_activation(Expansion& e) {
  e.set_output(0, activate(e, e.node().type, e.input(0), ""));
}

void scale(Expansion& e) {
  e.set_output(0, e.times(e.input(0), e.attributes().get<double>("scale", 1)));
}

void expand_dims(Expansion& e) {
  const ValueId axis = e.add("Cast", {e.input(1)}, {{"to", static_cast<int64_t>(DType::kInt64)}});
  e.set_output(0, e.add("Unsqueeze", {e.input(0), e.add("Reshape", {axis, e.ints({1})})}));
}

}  // namespace

void expand_fused_conv(Expansion& e) {
  const auto name = e.attributes().get<std::string>("activation", "");
  const auto numbers = e.attributes().get<std::vector<double>>("activation_params", {});
  ValueId y = e.add("Conv", {e.input(0), e.input(1), e.input(2)},
                    e.attributes_but({"activation", "activation_params"}));
  y = e.plus(y, e.input(3));
  const std::size_t wanted = name == "Clip" || name == "HardSigmoid" ? 2 : name == "LeakyRelu";
  if (numbers.size() != wanted && name != "HardSwish") {
    fail("its activation ", quote(name), " takes ", wanted, " parameters, and has ", numbers.size(),
         ". Optimise the model again.");
  }
  if (name == "Clip") {
    y = e.add(name, {y, e.number(numbers[0], e.input(1)), e.number(numbers[1], e.input(1))});
  } else if (name == "HardSigmoid") {
    y = e.add(name, {y}, {{"alpha", numbers[0]}, {"beta", numbers[1]}});
  } else if (name == "LeakyRelu") {
    y = e.add(name, {y}, {{"alpha", numbers[0]}});
  } else if (name == "HardSwish" && numbers.size() == 2) {
    y = e.add("Mul", {y, e.add("HardSigmoid", {y}, {{"alpha", numbers[0]}, {"beta", numbers[1]}})});
  } else if (!name.empty()) {
    y = activate(e, name, y, "activation_");
  }
  e.set_output(0, y);
}

void add_fused_ops(std::vector<ForeignOp>& ops) {
  const auto same = [](Expansion& e) { e.become(e.node().type); };
  const auto copy = [](Expansion& e) { e.become("Identity"); };
  constexpr std::string_view kMs = kMicrosoftDomain;
  ops.insert(ops.end(),
             {{kMs, "BiasGelu", 2, 2, 1, biased_gelu<false>},
              {kMs, "ExpandDims", 2, 2, 1, expand_dims},
              {kMs, "FastGelu", 1, 2, 1, biased_gelu<true>},
              {kMs, "FusedConv", 2, 4, 1, expand_fused_conv},
              {kMs, "FusedGemm", 2, 3, 1, fused_gemm},
              {kMs, "FusedMatMul", 2, 2, 1, fused_matmul},
              {kMs, "GatherND", 2, 2, 1, same},
              {kMs, "Gelu", 1, 1, 1, same},
              {kMs, "QuickGelu", 1, 1, 1, quick_gelu},
              {kMs, "SkipLayerNormalization", 3, 5, 4, skip_normalization<true>},
              {kMs, "SkipSimplifiedLayerNormalization", 3, 4, 4, skip_normalization<false>},
              {kMs, "TransposeMatMul", 2, 2, 1, fused_matmul},
              {kMs, "Trilu", 1, 2, 1, same},
              {"", "Affine", 1, 1, 1, affine},
              {"", "DynamicSlice", 3, 4, 1, [](Expansion& e) { e.become("Slice"); }},
              {"", "MemcpyFromHost", 1, 1, 1, copy},
              {"", "MemcpyToHost", 1, 1, 1, copy},
              {"", "ParametricSoftplus", 1, 1, 1, scaled_activation},
              {"", "Scale", 1, 1, 1, scale},
              {"", "ScaledTanh", 1, 1, 1, scaled_activation},
              {"", "SimplifiedLayerNormalization", 2, 2, 2, simplified_normalization}});
}

}  // namespace recurra::onnx
