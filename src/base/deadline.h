#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace recurra {

enum class TimeKind : std::uint8_t {
  kElapsed,
  /// Only while this thread runs, so that a busy machine changes nothing.
  kComputing,
};

/// Runs `work`, and ends it at the first `check_interrupt` after `seconds`. False if it did. What
/// unwinds the work is no Error, so a pass that tries something else after one cannot go on.
[[nodiscard]] bool finishes_within(double seconds, TimeKind kind, FunctionRef<void()> work);

/// The part of `check_interrupt` that looks at this thread's deadlines.
void check_deadlines();

/// Before work on a new block of memory, much of which goes without a check: ends the work at once
/// if a limit on computing time is too short for a block of this size.
void check_time_for(std::int64_t bytes);

struct Deadline;

/// While it lives, the deadlines around it do not apply on this thread.
class NoDeadline {
 public:
  NoDeadline() noexcept;
  ~NoDeadline();
  NoDeadline(const NoDeadline&) = delete;
  NoDeadline& operator=(const NoDeadline&) = delete;

 private:
  Deadline* outer_;
};

}  // namespace recurra
