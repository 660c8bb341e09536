#pragma once

namespace recurra {

/// While it lives, `check_interrupt` on this thread does nothing: for brief work that cannot be
/// undone half way.
class Uninterrupted {
 public:
  Uninterrupted();
  ~Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;

 private:
  bool outer_;
};

}  // namespace recurra
