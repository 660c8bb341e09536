#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// Hands a node's attributes to its op's constructor, and notes which were read: one that no op
/// reads is an error, never dropped. T is one of Attribute's types.
class AttributeReader {
 public:
  explicit AttributeReader(const Node& node) : node_(&node) {}

  const Node& node() const { return *node_; }
  int opset() const { return node_->opset; }

  /// Throws if the attribute has another type.
  template <class T>
  std::optional<T> find(std::string_view name);
  template <class T>
  T get(std::string_view name, T fallback) {
    return find<T>(name).value_or(std::move(fallback));
  }
  template <class T>
  T require(std::string_view name) {
    if (auto value = find<T>(name)) return *std::move(value);
    fail("the attribute ", name, " is missing. Export the model again.");
  }
  /// An integer attribute that must be 0 or 1.
  bool flag(std::string_view name, bool fallback = false);
  /// Accepts an attribute that cannot change a result.
  void ignore(std::string_view name) { take(name); }

  /// Throws if any attribute was not read.
  void finish() const;

 private:
  const Attribute* take(std::string_view name);

  const Node* node_;
  std::vector<const Attribute*> read_;
};

}  // namespace recurra
