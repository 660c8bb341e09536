#pragma once

// Passes that bring every way of writing a recurrence to one form: a Scan, or a cell. Each takes a
// simplified forward graph, keeps its value ids, and gives whether it has changed it.

#include "passes/loops/forms/examples.h"

namespace recurra::forms {

/// Turns each Loop whose trips can be counted beforehand into a Scan. Any other stays a Loop, but
/// stacks what it collects, and leaves outside what is the same on every trip.
bool convert_loops(Graph& graph, Examples& examples);

struct Rolling {
  /// Random ops that differ in their seeds alone are the same op, as in training.
  bool ignores_seeds = false;
  /// The result must take sequences of any length, and only the example's other sizes. First steps
  /// that differ then go into the Scan too, which tells them by flags that it carries.
  bool for_stream = false;
  /// For a stream: the length that the model was exported for, or -1. A loop with an unrelated
  /// number of steps does not run along time, and stays as it is.
  int64_t frames = -1;
};
/// Turns runs of equal steps, as a trace of a loop has them, into Scans.
bool roll_up_steps(Graph& graph, Examples& examples, const Rolling& options);

/// Takes each LSTM, GRU or RNN cell out of its Scan, as one op over the whole sequence.
bool extract_cells(Graph& graph, Examples& examples);

}  // namespace recurra::forms
