#include "training/weights/ties.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>

#include "base/interrupt.h"
#include "ir/traversal.h"
#include "ops/operand.h"
#include "training/weights/graph_edits.h"
#include "training/weights/tensor_names.h"
#include "training/weights/tensor_values.h"

namespace recurra {
namespace {

/// The type, shape and bytes of a tensor.
using Contents = std::tuple<DType, std::vector<int64_t>, std::string_view>;

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw()), static_cast<std::size_t>(tensor.bytes())};
}

/// The contents of the first block of the tensor's last `rank` axes.
Contents first_block(const Tensor& tensor, int rank) {
  const std::vector<int64_t> dims(tensor.shape().end() - rank, tensor.shape().end());
  const int64_t bytes = Shape(dims).elements() * size_of(tensor.dtype());
  return {tensor.dtype(), dims, bytes_of(tensor).substr(0, bytes)};
}

bool is_transpose_of(const Tensor& copy, const Tensor& original) {
  const Shape& shape = copy.shape();
  if (shape.rank() != 2 || copy.dtype() != original.dtype() ||
      original.shape() != Shape{shape[1], shape[0]}) {
    return false;
  }
  const int64_t size = size_of(copy.dtype());
  for (int64_t at = 0; at < copy.elements(); ++at) {
    const int64_t from = at % shape[1] * shape[0] + at / shape[1];
    if (bytes_of(copy).substr(at * size, size) != bytes_of(original).substr(from * size, size)) {
      return false;
    }
  }
  return true;
}

/// The same for a matrix and its transpose: the bytes of its first and of its last element.
std::string corners_of(const Tensor& matrix) {
  const std::string_view bytes = bytes_of(matrix);
  const auto size = static_cast<std::size_t>(size_of(matrix.dtype()));
  return std::string(bytes.substr(0, size)).append(bytes.substr(bytes.size() - size));
}

using TieChoice = std::function<bool(const Value& copy, const Value& original, bool is_transposed)>;

/// Offers `choose` each initializer with the earlier ones that it repeats, along new leading axes
/// or not at all, or transposes. An unrolled cell has a transposed matrix for each step, and its
/// first step's product with a zero state has become the bias, once for each row of the batch.
Ties tie_equal_values(const Model& model, const TieChoice& choose) {
  std::vector<const Value*> candidates;
  for (const Value& value : model.graph.values) {
    if (value.is_initializer && is_float(value.constant.dtype()) && !is_uniform(value.constant)) {
      candidates.push_back(&value);
    }
  }
  std::ranges::stable_sort(candidates, {}, [](const Value* value) {
    return std::pair(value->constant.shape().rank(), is_made_up(value->name));
  });
  std::multimap<Contents, const Value*> originals;
  std::multimap<std::string, const Value*> matrices;
  const auto find_tie = [&](const Value& copy) -> std::optional<Tie> {
    const Tensor& tensor = copy.constant;
    const std::string_view whole = bytes_of(tensor);
    for (int rank = 1; rank <= tensor.shape().rank(); ++rank) {
      const Contents block = first_block(tensor, rank);
      auto [found, end] = originals.equal_range(block);
      // What starts with its own tail, one block on, is that block over and over.
      if (found == end || !whole.starts_with(whole.substr(std::get<2>(block).size()))) continue;
      for (; found != end; ++found) {
        if (choose(copy, *found->second, false)) return Tie{found->second->name};
      }
    }
    for (auto [found, end] = matrices.equal_range(corners_of(tensor)); found != end; ++found) {
      const Value& original = *found->second;
      if (is_transpose_of(tensor, original.constant) && !same_tensor(tensor, original.constant) &&
          choose(copy, original, true)) {
        return Tie{original.name, true};
      }
    }
    return std::nullopt;
  };
  Ties ties;
  for (const Value* value : candidates) {
    check_interrupt();
    const Tensor& tensor = value->constant;
    if (const std::optional<Tie> tie = find_tie(*value)) {
      ties[value->name] = *tie;
    } else {
      originals.emplace(first_block(tensor, tensor.shape().rank()), value);
      if (tensor.shape().rank() == 2) matrices.emplace(corners_of(tensor), value);
    }
  }
  return ties;
}

std::set<std::string> parameters_of(const FloatConstant& constant) {
  std::set<std::string> names;
  for (const WeightUse& use : constant.uses) {
    names.insert(use.claim.parameters.begin(), use.claim.parameters.end());
  }
  return names;
}

