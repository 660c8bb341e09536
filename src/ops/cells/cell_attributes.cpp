#include "ops/cells/cell_attributes.h"

#include <algorithm>
#include <cctype>
#include <cmath>

namespace recurra {
namespace {

using Kind = CellActivation::Kind;

struct KnownActivation {
  std::string_view name;
  // With the defaults of the ONNX op of the same name.
  CellActivation activation;
  int parameters = 0;
};

constexpr KnownActivation kActivations[] = {
    {"Sigmoid", {Kind::kSigmoid}},
    {"Tanh", {Kind::kTanh}},
    {"Relu", {Kind::kRelu}},
    {"Affine", {Kind::kAffine, 1, 0}, 2},
    {"LeakyRelu", {Kind::kLeakyRelu, 0.01F}, 1},
    {"ThresholdedRelu", {Kind::kThresholdedRelu, 1}, 1},
    {"ScaledTanh", {Kind::kScaledTanh, 1, 1}, 2},
    {"HardSigmoid", {Kind::kHardSigmoid, 0.2F, 0.5}, 2},
    {"Elu", {Kind::kElu, 1}, 1},
    {"Softsign", {Kind::kSoftsign}},
    {"Softplus", {Kind::kSoftplus}},
};

const KnownActivation& find_activation(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::vector<std::string> names;
  for (const KnownActivation& known : kActivations) {
    if (std::ranges::equal(known.name, name, {}, lower, lower)) return known;
    names.emplace_back(known.name);
  }
  fail("the activation ", quote(name), " is not supported. Use one of: ", names, ".");
}

void read_activations(AttributeReader& attributes, CellLayout& layout) {
  const int count = layout.kind() == CellKind::kLstm ? 3 : layout.kind() == CellKind::kGru ? 2 : 1;
  const auto names = attributes.get<std::vector<std::string>>("activations", {});
  const auto alphas = attributes.get<std::vector<double>>("activation_alpha", {});
  const auto betas = attributes.get<std::vector<double>>("activation_beta", {});
  if (names.empty()) return;
  // The schema's default for an RNN names both directions, whichever run.
  const bool both_named = count == 1 && names.size() == 2;
  if (std::ssize(names) != int64_t{count} * layout.directions && !both_named) {
    fail("it lists ", names.size(), " activations. Give ", count, " for each of its ",
         layout.directions, " directions.");
  }
  // Each activation takes the next alpha and the next beta, if it has a use for them.
  std::size_t next_alpha = 0;
  std::size_t next_beta = 0;
  for (int index = 0; index < std::ssize(names); ++index) {
    const KnownActivation& known = find_activation(names[index]);
    CellActivation& activation = layout.rules[index / count].activations[index % count] =
        known.activation;
    if (known.parameters > 0 && next_alpha < alphas.size()) activation.alpha = alphas[next_alpha++];
    if (known.parameters > 1 && next_beta < betas.size()) activation.beta = betas[next_beta++];
  }
}

}  // namespace

CellLayout read_cell_attributes(AttributeReader& attributes, CellKind kind) {
  CellRule rule{.kind = kind};
  if (kind != CellKind::kRnn) rule.activations[0].kind = Kind::kSigmoid;
  if (kind == CellKind::kLstm) rule.input_forget = attributes.flag("input_forget");
  if (kind == CellKind::kGru)
    rule.linear_before_reset = attributes.get<int64_t>("linear_before_reset", 0) != 0;
  if (const auto clip = attributes.find<double>("clip")) {
    if (std::isnan(*clip) || *clip <= 0)
      fail("clip is ", *clip, ". Make it positive, or leave it out.");
    rule.clip = *clip;
  }
  const auto direction = attributes.get<std::string>("direction", "forward");
  if (direction != "forward" && direction != "reverse" && direction != "bidirectional") {
    fail("direction is ", quote(direction), ". Make it forward, reverse or bidirectional.");
  }
  CellLayout layout{.rules = {rule, rule},
                    .directions = direction == "bidirectional" ? 2 : 1,
                    .reverse = direction == "reverse"};
  read_activations(attributes, layout);
  return layout;
}

}  // namespace recurra
