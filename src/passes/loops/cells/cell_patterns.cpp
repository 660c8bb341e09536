#include "passes/loops/cells/cell_patterns.h"

#include <algorithm>
#include <array>

#include "ops/attribute_reader.h"
#include "ops/cells/onnx_cells.h"
#include "passes/loops/forms/counting.h"

namespace recurra::forms {
namespace {

using Pair = std::array<ValueId, 2>;

/// A gate's terms, by where the op takes them.
struct SortedGate {
  std::vector<GateTerm> inputs;
  std::optional<GateTerm> recurrent;
  std::vector<GateTerm> input_biases;
  std::vector<GateTerm> recurrent_biases;
  /// The op's gate is 1 minus this one.
  bool is_negated = false;
};

class WrittenCell {
 public:
  WrittenCell(Editor& editor, GateReader& gates, const ScanParts& parts, std::size_t state)
      : editor_(&editor),
        gates_(&gates),
        parts_(&parts),
        state_(state),
        h_(parts.states[state].current),
        next_(original_of(editor, parts.states[state].next)),
        type_(gates.type(h_)) {}

  std::optional<CellStep> match() {
    if (type_.shape.rank() != 2 || !is_float(type_.dtype) || type_.shape[1] == 0)
      return std::nullopt;
    if (const std::optional<Gate> gate = activated(next_))
      return make("RNN", {sort(*gate)}, {gate->activation});
    std::optional<CellStep> cell = match_lstm();
    return cell ? cell : match_gru();
  }

 private:
  // The operands of such a node, in both orders if they commute.
  std::vector<Pair> operands(ValueId value, std::string_view type) const {
    const Node* node = editor_->made_by(original_of(*editor_, value), type);
    if (node == nullptr) return {};
    const Pair pair{original_of(*editor_, node->input(0)), original_of(*editor_, node->input(1))};
    if (type == "Sub") return {pair};
    return {pair, {pair[1], pair[0]}};
  }

  // What `known` is multiplied by to give the value, or kNoValue.
  ValueId cofactor(ValueId value, ValueId known) const {
    for (const auto& [a, b] : operands(value, "Mul")) {
      if (a == known) return b;
    }
    return kNoValue;
  }

  bool is_one_minus(ValueId value, ValueId other) const {
    const auto is_one = [&](ValueId operand) {
      const Tensor* one = editor_->constant(operand);
      return one != nullptr && one->elements() == 1 && to_doubles(*one)[0] == 1;
    };
    const auto subtracts = [&](const Pair& pair) { return is_one(pair[0]) && pair[1] == other; };
    const auto adds_negative = [&](const Pair& pair) {
      const Node* negative = editor_->made_by(pair[1], "Neg");
      return negative != nullptr && subtracts({pair[0], negative->input(0)});
    };
    return std::ranges::any_of(operands(value, "Sub"), subtracts) ||
           std::ranges::any_of(operands(value, "Add"), adds_negative);
  }

  std::optional<Gate> activated(ValueId value) const {
    if (value == kNoValue) return std::nullopt;
    std::optional<Gate> gate = gates_->read(value);
    return gate && gate->activation != nullptr && gates_->type(value) == type_ ? gate
                                                                               : std::nullopt;
  }

  static bool are_alike(const Gate& a, const Gate& b) {
    return same_operation(*a.activation, *b.activation);
  }

  // h = o * act(c), c = f * c + i * g.
  std::optional<CellStep> match_lstm() {
    for (const auto& [output, squashed] : operands(next_, "Mul")) {
      const Node* last = editor_->producer(squashed);
      const std::optional<Gate> o = activated(output);
      if (!o || last == nullptr || !is_cell_activation(*last)) continue;
      const ValueId memory = original_of(*editor_, last->input(0));
      const auto c = std::ranges::find_if(parts_->states, [&](const State& state) {
        return original_of(*editor_, state.next) == memory && gates_->type(state.current) == type_;
      });
      if (c == parts_->states.end()) continue;
      for (const auto& [kept, added] : operands(memory, "Add")) {
        const std::optional<Gate> f = activated(cofactor(kept, c->current));
        for (const auto& [input, candidate] : operands(added, "Mul")) {
          const std::optional<Gate> i = activated(input);
          const std::optional<Gate> g = activated(candidate);
          if (!f || !i || !g || !are_alike(*f, *i) || !are_alike(*f, *o)) continue;
          std::optional<CellStep> cell = make("LSTM", {sort(*i), sort(*o), sort(*f), sort(*g)},
                                              {f->activation, g->activation, last});
          if (cell) cell->states.push_back(c - parts_->states.begin());
          return cell;
        }
      }
    }
    return std::nullopt;
  }

