#include "onnx/external_data.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/file.h"
#include "onnx/field_numbers.h"

namespace recurra::onnx {
namespace {

namespace fs = std::filesystem;

int64_t parse_count(Bytes key, Bytes text) {
  int64_t count = -1;
  const char* const first = text.data();
  const char* const last = first + text.size();
  if (std::from_chars(first, last, count).ptr != last || count < 0) {
    fail("its external data has the ", key, " ", quote(text),
         ", which is not a count of bytes. Export the model again.");
  }
  return count;
}

// Both are canonical. An empty folder holds nothing.
bool holds(const fs::path& folder, const fs::path& file) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

ExternalData::ExternalData(fs::path model_path, const Limits& limits)
    : model_path_(std::move(model_path)), max_repeated_bytes_(limits.max_tensor_bytes) {}

fs::path ExternalData::resolve(Bytes location) const {
  const auto refuse = [&](std::string_view how) {
    fail("its external data ", quote(location), " leaves the model's folder by ", how,
         ". Keep the data file beside the model.");
  };
  if (location.empty() || location.find('\0') != Bytes::npos) {
    fail("its external data has the invalid location ", quote(location),
         ". Export the model again.");
  }
  const fs::path relative = path_from(location);
  if (relative.has_root_path()) refuse("an absolute path");
  if (std::ranges::any_of(relative, [](const fs::path& part) { return part == ".."; })) {
    refuse("\"..\"");
  }
  if (model_path_.empty()) {
    fail("it is external data in ", quote(location),
         ", and a model given as bytes has no folder. Give the model's path instead.");
  }
  std::error_code error;
  const fs::path folder = model_path_.parent_path();
  // A model that is itself a link, as in a download cache, has a second folder: its target's.
  const fs::path target_folder = os::real_path(model_path_, error).parent_path();
  const fs::path real_folder = os::real_path(folder, error);
  fs::path file = os::real_path(folder / relative, error);
  if (error && !target_folder.empty()) file = os::real_path(target_folder / relative, error);
  if (error) {
    fail("cannot open its external data ", quote(text_of(folder / relative)), ": ", error.message(),
         ". Copy the data file along with the model.");
  }
  if (!holds(real_folder, file) && !holds(target_folder, file)) refuse("a link");
  return file;
}

Tensor ExternalData::read(std::span<const Bytes> entries, DType dtype, const Shape& shape) {
  const int64_t bytes = shape.elements() * size_of(dtype);
  Bytes location;
  int64_t offset_bytes = 0;
  for (const Bytes entry : entries) {
    const Bytes key = find_bytes(entry, entry_field::kKey);
    const Bytes value = find_bytes(entry, entry_field::kValue);
    if (key == "location") location = value;
    if (key == "offset") offset_bytes = parse_count(key, value);
    // Some writers give a length of 0 for "all that the shape needs".
    if (key == "length" && parse_count(key, value) != bytes && value != "0") {
      fail("its external data has the length ", value, ", but ", dtype, " ", shape, " takes ",
           bytes, " bytes. Export the model again.");
    }
  }
  const fs::path path = resolve(location);
  const InputFile file(path);
  if (offset_bytes > file.size_bytes() || bytes > file.size_bytes() - offset_bytes) {
    fail("its external data needs ", bytes, " bytes at offset ", offset_bytes, ", but ",
         quote(location), " has only ", file.size_bytes(),
         " bytes. The file is truncated or belongs to another model: copy it again.");
  }
  if ((bytes_read_[path] += bytes) - file.size_bytes() > max_repeated_bytes_) {
    fail("tensors read the same external data of ", quote(location), " again, for more than ",
         max_repeated_bytes_, " bytes. If you trust the model, raise the limit max_tensor_bytes.");
  }
  Tensor tensor(dtype, shape);
  file.read(offset_bytes, tensor.raw(), bytes);
  return tensor;
}

}  // namespace recurra::onnx
