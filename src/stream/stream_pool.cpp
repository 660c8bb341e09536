#include "recurra/stream_pool.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <unordered_map>
#include <utility>

#include "plan/call_limits.h"
#include "session/feeds.h"
#include "session/output_places.h"
#include "stream/pool_batch.h"
#include "stream/saved_state.h"

namespace recurra {

class StreamPool::Impl {
 public:
  Impl(std::shared_ptr<Session::Impl> session, const StreamOptions& options)
      : session_(std::move(session)),
        ports_(session_->inputs(), session_->outputs(), options),
        program_(StreamProgram::for_declared(*session_, ports_)),
        any_shape_(ports_.inputs),
        outputs_(ports_.outputs.size()) {
    for (TensorInfo& info : any_shape_) info.has_shape = false;
    for (auto& side : output_memory_) side.resize(outputs_.size());
  }

  const StreamPorts& ports() const { return ports_; }
  std::size_t size() const { return members_.size(); }

  Id open(const Feeds& saved) {
    Member member;
    if (!saved.empty()) member.saved = conform_state(ports_, program_.get(), saved);
    if (batch_ && !saved.empty()) {
      call_within_limits(session_->program().settings(), [&] { make_row(member, *batch_); });
      start(member);
    }
    members_.emplace(next_id_, std::move(member));
    return next_id_++;
  }

  void close(Id id) {
    find(id);
    members_.erase(id);
  }

  Feeds get_state(Id id) {
    const Member& member = find(id);
    if (member.has_started) return batch_->read(member.bytes());
    Feeds state;
    for (const auto& [name, tensor] : member.saved) state[name] = tensor.clone();
    return state;
  }

  /// In their declared element types. They may live in `converted`.
  std::span<const Tensor> conform(std::span<const Tensor> feeds,
                                  std::vector<Tensor>& converted) const {
    return conform_feeds(any_shape_, feeds, converted);
  }

  void step(std::span<const Id> ids, std::span<const Tensor> feeds, OutputSink sink) {
    call_within_limits(session_->program().settings(), [&] { advance(ids, feeds, sink); });
  }

  /// Into the pool's own memory.
  std::span<const Tensor> step(std::span<const Id> ids, std::span<const Tensor> feeds) {
    std::vector<Tensor> converted;
    std::vector<ReusedTensor>& memory = output_memory_[1 - side_];
    step(ids, conform(feeds, converted),
         [&](int index, const TensorType& type) { return memory[index].reset(type); });
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      outputs_[index] = memory[index].view();
    }
    side_ = 1 - side_;
    return outputs_;
  }

 private:
  struct Member {
    /// Its state is in `row`, rather than `saved`, or zeros.
    bool has_started = false;
    Block row;
    Feeds saved;
    /// The last call that named it.
    std::uint64_t call = 0;

    std::byte* bytes() const { return static_cast<std::byte*>(row.data()); }
  };

  Member& find(Id id) {
    const auto found = members_.find(id);
    if (found == members_.end()) {
      fail("Stream ", id, id >= 0 && id < next_id_ ? " is closed" : " is not of this pool",
           ". Give an id that open gave, and that has not been closed.");
    }
    return found->second;
  }

  static void make_row(Member& member, const PoolBatch& batch) {
    std::memset(member.row.reserve(batch.row_bytes()), 0, batch.row_bytes());
    if (!member.saved.empty()) batch.write(member.saved, member.bytes());
  }

  static void start(Member& member) {
    member.has_started = true;
    member.saved.clear();
  }

  void call_members(std::span<const Id> ids) {
    ++calls_;
    called_.clear();
    for (const Id id : ids) {
      Member& member = *called_.emplace_back(&find(id));
      if (std::exchange(member.call, calls_) == calls_) {
        fail("Stream ", id, " comes twice in one step. Give its chunks in steps of their own.");
      }
    }
  }

