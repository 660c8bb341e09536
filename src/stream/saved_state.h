#pragma once

#include <span>
#include <string_view>

#include "stream/stream_program.h"

namespace recurra {

/// A copy of a state that `get_state` gave, checked as far as it can be without the feeds' sizes.
/// `program` is the one for the declared sizes, or null.
Feeds conform_state(const StreamPorts& ports, const StreamProgram* program, const Feeds& state);

/// A conformed state with these rows started afresh, for a stream that has seen no feeds. Throws if
/// the rows cannot be told without them.
Feeds with_rows_reset(Session::Impl& session, const StreamPorts& ports,
                      const StreamCache::Entry& program, const Feeds& state,
                      std::span<const int64_t> rows);

/// Says that the output which is to replace a state has another type.
[[noreturn]] void fail_unlike_state(std::string_view state, const TensorType& type,
                                    std::string_view output, const TensorType& output_type);

}  // namespace recurra
