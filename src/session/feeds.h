#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "recurra/session.h"

namespace recurra {

std::vector<TensorInfo> describe_values(const Graph& graph, std::span<const ValueId> values);

/// The position of `name` in `declared`. Throws, listing the names, if it is not there. `role` is
/// "input" or "output".
int find_declared(std::span<const TensorInfo> declared, std::string_view name,
                  std::string_view role);

/// The feed in the declared element type: itself, with no allocation, if it has that type. One
/// element in any shape will do for a scalar. Throws, naming the input, if it is undefined, if its
/// shape contradicts the declared one, or if converting would lose more than float rounding.
Tensor conform_feed(const TensorInfo& declared, const Tensor& feed);

/// The same for a feed for each of `declared`, in order: the feeds themselves, with no allocation,
/// unless one must be converted. They then live in `converted`.
std::span<const Tensor> conform_feeds(std::span<const TensorInfo> declared,
                                      std::span<const Tensor> feeds,
                                      std::vector<Tensor>& converted);

/// Whether any byte lies in both.
bool share_memory(const Tensor& a, const Tensor& b);

/// The size that the feeds give to the open dimension of this name, or -1. They follow `declared`,
/// and are conformed or undefined.
int64_t size_of_dimension(std::string_view name, std::span<const TensorInfo> declared,
                          std::span<const Tensor> feeds);

}  // namespace recurra
