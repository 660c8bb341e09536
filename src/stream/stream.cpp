#include "recurra/stream.h"

#include <utility>

#include "session/feeds.h"
#include "session/output_places.h"
#include "stream/stream_impl.h"

namespace recurra {
namespace {

void require_a_chunk(std::span<const TensorInfo> declared, std::span<const Tensor> inputs) {
  if (inputs.size() != declared.size()) {
    fail("The step has ", inputs.size(), " inputs and the stream takes ", declared.size(),
         ". Give one for each of inputs(), which leaves out the state.");
  }
}

}  // namespace

Stream Session::stream(const StreamOptions& options) const {
  return Stream(std::make_unique<Stream::Impl>(impl_, options));
}

Stream::Stream(std::unique_ptr<Impl> impl) noexcept : impl_(std::move(impl)) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

const std::vector<TensorInfo>& Stream::inputs() const noexcept { return impl_->ports().inputs; }
const std::vector<TensorInfo>& Stream::outputs() const noexcept { return impl_->ports().outputs; }

int Stream::input_index(std::string_view name) const {
  return impl_->ports().input_index(name, "set_state");
}

void Stream::step_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  std::vector<Tensor> converted;
  if (!impl_->repeats(inputs)) {
    require_a_chunk(this->inputs(), inputs);
    inputs = conform_feeds(this->inputs(), inputs, converted);
  }
  OutputPlaces places(this->outputs(), outputs, inputs);
  impl_->step(inputs, places);
  places.keep();
}

std::vector<std::string> Stream::prepare(std::span<const Tensor> largest) {
  require_a_chunk(inputs(), largest);
  return impl_->prepare(largest);
}

std::span<const Tensor> Stream::step(std::span<const Tensor> inputs) {
  if (impl_->repeats_outputs() && impl_->repeats(inputs)) return impl_->repeat(inputs);
  require_a_chunk(this->inputs(), inputs);
  return impl_->step([&](int index) { return inputs[index]; });
}

std::span<const Tensor> Stream::step(const Feeds& feeds) {
  for (const auto& [name, tensor] : feeds) input_index(name);
  return impl_->step([&](int index) {
    const auto found = feeds.find(inputs()[index].name);
    return found == feeds.end() ? Tensor() : found->second;
  });
}

std::span<const Tensor> Stream::flush() { return impl_->flush(); }
int64_t Stream::delay() const { return impl_->delay(); }

void Stream::reset() noexcept { impl_->reset(); }
void Stream::reset(std::span<const int64_t> rows) { impl_->reset(rows); }
Feeds Stream::get_state() const { return impl_->get_state(); }
void Stream::set_state(const Feeds& state) { impl_->set_state(state); }

}  // namespace recurra
