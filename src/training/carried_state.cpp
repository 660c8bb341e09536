#include "training/carried_state.h"

#include <algorithm>
#include <utility>

#include "passes/node_kind.h"
#include "plan/prepare.h"
#include "session/feeds.h"

namespace recurra {
namespace {

bool is_zero(const Tensor& tensor) {
  return std::ranges::all_of(to_doubles(tensor), [](double x) { return x == 0; });
}

/// For each value, whether it is zeros in whatever shape: how exporters write a missing state.
std::vector<bool> find_zeros(const Graph& graph) {
  std::vector<bool> zeros(graph.values.size());
  for (std::size_t id = 0; id < zeros.size(); ++id) {
    zeros[id] = graph.values[id].constant.defined() && is_zero(graph.values[id].constant);
  }
  const auto holds_zeros = [&](ValueId value) { return value != kNoValue && zeros[value]; };
  for (const Node& node : graph.nodes) {
    // An op that only moves zeros gives zeros. A source that is omitted may stand for any number.
    const InputRoles& roles = roles_of(node);
    bool result = is_source(roles[0]);
    for (std::size_t input = 0; input < std::max(node.inputs.size(), roles.listed()); ++input) {
      result = result && (!is_source(roles[input]) || holds_zeros(node.input(input)));
    }
    if (node.is("ConstantOfShape")) {
      const auto value = node.attributes.find("value");
      const Tensor* fill =
          value == node.attributes.end() ? nullptr : std::get_if<Tensor>(&value->second);
      result = fill == nullptr || is_zero(*fill);
    }
    for (const ValueId value : node.outputs) {
      if (value != kNoValue) zeros[value] = result;
    }
  }
  return zeros;
}

Tensor zero_state(const TensorInfo& state, std::span<const TensorInfo> declared,
                  std::span<const Tensor> inputs, const Limits& limits) {
  Shape shape;
  for (const Dimension& dim : state.shape) {
    shape.push_back(dim.size >= 0 ? dim.size : size_of_dimension(dim.name, declared, inputs));
  }
  if (!state.has_shape || std::ranges::count(shape, -1) != 0) {
    fail("the model leaves the shape of the state input ", quote(state.name), " open. Feed it on ",
         "the first step of each sequence, or give its batch axis the name that the data's has.");
  }
  return zeros_within({state.dtype, shape}, limits);
}

}  // namespace

CarriedState::CarriedState(Graph& graph, const std::vector<TensorInfo>& inputs,
                           const TrainerOptions& options)
    : limits_(options.limits) {
  if (options.carry_cell_state && !options.state.empty()) {
    fail("the state is both named and left to the cells. Choose one.");
  }
  const std::vector<TensorInfo> outputs = describe_values(graph, graph.outputs);
  for (const auto& [output, input] : options.state) {
    const int position = find_declared(inputs, input, "input");
    if (std::ranges::count(links_, position, &Link::input) != 0) {
      fail("two outputs are carried to the input ", quote(input), ". Give each its own.");
    }
    links_.push_back({position, graph.outputs[find_declared(outputs, output, "output")]});
  }
  if (options.carry_cell_state) link_cells(graph);
}

void CarriedState::link_cells(Graph& graph) {
  const std::vector<bool> zeros = find_zeros(graph);
  for (Node& node : graph.nodes) {
    if (!is_cell(node)) continue;
    if (const auto found = node.attributes.find("direction"); found != node.attributes.end()) {
      const auto* direction = std::get_if<std::string>(&found->second);
      if (direction != nullptr && *direction != "forward") {
        fail(describe(graph, node), ": it runs backwards in time, so its state cannot be carried ",
             "forwards. Train it on whole sequences.");
      }
    }
    const std::size_t states = count_states(node);
    node.inputs.resize(std::max(node.inputs.size(), kCellInitialH + states), kNoValue);
    node.outputs.resize(std::max(node.outputs.size(), 1 + states), kNoValue);
    for (std::size_t part = 0; part < states; ++part) {
      ValueId& initial = node.inputs[kCellInitialH + part];
      if (initial != kNoValue && !zeros[initial]) {
        fail(describe(graph, node), ": it starts from ", quote(graph.values[initial].name),
             " rather than zeros. Give the state as pairs of an output and an input.");
      }
      initial = graph.add_value("the carried state");
      if (node.outputs[1 + part] == kNoValue) node.outputs[1 + part] = graph.add_value();
      links_.push_back({static_cast<int>(graph.inputs.size()), node.outputs[1 + part]});
      graph.inputs.push_back(initial);
    }
  }
  if (links_.empty()) {
    fail("the model's main graph has no LSTM, GRU or RNN node whose state could be carried. Give ",
         "the state as pairs of an output and an input.");
  }
}

void CarriedState::supply(std::span<const TensorInfo> declared, std::span<Tensor> inputs,
                          bool fresh) const {
  for (const Link& link : links_) {
    Tensor& input = inputs[link.input];
    if (link.input >= std::ssize(declared)) {
      if (!fresh) input = link.value;
    } else if (!input.defined()) {
      const TensorInfo& state = declared[link.input];
      input = link.value.defined() && !fresh ? conform_feed(state, link.value)
                                             : zero_state(state, declared, inputs, limits_);
    }
  }
}

void CarriedState::advance() {
  for (Link& link : links_) {
    link.value = link.next.view();
    std::swap(link.next, link.spare);
  }
}

void CarriedState::reset() {
  for (Link& link : links_) link.value = {};
}

}  // namespace recurra