  void advance(std::span<const Id> ids, std::span<const Tensor> feeds, OutputSink sink) {
    call_members(ids);
    // The first step that succeeds settles the sizes.
    std::unique_ptr<PoolBatch> first = batch_ ? nullptr : make_batch(feeds);
    PoolBatch& batch = first ? *first : *batch_;
    rows_.clear();
    for (Member* member : called_) {
      try {
        if (!member->has_started) make_row(*member, batch);
      } catch (const Error& error) {
        fail("Stream ", ids[rows_.size()], ": ", error.what());
      }
      rows_.push_back(member->bytes());
    }
    try {
      batch.advance(rows_, feeds, sink);
    } catch (const SliceError& error) {
      fail("Stream ", ids[error.slice()], ": ", error.what());
    }
    if (first && !ids.empty()) batch_ = std::move(first);
    for (Member* member : called_) {
      if (!member->has_started) start(*member);
    }
  }

  std::unique_ptr<PoolBatch> make_batch(std::span<const Tensor> feeds) const {
    const auto restored =
        std::ranges::find_if(called_, [](const Member* member) { return !member->saved.empty(); });
    const Feeds saved = restored == called_.end() ? Feeds() : (*restored)->saved;
    return std::make_unique<PoolBatch>(
        *session_, ports_, program_,
        find_pool_rows(*session_, ports_, program_.get(), feeds, saved));
  }

  std::shared_ptr<Session::Impl> session_;
  StreamPorts ports_;
  /// Null if it could not be made without the feeds' sizes.
  StreamCache::Entry program_;
  /// The inputs, whose shapes the batch checks.
  std::vector<TensorInfo> any_shape_;
  /// Null until the first step.
  std::unique_ptr<PoolBatch> batch_;
  std::unordered_map<Id, Member> members_;
  Id next_id_ = 0;

  std::uint64_t calls_ = 0;
  std::vector<Member*> called_;
  std::vector<std::byte*> rows_;
  std::vector<Tensor> outputs_;
  /// Steps write to each side in turn, so that an output can be the next step's input.
  std::array<std::vector<ReusedTensor>, 2> output_memory_;
  int side_ = 0;
};

StreamPool Session::stream_pool(const StreamOptions& options) const {
  if (options.delay) {
    fail(
        "A pool takes no delay, as its streams would each give another number of frames. Give "
        "each a Stream of its own.");
  }
  return StreamPool(std::make_unique<StreamPool::Impl>(impl_, options));
}

StreamPool::StreamPool(std::unique_ptr<Impl> impl) noexcept : impl_(std::move(impl)) {}
StreamPool::StreamPool(StreamPool&& other) noexcept = default;
StreamPool& StreamPool::operator=(StreamPool&& other) noexcept = default;
StreamPool::~StreamPool() = default;

const std::vector<TensorInfo>& StreamPool::inputs() const noexcept { return impl_->ports().inputs; }
const std::vector<TensorInfo>& StreamPool::outputs() const noexcept {
  return impl_->ports().outputs;
}
int StreamPool::input_index(std::string_view name) const {
  return impl_->ports().input_index(name, "open");
}

StreamPool::Id StreamPool::open(const Feeds& saved) { return impl_->open(saved); }
void StreamPool::close(Id id) { impl_->close(id); }
std::size_t StreamPool::size() const noexcept { return impl_->size(); }
Feeds StreamPool::get_state(Id id) const { return impl_->get_state(id); }

std::span<const Tensor> StreamPool::step(std::span<const Id> ids, std::span<const Tensor> inputs) {
  return impl_->step(ids, inputs);
}

std::span<const Tensor> StreamPool::step(std::span<const Id> ids, const Feeds& feeds) {
  std::vector<Tensor> ordered(inputs().size());
  for (const auto& [name, tensor] : feeds) ordered[input_index(name)] = tensor;
  return impl_->step(ids, ordered);
}

void StreamPool::step_into(std::span<const Id> ids, std::span<const Tensor> inputs,
                           std::span<Tensor> outputs) {
  std::vector<Tensor> converted;
  inputs = impl_->conform(inputs, converted);
  OutputPlaces places(this->outputs(), outputs, inputs);
  impl_->step(ids, inputs, places);
  places.keep();
}

}  // namespace recurra
