#include <algorithm>
#include <array>

#include "ops/arguments.h"
#include "ops/product/contraction.h"
#include "ops/product/registry.h"

namespace recurra {
namespace {

// Stands for "..." in a parsed term.
constexpr char kEllipsis = '.';
// The search for a cheap order takes time in the square of this.
constexpr int kMaxOperands = 256;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// The axes of an ellipsis are labelled 1 to `count`, from the last.
std::string expand(const std::string& term, int count) {
  std::string labels;
  for (const char label : term) {
    if (label != kEllipsis) labels += label;
    for (int axis = count; label == kEllipsis && axis > 0; --axis)
      labels += static_cast<char>(axis);
  }
  return labels;
}

std::string labels_of(const std::string& term, const Shape& shape) {
  return expand(term, shape.rank() + 1 - static_cast<int>(term.size()));
}

class Einsum final : public Op {
 public:
  explicit Einsum(AttributeReader& attributes)
      : equation_(attributes.require<std::string>("equation")) {
    std::string text = equation_;
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow);
    for (std::size_t start = 0; start <= left.size();) {
      const std::size_t end = std::min(left.find(',', start), left.size());
      inputs_.push_back(parse_term(left.substr(start, end - start)));
      start = end + 1;
    }
    if (arrow == std::string::npos) {
      output_ = kEllipsis;
      for (char label = 'A'; label <= 'z'; ++label) {
        if (std::ranges::count(left, label) == 1) output_ += label;
      }
      return;
    }
    output_ = parse_term(text.substr(arrow + 2));
    for (const char label : output_) {
      if (std::ranges::count(output_, label) > 1) refuse("repeats a letter in its output");
      if (label != kEllipsis && left.find(label) == std::string::npos) {
        refuse("has a letter in its output that no input has");
      }
    }
  }

  void plan(PlanContext& ctx) const override {
    const Bound bound = bind(ctx, ctx.input_count());
    ctx.set_output(0, arrange(contract(ctx, bound.terms, bound.output), bound.output));
  }

  // An input's gradient is the contraction with the output's gradient in the input's place.
  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Bound bound = bind(ctx, gradients.input_count());
    for (int index = 0; index < gradients.input_count(); ++index) {
      if (!gradients.wants(index)) continue;
      const Term& own = bound.terms[index];
      std::vector<Term> terms = bound.terms;
      terms[index] = make_term(gradients.of_output(0), bound.output);
      const Operand gradient = arrange(contract(ctx, std::move(terms), own.labels), own.labels)
                                   .broadcast_to(own.operand.shape);
      const Operand input = gradients.input(index);
      if (gradient.elements() == input.elements()) {
        gradients.set(index, ctx.reshape(gradient, input.shape));
        continue;
      }
      const Operand whole = ctx.zeros(input.dtype, input.shape);
      ctx.copy(gradient, make_term(whole, bound.labels[index]).operand);
      gradients.set(index, whole);
    }
  }

  int follow_axis(const AxisQuery& query) const override {
    const std::string labels = labels_of(inputs_[query.input], query.from());
    const std::size_t found = labels_of(output_, query.to()).find(labels.at(query.axis));
    return keep_if(
        found != std::string::npos && std::ranges::count(labels, labels[query.axis]) == 1,
        static_cast<int>(found));
  }

  // With more than two factors, the work depends on the order.
  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    if (inputs_.size() != 2) {
      return inputs_.size() == 1 ? std::optional(std::vector<ProductWork>{}) : std::nullopt;
    }
    const std::string kept = labels_of(output_, node.output(0).shape);
    const std::string left = labels_of(inputs_[0], node.input(0).shape);
    const std::string right = labels_of(inputs_[1], node.input(1).shape);
    double depth = 1;
    for (std::size_t axis = 0; axis < left.size(); ++axis) {
      const char label = left[axis];
      if (left.find(label) == axis && right.find(label) != std::string::npos &&
          kept.find(label) == std::string::npos) {
        depth *= static_cast<double>(node.input(0).shape.begin()[axis]);
      }
    }
    return one_product(node, node.output(0).shape, depth);
  }

 private:
  struct Bound {
    std::vector<std::string> labels;
    std::vector<Term> terms;
    std::string output;
  };

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail("the equation ", quote(equation_), " ", parts..., ". Mend the equation or the inputs.");
  }

  std::string parse_term(std::string term) const {
    const std::size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    if (!std::ranges::all_of(term, is_letter)) {
      refuse("has a term that is not letters and at most one ellipsis");
    }
    if (term.size() > Shape::kMaxRank) refuse("has a term of over ", Shape::kMaxRank, " letters");
    if (dots != std::string::npos) term.insert(dots, 1, kEllipsis);
    return term;
  }

  Bound bind(PlanContext& ctx, int count) const {
    if (count != std::ssize(inputs_))
      refuse("has ", inputs_.size(), " terms for ", count, " inputs");
    Bound bound;
    int ellipsis_rank = 0;
    std::array<int64_t, 128> sizes{};
    sizes.fill(1);
    for (int index = 0; index < count; ++index) {
      const Operand input = ctx.view(index);
      if (!input) refuse("lacks input ", index);
      require_same_dtype(ctx.view(0).dtype, input.dtype);
      const int spare = input.rank() + 1 - static_cast<int>(inputs_[index].size());
      const std::string labels = labels_of(inputs_[index], input.shape);
      if (std::ssize(labels) != input.rank()) {
        refuse("does not fit input ", index, ", of shape ", input.shape);
      }
      if (inputs_[index].find(kEllipsis) != std::string::npos) {
        ellipsis_rank = std::max(ellipsis_rank, spare);
      }
      for (int axis = 0; axis < input.rank(); ++axis) {
        int64_t& size = sizes[static_cast<unsigned char>(labels[axis])];
        const int64_t own = input.shape[axis];
        if (size == 1) size = own;
        if ((own != size && own != 1) ||
            own != input.shape[static_cast<int64_t>(labels.find(labels[axis]))]) {
          refuse("gives one letter to axes of different sizes: see axis ", axis, " of input ",
                 index, ", of shape ", input.shape);
        }
      }
      bound.terms.push_back(make_term(input, labels));
      bound.labels.push_back(labels);
    }
    bound.output = expand(output_, ellipsis_rank);
    return bound;
  }

  std::string equation_;
  std::vector<std::string> inputs_;
  std::string output_;
};

}  // namespace

void add_einsum_ops(OpTable& table) {
  table.push_back({.type = "Einsum",
                   .make = make<Einsum>,
                   .kind = OpKind::kProduct,
                   .roles = {InputRole::kFactor},
                   .max_inputs = kMaxOperands,
                   .gradients = kAllInputs});
}

}  // namespace recurra
