#include "ops/attribute_reader.h"

#include <algorithm>

namespace recurra {
namespace {

constexpr const char* kKinds[] = {"an integer",         "a float",          "a string",
                                  "a list of integers", "a list of floats", "a list of strings",
                                  "a tensor",           "a graph"};

bool is_empty_list(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (requires { typename T::allocator_type; } && !std::is_same_v<T, std::string>) {
          return value.empty();
        }
        return false;
      },
      attribute);
}

}  // namespace

const Attribute* AttributeReader::take(std::string_view name) {
  const auto found = node_->attributes.find(name);
  return found == node_->attributes.end() ? nullptr : read_.emplace_back(&found->second);
}

template <class T>
std::optional<T> AttributeReader::find(std::string_view name) {
  const Attribute* attribute = take(name);
  if (attribute == nullptr) return std::nullopt;
  if (const T* value = std::get_if<T>(attribute)) return *value;
  const Attribute wanted{T{}};
  // Writers cannot tell what an empty list is a list of.
  if (is_empty_list(*attribute) && is_empty_list(wanted)) return T{};
  fail("the attribute ", name, " is ", kKinds[attribute->index()], ". Make it ",
       kKinds[wanted.index()], ".");
}

template std::optional<int64_t> AttributeReader::find(std::string_view);
template std::optional<double> AttributeReader::find(std::string_view);
template std::optional<std::string> AttributeReader::find(std::string_view);
template std::optional<std::vector<int64_t>> AttributeReader::find(std::string_view);
template std::optional<std::vector<double>> AttributeReader::find(std::string_view);
template std::optional<std::vector<std::string>> AttributeReader::find(std::string_view);
template std::optional<Tensor> AttributeReader::find(std::string_view);
template std::optional<Subgraph> AttributeReader::find(std::string_view);

bool AttributeReader::flag(std::string_view name, bool fallback) {
  const auto value = get<int64_t>(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) fail("the attribute ", name, " is ", value, ". Make it 0 or 1.");
  return value == 1;
}

void AttributeReader::finish() const {
  for (const auto& [name, attribute] : node_->attributes) {
    if (std::ranges::find(read_, &attribute) == read_.end()) {
      fail("the attribute ", quote(name), " is not one that this op takes at opset ", opset(),
           ". Remove it, or export the model again.");
    }
  }
}

}  // namespace recurra
