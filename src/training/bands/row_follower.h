#pragma once

// Shows, node by node, that the rows of a batch stay apart, by asking the ops.

#include <optional>
#include <span>
#include <vector>

#include "plan/program.h"

namespace recurra {

/// Where a value has the rows. Nothing if all rows read all of it.
using RowPlace = std::optional<AxisPosition>;

/// How a node does for any band of the rows what it does for all.
struct RowPassage {
  std::vector<RowPlace> inputs;
  /// One without a place is unread, or is saved for the node's gradient.
  std::vector<RowPlace> outputs;
  /// The input that spells out the output's shape, and so differs for a band; or -1.
  int shape_input = -1;
};

/// The shape of `count` of the `rows`.
Shape band_shape(Shape whole, AxisPosition at, int64_t count, int64_t rows);

/// Follows the rows through one graph's forward nodes, in order.
class RowFollower {
 public:
  /// What the nodes that were passed come to.
  struct Tally {
    double multiply_adds = 0;
    /// The elements that each band reads whole, in all and in the largest recurrence.
    double shared = 0;
    double shared_by_steps = 0;
    /// Those of bodies.
    int64_t inner_nodes = 0;
  };

  /// `types` has one for each value. It and the program must outlive this.
  RowFollower(const Program& program, std::span<const TensorType> types, int64_t rows);

  /// One for each value. The caller sets those of the inputs.
  std::vector<RowPlace> places;

  /// Nothing if no input has a place, or if the node cannot be shown to keep the rows apart.
  std::optional<RowPassage> pass(int position);
  const Tally& tally() const { return tally_; }
  /// A rough count of the node's work, without that of its subgraphs.
  double multiply_adds(int position) const;
  /// Whether the bodies of the Scans that were passed take this many rows, with no shape of the
  /// whole batch written into them.
  bool bodies_take(int64_t count) const;

 private:
  struct Body {
    const Program* program;
    std::vector<TensorType> types;
    std::vector<RowPlace> places;
  };

  bool is_read(ValueId value) const { return value != kNoValue && is_read_[value]; }
  bool has_place(ValueId value) const { return value != kNoValue && places[value]; }
  bool may_pass(const Node& node) const;
  std::optional<RowPassage> pass_op(int position) const;
  std::optional<RowPassage> pass_scan(const Node& node);
  /// Follows the rows through a body. Gives its inputs the places that they turn out to need, and
  /// whether they had them all. Nothing if it fails.
  std::optional<bool> pass_body(std::vector<RowPlace>& inputs, int64_t states);

  const Program* program_;
  std::span<const TensorType> types_;
  int64_t rows_;
  /// By anything but the gradient of the node that makes it.
  std::vector<bool> is_read_;
  std::vector<bool> is_tallied_;
  Tally tally_;
  std::vector<Body> bodies_;
};

}  // namespace recurra
