#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "recurra/optimizer.h"
#include "recurra/options.h"
#include "recurra/session.h"
#include "recurra/tensor.h"

namespace recurra {

/// A loss, with the meaning and defaults of its namesake in torch.nn.functional. An option that the
/// loss does not take must stay at its default.
struct LossOptions {
  /// "mse", "l1", "huber", "quantile", "gaussian_nll", "cross_entropy", "bce", "bce_with_logits" or
  /// "ctc"; or "mean", which takes no target, for a model whose output is its loss.
  std::string name = "mse";
  /// Sum the terms, rather than average them.
  bool sum = false;
  /// cross_entropy and ctc: the output has been through Softmax already.
  bool probabilities = false;

  // cross_entropy
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  std::vector<double> class_weights;

  // ctc
  std::int64_t blank = 0;
  bool zero_infinity = false;
  bool batch_first = false;

  /// huber: the error at which the square gives way to a line.
  double delta = 1;
  /// quantile: one for all elements, or one for each place on the output's last axis, which the
  /// target then lacks.
  std::vector<double> quantiles = {0.5};
  /// bce_with_logits: the weight of positive targets; one, or one for each place on the last axis.
  std::vector<double> pos_weight;

  // gaussian_nll
  /// The tensor that holds the variances. Empty means that the output's last axis holds the means,
  /// then the variances.
  std::string variance;
  /// The model gives the variances' logarithms.
  bool log_variance = false;
  double eps = 1e-6;
  bool full = false;
};

/// One of several losses, whose weighted sum is trained.
struct OutputLoss {
  /// The tensor that it judges.
  std::string output;
  LossOptions loss;
  double weight = 1;
};

/// This process's place among several that each train on a shard of every batch.
struct ProcessGroup {
  int rank = 0;
  /// Replaces each tensor's elements by their sum over all processes, as MPI_Allreduce does. The
  /// tensors are float32 or float64. Empty for a process that trains alone.
  std::function<void(std::span<const Tensor>)> sum;
};

struct TrainerOptions : Options {
  LossOptions loss;
  OptimizerOptions optimizer;
  /// Scales the gradients down to this Euclidean norm when they exceed it together.
  std::optional<double> clip_norm;
  /// The tensor that the loss judges. Empty means the first output.
  std::string output;
  /// Any float constants by name, or patterns with `*` over the model's weights. Without a value,
  /// all the weights.
  std::optional<std::vector<std::string>> trainable;
  /// Names or patterns to take out of `trainable`.
  std::vector<std::string> frozen;
  /// For truncated backpropagation: outputs, and the inputs that take them on the next step.
  std::map<std::string, std::string> state;
  /// The same for a model without state inputs: each cell starts from its own final state.
  bool carry_cell_state = false;
  /// Compute activations again in the backward pass, which saves memory.
  bool recompute = false;
  /// Plan repeated identical subgraphs once, and call them.
  bool outline = false;
  /// Decides Dropout's masks.
  std::uint64_t seed = 0;
  ProcessGroup group;
  /// How many calls of `step` make one update, which is that of one step on their joined batches.
  std::int64_t accumulate = 1;
  /// Losses of several tensors, in place of `loss` and `output`.
  std::vector<OutputLoss> losses;
  /// Groups of equal tensors, by name or pattern, that each train as one. With a value, even an
  /// empty one, no others are tied but those that the file shows to be one parameter.
  std::optional<std::vector<std::vector<std::string>>> tied;
};

/// What a judged tensor should have been.
struct OutputTarget {
  OutputTarget() = default;
  OutputTarget(Tensor wanted) : values(std::move(wanted)) {}

  /// Numbers in the judged tensor's shape; classes for cross_entropy; [batch, longest] for ctc.
  Tensor values;
  /// Optional, except for ctc: a weight for each term of the loss, or for its leading axes.
  Tensor mask;
  /// Optional, for ctc: each row's steps, and its labels.
  Tensor input_lengths;
  Tensor target_lengths;
};

struct Target : OutputTarget {
  Target() = default;
  Target(Tensor wanted) : OutputTarget(std::move(wanted)) {}

