#include "passes/outline.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "ir/traversal.h"
#include "passes/repeats.h"

namespace recurra {
namespace {

// One place in a repeat, as the value that each run has there.
using Column = std::vector<ValueId>;

// Makes the function of one repeat, and the node that calls it for each run.
class FunctionBuilder {
 public:
  FunctionBuilder(const Graph& graph, const Repeat& repeat, const std::vector<int>& last_readers)
      : graph_(&graph), repeat_(&repeat), last_readers_(&last_readers) {
    calls_.resize(repeat.starts.size(), Node{.type = "Call", .domain = kEngineDomain});
  }

  std::vector<Node> build(const std::string& name) && {
    for (int offset = 0; offset < repeat_->length; ++offset) {
      Node node = graph_->nodes[repeat_->starts.front() + offset];
      for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
        node.inputs[slot] = add_input(column(offset, &Node::inputs, slot));
      }
      for (std::size_t slot = 0; slot < node.outputs.size(); ++slot) {
        node.outputs[slot] = add_output(column(offset, &Node::outputs, slot));
      }
      body_.nodes.push_back(std::move(node));
    }
    body_.name = name;
    const Subgraph body = std::make_shared<const Graph>(std::move(body_));
    for (std::size_t run = 0; run < calls_.size(); ++run) {
      calls_[run].name = message(name, "/call_", run);
      calls_[run].attributes["body"] = body;
    }
    return std::move(calls_);
  }

 private:
  Column column(int offset, std::vector<ValueId> Node::* side, std::size_t slot) const {
    Column values;
    for (const int start : repeat_->starts) {
      values.push_back((graph_->nodes[start + offset].*side)[slot]);
    }
    return values;
  }

  bool is_one_constant(const Column& values) const {
    const Tensor* first = graph_->constant(values.front());
    return first != nullptr && std::ranges::all_of(values, [&](ValueId value) {
             const Tensor* other = graph_->constant(value);
             return other != nullptr && same_tensor(*first, *other);
           });
  }

  ValueId add_input(const Column& values) {
    if (values.front() == kNoValue) return kNoValue;
    const auto [place, is_new] = inner_.try_emplace(values);
    if (!is_new) return place->second;
    const Value& outer = graph_->values[values.front()];
    place->second = body_.add_value(outer.name);
    if (is_one_constant(values)) {
      body_.values[place->second] = outer;
    } else {
      body_.inputs.push_back(place->second);
      for (std::size_t run = 0; run < calls_.size(); ++run) {
        calls_[run].inputs.push_back(values[run]);
      }
    }
    return place->second;
  }

  ValueId add_output(const Column& values) {
    const auto named = std::ranges::find_if(values, [](ValueId id) { return id != kNoValue; });
    if (named == values.end()) return kNoValue;
    const ValueId inner = body_.add_value(graph_->values[*named].name);
    inner_[values] = inner;
    bool escapes = false;
    for (std::size_t run = 0; run < calls_.size(); ++run) {
      const int end = repeat_->starts[run] + repeat_->length;
      escapes = escapes || (values[run] != kNoValue && (*last_readers_)[values[run]] >= end);
    }
    if (escapes) {
      body_.outputs.push_back(inner);
      for (std::size_t run = 0; run < calls_.size(); ++run) {
        calls_[run].outputs.push_back(values[run]);
      }
    }
    return inner;
  }

  const Graph* graph_;
  const Repeat* repeat_;
  const std::vector<int>* last_readers_;
  Graph body_;
  std::map<Column, ValueId> inner_;
  std::vector<Node> calls_;
};

}  // namespace

void outline(Graph& graph, std::span<const TensorType> types) {
  const std::vector<int> last_readers = find_last_readers(graph);
  std::vector<bool> replaced(graph.nodes.size());
  int functions = 0;
  for (const Repeat& repeat : find_repeats(graph, types)) {
    std::vector<Node> calls =
        FunctionBuilder(graph, repeat, last_readers).build(message("function_", functions++));
    for (std::size_t run = 0; run < calls.size(); ++run) {
      const int start = repeat.starts[run];
      graph.nodes[start] = std::move(calls[run]);
      std::fill_n(replaced.begin() + start + 1, repeat.length - 1, true);
    }
  }
  std::vector<Node> nodes;
  for (std::size_t index = 0; index < replaced.size(); ++index) {
    if (!replaced[index]) nodes.push_back(std::move(graph.nodes[index]));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace recurra
