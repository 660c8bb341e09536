#include "onnx/writer.h"

#include <algorithm>
#include <charconv>

#include "base/file.h"
#include "onnx/rewriter.h"
#include "onnx/source.h"

namespace recurra {
namespace {

namespace fs = std::filesystem;

void write_message(const onnx::MessageBuilder& model, const fs::path& path) {
  AtomicFile file(path);
  for (const onnx::Bytes piece : model.pieces()) file.write(piece);
  file.commit();
}

void write_data(const onnx::DataFile& data, const fs::path& path) {
  AtomicFile file(path);
  int64_t written_bytes = 0;
  for (const auto& [offset_bytes, tensor] : data.entries) {
    file.write(std::string(offset_bytes - written_bytes, '\0'));
    file.write(onnx::Bytes(static_cast<const char*>(tensor.raw()), tensor.bytes()));
    written_bytes = offset_bytes + tensor.bytes();
  }
  file.commit();
}

fs::path data_path(const fs::path& model, int generation) {
  return fs::path(model) += message(".", generation, ".data");
}

bool is_taken(const fs::path& path) noexcept {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

// The data files of the model at `path`. Others of its name may be those of a renamed model.
std::vector<fs::path> own_data_files(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return {};
  const InputFile file(path);
  if (file.size_bytes() > kMostProtoBytes) return {};
  std::string bytes(file.size_bytes(), '\0');
  file.read(0, bytes.data(), file.size_bytes());
  const std::string stem = text_of(path.filename()) + ".";
  std::vector<fs::path> found;
  for (auto at = bytes.find(stem); at != std::string::npos; at = bytes.find(stem, at + 1)) {
    int generation = 0;
    std::from_chars(bytes.data() + at + stem.size(), bytes.data() + bytes.size(), generation);
    const fs::path data = data_path(path, generation);
    if (std::string_view(bytes).substr(at).starts_with(text_of(data.filename())))
      found.push_back(data);
  }
  return found;
}

void write_with_data_file(const ModelSource& source, const ModelEdits& edits,
                          const fs::path& path) {
  int generation = 0;
  while (is_taken(data_path(path, generation))) ++generation;
  const fs::path fresh = data_path(path, generation);
  onnx::DataFile data{.location = text_of(fresh.filename())};
  const onnx::MessageBuilder model = onnx::rewrite_model(source, edits, &data);
  if (model.size_bytes() > kMostProtoBytes) {
    fail("even without its large tensors the model takes ", model.size_bytes(),
         " bytes, and the format ends at 2 GiB. Split the model.");
  }
  const std::vector<fs::path> replaced = own_data_files(path);
  write_data(data, fresh);
  std::error_code ignored;
  try {
    write_message(model, path);
  } catch (...) {
    fs::remove(fresh, ignored);
    throw;
  }
  for (const fs::path& old : replaced) {
    if (old != fresh) fs::remove(old, ignored);
  }
}

}  // namespace

bool is_replaceable(const ModelSource& source, std::string_view name) {
  return source.constant_messages.contains(name);
}

bool is_editable(const ModelSource& source, std::string_view output_name) {
  return source.editable_nodes.contains(output_name);
}

std::string serialize_model(const ModelSource& source, const ModelEdits& edits) {
  const onnx::MessageBuilder model = onnx::rewrite_model(source, edits, nullptr);
  if (model.size_bytes() > kMostProtoBytes) {
    fail("the model takes ", model.size_bytes(),
         " bytes, and a serialized one ends at 2 GiB. Save it to a path instead.");
  }
  return model.joined();
}

void write_model(const ModelSource& source, const ModelEdits& edits, const fs::path& path,
                 int64_t most_inline_bytes) {
  const onnx::MessageBuilder model = onnx::rewrite_model(source, edits, nullptr);
  if (model.size_bytes() <= std::min(most_inline_bytes, kMostProtoBytes)) {
    write_message(model, path);
  } else {
    write_with_data_file(source, edits, path);
  }
}

}  // namespace recurra