  // h = z * a + (1 - z) * b, or b + z * (a - b), where h is one of the two.
  std::optional<CellStep> match_gru() {
    for (const auto& [first, second] : operands(next_, "Add")) {
      for (const auto& [z, scaled] : operands(first, "Mul")) {
        std::vector<Pair> blends = operands(scaled, "Sub");
        std::erase_if(blends, [b = second](const Pair& pair) { return pair[1] != b; });
        for (const auto& [rest, b] : operands(second, "Mul")) {
          if (is_one_minus(rest, z)) blends.push_back({scaled, b});
        }
        for (const auto& [a, b] : blends) {
          if (a == h_ || b == h_) return make_gru(z, a == h_ ? b : a, a != h_);
        }
      }
    }
    return std::nullopt;
  }

  std::optional<CellStep> make_gru(ValueId update, ValueId candidate, bool is_negated) {
    const std::optional<Gate> z = activated(update);
    const std::optional<Gate> n = activated(candidate);
    if (!z || !n || (is_negated && !z->activation->is("Sigmoid"))) return std::nullopt;
    for (const GateTerm& term : n->terms) {
      const bool resets_last = term.factor != kNoValue;
      const ValueId reset = resets_last ? term.factor : cofactor(term.source, h_);
      const std::optional<Gate> r = activated(reset);
      if (!r || !are_alike(*z, *r)) continue;
      std::optional<SortedGate> first = sort(*z);
      if (first) first->is_negated = is_negated;
      std::optional<CellStep> cell =
          make("GRU", {first, sort(*r), resets_last ? sort(*n, h_, reset) : sort(*n, term.source)},
               {z->activation, n->activation});
      if (cell) cell->node.attributes["linear_before_reset"] = int64_t{resets_last};
      return cell;
    }
    return std::nullopt;
  }

  std::optional<SortedGate> sort(const Gate& gate) const { return sort(gate, h_); }

  // The recurrent term has this source, and it alone, with its biases, has this factor.
  std::optional<SortedGate> sort(const Gate& gate, ValueId source,
                                 ValueId factor = kNoValue) const {
    SortedGate sorted;
    for (const GateTerm& term : gate.terms) {
      if (term.factor != kNoValue && term.factor != factor) return std::nullopt;
      if (term.source == kNoValue) {
        (term.factor == kNoValue ? sorted.input_biases : sorted.recurrent_biases).push_back(term);
      } else if (term.source == source && term.factor == factor && !sorted.recurrent) {
        sorted.recurrent = term;
      } else if (term.factor == kNoValue && gates_->type(term.source).shape[0] == type_.shape[0]) {
        sorted.inputs.push_back(term);
      } else {
        return std::nullopt;
      }
    }
    std::ranges::sort(sorted.inputs, {}, &GateTerm::source);
    return sorted.recurrent && !sorted.inputs.empty() ? std::optional(sorted) : std::nullopt;
  }

  ValueId add_part(const SortedGate& gate, const GateTerm& term) {
    const ValueId part = gates_->add_weights(term, type_.shape[1]);
    return gate.is_negated ? editor_->add("Neg", {part}) : part;
  }

  ValueId add_bias(const SortedGate& gate, const std::vector<GateTerm>& terms) {
    if (terms.empty()) {
      return editor_->graph().add_constant(Tensor::zeros(type_.dtype, {type_.shape[1]}));
    }
    ValueId sum = add_part(gate, terms[0]);
    for (const GateTerm& term : std::span(terms).subspan(1))
      sum = editor_->add("Add", {sum, add_part(gate, term)});
    return sum;
  }

