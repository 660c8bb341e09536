#pragma once

// Where the arrays of a data set hold their samples, so that it can be cut into batches.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>

#include "recurra/trainer.h"

namespace recurra {

struct DataArray {
  std::string name;
  Shape shape;
  /// The axis of its samples, if the caller says.
  std::optional<int> axis;
};

struct DataRequest {
  std::span<const DataArray> feeds;
  Shape target;
  /// The caller has named batch axes, so the cells need not agree with them.
  bool is_directed = false;
  /// Batches are cut to this many time steps, along the other of their first two axes.
  std::optional<int64_t> window;
};

struct DataLayout {
  /// A scalar, or a feed whose one element the model asks for, has none: every batch gets it whole.
  std::map<std::string, int> axes;
  int64_t samples = 0;
  /// The batch size, if the model takes only one.
  std::optional<int64_t> fixed_batch;

  /// What speaks for it, the weightiest first.
  std::tuple<bool, bool, int, bool> evidence;

  /// The batch that was planned, and the judged tensors' shapes for it, if planning can tell. They
  /// go by the names of `judged_names`; with one loss, its output's name is empty.
  int64_t tried_batch = 0;
  std::optional<int64_t> window;
  std::map<std::string, Shape> judged;
};

/// The feeds' batch axes: those given, or those that the model's first cell takes for its own.
/// Throws if none fit, or if nothing decides between several.
DataLayout find_data_layout(const Trainer& trainer, const DataRequest& request);

/// The batch axis of a part of the target, whose axes are the first ones of the judged `output`.
int find_target_axis(const DataLayout& layout, const DataArray& part, const std::string& output);
/// The axis along which to stack such parts of single samples.
int find_stacking_axis(const DataLayout& layout, const Shape& sample, const std::string& output);

}  // namespace recurra
