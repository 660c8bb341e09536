#include "stream/pieces.h"

#include <algorithm>
#include <cstring>

#include "ops/table.h"

namespace recurra {
namespace {

// Between a dense piece and the part of a dense whole that begins at `start` along `axis`.
void copy_piece(const Tensor& whole, int axis, int64_t start, const Tensor& piece,
                bool into_whole) {
  const int64_t frame_bytes = dense_strides(whole.shape())[axis] * size_of(whole.dtype());
  const int64_t run_bytes = piece.shape()[axis] * frame_bytes;
  char* part = static_cast<char*>(whole.raw()) + start * frame_bytes;
  for (int64_t done = 0, bytes = piece.bytes(); done < bytes; done += run_bytes) {
    char* const run = static_cast<char*>(piece.raw()) + done;
    std::memcpy(into_whole ? part : run, into_whole ? run : part, run_bytes);
    part += whole.shape()[axis] * frame_bytes;
  }
}

}  // namespace

bool Pieces::may_cut(const StreamProgram& program, const StreamPorts& ports) {
  // A model's own state may count calls, and lengths that are fed count a whole block's frames.
  const auto has_lengths = [](const Node& node) {
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (node.inputs[input] != kNoValue && roles_of(node)[input] == InputRole::kRowLengths)
        return true;
    }
    return false;
  };
  return ports.has_time && ports.states.empty() &&
         std::ranges::none_of(program.graph().nodes, has_lengths);
}

std::vector<int64_t> Pieces::lengths_up_to(int64_t largest, int64_t stride) {
  std::vector<int64_t> lengths;
  for (int64_t length = stride; length < largest; length += stride) {
    lengths.push_back(length);
    if (length == 16 * stride) stride = length;
  }
  lengths.push_back(largest);
  return lengths;
}

Pieces::Pieces(StreamState& state, const StreamPorts& ports, std::span<const Tensor> largest,
               std::span<const TensorType> outputs)
    : state_(&state),
      ports_(&ports),
      lengths_(lengths_up_to(check_chunk(ports, largest, 1), state.program().chunk_multiple())),
      state_before_(state.copy()),
      piece_feeds_(largest.size()),
      whole_outputs_(outputs.size()) {
  const auto port = [](int axis, const TensorType& type) {
    return Port{axis, axis < 0 ? Tensor() : Tensor::zeros(type.dtype, type.shape), type};
  };
  for (std::size_t i = 0; i < largest.size(); ++i) {
    const Shape& shape = largest[i].shape();
    inputs_.push_back(
        port(ports.time_axis(ports.input_slots[i], shape.rank()), {largest[i].dtype(), shape}));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs_.push_back(port(state.program().output_time_axis(ports.output_slots[i]), outputs[i]));
}

TensorType Pieces::output_type(int index, int64_t frames) const {
  TensorType type = outputs_[index].largest;
  if (const int axis = outputs_[index].time_axis; axis >= 0)
    type.shape[axis] = type.shape[axis] * frames / lengths_.back();
  return type;
}

bool Pieces::cuts(std::span<const Tensor> feeds) const {
  if (!state_->fits(feeds)) return false;
  const int64_t frames = check_chunk(*ports_, feeds, state_->program().chunk_multiple());
  return frames > 0 && frames < lengths_.back() && !std::ranges::binary_search(lengths_, frames);
}

void Pieces::advance_piece(std::span<const Tensor> feeds, int64_t start, int64_t frames) {
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    const auto& [axis, piece, largest] = inputs_[i];
    Shape shape = feeds[i].shape();
    if (axis >= 0) shape[axis] = frames;
    piece_feeds_[i] = Tensor::borrow(largest.dtype, shape, (axis < 0 ? feeds[i] : piece).raw());
    if (axis >= 0) copy_piece(feeds[i], axis, start, piece_feeds_[i], false);
  }
  // An output without time is that of the sequence so far, so the last piece's stands.
  state_->advance(piece_feeds_, [&](int index, const TensorType& /*type*/) {
    return (outputs_[index].time_axis < 0 ? whole_outputs_[index] : outputs_[index].piece).raw();
  });
  for (int index = 0; index < std::ssize(outputs_); ++index) {
    const auto& [axis, piece, largest] = outputs_[index];
    if (axis < 0) continue;
    copy_piece(whole_outputs_[index], axis, output_type(index, start).shape[axis],
               Tensor::borrow(largest.dtype, output_type(index, frames).shape, piece.raw()), true);
  }
}

void Pieces::advance(std::span<const Tensor> feeds, OutputSink sink) {
  const int64_t frames = check_chunk(*ports_, feeds, 1);
  for (int index = 0; index < std::ssize(outputs_); ++index) {
    const TensorType type = output_type(index, frames);
    whole_outputs_[index] = Tensor::borrow(type.dtype, type.shape, sink(index, type));
  }
  state_->copy_into(state_before_);
  try {
    for (int64_t start = 0, length = 0; start < frames; start += length) {
      length = *(std::ranges::upper_bound(lengths_, frames - start) - 1);
      advance_piece(feeds, start, length);
    }
  } catch (...) {
    state_->assign(state_before_);
    throw;
  }
}

}  // namespace recurra
