#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "plan/slice_executor.h"
#include "stream/pool_rows.h"

namespace recurra {

/// A pool once the sizes of its state are known: the layout of one stream's state in a row of
/// bytes, and the step over any number of such rows.
class PoolBatch {
 public:
  /// `program` is the one for the declared sizes, or null.
  PoolBatch(Session::Impl& session, const StreamPorts& ports, StreamCache::Entry program,
            PoolRows rows);

  int64_t row_bytes() const { return row_bytes_; }
  Feeds read(const std::byte* row) const;
  /// Throws unless `state` has the names and the types of one stream's.
  void write(const Feeds& state, std::byte* row) const;

  /// `feeds` have the declared element types. If it throws, the rows are as they were.
  void advance(std::span<std::byte* const> rows, std::span<const Tensor> feeds, OutputSink sink);

 private:
  struct Carried {
    std::string name;
    StatePort port;
    TensorType type;
    int64_t offset_bytes;
  };

  /// Sets the program's input for this feed, and gives one stream's type of it.
  Tensor take_feed(int feed, const Tensor& tensor, int64_t count);
  /// Answers a step without streams, or with no frames if every output has a time axis.
  bool give_nothing(int64_t count, OutputSink sink) const;
  void place_outputs(std::span<std::byte* const> rows, bool in_place, OutputSink sink);

  const StreamPorts* ports_;
  PoolRows rows_;
  StreamCache::Entry program_;
  SliceExecutor executor_;
  std::vector<Carried> states_;
  int64_t row_bytes_ = 0;
  /// Of the program.
  std::vector<Slices> inputs_;
  std::vector<Slices> outputs_;
  /// The next states, while a step may yet fail.
  Block staged_;
};

}  // namespace recurra