  // The gates come in ONNX's order.
  std::optional<CellStep> make(const char* type,
                               const std::vector<std::optional<SortedGate>>& gates,
                               const std::vector<const Node*>& activations) {
    CellStep cell{.node = {.type = type}, .states = {state_}, .results = {{next_, 0}}};
    Values w;
    Values r;
    Values biases(2 * gates.size());
    for (const std::optional<SortedGate>& gate : gates) {
      if (!gate || !gate->recurrent) return std::nullopt;
      Values sources;
      Values blocks;
      for (const GateTerm& term : gate->inputs) {
        sources.push_back(term.source);
        blocks.push_back(add_part(*gate, term));
      }
      if (!w.empty() && sources != cell.sources) return std::nullopt;
      cell.sources = std::move(sources);
      biases[w.size()] = add_bias(*gate, gate->input_biases);
      biases[w.size() + gates.size()] = add_bias(*gate, gate->recurrent_biases);
      w.push_back(editor_->add("Concat", blocks, {{"axis", int64_t{1}}}));
      r.push_back(add_part(*gate, *gate->recurrent));
    }
    cell.node.inputs = {kNoValue};
    for (const Values& parts : {w, r, biases}) {
      const ValueId all = editor_->add("Concat", parts, {{"axis", int64_t{0}}});
      cell.node.inputs.push_back(editor_->add("Unsqueeze", {all, editor_->add_ints({0})}));
    }
    describe_activations(activations, cell.node.attributes);
    cell.node.attributes["hidden_size"] = type_.shape[1];
    return cell;
  }

  static void describe_activations(const std::vector<const Node*>& nodes, Attributes& attributes) {
    std::vector<std::string> names;
    std::vector<double> alphas;
    std::vector<double> betas;
    for (const Node* node : nodes) {
      names.push_back(node->type);
      if (!node->is("HardSigmoid")) continue;
      alphas.push_back(AttributeReader(*node).get("alpha", double{0.2F}));
      betas.push_back(AttributeReader(*node).get("beta", 0.5));
    }
    attributes = {{"activations", names}, {"activation_alpha", alphas}, {"activation_beta", betas}};
  }

  Editor* editor_;
  GateReader* gates_;
  const ScanParts* parts_;
  std::size_t state_;
  ValueId h_;
  ValueId next_;
  TensorType type_;
};

// The value before an op that adds or drops a first axis, if it has one.
ValueId before_first_axis(const Editor& editor, ValueId value, std::string_view type) {
  value = original_of(editor, value);
  const Node* node = editor.made_by(value, type);
  return node != nullptr && editor.has_axis(*node, 0) ? original_of(editor, node->input(0)) : value;
}

std::optional<CellStep> match_cell_op(Editor& editor, GateReader& gates, const ScanParts& parts,
                                      std::size_t state) {
  const Node* node =
      editor.producer(before_first_axis(editor, parts.states[state].next, "Squeeze"));
  if (node == nullptr || !is_cell(*node) || sequence_axis(*node) != 0 ||
      AttributeReader(*node).get<std::string>("direction", "forward") != "forward" ||
      node->input(kCellLengths) != kNoValue || gates.type(node->inputs[kCellX]).shape[0] != 1) {
    return std::nullopt;
  }
  for (const CellInput input : {kCellW, kCellR, kCellBias, kCellPeepholes}) {
    if (gates.varies(node->input(input))) return std::nullopt;
  }
  CellStep cell{.node = *node, .results = {{node->output(0), 2}, {node->output(1), 1}}};
  for (std::size_t index = 0; index < count_states(*node); ++index) {
    ValueId current = before_first_axis(editor, node->input(kCellInitialH + index), "Unsqueeze");
    // PyTorch takes each layer's state from those of all layers, of which there is one.
    if (const Node* slice = editor.made_by(current, "Slice");
        slice != nullptr && editor.list(*slice, "axes", 3) == Ints{0} &&
        gates.type(slice->input(0)) == gates.type(current)) {
      current = original_of(editor, slice->input(0));
    }
    const auto found = std::ranges::find(parts.states, current, &State::current);
    if (found == parts.states.end() ||
        before_first_axis(editor, found->next, "Squeeze") != node->output(1 + index)) {
      return std::nullopt;
    }
    cell.states.push_back(found - parts.states.begin());
  }
  cell.sources = {
      original_of(editor, editor.add("Squeeze", {node->inputs[kCellX], editor.add_ints({0})}))};
  return cell;
}

}  // namespace

std::optional<CellStep> match_cell(Editor& editor, GateReader& gates, const ScanParts& parts,
                                   std::size_t state) {
  std::optional<CellStep> cell = match_cell_op(editor, gates, parts, state);
  return cell ? cell : WrittenCell(editor, gates, parts, state).match();
}

}  // namespace recurra::forms