void add_to_group(std::vector<Guesses::Names>& groups, const std::string& member,
                  const std::string& name) {
  const auto group =
      std::ranges::find_if(groups, [&](const auto& names) { return names.contains(member); });
  (group == groups.end() ? groups.emplace_back() : *group).insert({member, name});
}

/// The tensor without its repetitions. Nothing if its values do not show which those are.
std::optional<Tensor> without_repeats(const Tensor& tensor, bool is_first_state) {
  constexpr int kBatchAxisOfState = 1;
  Shape shape = tensor.shape();
  if (!is_uniform(tensor)) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (repeats_along(tensor, axis)) shape[axis] = 1;
    }
  } else if (is_first_state && shape.rank() == 3) {
    shape[kBatchAxisOfState] = 1;
  } else if (shape.rank() > 0 && std::ranges::max(shape) != shape.elements()) {
    return std::nullopt;
  }
  return strided_copy(tensor, shape, dense_strides(tensor.shape()));
}

bool can_give(const Tensor& original, const Tie& tie, const Tensor& copy) {
  const Shape& from = original.shape();
  const Shape& to = copy.shape();
  if (original.dtype() != copy.dtype() || from.rank() > to.rank()) return false;
  if (tie.is_transposed) return from.rank() == 2 && to == Shape{from[1], from[0]};
  return std::equal(from.begin(), from.end(), to.end() - from.rank(),
                    [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; });
}

}  // namespace

Ties find_ties(const Model& model, const Provenance& provenance, const FloatConstants& constants,
               Guesses* guesses) {
  return tie_equal_values(model, [&](const Value& copy, const Value& original, bool is_transposed) {
    const FloatConstant& first = constants.at(original.name);
    const FloatConstant& second = constants.at(copy.name);
    if (!first.is_used_as_weight()) return false;
    const std::set<std::string> theirs = parameters_of(first);
    const std::set<std::string> own = parameters_of(second);
    if (std::ranges::find_first_of(own, theirs) != own.end()) return true;

    const auto is_noted = [](const FloatConstant& constant) {
      return std::ranges::any_of(constant.uses, [](const WeightUse& use) {
        return use.claim.standing == Standing::kParameter ||
               use.claim.standing == Standing::kNoParameter;
      });
    };
    const bool is_broadcast_bias = provenance.is_from_pytorch() && own.empty() &&
                                   original.constant.shape().rank() == 1 &&
                                   copy.constant.shape().rank() > 1;
    const bool are_known_apart =
        is_noted(second) || (!own.empty() && !theirs.empty() && !is_transposed);
    if (guesses == nullptr || are_known_apart ||
        !(second.is_used_as_weight() || is_broadcast_bias)) {
      return false;
    }
    if (is_made_up(copy.name) || is_broadcast_bias || merged_name(copy.name) == original.name) {
      add_to_group(guesses->tied, original.name, copy.name);
      return true;
    }
    if (is_transposed && !provenance.has_own_name(copy.name)) {
      add_to_group(guesses->apart, original.name, copy.name);
    }
    return false;
  });
}

void restore_repeated(Model& model, FloatConstants& constants, ModelEdits& edits, Ties& ties) {
  std::set<std::string> names = all_names(model.graph);
  const std::map<std::string, ValueId> in_main = find_constants_by_name(model.graph);
  for (auto& [name, constant] : constants) {
    if (constant.uses.empty() || ties.contains(name) || !in_main.contains(name)) continue;
    const WeightUse& first = constant.uses.front();
    if (first.claim.folding != Folding::kRepeated || first.claim.parameters.size() != 1) continue;
    const std::optional<Tensor> once = without_repeats(constant.tensor(), first.is_first_state);
    if (!once) continue;
    for (WeightUse& use : constant.uses) use.claim.folding = Folding::kMoved;
    const bool has_copies =
        std::ranges::any_of(ties, [&](const auto& tie) { return tie.second.original == name; });
    if (once->shape() == constant.tensor().shape() || has_copies) continue;

    std::string parameter = first.claim.parameters[0];
    const auto known = constants.find(parameter);
    if (known == constants.end() || !same_tensor(known->second.tensor(), *once) ||
        ties.contains(parameter) || first.claim.is_loose) {
      if (!names.insert(parameter).second) parameter = add_part_name(names, parameter);
      Value& value = model.graph.values[model.graph.add_constant(*once, parameter)];
      value.is_initializer = true;
      constants[parameter] = {value};
      edits.extra_tensors[parameter] = *once;
    }
    ties[name] = {parameter};
  }
}

