#pragma once

// Tensors and their declarations, between the forms of C and C++.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "recurra/c_api.h"
#include "recurra/session.h"

namespace recurra::c {

/// Checks a caller's tensor, and refers to its memory. `argument` is its name in the header.
Tensor borrow(const recurra_tensor& tensor, std::string_view argument);
/// The same for tensors that must all have names.
Feeds borrow_named(const recurra_tensor* tensors, std::size_t count, std::string_view argument);

/// For the caller to free. The result shares the elements.
const recurra_tensors* hand_over(const Feeds& tensors);
const recurra_tensors* hand_over(std::span<const TensorInfo> declared, std::vector<Tensor> tensors);

/// The inputs or the outputs of a model.
class PortList {
 public:
  /// `argument` is "inputs" or "outputs".
  PortList(std::vector<TensorInfo> declared, std::string_view argument);
  PortList(const PortList&) = delete;
  PortList& operator=(const PortList&) = delete;

  std::span<const TensorInfo> declared() const { return declared_; }
  std::span<const recurra_port> ports() const { return ports_; }

  /// Borrows the caller's tensors, one for each port, into `ordered`, which has as many places.
  std::span<Tensor> borrow_in_order(const recurra_tensor* tensors, std::size_t count,
                                    std::span<Tensor> ordered) const;
  /// Checks an array of the caller's that has an element for each port.
  void check_array(const recurra_tensor* tensors, std::size_t count) const;
  /// Fills in such an array.
  void describe(std::span<const Tensor> tensors, recurra_tensor* descriptions) const;

 private:
  std::size_t position_of(std::string_view name) const;

  std::vector<TensorInfo> declared_;
  std::string_view argument_;
  std::vector<std::int64_t> sizes_;
  std::vector<const char*> axis_names_;
  std::vector<recurra_port> ports_;
};

struct Ports {
  Ports(std::vector<TensorInfo> declared_inputs, std::vector<TensorInfo> declared_outputs)
      : inputs(std::move(declared_inputs), "inputs"),
        outputs(std::move(declared_outputs), "outputs") {}

  PortList inputs;
  PortList outputs;
  recurra_ports both = {inputs.ports().data(), inputs.ports().size(), outputs.ports().data(),
                        outputs.ports().size()};
};

}  // namespace recurra::c
