#include "training/weights/tensor_names.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>

namespace recurra {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::string_view without_number_after(char mark, std::string_view name) {
  const std::size_t last = name.find_last_not_of(kDigits);
  return last < name.size() - 1 && name[last] == mark ? name.substr(0, last) : name;
}

bool has_part(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

/// Whether one of `words` stands in the name's leaf, between other characters than letters.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  std::string spaced = " ";
  for (const unsigned char letter : leaf_of(name)) {
    spaced += std::isalpha(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
  }
  spaced += ' ';
  return std::ranges::any_of(words, [&](std::string_view word) {
    return has_part(spaced, ' ' + std::string(word) + ' ');
  });
}

}  // namespace

std::string_view leaf_of(std::string_view name) { return name.substr(name.find_last_of("./") + 1); }

std::string_view merged_name(std::string_view name) { return without_number_after('~', name); }

std::string_view without_count(std::string_view name) { return without_number_after('_', name); }

bool is_made_up(std::string_view name) {
  name = merged_name(name);
  return name.starts_with("val_") || name.starts_with("onnx::") || name.starts_with("const_fold") ||
         has_part(name, "_output_") || name.find_first_not_of(kDigits) == std::string_view::npos;
}

bool is_named_as_variable(std::string_view name) { return has_part(name, "ReadVariableOp"); }

bool is_named_as_weight(std::string_view name) {
  // TensorFlow folds a batch norm to a gain and a shift.
  if (is_named_as_variable(name) || has_part(name, "/batchnorm/")) return true;
  const std::string_view leaf = leaf_of(name);
  return std::ranges::any_of(std::initializer_list<const char*>{"weight", "bias", "gamma", "beta"},
                             [&](const char* word) { return leaf.starts_with(word); });
}

bool is_named_as_matrix(std::string_view name) {
  const std::string_view leaf = leaf_of(name);
  return leaf.find_first_of("wWuU") == 0 || has_part(leaf, "weight") || has_part(leaf, "kernel") ||
         has_word(leaf, {"w"});
}

bool is_named_as_fixed(std::string_view name) {
  return !has_word(name, {"log", "token", "emb", "embed", "embedding"}) &&
         has_word(name, {"mean", "means", "std", "stds", "stddev", "var", "variance", "min", "max",
                         "running", "mask", "eps", "epsilon", "window", "cos", "sin", "cached"});
}

bool is_named_as_basis(std::string_view name) {
  return leaf_of(name) == "fb" || (!has_word(name, {"w", "weight", "weights", "kernel", "proj"}) &&
                                   has_word(name, {"basis", "buffer", "fourier", "dft", "fft",
                                                   "stft", "dct", "mel", "fbank", "filterbank"}));
}

}  // namespace recurra
