#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "plan/plan.h"

namespace recurra {

/// Collects the buffers and steps of one plan; it knows nothing of graphs.
class PlanBuilder final : public StepContext {
 public:
  PlanBuilder(const Program& program, int32_t arena_region);

  const Program& program() const { return *program_; }
  const Settings& settings() const override { return settings_; }
  /// For a plan that several threads run at once.
  void use_one_thread() { use_threads(1); }
  void use_threads(int threads) { settings_.threads = threads; }

  /// In place of a band, for steps that work on all rows.
  static constexpr int kWhole = -1;
  /// Makes the plan one of phases, with this many bands, which share the threads.
  void use_bands(int bands);
  /// Says where the next steps belong. They must come in the order of phases, then of bands.
  void enter(int phase, int band);

  /// While one lives with `fold` set, new buffers are constants and new steps run at once.
  class Folding {
   public:
    Folding(PlanBuilder& builder, bool fold)
        : builder_(&builder), outer_(std::exchange(builder.folding_, fold)) {}
    ~Folding() { builder_->folding_ = outer_; }
    Folding(const Folding&) = delete;
    Folding& operator=(const Folding&) = delete;

   private:
    PlanBuilder* builder_;
    bool outer_;
  };

  /// The node that the next steps are for.
  Origin origin;

  /// A dense tensor that fills a region; absent if the type is undefined.
  Operand region(int32_t index, const TensorType& type);
  Operand constant(const Tensor& tensor, Buffer::Kind kind = Buffer::Kind::kConstant);
  bool is_known(const Operand& operand) const override;
  /// Throws if a tensor like this passes Limits::max_tensor_bytes.
  int64_t checked_bytes(DType dtype, const Shape& shape) const;

  Tensor known(const Operand& operand);
  Operand allocate(DType dtype, const Shape& shape) override;
  /// Bytes that hold many tensors, to which the limit on one tensor does not apply.
  Operand allocate_scratch(int64_t bytes) {
    return add_buffer({.bytes = bytes}, DType::kUint8, {bytes});
  }
  void step(Operands reads, Operands writes, StepFunction function) override;
  void add(Task task) override;
  void copy(const Operand& from, const Operand& to) override {
    add_copy(from, to, Sharing::kNever);
  }
  void place(const Operand& from, const Operand& to) override {
    add_copy(from, to, Sharing::kAlways);
  }
  Operand mutable_copy(const Operand& from) override;
  Operand dense(const Operand& operand) override;
  Operand cast(const Operand& operand, DType dtype) override;
  Operand derive(std::string_view key, Operands sources, FunctionRef<Operand()> build) override;
  /// Keeps alive something that steps may point at.
  void keep(std::shared_ptr<const void> object) { plan_->kept.push_back(std::move(object)); }

  /// From now on, collects tasks rather than steps.
  void start_recording() { recording_ = true; }
  /// Ends that, and gives them.
  std::vector<Task> take_tasks();
  /// As `add`, for a task that was recorded: its steps and its errors belong to its own node.
  void replay(Task task);
  int32_t buffer_count() const { return static_cast<int32_t>(buffers_.size()); }
  Buffer& buffer(int32_t index) { return buffers_[index]; }
  /// Undefined unless the buffer is known.
  Tensor storage_of(int32_t buffer) const;

  /// Starts from the buffers that an earlier plan left, under the same numbers.
  void adopt(const Suspension& suspension);
  /// Drops the steps that `results` do not need, lays out the arena, and gives the plan.
  std::unique_ptr<Plan> finish(Operands results);
  /// After `finish`: where a result lies, and its buffer as a later plan must see it.
  Location locate(const Operand& operand) const;
  Buffer export_buffer(int32_t buffer, std::vector<Tensor>& storage) const;

 private:
  using Sharing = Task::Copy::Sharing;
  struct Use {
    int32_t buffer;
    int64_t offset_bytes;
  };
  struct Draft {
    StepFunction function;
    Origin origin;
    /// Into `uses_`.
    std::uint32_t reads = 0;
    std::uint32_t writes = 0;
    std::uint32_t end = 0;
    /// Into `copies_`, for a copy. Its function is made last, as many copies vanish.
    int32_t copy = -1;
    int32_t phase = 0;
    int32_t band = kWhole;
    bool live = true;
    Shape output_shape;
  };
  struct Copy {
    Operand from;
    Operand to;
    Sharing sharing;
  };
  /// A buffer's steps, and the buffer that it lies inside, if any.
  struct Extent {
    int first_step = -1;
    int last_step = -1;
    /// The band that has it to itself, if any.
    int32_t band = kWhole;
    int32_t host = -1;
    int64_t offset_in_host_bytes = 0;
  };

  Operand add_buffer(const Buffer& buffer, DType dtype, const Shape& shape);
  void add_copy(const Operand& from, const Operand& to, Sharing sharing);
  Draft* add_draft(Operands reads, Operands writes);
  void run_now(Operands reads, Operands writes, const StepFunction& function) const;

  // The stages of `finish`, in plan_layout.cpp.
  void drop_dead_steps(Operands results);
  std::vector<Extent> measure_extents(Operands results) const;
  void merge_copies(std::vector<Extent>& extents);
  void cover_phases(Extent& extent) const;
  void place_buffers(std::vector<Extent>& extents);
  void emit_steps();

  const Program* program_;
  Settings settings_;
  std::unique_ptr<Plan> plan_;
  std::vector<Buffer> buffers_;
  std::vector<Tensor> storage_;
  std::vector<Draft> drafts_;
  std::vector<Use> uses_;
  std::vector<Copy> copies_;
  std::vector<Task> tasks_;
  int bands_ = 0;
  int phase_ = 0;
  int band_ = kWhole;
  bool folding_ = false;
  bool recording_ = false;
};

}  // namespace recurra
