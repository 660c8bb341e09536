#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/locks.h"
#include "ops/operand.h"

namespace recurra {

/// Tensors computed from a model's constants, such as packed weights, shared by all its plans.
class DerivedCache {
 public:
  struct Entry {
    Tensor storage;
    /// The result, as a view of `storage`.
    Operand view;
    /// Keys hold the addresses of these, which must therefore stay theirs.
    std::vector<Tensor> sources;
  };
  using Handle = std::shared_ptr<const Entry>;

  /// Null if there is none.
  Handle find(const std::string& key);
  /// Gives the entry that the key ends up with: another thread may have come first.
  Handle insert(const std::string& key, Entry entry);

 private:
  Mutex mutex_;
  std::map<std::string, Handle> entries_;
  int64_t bytes_ = 0;
  int64_t sweep_at_bytes_ = 0;
};

}  // namespace recurra