void add_tie(const FloatConstants& constants, const std::vector<std::string>& names, Ties& ties) {
  const auto root_of = [&](const std::string& name) {
    const auto tie = ties.find(name);
    return tie == ties.end() ? name : tie->second.original;
  };
  const auto tensor_of = [&](const std::string& name) { return constants.at(name).tensor(); };
  std::vector<std::string> roots;
  for (const std::string& name : names) roots.push_back(root_of(name));
  if (roots.empty()) return;
  const std::string original = *std::ranges::min_element(roots, {}, [&](const std::string& name) {
    return std::pair(tensor_of(name).shape().rank(), is_made_up(name));
  });
  const auto attach = [&](const std::string& copy) {
    for (const bool is_transposed : {false, true}) {
      const Tie tie = {original, is_transposed};
      if (can_give(tensor_of(original), tie, tensor_of(copy)) &&
          same_tensor(copy_of(tensor_of(original), tie, tensor_of(copy).shape()),
                      tensor_of(copy))) {
        ties[copy] = tie;
        return;
      }
    }
    fail("tied joins ", quote(original), " of shape ", tensor_of(original).shape(), " and ",
         quote(copy), " of shape ", tensor_of(copy).shape(), ", whose values differ. Tie tensors ",
         "that are equal, or of which one is the other's transpose.");
  };
  for (const std::string& root : roots) {
    if (root == original) continue;
    attach(root);
    for (const auto& [copy, tie] : ties) {
      if (tie.original == root) attach(copy);
    }
  }
}

Ties implied_ties(const Model& model, const std::set<std::string>& trained) {
  if (!model.producer.starts_with("pytorch")) return {};
  return tie_equal_values(model, [&](const Value& copy, const Value& original, bool is_transposed) {
    const bool is_broadcast_bias = original.constant.shape().rank() == 1 &&
                                   copy.constant.shape().rank() > 1 &&
                                   copy.name.find('.') == std::string::npos;
    return !is_transposed && !trained.contains(copy.name) &&
           (is_broadcast_bias || copy.name.starts_with("val_"));
  });
}

void apply_ties(const Ties& ties, Graph& graph, FloatConstants& constants) {
  std::set<std::string> names;
  for (const auto& [name, tie] : ties) {
    if (!constants.contains(name) || !constants.contains(tie.original) ||
        ties.contains(tie.original) ||
        !can_give(constants[tie.original].tensor(), tie, constants[name].tensor())) {
      fail("the checkpoint is damaged: ", quote(name), " cannot be a copy of ", quote(tie.original),
           ". Resume from an earlier one.");
    }
    names.insert({name, tie.original});
  }
  hoist_constants(graph, names);
  const std::map<std::string, ValueId> ids = find_constants_by_name(graph);
  std::vector<Node> nodes;
  for (const auto& [name, tie] : ties) {
    const ValueId copy = ids.at(name);
    const ValueId original = ids.at(tie.original);
    const Shape shape = graph.values[copy].constant.shape();
    graph.values[copy] = {.name = name};
    if (tie.is_transposed || shape == graph.values[original].constant.shape()) {
      nodes.push_back({tie.is_transposed ? "Transpose" : "Identity", {original}, {copy}});
    } else {
      const ValueId dims = graph.add_constant(ints_tensor({shape.begin(), shape.end()}));
      nodes.push_back({"Expand", {original, dims}, {copy}});
    }
    for (WeightUse& use : constants[name].uses) {
      // What else went into the copy has left no trace in it.
      if (use.claim.folding == Folding::kComputed) use.claim.parameters.clear();
      use.claim.folding = Folding::kMoved;
      constants[tie.original].uses.push_back(use);
    }
  }
  graph.nodes.insert(graph.nodes.begin(), nodes.begin(), nodes.end());
}

Tensor copy_of(const Tensor& original, const Tie& tie, const Shape& shape) {
  const Shape& from = original.shape();
  if (tie.is_transposed) return strided_copy(original, shape, {1, from[1]});
  if (shape == from) return original;
  const Operand whole = {.shape = from, .strides = dense_strides(from)};
  return strided_copy(original, shape, whole.broadcast_to(shape).strides);
}

}  // namespace recurra
