#include "ops/conv/fold_frames.h"

#include "base/parallel.h"
#include "kernels/frames.h"
#include "kernels/isa.h"
#include "ops/conv/registry.h"
#include "ops/window/window.h"

namespace recurra {
namespace {

class FoldFrames final : public Op {
 public:
  explicit FoldFrames(AttributeReader& attributes)
      : window_(attributes), signs_(attributes.require<std::vector<double>>("signs")) {
    const auto& kernel = window_.kernel_shape();
    pairs_ = {kernel.size() == 1 ? kernel[0] : 0, attributes.flag("skipped") ? 1 : 0};
    if (pairs_.taps < FramePairs::kLeastTaps || signs_.empty()) {
      fail("the window is too short to fold, or has no signs. Use Conv.");
    }
  }

  void plan(PlanContext& ctx) const override {
    Operand x = ctx.view(0);
    Window window = window_.slide(x.shape, window_.kernel_shape());
    if (x.shape[1] != 1 || x.dtype != DType::kFloat32 || window[0].dilation != 1) {
      fail("X is ", x.dtype, " of shape ", x.shape,
           " but W expects 1 channel of float32. Feed 1 channel, on axis 1.");
    }
    const int64_t frames = window[0].output;
    const Operand y =
        ctx.allocate(x.dtype, {x.shape[0], frames, std::ssize(signs_) * pairs_.length()});
    ctx.set_output(0, y.swapped(1, 2));
    if (y.elements() == 0) return;
    x = store_padding(ctx, x, window, 0, false);
    if (x.strides[2] != 1) x = ctx.dense(x);
    const int threads =
        useful_threads(ctx.settings().threads, 4 * static_cast<double>(y.elements()));
    ctx.step({x}, {y},
             [=, this, batch = x.shape[0], batch_stride = x.strides[0], hop = window[0].stride,
              size = y.shape[2]](const StepArgs& args) {
               parallel_ranges(threads, batch * frames, 1, [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   fold(args.in<float>(0) + i / frames * batch_stride + i % frames * hop,
                        args.out<float>(0) + i * size);
                 }
               });
             });
  }

  int follow_axis(const AxisQuery& query) const override { return keep_if(query.axis == 0, 0); }

 private:
  void fold(const float* frame, float* to) const {
    for (const double sign : signs_) {
      kernels_->fold(frame + pairs_.skipped, frame + pairs_.taps - 1, static_cast<float>(sign),
                     pairs_.pairs(), to);
      if (pairs_.skipped != 0) to[pairs_.pairs()] = frame[0];
      to += pairs_.length();
    }
  }

  const FrameKernels* kernels_ = &kernels<FrameKernels>();
  WindowAttributes window_;
  std::vector<double> signs_;
  FramePairs pairs_{};
};

}  // namespace

void add_fold_frames_ops(OpTable& table) {
  table.push_back({.type = "FoldFrames",
                   .make = make<FoldFrames>,
                   .kind = OpKind::kOther,
                   .roles = {InputRole::kData},
                   .internal = true});
}

}  // namespace recurra
