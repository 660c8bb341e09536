#include "passes/loops/forms/counting.h"

#include <algorithm>
#include <cmath>

namespace recurra::forms {
namespace {

// Patterns are short. These keep a hostile file from a deep stack, or from overflow.
constexpr int kDeepestPattern = 48;
constexpr std::size_t kMostUnknowns = 8;
constexpr int64_t kLargestCount = int64_t{1} << 40;

bool is_index_type(DType dtype) { return dtype == DType::kInt64 || dtype == DType::kInt32; }

DType cast_target(const Node& cast) {
  const int64_t to = int_attribute(cast, "to", 0);
  return to > 0 && to <= static_cast<int>(DType::kUint64) ? static_cast<DType>(to)
                                                          : DType::kUndefined;
}

bool is_one_zero(const Editor& editor, ValueId value) {
  const Tensor* tensor = editor.constant(value);
  return tensor != nullptr && tensor->elements() == 1 && tensor->shape().rank() <= 1 &&
         to_doubles(*tensor)[0] == 0;
}

// The input of which the node's output is a copy, or kNoValue.
ValueId copied_input(const Editor& editor, const Node& node) {
  if (node.is("Identity")) return node.input(0);
  if (node.is("Slice")) {
    const auto all = [&](std::string_view name, int input, auto test) {
      const std::optional<Ints> numbers = editor.list(node, name, input);
      return numbers && std::ranges::all_of(*numbers, test);
    };
    const bool takes_all = all("starts", 1, [](int64_t start) { return start == 0; }) &&
                           all("ends", 2, [](int64_t end) { return end >= kNoEnd; }) &&
                           all("steps", 4, [](int64_t step) { return step == 1; });
    return takes_all ? node.input(0) : kNoValue;
  }
  if (!node.is("Squeeze")) return kNoValue;
  // Paddle copies a tensor by adding zero to it.
  ValueId wide = node.input(0);
  if (const Node* sum = editor.made_by(wide, "Add"); sum && is_one_zero(editor, sum->input(1)))
    wide = sum->input(0);
  const Node* widen = editor.made_by(wide, "Unsqueeze");
  const std::optional<Ints> axes = editor.list(node, "axes", 1);
  return widen != nullptr && axes && !axes->empty() && axes == editor.list(*widen, "axes", 1)
             ? widen->input(0)
             : kNoValue;
}

std::optional<Count> constant_count(const Tensor& tensor) {
  if (tensor.elements() != 1) return std::nullopt;
  const double number = to_doubles(tensor)[0];
  if (number != std::floor(number)) return std::nullopt;
  constexpr auto kLargest = static_cast<double>(kLargestCount) / 2;
  return Count{.constant = static_cast<int64_t>(std::clamp(number, -kLargest, kLargest)),
               .dtype = tensor.dtype(),
               .rank = tensor.shape().rank()};
}

}  // namespace

int64_t Count::factor_of(ValueId value) const {
  const auto found = factors.find({value, kItself});
  return found == factors.end() ? 0 : found->second;
}

Count Count::without(ValueId value) const {
  Count rest = *this;
  rest.factors.erase({value, kItself});
  return rest;
}

std::optional<Count> Count::plus(const Count& other, int64_t times) const {
  Count sum = *this;
  const auto add = [&](int64_t& to, int64_t number) {
    int64_t product = 0;
    return !__builtin_mul_overflow(number, times, &product) &&
           !__builtin_add_overflow(to, product, &to) && to < kLargestCount && to > -kLargestCount;
  };
  if (!add(sum.constant, other.constant)) return std::nullopt;
  for (const auto& [unknown, factor] : other.factors) {
    if (!add(sum.factors[unknown], factor)) return std::nullopt;
  }
  std::erase_if(sum.factors, [](const auto& entry) { return entry.second == 0; });
  if (sum.factors.size() > kMostUnknowns) return std::nullopt;
  if (sum.dtype == DType::kUndefined) sum.dtype = other.dtype;
  sum.rank = rank < 0 || other.rank < 0 ? -1 : std::max(rank, other.rank);
  sum.is_whole = (is_whole && other.is_whole) || is_integer(sum.dtype);
  return sum;
}

std::optional<int64_t> Count::excess_over(const Count& other) const {
  return factors == other.factors ? std::optional(constant - other.constant) : std::nullopt;
}

ValueId original_of(const Editor& editor, ValueId value) {
  for (int depth = 0; depth < kDeepestPattern; ++depth) {
    const Node* node = editor.producer(value);
    const ValueId input = node != nullptr ? copied_input(editor, *node) : kNoValue;
    if (input == kNoValue) break;
    value = input;
  }
  return value;
}

void Counting::assume(ValueId value, const Count& count) {
  assumed_[value] = count;
  forget();
}

Count Counting::unknown(ValueId value) const {
  Count count{.factors = {{{value, Count::kItself}, 1}}};
  const Node* node = editor_->producer(value);
  if (const Tensor* tensor = editor_->constant(value)) {
    count.dtype = tensor->dtype();
  } else if (node != nullptr && node->is("Cast")) {
    count.dtype = cast_target(*node);
  } else if (node != nullptr && node->is("Size")) {
    count = {.factors = count.factors, .dtype = DType::kInt64, .rank = 0};
  } else if (node == nullptr && value != kNoValue) {
    const Value& input = editor_->graph().values[value];
    count.dtype = input.declared_dtype;
    const auto is_one = [](const DeclaredDim& dim) { return dim.size == 1; };
    if (input.declared_shape && std::ranges::all_of(*input.declared_shape, is_one))
      count.rank = static_cast<int>(input.declared_shape->size());
  }
  count.is_whole = is_integer(count.dtype);
  return count;
}

Count Counting::of(ValueId value, int depth) {
  value = original_of(*editor_, value);
  for (const auto* known : {&assumed_, &found_}) {
    if (const auto found = known->find(value); found != known->end()) return found->second;
  }
  std::optional<Count> count;
  if (const Tensor* tensor = editor_->constant(value)) {
    count = constant_count(*tensor);
  } else if (const Node* node = editor_->producer(value); node && depth < kDeepestPattern) {
    count = take_apart(*node, depth + 1);
  }
  // Narrower numbers wrap or round within the reach of a loop.
  if (count && count->dtype != DType::kUndefined && recurra::size_of(count->dtype) < 4)
    count.reset();
  return found_[value] = count ? *count : unknown(value);
}

std::optional<Count> Counting::take_apart(const Node& node, int depth) {
  if (node.is("Gather") || node.is("Slice") || node.is("Shape")) return picked_size(node, depth);
  if (!node.domain.empty() || node.input(0) == kNoValue) return std::nullopt;
  const auto input = [&](int index) { return of(node.input(index), depth); };
  if (node.is("Add")) return input(0).plus(input(1));
  if (node.is("Sub")) return input(0).plus(input(1), -1);
  if (node.is("Neg")) return Count{.rank = 0}.plus(input(0), -1);
  if (node.is("Mul")) {
    Count a = input(0);
    Count b = input(1);
    if (!a.factors.empty()) std::swap(a, b);
    if (!a.factors.empty()) return std::nullopt;
    return Count{.dtype = a.dtype, .rank = a.rank}.plus(b, a.constant);
  }
  if (node.is("Cast")) {
    Count count = input(0);
    count.dtype = cast_target(node);
    const bool holds_it = is_index_type(count.dtype) || is_float(count.dtype);
    return count.is_whole && holds_it ? std::optional(count) : std::nullopt;
  }
  const bool is_reshape = node.is("Reshape");
  if (!is_reshape && !node.is("Squeeze") && !node.is("Unsqueeze")) return std::nullopt;
  const std::optional<Ints> list = editor_->list(node, is_reshape ? "shape" : "axes", 1);
  if (!list || list->size() > Shape::kMaxRank) return std::nullopt;
  Count count = input(0);
  const auto listed = static_cast<int>(list->size());
  if (is_reshape && (count.rank >= 0 || std::ranges::count(*list, 1) == listed)) {
    count.rank = listed;
  } else if (is_reshape) {
    return std::nullopt;
  } else if (count.rank >= 0) {
    count.rank = node.is("Unsqueeze") ? count.rank + listed : listed == 0 ? 0 : count.rank - listed;
  }
  return count;
}

// One element of a Shape.
std::optional<Count> Counting::picked_size(const Node& node, int depth) {
  const Node* shape = &node;
  Count count{.dtype = DType::kInt64, .rank = 1};
  int64_t start = int_attribute(node, "start", 0);
  int64_t end = int_attribute(node, "end", kNoEnd);
  if (!node.is("Shape")) {
    ValueId sizes = node.input(0);
    if (const Node* cast = editor_->made_by(sizes, "Cast")) {
      count.dtype = cast_target(*cast);
      sizes = cast->input(0);
    }
    shape = editor_->made_by(sizes, "Shape");
    const auto starts = editor_->list(node, "starts", 1);
    if (shape == nullptr || !is_index_type(count.dtype) || !starts || starts->size() != 1 ||
        int_attribute(*shape, "start", 0) != 0 || shape->attributes.contains("end")) {
      return std::nullopt;
    }
    start = std::clamp((*starts)[0], -kNoEnd, kNoEnd);
    if (node.is("Gather")) {
      const Tensor* index = editor_->constant(node.input(1));
      if (index == nullptr) return std::nullopt;
      count.rank = index->shape().rank();
      end = start == -1 ? kNoEnd : start + 1;
    } else {
      const auto ends = editor_->list(node, "ends", 2);
      const auto steps = editor_->list(node, "steps", 4);
      if (!ends || ends->size() != 1 || (steps != Ints{} && steps != Ints{1})) return std::nullopt;
      end = (*ends)[0];
    }
  }
  if (start >= Shape::kMaxRank || (start == -1 ? end < kNoEnd : end != start + 1))
    return std::nullopt;
  const Count size = size_of(shape->input(0), start, depth);
  count.constant = size.constant;
  count.factors = size.factors;
  return count;
}

Count Counting::size_of(ValueId tensor, int64_t axis, int depth) {
  tensor = original_of(*editor_, tensor);
  const auto place_among = [&](std::size_t rank) {
    const int64_t place = axis < 0 ? axis + static_cast<int64_t>(rank) : axis;
    return place >= 0 && std::cmp_less(place, rank) ? place : -1;
  };
  Count size{.dtype = DType::kInt64, .rank = 0};
  const Node* node = depth < kDeepestPattern ? editor_->producer(tensor) : nullptr;
  if (const Tensor* known = editor_->constant(tensor)) {
    const int64_t place = place_among(known->shape().rank());
    size.constant = place < 0 ? 0 : std::min(known->shape()[place], kLargestCount);
    if (place >= 0) return size;
  } else if (node != nullptr && node->is("Transpose")) {
    const Ints perm = editor_->list(*node, "perm", -1).value_or(Ints{});
    const int64_t place = place_among(perm.size());
    if (place >= 0) return size_of(node->input(0), perm[place], depth + 1);
  }
  size.factors[{tensor, axis}] = 1;
  return size;
}

std::vector<Count> Counting::elements(ValueId value, int depth) {
  std::vector<Count> counts;
  if (const std::optional<Ints> numbers = editor_->ints(value)) {
    if (numbers->size() > Shape::kMaxRank) return {};
    for (const int64_t number : *numbers)
      counts.push_back({.constant = std::clamp(number, -kLargestCount / 2, kLargestCount / 2)});
  } else if (const Count count = of(value, depth); count.rank == 1) {
    counts.push_back(count);
  } else if (const Node* cast = editor_->made_by(value, "Cast");
             cast && depth == 0 && editor_->made_by(cast->input(0), "Concat")) {
    counts = elements(cast->input(0), 1);
  } else if (const Node* joined = editor_->made_by(value, "Concat"); joined && depth < 2) {
    for (const ValueId part : joined->inputs) {
      const std::vector<Count> more = elements(part, 2);
      if (more.empty()) return {};
      counts.insert(counts.end(), more.begin(), more.end());
    }
  }
  return std::ranges::all_of(counts, &Count::is_whole) ? counts : std::vector<Count>{};
}

std::optional<std::vector<Count>> Counting::conditions(ValueId value) {
  std::vector<Count> counts;
  Values waiting{value};
  for (int steps = 0; !waiting.empty(); ++steps) {
    value = original_of(*editor_, waiting.back());
    waiting.pop_back();
    if (const Tensor* known = editor_->constant(value)) {
      if (known->elements() == 1 && to_doubles(*known)[0] == 1) continue;
      return std::nullopt;
    }
    const Node* node = editor_->producer(value);
    if (node == nullptr || steps > kDeepestPattern) return std::nullopt;
    // A truth stays what it is as a number, and with zero added.
    if (node->is("Cast") || (node->is("Add") && is_one_zero(*editor_, node->input(1)))) {
      waiting.push_back(node->input(0));
      continue;
    }
    if (node->is("And")) {
      waiting.insert(waiting.end(), node->inputs.begin(), node->inputs.end());
      continue;
    }
    const bool negated = node->is("Not");
    if (negated) node = editor_->producer(node->input(0));
    if (node == nullptr) return std::nullopt;
    const bool less = node->is("Less") || node->is("LessOrEqual");
    if (!less && !node->is("Greater") && !node->is("GreaterOrEqual")) return std::nullopt;
    const int larger = less != negated ? 1 : 0;
    std::optional<Count> gap = of(node->input(larger)).plus(of(node->input(1 - larger)), -1);
    if (!gap || !gap->is_whole) return std::nullopt;
    if (node->type.ends_with("OrEqual") != negated) ++gap->constant;
    counts.push_back(*gap);
  }
  return counts;
}

ValueId Counting::emit(const Count& count) {
  Editor& editor = *editor_;
  ValueId sum =
      count.constant != 0 || count.factors.empty() ? editor.add_number(count.constant) : kNoValue;
  for (const auto& [unknown, factor] : count.factors) {
    const auto [value, axis] = unknown;
    ValueId term = kNoValue;
    if (axis == Count::kItself) {
      term = editor.add("Cast", {value}, {{"to", static_cast<int64_t>(DType::kInt64)}});
      term = editor.add("Reshape", {term, editor.add_ints({})});
    } else {
      term = editor.add("Gather", {editor.add("Shape", {value}), editor.add_number(axis)});
    }
    if (factor != 1) term = editor.add("Mul", {term, editor.add_number(factor)});
    sum = sum == kNoValue ? term : editor.add("Add", {sum, term});
  }
  return sum;
}

}  // namespace recurra::forms
