#include "c_api/tensors.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "c_api/boundary.h"

namespace recurra::c {
namespace {

static_assert(RECURRA_MAX_RANK == Shape::kMaxRank);

struct OwnedTensors : recurra_tensors {
  std::vector<std::string> names;
  std::vector<Tensor> tensors;
  std::vector<recurra_tensor> descriptions;
};

recurra_tensor description_of(const std::string& name, const Tensor& tensor) {
  recurra_tensor description = {.name = name.c_str(),
                                .data = tensor.raw(),
                                .bytes = static_cast<std::size_t>(tensor.bytes()),
                                .dtype = static_cast<std::int32_t>(tensor.dtype()),
                                .rank = tensor.shape().rank()};
  std::ranges::copy(tensor.shape(), description.shape);
  return description;
}

const recurra_tensors* own(std::vector<std::string> names, std::vector<Tensor> tensors) {
  auto owned = std::make_unique<OwnedTensors>();
  owned->names = std::move(names);
  owned->tensors = std::move(tensors);
  for (std::size_t index = 0; index < owned->names.size(); ++index) {
    owned->descriptions.push_back(description_of(owned->names[index], owned->tensors[index]));
  }
  owned->items = owned->descriptions.data();
  owned->count = owned->descriptions.size();
  return owned.release();
}

Tensor borrow_as(const recurra_tensor& tensor, std::string_view argument, const char* name) {
  const auto refuse_tensor = [&](const auto&... cause) {
    refuse(name == nullptr ? "" : quote(name) + " of ", "`", argument, "` ", cause...);
  };
  constexpr std::int32_t kOnnxString = 8;
  if (tensor.dtype < RECURRA_FLOAT32 || tensor.dtype > RECURRA_UINT64 ||
      tensor.dtype == kOnnxString) {
    refuse_tensor("has the dtype ", tensor.dtype, ". Give RECURRA_FLOAT32 or one of its kin.");
  }
  if (tensor.rank < 0 || tensor.rank > RECURRA_MAX_RANK) {
    refuse_tensor("has the rank ", tensor.rank, ". Give one from 0 to ", RECURRA_MAX_RANK, ".");
  }
  const auto dtype = static_cast<DType>(tensor.dtype);
  const Shape shape(std::span<const std::int64_t>(tensor.shape, tensor.rank));
  // In double, which holds the size of any memory exactly, and cannot overflow.
  auto bytes = static_cast<double>(size_of(dtype));
  for (const std::int64_t size : shape) {
    if (size < 0) refuse_tensor("has the shape ", shape, ". Give each axis its size.");
    bytes *= static_cast<double>(size);
  }
  if (bytes != static_cast<double>(tensor.bytes) || tensor.bytes > PTRDIFF_MAX) {
    refuse_tensor("has ", tensor.bytes, " bytes, but ", dtype, " of shape ", shape, " takes ",
                  bytes, ". Make `bytes` and the shape agree.");
  }
  if (tensor.data == nullptr && tensor.bytes != 0) {
    refuse_tensor("has NULL for its data. Point it at the elements.");
  }
  if ((reinterpret_cast<std::uintptr_t>(tensor.data) & (size_of(dtype) - 1)) != 0) {
    refuse_tensor("has data that is not aligned for ", dtype, ". Copy it to memory that is.");
  }
  return Tensor::borrow(dtype, shape, tensor.data);
}

std::vector<std::string> quoted_names(std::span<const TensorInfo> declared) {
  std::vector<std::string> names;
  for (const TensorInfo& info : declared) names.push_back(quote(info.name));
  return names;
}

}  // namespace

Tensor borrow(const recurra_tensor& tensor, std::string_view argument) {
  return borrow_as(tensor, argument, tensor.name);
}

Feeds borrow_named(const recurra_tensor* tensors, std::size_t count, std::string_view argument) {
  Feeds feeds;
  for (const recurra_tensor& tensor : array_argument(tensors, count, argument)) {
    if (tensor.name == nullptr) refuse("a tensor of `", argument, "` has no name. Give each one.");
    if (!feeds.emplace(tensor.name, borrow(tensor, argument)).second) {
      refuse("`", argument, "` has ", quote(tensor.name), " twice. Give it once.");
    }
  }
  return feeds;
}

const recurra_tensors* hand_over(const Feeds& tensors) {
  std::vector<std::string> names;
  std::vector<Tensor> ordered;
  for (const auto& [name, tensor] : tensors) {
    names.push_back(name);
    ordered.push_back(tensor);
  }
  return own(std::move(names), std::move(ordered));
}

const recurra_tensors* hand_over(std::span<const TensorInfo> declared,
                                 std::vector<Tensor> tensors) {
  std::vector<std::string> names;
  for (const TensorInfo& info : declared) names.push_back(info.name);
  return own(std::move(names), std::move(tensors));
}

PortList::PortList(std::vector<TensorInfo> declared, std::string_view argument)
    : declared_(std::move(declared)), argument_(argument) {
  for (const TensorInfo& info : declared_) {
    for (const Dimension& dim : info.shape) {
      sizes_.push_back(dim.size);
      axis_names_.push_back(dim.name.c_str());
    }
  }
  std::size_t first_axis = 0;
  for (const TensorInfo& info : declared_) {
    ports_.push_back({.name = info.name.c_str(),
                      .dtype = static_cast<std::int32_t>(info.dtype),
                      .rank = info.has_shape ? static_cast<std::int32_t>(info.shape.size()) : -1,
                      .shape = sizes_.data() + first_axis,
                      .axis_names = axis_names_.data() + first_axis,
                      .is_optional = info.is_optional});
    first_axis += info.shape.size();
  }
}

void PortList::check_array(const recurra_tensor* tensors, std::size_t count) const {
  if (count != declared_.size()) {
    refuse("the call has ", count, " ", argument_, " and needs ", declared_.size(),
           ". Give one for each of [", quoted_names(declared_), "].");
  }
  array_argument(tensors, count, argument_);
}

std::size_t PortList::position_of(std::string_view name) const {
  const auto found = std::ranges::find(declared_, name, &TensorInfo::name);
  if (found == declared_.end()) {
    refuse("`", argument_, "` has a tensor named ", quote(name), ". Name one of [",
           quoted_names(declared_), "].");
  }
  return found - declared_.begin();
}

std::span<Tensor> PortList::borrow_in_order(const recurra_tensor* tensors, std::size_t count,
                                            std::span<Tensor> ordered) const {
  check_array(tensors, count);
  std::ranges::fill(ordered, Tensor());
  for (std::size_t index = 0; index < count; ++index) {
    const recurra_tensor& tensor = tensors[index];
    const std::size_t position = tensor.name == nullptr ? index : position_of(tensor.name);
    const std::string& name = declared_[position].name;
    if (ordered[position].defined()) {
      refuse("`", argument_, "` has ", quote(name), " twice. Give it once.");
    }
    if (tensor.dtype == 0 && declared_[position].is_optional) continue;
    ordered[position] = borrow_as(tensor, argument_, name.c_str());
  }
  return ordered;
}

void PortList::describe(std::span<const Tensor> tensors, recurra_tensor* descriptions) const {
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    descriptions[index] = description_of(declared_[index].name, tensors[index]);
  }
}

}  // namespace recurra::c

void recurra_tensors_free(const recurra_tensors* tensors) {
  delete static_cast<const recurra::c::OwnedTensors*>(tensors);
}
