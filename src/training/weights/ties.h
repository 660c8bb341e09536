#pragma once

// Exporters fold one parameter into several constants: a transposed matrix for each use, a state
// for each row of the batch. These train as one weight, of which the others are copies.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "onnx/model.h"
#include "onnx/writer.h"
#include "training/weights/guesses.h"
#include "training/weights/weight_uses.h"

namespace recurra {

/// A constant of the file that is another one: transposed, or else broadcast to its own shape.
struct Tie {
  std::string original;
  bool is_transposed = false;

  bool operator==(const Tie&) const = default;
};
/// By the copy's name. No original is a copy.
using Ties = std::map<std::string, Tie>;

/// The copies that the file shows. With `guesses`, also those that it suggests, which that
/// receives.
Ties find_ties(const Model& model, const Provenance& provenance, const FloatConstants& constants,
               Guesses* guesses);

/// Where the exporter has repeated a parameter along a batch, adds the parameter to the model, to
/// `constants` and to `edits`, and makes the repetition its copy.
void restore_repeated(Model& model, FloatConstants& constants, ModelEdits& edits, Ties& ties);

/// Makes the constants copies of the first. Throws unless their values are equal.
void add_tie(const FloatConstants& constants, const std::vector<std::string>& names, Ties& ties);

/// What a checkpoint of version 1 or 2 means by its equal initializers, given those that it trains.
Ties implied_ties(const Model& model, const std::set<std::string>& trained);

/// Makes the graph compute each copy from its original, which gets the copy's uses. Throws if a tie
/// does not fit the graph.
void apply_ties(const Ties& ties, Graph& graph, FloatConstants& constants);

/// The contents of a copy.
Tensor copy_of(const Tensor& original, const Tie& tie, const Shape& shape);

}  // namespace recurra
