#include "base/deadline.h"

#include <chrono>
#include <utility>

#include "base/os/usage.h"
#include "recurra/cancel.h"

namespace recurra {
namespace {

thread_local Deadline* innermost_deadline = nullptr;

double elapsed_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Overdue : Cancelled {
  explicit Overdue(const Deadline* passed) : deadline(passed) {}
  const Deadline* deadline;
};

}  // namespace

struct Deadline {
  Deadline(double seconds, TimeKind time_kind)
      : kind(time_kind),
        length(seconds),
        earliest(elapsed_seconds() + seconds),
        computing_end(kind == TimeKind::kComputing ? thread_seconds() + seconds : 0),
        outer(std::exchange(innermost_deadline, this)) {}
  ~Deadline() { innermost_deadline = outer; }
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;

  // The thread's clock costs a system call, and runs no faster than the other.
  bool has_passed(double now) {
    if (kind == TimeKind::kComputing && now >= earliest) {
      earliest = now + (computing_end - thread_seconds());
    }
    return now >= earliest;
  }

  TimeKind kind;
  double length;
  double earliest;
  double computing_end;
  Deadline* outer;
};

bool finishes_within(double seconds, TimeKind kind, FunctionRef<void()> work) {
  Deadline deadline(seconds, kind);  // NOLINT(misc-const-correctness): checks change it.
  try {
    work();
  } catch (const Overdue& overdue) {
    if (overdue.deadline != &deadline) throw;
    return false;
  }
  return true;
}

void check_deadlines() {
  if (innermost_deadline == nullptr) return;
  const double now = elapsed_seconds();
  const Deadline* outermost = nullptr;
  for (Deadline* deadline = innermost_deadline; deadline != nullptr; deadline = deadline->outer) {
    if (deadline->has_passed(now)) outermost = deadline;
  }
  if (outermost != nullptr) throw Overdue(outermost);
}

void check_time_for(std::int64_t bytes) {
  // The pace of the slower ops, such as a sort, in memory that the system has yet to supply.
  constexpr double kBytesPerSecond = 128 << 20;
  const double seconds = static_cast<double>(bytes) / kBytesPerSecond;
  for (Deadline* deadline = innermost_deadline; deadline != nullptr; deadline = deadline->outer) {
    if (deadline->kind == TimeKind::kComputing && seconds > deadline->length)
      throw Overdue(deadline);
  }
}

NoDeadline::NoDeadline() noexcept : outer_(std::exchange(innermost_deadline, nullptr)) {}
NoDeadline::~NoDeadline() { innermost_deadline = outer_; }

}  // namespace recurra
