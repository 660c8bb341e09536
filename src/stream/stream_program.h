#pragma once

#include <optional>
#include <span>
#include <vector>

#include "passes/streaming/streaming.h"
#include "session/session_impl.h"
#include "stream/delayed_program.h"
#include "stream/stream_ports.h"

namespace recurra {

/// The program that takes a stream's chunks. Streams of one session and options share it.
class StreamProgram {
 public:
  /// For whatever sizes the model leaves open, if it can be: see `is_specialised`. Null if those
  /// sizes are needed first. Throws if the model cannot stream.
  static StreamCache::Entry for_declared(Session::Impl& session, const StreamPorts& ports);
  /// For these types of the model's inputs, and any length of chunk.
  static StreamCache::Entry for_types(Session::Impl& session, const StreamPorts& ports,
                                      std::span<const TensorType> types);

  /// Runs the session's own program, for a model that carries all its state.
  explicit StreamProgram(const Session::Impl& session);
  StreamProgram(StreamingGraph streaming, const Settings& settings);
  /// For a stream with a delay, which has `delayed` in place of `program`.
  StreamProgram(StreamingGraph streaming, Stages stages, const Settings& settings);

  const DelayedProgram& delayed() const { return *delayed_; }
  const Program& program() const { return own_program_ ? *own_program_ : session_->program(); }
  /// The graph before the fusions.
  const Graph& graph() const { return own_program_ ? streaming_.step : session_->source(); }
  /// Whether it is right only for the sizes that it was made for.
  bool is_specialised() const { return streaming_.is_specialised; }
  int64_t chunk_multiple() const { return streaming_.chunk_multiple; }
  /// They follow the model's inputs, and their next values its outputs.
  const std::vector<AddedState>& added_states() const { return streaming_.states; }
  /// Their types, given those of the model's inputs.
  std::vector<TensorType> added_types(std::span<const TensorType> inputs) const;
  /// The types of the model's outputs, given those of its inputs. It needs time axes.
  std::vector<TensorType> output_types(std::span<const TensorType> inputs) const;
  /// The time axis of one of the model's outputs, or -1.
  int output_time_axis(int index) const {
    return session_ == nullptr ? streaming_.output_time_axes[index] : -1;
  }

 private:
  const Session::Impl* session_ = nullptr;
  StreamingGraph streaming_;
  std::optional<Program> own_program_;
  std::unique_ptr<const DelayedProgram> delayed_;
};

}  // namespace recurra
