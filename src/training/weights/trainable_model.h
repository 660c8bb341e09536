#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "onnx/model.h"
#include "onnx/writer.h"
#include "recurra/trainer.h"
#include "training/weights/guesses.h"
#include "training/weights/ties.h"
#include "training/weights/weight_choice.h"

namespace recurra {

/// The names of a checkpoint's own tensors and metadata start with this.
inline constexpr std::string_view kCheckpointPrefix = "recurra.checkpoint/";

/// A checkpoint's weights are split already, and its option `trainable` names them exactly.
struct StoredWeights {
  /// Nothing where the checkpoint's version implies them.
  std::optional<Ties> ties;
};

/// A model whose trainable constants have become inputs, over buffers that this owns, and which
/// can be written back to its file's form.
class TrainableModel {
 public:
  /// `stored` is null unless the model is a checkpoint that is resumed.
  TrainableModel(Model model, const TrainerOptions& options, const StoredWeights* stored);

  /// In float32 where the model has float16. Its inputs are the model's, then `buffers()`.
  const Graph& graph() const { return graph_; }
  /// The model's own.
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  /// The values that `judged_names` names.
  const std::vector<ValueId>& judged() const { return judged_; }

  /// The weights, then the running statistics of batch norms in training mode.
  const std::vector<Tensor>& buffers() const { return buffers_; }
  /// Makes a buffer another tensor, of the same type and shape.
  void move_buffer(std::size_t index, const Tensor& buffer) { buffers_.at(index) = buffer; }
  const std::string& buffer_name(std::size_t index) const;
  const std::vector<std::string>& weight_names() const { return weight_names_; }
  /// For each running statistic, the value that holds its next contents after `chain_statistics`.
  const std::vector<ValueId>& next_statistics() const { return next_statistics_; }
  /// Whether the file holds this buffer in float16, and so not exactly.
  bool is_rounded(std::size_t index) const { return halves_.contains(buffer_name(index)); }

  const Ties& ties() const { return ties_; }
  /// Whether a checkpoint that does not store the ties would be read with others.
  bool must_store_ties() const { return must_store_ties_; }
  /// As Trainer::guesses.
  const std::string& guesses() const { return guesses_; }
  /// The tensors that are trained, and the others of more than one element.
  const std::vector<TensorReport>& report() const { return report_; }

  const ModelSource& source() const { return *source_; }
  /// What gives the file the buffers' contents. It shares their memory.
  ModelEdits edits(bool for_inference) const;

 private:
  /// Undoes what exporters do to weights, and gives the constants as they are then.
  FloatConstants restore_weights(Model& model, const Provenance& provenance,
                                 const TrainerOptions& options, Guesses& guesses);
  bool can_save(const std::string& name) const;
  void expose_statistics();

  Graph graph_;
  std::shared_ptr<const ModelSource> source_;
  std::vector<TensorInfo> inputs_;
  std::vector<ValueId> judged_;
  std::vector<Tensor> buffers_;
  std::vector<std::string> weight_names_;
  std::vector<ValueId> next_statistics_;
  std::set<std::string> halves_;
  Ties ties_;
  std::map<std::string, Shape> copy_shapes_;
  bool must_store_ties_ = false;
  ModelEdits splits_;
  /// Those of the splits' tensors that only their copies show in the file.
  std::set<std::string> restored_;
  std::string guesses_;
  std::vector<TensorReport> report_;
};

}  // namespace recurra
