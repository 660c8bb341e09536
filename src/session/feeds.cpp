#include "session/feeds.h"

#include <algorithm>
#include <cmath>

#include "base/float_mode.h"
#include "ops/tensor/optional.h"

namespace recurra {
namespace {

std::vector<std::string> quoted_names(std::span<const TensorInfo> declared) {
  std::vector<std::string> names;
  for (const TensorInfo& info : declared) names.push_back(quote(info.name));
  return names;
}

void check_shape(const TensorInfo& declared, const Shape& shape) {
  const auto fits = [](const Dimension& dim, int64_t size) {
    return dim.size < 0 || dim.size == size;
  };
  if (!declared.has_shape || std::ranges::equal(declared.shape, shape, fits)) return;
  std::vector<std::string> dims;
  for (const Dimension& dim : declared.shape) {
    dims.push_back(dim.size >= 0 ? message(dim.size) : dim.name.empty() ? "any" : quote(dim.name));
  }
  fail("Input ", quote(declared.name), " has shape ", shape, " but the model takes [", dims, "]. ",
       std::ssize(declared.shape) != shape.rank()
           ? "Add or remove axes to match."
           : "Feed that shape, or export the model again with the axis dynamic (dynamic_axes or "
             "dynamic_shapes in torch.onnx.export).");
}

// The position of the first element that `converted` does not hold, or -1. Floats may round.
int64_t find_loss(const Tensor& feed, const Tensor& converted) {
  const std::vector<double> before = to_doubles(feed);
  const std::vector<double> after = to_doubles(converted);
  const bool rounds = is_float(converted.dtype());
  // The largest 64-bit integers round up to these in double, so saturation would pass unseen.
  const double top = converted.dtype() == DType::kUint64 ? 0x1p64 : 0x1p63;
  for (int64_t index = 0; index < std::ssize(before); ++index) {
    const double value = before[index];
    if (rounds ? std::isfinite(value) && !std::isfinite(after[index])
               : value != after[index] || value >= top)
      return index;
  }
  return -1;
}

bool stands_for_scalar(const TensorInfo& declared, const Tensor& feed) {
  return declared.has_shape && declared.shape.empty() && feed.shape().rank() > 0 &&
         feed.elements() == 1;
}

bool has_declared_dtype(const TensorInfo& declared, const Tensor& feed) {
  return declared.dtype == feed.dtype() || declared.dtype == DType::kUndefined;
}

// Gives whether the feed will do as it is.
bool check_feed(const TensorInfo& declared, const Tensor& feed) {
  if (!feed.defined() && declared.is_optional) return false;
  if (!feed.defined()) fail("Input ", quote(declared.name), " is missing. Add it to the feeds.");
  const bool has_spare_axes = stands_for_scalar(declared, feed);
  if (!has_spare_axes) check_shape(declared, feed.shape());
  if (feed.raw() == nullptr && feed.elements() != 0) {
    fail("Input ", quote(declared.name),
         " has no elements behind it. Borrow memory that is not null.");
  }
  return !has_spare_axes && has_declared_dtype(declared, feed);
}

}  // namespace

std::vector<TensorInfo> describe_values(const Graph& graph, std::span<const ValueId> values) {
  std::vector<TensorInfo> infos;
  for (const ValueId id : values) {
    const Value& value = graph.values[id];
    TensorInfo& info = infos.emplace_back(
        TensorInfo{value.name, value.declared_dtype, value.declared_shape.has_value(), {}});
    if (!value.declared_shape) continue;
    for (const DeclaredDim& dim : *value.declared_shape) info.shape.push_back({dim.size, dim.name});
  }
  return infos;
}

int find_declared(std::span<const TensorInfo> declared, std::string_view name,
                  std::string_view role) {
  const auto found = std::ranges::find(declared, name, &TensorInfo::name);
  if (found == declared.end()) {
    fail("The model has no ", role, " named ", quote(name), ". Its ", role,
         "s are: ", declared.empty() ? std::vector<std::string>{"none"} : quoted_names(declared),
         ".");
  }
  return static_cast<int>(found - declared.begin());
}

Tensor conform_feed(const TensorInfo& declared, const Tensor& feed) {
  if (check_feed(declared, feed)) return feed;
  if (!feed.defined()) return {declared.dtype, no_element_shape()};
  if (stands_for_scalar(declared, feed)) return conform_feed(declared, feed.reshaped({}));
  const FloatMode mode;
  Tensor converted = convert(feed, declared.dtype);
  if (const int64_t lost = find_loss(feed, converted); lost >= 0) {
    fail("Input ", quote(declared.name), " is ", feed.dtype(), " but the model takes ",
         declared.dtype, ", which cannot hold its element ", lost, " (", to_doubles(feed)[lost],
         "). Feed values that fit ", declared.dtype, ".");
  }
  return converted;
}

std::span<const Tensor> conform_feeds(std::span<const TensorInfo> declared,
                                      std::span<const Tensor> feeds,
                                      std::vector<Tensor>& converted) {
  if (feeds.size() != declared.size()) {
    fail("The call has ", feeds.size(), " inputs and the model takes ", declared.size(),
         ". Give one for each of inputs(), in that order.");
  }
  for (std::size_t index = 0; index < feeds.size(); ++index) {
    if (check_feed(declared[index], feeds[index])) continue;
    if (converted.empty()) converted.assign(feeds.begin(), feeds.end());
    converted[index] = conform_feed(declared[index], feeds[index]);
  }
  return converted.empty() ? feeds : converted;
}

bool share_memory(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return false;
  const auto a_begin = reinterpret_cast<std::uintptr_t>(a.raw());
  const auto b_begin = reinterpret_cast<std::uintptr_t>(b.raw());
  return std::max(a_begin, b_begin) < std::min(a_begin + a.bytes(), b_begin + b.bytes());
}

int64_t size_of_dimension(std::string_view name, std::span<const TensorInfo> declared,
                          std::span<const Tensor> feeds) {
  for (std::size_t index = 0; index < declared.size() && !name.empty(); ++index) {
    const std::vector<Dimension>& dims = declared[index].shape;
    const auto found = std::ranges::find(dims, name, &Dimension::name);
    if (found != dims.end() && feeds[index].defined()) {
      return feeds[index].shape()[found - dims.begin()];
    }
  }
  return -1;
}

}  // namespace recurra
