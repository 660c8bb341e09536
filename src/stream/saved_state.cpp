#include "stream/saved_state.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "session/feeds.h"
#include "stream/stream_state.h"

namespace recurra {
namespace {

/// The stream that would hold `state` if the feeds' open sizes were those of the state's namesakes,
/// or else `count`. Null unless it then has that many rows.
std::unique_ptr<StreamState> with_row_count(Session::Impl& session, const StreamPorts& ports,
                                            const StreamCache::Entry& declared, const Feeds& state,
                                            int64_t count) {
  std::vector<Tensor> given(ports.declared.size());
  for (const StatePort& port : ports.states) {
    const TensorInfo& info = ports.declared[port.input];
    const Tensor& own = given[port.input] = state.at(info.name);
    for (int axis = 0; count == 1 && axis < own.shape().rank(); ++axis) {
      // One row is what the analysis answers where it finds none.
      if (own.shape()[axis] != 1 && (!info.has_shape || info.shape[axis].size < 0)) return nullptr;
    }
  }
  std::vector<TensorType> types = types_of(given);
  for (const int slot : ports.input_slots) {
    const TensorInfo& info = ports.declared[slot];
    if (!info.has_shape) return nullptr;
    types[slot].dtype = info.dtype;
    for (const Dimension& dim : info.shape) {
      const int64_t size =
          dim.size >= 0 ? dim.size : size_of_dimension(dim.name, ports.declared, given);
      types[slot].shape.push_back(size >= 0 ? size : count);
    }
  }
  try {
    const StreamCache::Entry program = declared && !declared->is_specialised()
                                           ? declared
                                           : StreamProgram::for_types(session, ports, types);
    auto sized = std::make_unique<StreamState>(program, ports, std::move(types));
    return sized->fits(state) && sized->row_count() == count ? std::move(sized) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

Feeds conform_state(const StreamPorts& ports, const StreamProgram* program, const Feeds& state) {
  std::vector<TensorInfo> expected;
  for (const StatePort& port : ports.states) expected.push_back(ports.declared[port.input]);
  if (program != nullptr) {
    for (const AddedState& added : program->added_states())
      expected.push_back({added.name, added.dtype});
  } else {
    // The first step will know the added states, and check them.
    for (const auto& [name, tensor] : state) {
      if (std::ranges::count(expected, name, &TensorInfo::name) == 0) expected.push_back({name});
    }
  }
  for (const auto& [name, tensor] : state) find_declared(expected, name, "state");
  Feeds conformed;
  for (const TensorInfo& info : expected) {
    if (!state.contains(info.name))
      fail("The state lacks ", quote(info.name), ". Give all that get_state gave.");
    conformed[info.name] = conform_feed(info, state.at(info.name)).clone();
  }
  return conformed;
}

Feeds with_rows_reset(Session::Impl& session, const StreamPorts& ports,
                      const StreamCache::Entry& program, const Feeds& state,
                      std::span<const int64_t> rows) {
  // The number of rows is sought among the sizes of the state.
  std::set<int64_t> counts{1};
  for (const auto& [name, tensor] : state)
    counts.insert(tensor.shape().begin(), tensor.shape().end());
  counts.erase(0);
  std::vector<std::unique_ptr<StreamState>> fitting;
  for (const int64_t count : counts) {
    if (auto sized = with_row_count(session, ports, program, state, count))
      fitting.push_back(std::move(sized));
  }
  if (fitting.size() != 1) {
    fail(
        "Rows of the state that was set are to be reset, which needs the feeds' shapes. Call step "
        "first.");
  }
  fitting[0]->assign(state);
  fitting[0]->reset(rows);
  return fitting[0]->copy();
}

void fail_unlike_state(std::string_view state, const TensorType& type, std::string_view output,
                       const TensorType& output_type) {
  fail("State ", quote(state), " is ", type.dtype, " ", type.shape, ", but the output ",
       quote(output), " that replaces it is ", output_type.dtype, " ", output_type.shape,
       ". Pair each state with an output of its own type and shape.");
}

}  // namespace recurra