  /// With TrainerOptions::losses, in place of the other members: a target for each, by its output.
  std::map<std::string, OutputTarget> outputs;
};

struct LossValue {
  double loss = 0;
  /// How many terms a mean is over: the weight of this batch among others.
  double terms = 0;
};

struct StepResult : LossValue {
  /// Before clipping: of all that the update took in, or else of this batch.
  double gradient_norm = 0;
  /// False if the step was skipped, or if its gradients wait for those of further steps.
  bool updated = false;
  /// The loss or a gradient was not finite. Weights and all state are then as they were.
  bool skipped = false;
};

/// Trains a model's weights. Calls from several threads take turns. In a group, every process must
/// make the same calls to the constructor, `resume`, `step`, `evaluate` and `gradients`.
class Trainer {
 public:
  explicit Trainer(const std::filesystem::path& model, const TrainerOptions& options = {});
  /// From a serialized ModelProto, which need not outlive the call.
  explicit Trainer(std::span<const std::byte> model, const TrainerOptions& options = {});
  /// Goes on from a checkpoint. `attachments`, unless null, receives those that were stored.
  static Trainer resume(const std::filesystem::path& checkpoint, const Options& options = {},
                        const ProcessGroup& group = {}, Feeds* attachments = nullptr);
  Trainer(Trainer&& other) noexcept;
  Trainer& operator=(Trainer&& other) noexcept;
  ~Trainer();

  /// One update, or with `accumulate` a part of one. The loss is from before it.
  StepResult step(const Feeds& feeds, const Target& target);
  /// Makes an update now from the steps that wait for one, as at the end of the data. Gives whether
  /// it did: there may be none, or their sum may not be finite, which counts as a skipped step.
  bool flush();
  /// The gradients that `step` would find, before clipping, and those of the named inputs.
  Feeds gradients(const Feeds& feeds, const Target& target,
                  const std::vector<std::string>& inputs = {});
  /// The loss with Dropout off. Carried state is read, and moves on only if `advance_state`.
  LossValue evaluate(const Feeds& feeds, const Target& target, bool advance_state = false);
  /// Makes carried state start from zeros again.
  void reset_state();

  const std::vector<TensorInfo>& inputs() const noexcept;
  /// The names of the tensors that are trained.
  const std::vector<std::string>& trainable() const noexcept;
  /// Where the file could not say what to train and no option did: which tensors, what was assumed
  /// and which option settles it. Empty for most files; show it to the user if it is not.
  const std::string& guesses() const noexcept;
  /// Copies of the trained tensors; float32 for a float16 model.
  Feeds weights() const;
  /// Replaces any of them. The optimizer's state stays.
  void set_weights(const Feeds& weights);
  /// Copies of all that steps change in the model: the weights, and batch norms' statistics.
  Feeds snapshot() const;
  /// Replaces any of those, as when going back to the best epoch. The optimizer's state stays.
  void restore(const Feeds& snapshot);
  TrainerOptions options() const;
  /// Changes hyperparameters, such as the learning rate, from the next step on.
  void set_optimizer(const OptimizerOptions& optimizer);
  /// The calls of `step` that gave a result, those of them that were skipped, and those whose
  /// gradients wait for an update.
  std::int64_t steps() const;
  std::int64_t skipped_steps() const;
  std::int64_t pending_steps() const;
  /// Whether a call is inside the graph, where ending it changes nothing. It does not wait its
  /// turn, so the function that a CancelScope polls may ask.
  bool is_running() const noexcept;
  /// The working memory of the last step.
  std::int64_t arena_bytes() const;

  /// Writes the model with its current weights, for inference, atomically. Any `outputs` name the
  /// tensors that it is to give: what they do not need is left out, such as a loss and its target.
  void save(const std::filesystem::path& path, const std::vector<std::string>& outputs = {}) const;
  /// The same as a serialized ModelProto.
  std::string serialize(const std::vector<std::string>& outputs = {}) const;
  /// Writes, atomically, a valid model that also holds all that `resume` needs, and any tensors of
  /// the caller's.
  void checkpoint(const std::filesystem::path& path, const Feeds& attachments = {}) const;

  /// Private to the engine.
  class Impl;
  Impl& impl() const noexcept { return *impl_; }

 private:
  explicit Trainer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace recurra
