#include "onnx/other_formats.h"

#include <algorithm>

namespace recurra::onnx {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPyTorch =
    "a PyTorch file. Load it in PyTorch, and export it with torch.onnx.export.";
constexpr std::string_view kKeras =
    "a Keras file. Load it in Keras, and export it with model.export(path, format=\"onnx\").";
constexpr std::string_view kArchive = "a compressed archive. Unpack it first.";

struct Signature {
  std::size_t offset;
  Bytes magic;
  // Must also occur near the start.
  Bytes marker;
  std::string_view verdict;
};

constexpr Signature kSignatures[] = {
    {0, "version https://git-lfs", "",
     "a Git LFS pointer. Fetch the file itself with `git lfs pull`."},
    {0, "PK\3\4", "data.pkl", kPyTorch},
    {0, "PK\3\4", "/data/", kPyTorch},
    {0, "PK\3\4", "metadata.json", kKeras},
    {0, "PK\3\4", "config.json", kKeras},
    {0, "PK\3\4", ".npy", "a NumPy .npz archive. Give the .onnx file."},
    {0, "PK\3\4", "",
     "a zip archive. Unpack it; if PyTorch or Keras saved it, export the model to ONNX there."},
    {0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "", kPyTorch},
    {0, "\x89HDF\r\n", "",
     "an HDF5 file, as Keras saves. Load it in Keras, and export it with model.export(path, "
     "format=\"onnx\")."},
    {0, "\x93NUMPY", "", "a NumPy .npy array. Give the .onnx file."},
    {4, "TFL3", "", "a TensorFlow Lite model. Convert it with tf2onnx."},
    {4, "ORTM", "", "in ONNX Runtime's .ort format. Give the .onnx file that it was made from."},
    {8, "{\"", "", "a safetensors file, which holds weights alone. Export the model to ONNX."},
    {0, "GGUF", "", "a GGUF file. Export the model to ONNX."},
    {0, "RIFF", "", "a WAV or other media file. Give the .onnx file."},
    {0, "\x1f\x8b", "", kArchive},
    {0, "BZh", "", kArchive},
    {0,
     "\xfd"
     "7zXZ",
     "", kArchive},
    {0, "\x28\xb5\x2f\xfd", "", kArchive},
    {257, "ustar", "", "a tar archive. Unpack it first."},
    {0, "\x80", "",
     "a Python pickle, as PyTorch and scikit-learn save. Export the model to ONNX there."},
    {0, "\x08\x01\x12", "serve", "a TensorFlow SavedModel. Convert it with tf2onnx."},
    {0, "", "<html", "a web page. Download the file itself, by its raw link."},
    {0, "", "<!DOCTYPE", "a web page. Download the file itself, by its raw link."},
};

}  // namespace

std::string_view identify_other_format(Bytes bytes) {
  const Bytes start = bytes.substr(0, 4096);
  if (start.empty()) return "empty. Download or export the model again.";
  for (const Signature& signature : kSignatures) {
    if (start.size() > signature.offset &&
        start.substr(signature.offset).starts_with(signature.magic) &&
        start.find(signature.marker) != Bytes::npos) {
      return signature.verdict;
    }
  }
  const auto is_text = [](unsigned char c) {
    return c >= ' ' || "\t\r\n"sv.find(static_cast<char>(c)) != Bytes::npos;
  };
  return std::ranges::all_of(start, is_text) ? "text. Give the model in ONNX's binary form." : "";
}

}  // namespace recurra::onnx
