#include "ops/training/dropout.h"

#include <random>
#include <string_view>

#include "ops/arguments.h"
#include "ops/math/split_work.h"
#include "ops/training/registry.h"

namespace recurra {
namespace {

using std::uint32_t;
using std::uint64_t;

/// The engine's own attribute: what an omitted `training_mode` input means.
constexpr const char* kTraining = "recurra_training";
/// The multiply-adds that take as long as masking one element.
constexpr double kMaskWork = 16;

/// Tells apart the nodes that have no seed: by their names, or for lack of one, by their outputs.
uint64_t default_seed(const Node& node) {
  uint64_t key = node.name.empty() ? mix_key(0, node.output(0)) : 0;
  for (const char c : node.name) key = mix_key(key, static_cast<unsigned char>(c));
  return key;
}

struct MaskSource {
  uint64_t seed;
  bool has_own_seed;

  /// `pairs` shares out the elements, two at a time.
  void fill(uint64_t random_key, double ratio, bool* keep, int64_t count,
            const math::SplitWork& pairs) const {
    if (has_own_seed && random_key == 0) {
      // Outside training, a seed means the sequence that ONNX's reference implementation draws.
      std::mt19937 generator(static_cast<uint32_t>(seed));
      for (int64_t i = 0; i < count; ++i) {
        const uint64_t high = generator() >> 5;
        keep[i] = static_cast<double>(high << 26 | generator() >> 6) * 0x1p-53 >= ratio;
      }
      return;
    }
    const uint64_t key = mix_key(random_key, seed);
    const auto threshold = static_cast<uint32_t>(ratio * 0x1p32);
    pairs.run([=](int64_t begin, int64_t end) {
      for (int64_t i = 2 * begin; i < 2 * end; i += 2) {
        const uint64_t bits = mix_key(key, i);
        keep[i] = static_cast<uint32_t>(bits) >= threshold;
        if (i + 1 < count) keep[i + 1] = (bits >> 32) >= threshold;
      }
    });
  }
};

/// Reads the input, the mask and the scale.
template <class T>
void apply_mask(const StepArgs& args, int64_t begin, int64_t end) {
  const T* x = args.in<T>(0);
  const auto* keep = args.in<std::uint8_t>(1);
  // A table, as a branch on a random mask would be mispredicted half of the time.
  const T factors[2] = {0, static_cast<T>(*args.in<double>(2))};
  T* y = args.out<T>(0);
  for (int64_t i = begin; i < end; ++i) y[i] = x[i] * factors[keep[i]];
}

Operand plan_masked(PlanContext& ctx, const Operand& x, const Operand& keep, const Operand& scale) {
  const Operand y = ctx.allocate(x.dtype, x.shape);
  const auto loop = x.dtype == DType::kFloat32 ? apply_mask<float> : apply_mask<double>;
  ctx.step({ctx.dense(x), ctx.dense(keep), scale}, {y},
           [loop, work = math::SplitWork(ctx, x.elements(), kMaskWork)](const StepArgs& args) {
             work.run([&](int64_t begin, int64_t end) { loop(args, begin, end); });
           });
  return y;
}

class Dropout final : public Op {
 public:
  explicit Dropout(AttributeReader& attributes)
      : opset_(attributes.opset()), training_(attributes.flag(kTraining)) {
    const auto seed = attributes.find<int64_t>("seed");
    source_ = {seed ? static_cast<uint64_t>(*seed) : default_seed(attributes.node()),
               seed.has_value()};
    if (opset_ < 12) ratio_ = attributes.get("ratio", ratio_);
  }

