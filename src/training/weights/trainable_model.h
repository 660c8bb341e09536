#pragma once

#include <set>
#include <string>
#include <vector>

#include "onnx/model.h"
#include "onnx/writer.h"
#include "recurra/trainer.h"
#include "training/weights/exporter_edits.h"

namespace recurra {

/// The names of a checkpoint's own tensors and metadata start with this.
inline constexpr std::string_view kCheckpointPrefix = "recurra.checkpoint/";

/// A model whose trainable constants have become inputs, over buffers that this owns, and which
/// can be written back to its file's form.
class TrainableModel {
 public:
  /// A checkpoint's weights are split already, and `options.trainable` names them exactly.
  TrainableModel(Model model, const TrainerOptions& options, bool is_checkpoint);

  /// In float32 where the model has float16. Its inputs are the model's, then `buffers()`.
  const Graph& graph() const { return graph_; }
  /// The model's own.
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  ValueId judged() const { return judged_; }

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

  const ModelSource& source() const { return *source_; }
  /// What gives the file the buffers' contents. It shares their memory.
  ModelEdits edits(bool for_inference) const;

 private:
  bool can_save(const std::string& name) const;
  void expose_statistics();

  Graph graph_;
  std::shared_ptr<const ModelSource> source_;
  std::vector<TensorInfo> inputs_;
  ValueId judged_ = kNoValue;
  std::vector<Tensor> buffers_;
  std::vector<std::string> weight_names_;
  std::vector<ValueId> next_statistics_;
  std::set<std::string> halves_;
  FoldedCopies copies_;
  ModelEdits splits_;
};

}  // namespace recurra
