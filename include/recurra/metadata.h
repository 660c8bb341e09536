#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace recurra {

/// What a model's file says about it.
struct Metadata {
  std::string producer_name;
  std::string domain;
  std::int64_t version = 0;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  /// The file's own entries, such as an alphabet or a sample rate.
  std::map<std::string, std::string> custom;
  /// The inputs that have an initializer as their default. A Session takes them for constants.
  std::vector<std::string> default_inputs;
  /// Empty unless the file leaves open something that results depend on. It then says what was
  /// assumed, for you to pass on as a warning.
  std::string guess;
};

}  // namespace recurra