  void plan(PlanContext& ctx) const override {
    const Operand x = ctx.view(0);
    const Operand ratio = scalar_input(ctx, 1, DType::kFloat64, ratio_);
    const Operand training = scalar_input(ctx, 2, DType::kBool, training_ ? 1 : 0);
    Operand keep = ctx.full(1, DType::kBool, x.shape);
    Operand scale = ctx.scalar(1, DType::kFloat64);
    if (known_to_be(ctx, training, 0) || known_to_be(ctx, ratio, 0)) {
      ctx.set_output(0, x);
    } else {
      if (!is_float(x.dtype)) fail(ctx.input_name(0), " is ", x.dtype, ". Cast it to a float.");
      keep = ctx.allocate(DType::kBool, x.shape);
      scale = ctx.allocate(DType::kFloat64, {});
      plan_mask(ctx, x, ratio, training, keep, scale);
      ctx.set_output(0, plan_masked(ctx, x, keep, scale));
    }
    if (ctx.wants_output(1)) {
      ctx.set_output(1, opset_ < 10 ? ctx.cast(keep, x.dtype) : keep);
    }
    ctx.set_output(kSavedMask, keep);
    ctx.set_output(kSavedScale, scale);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Operand dy = gradients.of_output(0);
    if (!dy) return;
    const Operand scale = gradients.output(kSavedScale);
    gradients.set(0, known_to_be(ctx, scale, 1)
                         ? dy
                         : plan_masked(ctx, dy, gradients.output(kSavedMask), scale));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == 0, query.axis);
  }

 private:
  static constexpr int kSavedMask = 2;
  static constexpr int kSavedScale = 3;

  static Operand scalar_input(PlanContext& ctx, int index, DType dtype, double fallback) {
    if (!ctx.has_input(index)) return ctx.scalar(fallback, dtype);
    const Operand given = scalar_view(ctx, index);
    const Tensor known = ctx.known(given);
    return known.defined() ? ctx.scalar(to_doubles(known)[0], dtype) : ctx.cast(given, dtype);
  }

  static bool known_to_be(PlanContext& ctx, const Operand& scalar, double number) {
    const Tensor known = ctx.known(scalar);
    return known.defined() && to_doubles(known)[0] == number;
  }

  void plan_mask(PlanContext& ctx, const Operand& x, const Operand& ratio, const Operand& training,
                 const Operand& keep, const Operand& scale) const {
    // x is named so that the step is not taken for one of constants, and run while planning.
    ctx.step({ratio, training, x}, {keep, scale},
             [source = source_, count = x.elements(),
              pairs = math::SplitWork(ctx, ceil_div(x.elements(), 2), 4 * kMaskWork)](
                 const StepArgs& args) {
               const double dropped = *args.in<std::uint8_t>(1) != 0 ? *args.in<double>(0) : 0;
               if (!(dropped >= 0 && dropped < 1)) {
                 fail("the ratio is ", dropped, ". Make it at least 0 and below 1.");
               }
               source.fill(args.call().random_key, dropped, args.out<bool>(0), count, pairs);
               *args.out<double>(1) = 1 / (1 - dropped);
             });
  }

  int opset_;
  bool training_;
  double ratio_ = 0.5;
  MaskSource source_ = {};
};

/// Gives whether the graph has any Dropout. `count` numbers the nodes that lack a seed.
bool activate(Graph& graph, uint64_t& count) {
  bool found = false;
  for (Node& node : graph.nodes) {
    if (node.is("Dropout")) {
      found = true;
      node.attributes[kTraining] = int64_t{1};
      node.attributes.try_emplace("seed", static_cast<int64_t>(mix_key(0, count++)));
    }
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<Subgraph>(&attribute);
      if (subgraph == nullptr) continue;
      Graph body = **subgraph;
      if (!activate(body, count)) continue;
      found = true;
      *subgraph = std::make_shared<const Graph>(std::move(body));
    }
  }
  return found;
}

}  // namespace

void activate_dropout(Graph& graph) {
  uint64_t count = 0;
  activate(graph, count);
}

void add_dropout_ops(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "Dropout",
                   .make = make<Dropout>,
                   .kind = OpKind::kOther,
                   .roles = {kData, kSetting},
                   .max_inputs = 3,
                   .max_outputs = 2,
                   .gradients = kFirstInput,
                   .saved_outputs = 2,
                   .random = true});
}

}  // namespace recurra
