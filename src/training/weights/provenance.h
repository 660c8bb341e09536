#pragma once

// What a file shows of the parameters that its constants came from.
//
//   PyTorch             notes each parameter, what was folded from it and the calls that take it
//   ... dynamo=False    names parameters and buffers alike, names each node for its module, and
//                       keeps the second of two equal tensors as an Identity of the first
//   Recurra             lists the parameters
//   tf2onnx             names each node for its layer, and merges all equal constants

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/export_notes.h"
#include "onnx/model.h"
#include "ops/description.h"

namespace recurra {

enum class Standing : std::uint8_t {
  kUnknown,
  kParameter,
  /// A buffer or a literal.
  kNoParameter,
  /// A parameter or a buffer, and no literal.
  kState,
};

/// How an exporter has computed a constant from parameters.
enum class Folding : std::uint8_t { kMoved, kRepeated, kComputed };

/// One way from a constant to data.
struct ConstantRead {
  const std::string& name;
  const Value& value;
  bool is_uniform;
  /// The main graph's node that reads the constant, and that node's first output. Null and empty
  /// for a constant of a subgraph.
  const Node* reader;
  std::string_view reader_output;
  /// The node at which it meets data, and how.
  const Node& consumer;
  int input;
  InputRole role;
};

/// What the file says of one read.
struct Claim {
  Standing standing = Standing::kUnknown;
  /// The parameters that the constant stands for here. Empty if the file does not tell.
  std::vector<std::string> parameters;
  /// It stands for some of `parameters` only, or for one of several of that name.
  bool is_loose = false;
  Folding folding = Folding::kMoved;
  /// The name of the Keras layer's node.
  std::string layer;
};

class Provenance {
 public:
  explicit Provenance(const Model& model);

  bool is_from_pytorch() const { return is_from_pytorch_; }
  bool is_from_keras() const { return is_from_keras_; }
  /// Whether it shows layers that are copies of each other, as those of a TransformerEncoder are.
  bool shows_clones() const { return shows_clones_; }
  /// Whether the constant has the name of one of the module's parameters or buffers.
  bool has_own_name(std::string_view name) const;
  /// Whether some read could claim it as a parameter, whatever its values.
  bool may_be_parameter(const Value& constant) const;

  Claim claim(const ConstantRead& read) const;

  /// The module's parameters that the model should have read, but for those in `found`, which
  /// names constants and what they stand for.
  std::vector<std::string> lost_parameters(const std::set<std::string>& found) const;

 private:
  using Names = std::vector<std::string>;

  void survey_trace(const Graph& graph);
  Names parameters_among(const Names& names) const;
  /// The constant's own name, and the names of what it was folded from.
  Names sources_of(std::string_view constant) const;
  Claim claim_from_notes(const ConstantRead& read) const;
  Claim claim_of_argument(const ConstantRead& read, Names taken, const Names& own) const;
  Claim claim_from_trace(const ConstantRead& read) const;
  /// "encoder.gru" for the node "/encoder/gru_1/GRU", which is of that module's second call.
  std::string module_of(const Node& node) const;

  bool is_from_pytorch_;
  bool is_from_keras_;
  ExportNotes notes_;
  /// For the cell of a noted call, by its first output: which of the stack's layers it is.
  std::map<std::string, int, std::less<>> layers_;

  /// From dynamo=False.
  bool is_trace_ = false;
  /// No optimizer has merged the trace's equal tensors.
  bool is_untouched_ = false;
  bool shows_clones_ = false;
  /// The parts of the nodes' scopes, and those of the tensors' names.
  std::set<std::string, std::less<>> scope_parts_, name_parts_;
};

}  // namespace recurra
