#pragma once

// Finds the axis along which a graph's inputs hold the rows of a batch, and where those rows go.

#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "passes/axis_trail.h"

namespace recurra {

/// One of a graph's inputs.
struct BatchInput {
  TensorType type;
  /// The axes that may hold the rows. None for a state, or an input that all rows share.
  std::vector<int> axes = {};
};

/// One way in which the inputs may hold the rows.
struct BatchChoice {
  int64_t rows = 0;
  /// One for each input, or -1.
  std::vector<int> axes;
  /// The input whose axis the others were matched with.
  int lead = 0;
};

class BatchAnalysis {
 public:
  /// Gives the types of the graph's values, or of those that matter, for such inputs.
  using Retype = FunctionRef<std::vector<TensorType>(std::span<const TensorType> inputs)>;

  /// `inputs` describes the graph's first inputs. The graph must outlive the analysis.
  BatchAnalysis(const Graph& graph, std::vector<BatchInput> inputs);

  /// Each axis that may hold the rows, with those of other inputs that the model gives its name.
  /// The likeliest come first: an axis named as one of a state's is, then an open one.
  std::vector<BatchChoice> choices() const;
  /// For data in which every input has the rows: each set of axes that have one size.
  std::vector<BatchChoice> joint_choices() const;

  /// The number of rows, if the model fixes it.
  std::optional<int64_t> fixed_rows(const BatchChoice& choice) const;
  /// Whether the model calls one of the axes a batch.
  bool is_named_batch(const BatchChoice& choice) const;
  /// A number of rows that no axis is likely to be a multiple of, so that sizes show where the rows
  /// lie.
  int64_t telltale_rows() const;
  /// The inputs' types for another number of rows.
  std::vector<TensorType> with_rows(const BatchChoice& choice, int64_t rows) const;

  /// Where the rows lie in an input that stands for a state, whose next value has this trail.
  /// Where the ops cannot tell, as behind a subgraph, sizes do: the axis that follows the number of
  /// rows under `retype`, or else the only one that has their number and is as open as they are.
  std::optional<AxisPosition> locate(const BatchChoice& choice, int input, const Trail& trail,
                                     const std::optional<Retype>& retype) const;

 private:
  /// Null unless the model declares this axis.
  const DeclaredDim* declared(int input, int axis) const;
  bool is_open(int input, int axis) const;
  /// The first axis of `input` that is open and has the name of the choice's lead, or -1.
  int namesake(const BatchChoice& choice, int input, std::span<const int> among) const;

  const Graph* graph_;
  std::vector<BatchInput> inputs_;
};

/// How many rows each of the graph's recurrences keeps apart, in order, for those that can tell.
std::vector<int64_t> recurrence_rows(const Graph& graph, std::span<const TensorType> types);

}  // namespace recurra
