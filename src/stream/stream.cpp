#include "recurra/stream.h"

#include <utility>

#include "session/feeds.h"
#include "stream/stream_impl.h"

namespace recurra {

Stream Session::stream(const StreamOptions& options) const {
  return Stream(std::make_unique<Stream::Impl>(impl_, options));
}

Stream::Stream(std::unique_ptr<Impl> impl) noexcept : impl_(std::move(impl)) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

const std::vector<TensorInfo>& Stream::inputs() const noexcept { return impl_->ports().inputs; }
const std::vector<TensorInfo>& Stream::outputs() const noexcept { return impl_->ports().outputs; }

std::span<const Tensor> Stream::step(std::span<const Tensor> inputs) {
  if (inputs.size() != this->inputs().size()) {
    fail("The step has ", inputs.size(), " inputs and the stream takes ", this->inputs().size(),
         ". Give one for each of inputs(), which leaves out the state.");
  }
  return impl_->step([&](int index) { return inputs[index]; });
}

std::span<const Tensor> Stream::step(const Feeds& feeds) {
  for (const auto& [name, tensor] : feeds) {
    impl_->refuse_state_feed(name);
    find_declared(inputs(), name, "input");
  }
  return impl_->step([&](int index) {
    const auto found = feeds.find(inputs()[index].name);
    return found == feeds.end() ? Tensor() : found->second;
  });
}

void Stream::reset() noexcept { impl_->reset(); }
void Stream::reset(std::span<const int64_t> rows) { impl_->reset(rows); }
Feeds Stream::get_state() const { return impl_->get_state(); }
void Stream::set_state(const Feeds& state) { impl_->set_state(state); }

}  // namespace recurra
