// Noise: random floats in the type and shape of its input, new in each training step.
//
// Attributes  normal  1 for the standard normal distribution, 0 for the uniform one on [0, 1)
//             seed    tells the nodes of a graph apart

#include <cmath>
#include <limits>
#include <numbers>

#include "ops/training/dropout.h"
#include "ops/training/registry.h"

namespace recurra {
namespace {

/// Has no more bits than T, so that it never rounds up to 1.
template <class T>
T unit_interval(std::uint64_t bits) {
  constexpr int kBits = std::numeric_limits<T>::digits;
  return static_cast<T>(bits >> (64 - kBits)) / static_cast<T>(std::uint64_t{1} << kBits);
}

template <class T>
void fill_with_noise(std::uint64_t key, bool normal, T* out, int64_t count) {
  if (!normal) {
    for (int64_t i = 0; i < count; ++i) out[i] = unit_interval<T>(mix_key(key, i));
    return;
  }
  // Box and Muller's method gives two at a time.
  for (int64_t i = 0; i < count; i += 2) {
    const T radius = std::sqrt(-2 * std::log(1 - unit_interval<T>(mix_key(key, i))));
    const T angle = 2 * std::numbers::pi_v<T> * unit_interval<T>(mix_key(key, i + 1));
    out[i] = radius * std::cos(angle);
    if (i + 1 < count) out[i + 1] = radius * std::sin(angle);
  }
}

class Noise final : public Op {
 public:
  explicit Noise(AttributeReader& attributes)
      : normal_(attributes.flag("normal")), seed_(attributes.get<int64_t>("seed", 0)) {}

  void plan(PlanContext& ctx) const override {
    const Operand like = ctx.view(0);
    if (!is_float(like.dtype)) fail(ctx.input_name(0), " is ", like.dtype, ". Cast it to a float.");
    dispatch_float(like.dtype, [&]<class T>() {
      ctx.step({}, {ctx.output(0, like.dtype, like.shape)},
               [normal = normal_, seed = seed_, count = like.elements()](const StepArgs& args) {
                 fill_with_noise(mix_key(args.call().random_key, seed), normal, args.out<T>(0),
                                 count);
               });
    });
  }

  int follow_axis(const AxisQuery& query) const override { return query.axis; }

 private:
  bool normal_;
  std::uint64_t seed_;
};

}  // namespace

void add_noise_ops(OpTable& table) {
  table.push_back({.type = "Noise",
                   .make = make<Noise>,
                   .kind = OpKind::kOther,
                   .roles = {InputRole::kTypeOnly},
                   .random = true,
                   .internal = true});
}

}  // namespace recurra
