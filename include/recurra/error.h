#pragma once

#include <stdexcept>

namespace recurra {

/// The base of all that the engine throws. The message names the place, the cause and the mend.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace recurra
