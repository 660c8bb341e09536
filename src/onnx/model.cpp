#include "onnx/model.h"

#include <algorithm>
#include <new>
#include <set>
#include <utility>

#include "base/file.h"
#include "onnx/foreign/blocked_ops.h"
#include "onnx/foreign/foreign_ops.h"
#include "onnx/importer.h"
#include "onnx/lists.h"
#include "onnx/other_formats.h"
#include "onnx/source.h"
#include "onnx/split_fields.h"
#include "onnx/stray_inputs.h"
#include "onnx/writer.h"

namespace recurra {
namespace {

using onnx::Bytes;

[[noreturn]] void fail_format(Bytes bytes, std::string_view subject, std::string_view symptom) {
  const std::string_view other = onnx::identify_other_format(bytes);
  if (!other.empty()) fail(subject, " is not an ONNX model: it is ", other);
  fail(subject, " is truncated, damaged or not an ONNX model: ", symptom,
       ". Download or export it again.");
}

void own_bytes(ModelSource& source, int64_t size_bytes) {
  source.storage = Tensor(DType::kUint8, {size_bytes});
  source.bytes = Bytes(static_cast<const char*>(source.storage.raw()), size_bytes);
}

void own_copy(ModelSource& source, Bytes bytes) {
  own_bytes(source, std::ssize(bytes));
  std::ranges::copy(bytes, static_cast<char*>(source.storage.raw()));
}

Metadata describe_file(const onnx::ModelProto& proto, const onnx::GraphProto& graph) {
  Metadata about{.producer_name = std::string(proto.producer_name),
                 .domain = std::string(proto.domain),
                 .version = proto.model_version,
                 .description = std::string(proto.doc_string),
                 .graph_name = std::string(graph.name),
                 .graph_description = std::string(graph.doc_string)};
  // Before version 4 of the format, every initializer had to be listed as an input.
  if (proto.ir_version < 4) return about;
  std::set<Bytes> initializers;
  for (const auto& initializer : graph.initializers) initializers.insert(initializer.name);
  for (const auto& input : graph.inputs) {
    if (initializers.contains(input.name)) about.default_inputs.emplace_back(input.name);
  }
  return about;
}

Model import_model(const onnx::ModelProto& proto, ModelSource source, ReadFor purpose) {
  onnx::TensorReader tensors(source.path, source.limits);
  onnx::ImportedGraph imported = onnx::import_graph(proto, tensors, source.limits);
  if (purpose != ReadFor::kInspecting && !imported.unsupported_types.empty()) {
    fail(imported.unsupported_types.front());
  }
  Model model{.graph = std::move(imported.graph),
              .about = describe_file(proto, *proto.graph),
              .stored_bytes = std::ssize(source.bytes),
              .producer = message(proto.producer_name, proto.producer_version.empty() ? "" : " ",
                                  proto.producer_version),
              .unsupported_types = std::move(imported.unsupported_types)};
  if (purpose != ReadFor::kInspecting) model.about.guess = lower_ops(model.graph);
  if (purpose == ReadFor::kSaving && !model.about.guess.empty()) fail(model.about.guess);
  for (const auto* infos : {&proto.graph->inputs, &proto.graph->outputs}) {
    for (const onnx::ValueInfoProto& info : *infos) {
      if (info.is_optional) model.optionals.emplace(info.name);
    }
  }
  for (const auto& external : tensors.external_tensors())
    model.stored_bytes += external.second.bytes();
  for (const auto& [key, value] : proto.metadata) model.metadata.emplace(key, value);
  for (const auto& [domain, version] : proto.opsets) model.opsets.emplace(domain, version);
  if (purpose == ReadFor::kSaving) {
    for (const onnx::NodeProto& node : proto.graph->nodes) {
      const Bytes output = node.first_output();
      if (!output.empty() && onnx::find_foreign_op(node.domain, node.op_type) == nullptr &&
          !proto.functions.contains({node.domain, node.op_type, node.overload})) {
        source.editable_nodes.insert(output);
      }
    }
    source.ir_version = proto.ir_version;
    source.constant_messages = std::move(imported.constant_messages);
    source.external_tensors = tensors.external_tensors();
    model.source = std::make_shared<ModelSource>(std::move(source));
  }
  return model;
}

Model read_source(const ModelSource& source, std::string_view subject, ReadFor purpose) {
  try {
    if (const auto joined = onnx::join_split_fields(source.bytes, source.limits)) {
      ModelSource whole = source;
      own_bytes(whole, joined->size_bytes());
      auto* end = static_cast<char*>(whole.storage.raw());
      for (const Bytes piece : joined->pieces()) end = std::ranges::copy(piece, end).out;
      return read_source(whole, subject, purpose);
    }
    const auto parse = [&](Bytes bytes) {
      return onnx::parse_model(bytes, source.limits, purpose != ReadFor::kAnchoring);
    };
    const onnx::ModelProto proto = parse(source.bytes);
    if (!proto.graph) fail_format(source.bytes, subject, "it holds no graph");
    if (proto.graph->outputs.empty()) {
      fail(subject, " has a graph without outputs. Export the model again.");
    }
    const ModelEdits mends = onnx::mend_stray_inputs(proto);
    if (mends.nodes.empty()) return import_model(proto, source, purpose);
    ModelSource mended = source;
    own_copy(mended, serialize_model(*import_model(proto, source, ReadFor::kSaving).source, mends));
    return import_model(parse(mended.bytes), mended, purpose);
  } catch (const onnx::WireError& error) {
    fail_format(source.bytes, subject, error.what());
  } catch (const std::bad_alloc&) {
    fail("out of memory while reading ", subject, ". Free some memory.");
  }
}

}  // namespace

std::string lower_ops(Graph& graph) {
  std::string guess = onnx::undo_channel_blocks(graph);
  onnx::expand_foreign_ops(graph);
  onnx::lower_lists(graph);
  return guess;
}

Model read_model(const std::filesystem::path& path, const Limits& limits, ReadFor purpose) {
  const InputFile file(path);
  const std::string subject = quote(text_of(path));
  // A protocol buffer ends before 2 GiB; the start of a larger file is enough to say what it is.
  const bool too_large = file.size_bytes() >= int64_t{1} << 31;
  std::error_code no_working_folder;
  ModelSource source{.path = std::filesystem::absolute(path, no_working_folder), .limits = limits};
  own_bytes(source, too_large ? 4096 : file.size_bytes());
  file.read(0, source.storage.raw(), source.storage.bytes());
  if (too_large) fail_format(source.bytes, subject, "it is larger than the format's 2 GiB");
  return read_source(source, subject, purpose);
}

Model read_model(std::span<const std::byte> bytes, const Limits& limits, ReadFor purpose) {
  ModelSource source{.bytes = Bytes(reinterpret_cast<const char*>(bytes.data()), bytes.size()),
                     .limits = limits};
  if (purpose == ReadFor::kSaving) own_copy(source, source.bytes);
  return read_source(source, "the data", purpose);
}

}  // namespace recurra
