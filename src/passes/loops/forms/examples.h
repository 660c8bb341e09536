#pragma once

#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "passes/loops/forms/editor.h"
#include "passes/simplify.h"

namespace recurra::forms {

/// What these passes need of the runtime. Both throw what a call would.
struct Oracle {
  /// The type of every value. Undefined from where a shape or a branch depends on data.
  std::function<std::vector<TensorType>(const Graph&, std::span<const TensorType>)> infer_types;
  Evaluator evaluate;
};

/// The types that a graph's values have for one example of its inputs. They give ranks, and tell
/// whether two values are shaped alike. A node is planned only if it is asked about.
class Examples {
 public:
  /// Knows nothing of the inputs, as in a subgraph, whose declarations are only hints.
  explicit Examples(const Oracle& oracle) : oracle_(&oracle) {}
  /// Takes the inputs as they are declared, unless an example of their types is given.
  Examples(const Oracle& oracle, const Graph& graph, std::span<const TensorType> given = {});

  const Oracle& oracle() const { return *oracle_; }
  /// A size to try for the open axes, should the graph refuse others.
  void suggest_size(int64_t size) { suggested_ = size; }
  /// Gives a type to a value that has no producer.
  void assume(ValueId value, const TensorType& type) { types_[value] = assumed_[value] = type; }

  /// Empty unless all are found.
  std::vector<TensorType> find(const Editor& editor, std::span<const ValueId> values);
  /// Undefined unless it is found.
  TensorType find(const Editor& editor, ValueId value);
  /// The same, but never by changing the example.
  TensorType find_in_same(const Editor& editor, ValueId value);
  /// The value's size along an axis, if it does not follow the inputs' open sizes. Otherwise -1.
  int64_t fixed_size(const Editor& editor, ValueId value, int64_t axis);

 private:
  struct Input {
    ValueId value;
    DType dtype;
    std::vector<DeclaredDim> shape;
  };

  void choose_inputs(int64_t size, int64_t spacing);
  void choose_next_inputs();
  std::vector<TensorType> known(const Editor& editor, std::span<const ValueId> values) const;
  /// False if the graph refuses the example.
  bool plan(const Editor& editor, std::span<const ValueId> values);

  const Oracle* oracle_;
  std::vector<Input> inputs_;
  /// The inputs can have no other shapes.
  bool is_exact_ = false;
  bool has_open_sizes_ = false;
  int64_t suggested_ = 0;
  std::size_t choices_ = 0;
  int64_t size_ = 0;
  int failures_ = 0;
  std::unordered_map<ValueId, TensorType> assumed_;
  std::unordered_map<ValueId, TensorType> types_;
};

}  // namespace recurra::forms
