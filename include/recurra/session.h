#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "recurra/metadata.h"
#include "recurra/options.h"
#include "recurra/profile.h"
#include "recurra/tensor.h"

namespace recurra {

/// One declared dimension: a size, or -1 and perhaps a name when the model leaves it open.
struct Dimension {
  std::int64_t size = -1;
  std::string name;
};

/// What a model declares about one of its inputs or outputs.
struct TensorInfo {
  std::string name;
  DType dtype = DType::kUndefined;
  bool has_shape = false;
  std::vector<Dimension> shape;
  /// In a Session's call, it is an undefined tensor if it has no element.
  bool is_optional = false;
};

/// Tensors by name.
using Feeds = std::map<std::string, Tensor, std::less<>>;

struct SessionOptions : Options {
  /// Plan repeated identical subgraphs once, and call them.
  bool outline = false;
};

class Stream;
class StreamPool;
struct StreamOptions;

/// A loaded model. Any number of threads may call `run` at once; copies share the model.
class Session {
 public:
  explicit Session(const std::filesystem::path& model, const SessionOptions& options = {});
  /// From a serialized ModelProto, which need not outlive the call.
  explicit Session(std::span<const std::byte> model, const SessionOptions& options = {});

  const std::vector<TensorInfo>& inputs() const noexcept;
  const std::vector<TensorInfo>& outputs() const noexcept;
  /// Positions in those. They throw, listing the names there are, if the name is not among them.
  int input_index(std::string_view name) const;
  int output_index(std::string_view name) const;
  const Metadata& metadata() const noexcept;

  /// Gives every output, in the order of `outputs()`.
  std::vector<Tensor> run(const Feeds& feeds) const;
  /// The same from tensors in the order of `inputs()`.
  std::vector<Tensor> run_positional(std::span<const Tensor> inputs) const;
  /// The same into a tensor for each of `outputs()`. One that is defined is written to: it must
  /// have its output's type and shape, and share no memory with an input or another output. One
  /// that is undefined is made. If the call throws, the former hold anything, and the latter stay
  /// undefined.
  void run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) const;
  /// Runs once, timing each step. The first call with some shapes finds the caches cold.
  Profile profile(std::span<const Tensor> inputs) const;

  /// A live stream over this model's weights; see recurra/stream.h.
  Stream stream(const StreamOptions& options) const;
  /// Any number of such streams, which step together; see recurra/stream_pool.h.
  StreamPool stream_pool(const StreamOptions& options) const;

  /// Private to the engine.
  class Impl;
  explicit Session(std::shared_ptr<Impl> impl) noexcept : impl_(std::move(impl)) {}
  const std::shared_ptr<Impl>& impl() const noexcept { return impl_; }

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace recurra
