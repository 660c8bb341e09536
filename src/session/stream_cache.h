#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "base/locks.h"

namespace recurra {

class StreamProgram;

/// The programs that a session's streams share. It keeps the most recently used few.
class StreamCache {
 public:
  using Entry = std::shared_ptr<const StreamProgram>;

  /// The entry under `key`, which `make` supplies if there is none.
  Entry get(const std::string& key, const std::function<Entry()>& make);

 private:
  Mutex mutex_;
  std::list<std::pair<std::string, Entry>> entries_;
};

}  // namespace recurra
